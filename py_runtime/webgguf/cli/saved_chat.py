"""The file of `/save` and `/load`: JSON with a version, and messages as OpenAI's API takes them."""

import json
from pathlib import Path
from typing import Any

from webgguf.atomic import replacing
from webgguf.chat.prompt import content_of
from webgguf.errors import Error

FORMAT, VERSION = "webgguf-terminal-chat", 1
MAX_BYTES = 256 << 20

Messages = list[dict[str, Any]]


def save(path: Path, messages: Messages) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps({"format": FORMAT, "version": VERSION, "messages": messages}, indent=2), "utf-8")


def load(path: Path) -> Messages:
    """A bare list of messages is taken too."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise Error(f"{path.name} is over the limit of {MAX_BYTES >> 20} MiB")
        document = json.loads(data)
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise Error(f"{path.name} is not a saved chat: it is not JSON") from error
    if isinstance(document, dict) and document.get("format") == FORMAT and document.get("version") != VERSION:
        raise Error(f"{path.name} was saved by a later webgguf")
    messages = document.get("messages") if isinstance(document, dict) else document
    if not isinstance(messages, list) or not all(isinstance(message, dict) for message in messages):
        raise Error(f"{path.name} is not a saved chat: it has no list of messages")
    for index, message in enumerate(messages):
        content_of(message | ({"content": ""} if isinstance(message.get("content"), list) else {}), index)
    return messages
