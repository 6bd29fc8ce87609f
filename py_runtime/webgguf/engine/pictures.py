"""From an image file to its size and its patches. Pillow does the work natively, and a browser in a page."""

import hashlib
import sys
from collections.abc import AsyncGenerator
from functools import partial

from webgguf.chores import aside
from webgguf.errors import Error
from webgguf.images.picture import MAX_PIXELS, Patching, Picture, Tile

IN_BROWSER = sys.platform == "emscripten"


async def read_picture(data: bytes, name: str) -> Picture:
    """It is decoded whole, so that damage shows now. `name` is what an error calls it."""
    try:
        if IN_BROWSER:
            from webgguf.backends.browser import picture_size

            width, height = await picture_size(data, MAX_PIXELS)
        else:
            from webgguf.images.pillow import decoded

            width, height = (await aside(partial(decoded, data))).size
    except Error as error:
        raise Error(f"{name} {error}") from error
    return Picture(data, hashlib.sha256(data).digest(), width, height)


async def patches_of(picture: Picture, tiles: list[Tile], patching: Patching) -> AsyncGenerator[bytes, None]:
    """For each tile, a row of f32 for each patch, in the order of `patch_places`: its red, its green, then its blue."""
    if IN_BROWSER:
        from webgguf.backends.browser import cut_patches

        async for patches in cut_patches(picture.data, tiles, patching):
            yield patches
    else:
        from webgguf.images.pillow import Cutter

        cutter = await aside(partial(Cutter, picture.data, patching))
        for tile in tiles:
            yield await aside(partial(cutter.patches, tile))
