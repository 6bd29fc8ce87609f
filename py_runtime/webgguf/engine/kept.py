"""What can be worked out again, but is kept between runs: in the cache folder, or a browser's Cache Storage."""

import sys
from contextlib import suppress

from webgguf.folders import cache_root

FOLDER = "tuning-v1"


async def recall(name: str) -> bytes | None:
    if sys.platform == "emscripten":
        from webgguf.backends.browser import recall_bytes

        return await recall_bytes(FOLDER, name)
    with suppress(OSError):
        return (cache_root() / FOLDER / name).read_bytes()
    return None


async def keep(name: str, data: bytes) -> None:
    if sys.platform == "emscripten":
        from webgguf.backends.browser import keep_bytes

        await keep_bytes(FOLDER, name, data)
        return
    with suppress(OSError):
        (cache_root() / FOLDER).mkdir(parents=True, exist_ok=True)
        (cache_root() / FOLDER / name).write_bytes(data)
