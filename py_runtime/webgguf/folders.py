"""Where webgguf keeps what it has fetched or built."""

import os
from pathlib import Path


def cache_root() -> Path:
    return Path(os.environ.get("WEBGGUF_CACHE") or "~/.cache/webgguf").expanduser().absolute()
