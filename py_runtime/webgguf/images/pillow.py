"""Decodes and cuts pictures natively. web/images/ does the same in a browser."""

import io
import warnings
from functools import lru_cache

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from webgguf.errors import Error
from webgguf.images.picture import MAX_PIXELS, Patching, Tile

FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
TOO_LARGE = f"has more than the limit of {MAX_PIXELS:,} pixels; scale it down"


@lru_cache(1)  # a picture is checked, and then at once cut
def decoded(data: bytes) -> Image.Image:
    """The first frame, upright, in RGB, on white. An error goes on from the image's name."""
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            file = Image.open(io.BytesIO(data), formats=FORMATS)
        if file.width * file.height > MAX_PIXELS:
            raise Error(TOO_LARGE)
        image = ImageOps.exif_transpose(file)
    except Image.DecompressionBombError:
        raise Error(TOO_LARGE) from None
    except UnidentifiedImageError:
        raise Error(f"is not in a format that can be read, which are {', '.join(FORMATS)}") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise Error(f"is damaged: {error}") from error
    if image.mode.startswith("I"):  # Pillow would clip these
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


class Cutter:
    def __init__(self, data: bytes, patching: Patching) -> None:
        self._patching = patching
        self._resized: dict[tuple[tuple[int, int], ...], Image.Image] = {(): decoded(data)}
        decoded.cache_clear()

    def patches(self, tile: Tile) -> bytes:
        size, merge, _, means, deviations = self._patching
        pixels = np.asarray(self._through(tile.sizes).crop(tile.box))
        cut = pixels.reshape(tile.rows, merge, size, tile.columns, merge, size, 3).transpose(0, 3, 1, 4, 6, 2, 5)
        values = np.ascontiguousarray(cut).reshape(-1, 3, size * size).astype(np.float32)
        mean, deviation = (np.array(each, np.float32)[:, None] for each in (means, deviations))
        values -= 255 * mean
        values /= 255 * deviation
        return values.tobytes()

    def _through(self, sizes: tuple[tuple[int, int], ...]) -> Image.Image:
        if sizes not in self._resized:
            resampling = Image.Resampling[self._patching.resampling.upper()]
            self._resized[sizes] = self._through(sizes[:-1]).resize(sizes[-1], resampling)
        return self._resized[sizes]
