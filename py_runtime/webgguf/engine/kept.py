"""Small texts that are kept between runs, in the cache folder or a browser's Cache Storage. Any may go missing."""

import sys
from contextlib import suppress

from webgguf.folders import cache_root

FOLDER = "tuning-v1"


async def recall(name: str) -> str | None:
    if sys.platform == "emscripten":
        from webgguf.backends.browser import recall_text

        return await recall_text(FOLDER, name)
    with suppress(OSError, UnicodeError):
        return (cache_root() / FOLDER / name).read_text("utf-8")
    return None


async def keep(name: str, text: str) -> None:
    if sys.platform == "emscripten":
        from webgguf.backends.browser import keep_text

        await keep_text(FOLDER, name, text)
        return
    with suppress(OSError):
        (cache_root() / FOLDER).mkdir(parents=True, exist_ok=True)
        (cache_root() / FOLDER / name).write_text(text, "utf-8")
