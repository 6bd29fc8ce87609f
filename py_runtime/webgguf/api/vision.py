"""Finds a model's projector at the first image, reads the images in messages, and has the tower encode them."""

import asyncio
import hashlib
from array import array
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing
from functools import partial
from typing import Any, NamedTuple, Protocol

from webgguf.api.image_sources import image_bytes, image_of
from webgguf.chat.image_parts import ImagePart
from webgguf.chores import aside
from webgguf.engine.images import Images, Shown
from webgguf.engine.pictures import read_picture
from webgguf.errors import Error, UnsupportedError
from webgguf.gguf.header import Header, read_header
from webgguf.gguf.source import Source
from webgguf.images.picture import Picture, Tile
from webgguf.models.towers import Projector, read_projector
from webgguf.progress import StageProgress
from webgguf.step import FIRST_IMAGE_ID

MAX_IMAGES = 64  # in one conversation
KEPT_BYTES = 64 << 20  # of the latest tiles' rows, for a prompt that has lost its place in the cache
KEPT_SIZES = 1024  # pictures that are known to decode
READING = "Reading the image"


class TowerLike(Protocol):
    def encode(self, picture: Picture, tiles: list[Tile]) -> AsyncGenerator[bytes, None]: ...

    def close(self) -> None: ...


class Found(NamedTuple):
    source: Source
    projector: Projector
    identity: bytes


class SeenImage(ImagePart):
    """`tiles` has the ids of each tile's rows. They are its hash, so two images never share a cached prefix."""

    def __init__(self, picture: Picture, found: Found) -> None:
        self.picture, self.tiles, pieces = picture, dict[Tile, list[int]](), list[str | list[int]]()
        for piece in found.projector.framing(picture.width, picture.height):
            if isinstance(piece, Tile):
                noise = hashlib.shake_256(found.identity + picture.digest + repr(piece).encode())
                words = array("I", noise.digest(4 * piece.tokens))
                self.tiles[piece] = [FIRST_IMAGE_ID + word % FIRST_IMAGE_ID for word in words]
            pieces.append(self.tiles[piece] if isinstance(piece, Tile) else piece)
        super().__init__(pieces)


class Vision:
    def __init__(
        self,
        model: Header,
        max_tokens: int | None,
        find: Callable[[StageProgress | None], Awaitable[Source | None]],
        start: Callable[[Projector, Source, StageProgress | None], Awaitable[TowerLike]],
    ) -> None:
        self._model, self._max_tokens = model, max_tokens
        self._find, self._start = find, start
        self._found: Found | None = None
        self._tower: TowerLike | None = None
        self._finding, self._encoding = asyncio.Lock(), asyncio.Lock()
        self._sizes: dict[bytes, tuple[int, int]] = {}
        self._kept: dict[tuple[bytes, Tile], bytes] = {}  # the latest used last
        self._closed = False

    async def read(self, messages: Any, progress: StageProgress | None, files: bool) -> Any:
        """The messages with a `SeenImage` for each image. Only with `files` may one be named by a path."""
        places = image_places(messages)
        if len(places) > MAX_IMAGES:
            raise Error(f"the messages have {len(places):,} images; the limit is {MAX_IMAGES}")
        messages = list(messages) if places else messages
        for index, place in places:
            found, parts = await self.find(progress), list(messages[index]["content"])
            name = f"the image in messages[{index}]"
            data = await aside(partial(image_bytes, image_of(parts[place]), name, files))
            parts[place] = SeenImage(await self._picture(data, name), found)
            messages[index] = {**messages[index], "content": parts}
        return messages

    async def find(self, progress: StageProgress | None) -> Found:
        async with self._finding:
            if not self._found:
                if not (source := await self._find(progress)):
                    advice = "without its vision tower; put its mmproj file beside it, or name that with `mmproj`"
                    raise UnsupportedError(f"{self._model.name}: this model does not take images {advice}")
                header = await read_header(source)
                identity = hashlib.sha256(repr((header.metadata, header.tensors)).encode()).digest()
                projector = read_projector(header, self._max_tokens)
                projector.check_against(self._model)
                self._found = Found(source, projector, identity)
            return self._found

    def images_in(self, prompt: list[int], messages: Any, progress: StageProgress | None) -> Images | None:
        """A prompt may have left out some of the messages."""
        parts = [messages[index]["content"][place] for index, place in image_places(messages)]
        tiles = [(part.picture, tile, ids) for part in parts for tile, ids in part.tiles.items()]
        shown, position = [], 0
        while tiles and position < len(prompt):
            if prompt[position] < FIRST_IMAGE_ID:
                position += 1
                continue
            own = (each for each in tiles if prompt[position : position + len(each[2])] == each[2])
            shown.append(Shown(position, *next(own)[:2]))
            position = shown[-1].end
        return Images(shown, partial(self._encode, progress)) if shown else None

    def close(self) -> None:
        self._closed = True
        if self._tower:
            self._tower.close()

    async def _picture(self, data: bytes, name: str) -> Picture:
        digest = hashlib.sha256(data).digest()
        if digest not in self._sizes:
            picture = await read_picture(data, name)
            self._sizes = dict([*self._sizes.items(), (digest, (picture.width, picture.height))][-KEPT_SIZES:])
        return Picture(data, digest, *self._sizes[digest])

    async def _encode(self, progress: StageProgress | None, shown: list[Shown]) -> list[bytes]:
        async with self._encoding:
            keys = [(each.picture.digest, each.tile) for each in shown]
            rows = {key: self._kept.pop(key) for key in keys if key in self._kept}
            self._kept |= rows
            missing: dict[Picture, list[Tile]] = {}
            for picture, tile in dict.fromkeys((each.picture, each.tile) for each in shown):
                if (picture.digest, tile) not in rows:
                    missing.setdefault(picture, []).append(tile)
            token_bytes = 4 * (await self.find(progress)).projector.width
            done, total = 0, token_bytes * sum(tile.tokens for tiles in missing.values() for tile in tiles)
            for picture, tiles in missing.items():
                tower = await self._started(progress)
                async with aclosing(tower.encode(picture, tiles)) as results:
                    for tile in tiles:
                        if progress:
                            progress(READING, done, total)
                        rows[picture.digest, tile] = self._keep(picture.digest, tile, await anext(results))
                        done += token_bytes * tile.tokens
            if progress and total:
                progress(READING, total, total)
            return [rows[key] for key in keys]

    async def _started(self, progress: StageProgress | None) -> TowerLike:
        if not self._tower:
            source, projector, _ = await self.find(progress)
            self._tower = await self._start(projector, source, progress)
            if self._closed:
                self._tower.close()
        return self._tower

    def _keep(self, digest: bytes, tile: Tile, rows: bytes) -> bytes:
        self._kept[digest, tile] = rows
        while sum(map(len, self._kept.values())) > KEPT_BYTES:
            del self._kept[next(iter(self._kept))]
        return rows


def image_places(messages: Any) -> list[tuple[int, int]]:
    """The message and the part of each image. What is malformed is left for others to refuse."""
    return [
        (index, place)
        for index, message in enumerate(messages if isinstance(messages, list | tuple) else ())
        if isinstance(message, Mapping) and isinstance(message.get("content"), list | tuple)
        for place, part in enumerate(message["content"])
        if isinstance(part, Mapping) and part.get("type") in ("image", "image_url")
    ]
