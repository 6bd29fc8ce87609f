"""The ways in which a message may give an image. Nothing is ever fetched for one."""

import base64
import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from webgguf.errors import Error

MAX_IMAGE_BYTES = 64 << 20


def image_of(part: Mapping[str, Any]) -> object:
    """From a part in transformers' form or in OpenAI's."""
    given = next((part[key] for key in ("image", "image_url", "path", "url") if key in part), None)
    return given.get("url") if isinstance(given, Mapping) else given


def image_bytes(image: object, name: str, files: bool) -> bytes:
    """The image as a file. One of Pillow's is written as a PNG, which keeps its transparency and its orientation."""
    if isinstance(image, str) and image[:5].lower() == "data:":
        data = _from_data_url(image, name)
    elif not files or (isinstance(image, str) and "://" in image):
        raise Error(f"{name} must be a data: URL, since webgguf fetches no images, and not {image!r:.60}")
    elif isinstance(image, str | os.PathLike):
        data = _from_file(Path(image))
    elif isinstance(image, bytes | bytearray | memoryview):
        data = bytes(image)
    elif hasattr(image, "getexif"):
        data = _from_pillow(image)
    else:
        raise Error(f"{name} must be a path, bytes, a data: URL or a Pillow image, not {type(image).__name__}")
    if len(data) > MAX_IMAGE_BYTES:
        raise Error(f"{name} is over the limit of {MAX_IMAGE_BYTES >> 20} MiB")
    return data


def _from_data_url(url: str, name: str) -> bytes:
    kind, _, text = url.partition(",")
    try:
        if kind.lower().endswith(";base64"):
            return base64.b64decode(text)
    except ValueError:
        pass
    raise Error(f"{name} is not a data: URL in base64")


def _from_file(path: Path) -> bytes:
    try:
        with path.expanduser().open("rb") as file:
            return file.read(MAX_IMAGE_BYTES + 1)
    except (OSError, ValueError) as error:
        raise Error(f"cannot read the image {path!s:.200}: {getattr(error, 'strerror', error)}") from error


def _from_pillow(image: Any) -> bytes:
    file, is_plain = io.BytesIO(), image.mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
    (image if is_plain else image.convert("RGBA")).save(file, "PNG", compress_level=1, exif=image.getexif())
    return file.getvalue()
