"""Images in a conversation. On its way through the template, each is one character of the text."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from webgguf.errors import Error

MARK = "\ud800"  # a lone surrogate, which no text keeps
PROBE = "WEBGGUF_IS_THIS_SHOWN"

Messages = list[dict[str, Any]]


class ImagePart(dict[str, str]):
    """A part of a message whose image has been read. `pieces` stand for it: text, and the ids of its rows."""

    def __init__(self, pieces: list[str | list[int]]) -> None:
        super().__init__(type="image")
        self.pieces = pieces


class Placeholder(NamedTuple):
    """The token that a template writes for an image, and what it writes on each side."""

    token: str
    before: str = ""
    after: str = ""


def marked(messages: Sequence[Mapping[str, Any]]) -> tuple[Sequence[Mapping[str, Any]], list[ImagePart]]:
    """The messages with a mark for each image, and those images. What is malformed is left for others to refuse."""
    listed = messages if isinstance(messages, list | tuple) else ()
    contents = [message.get("content") if isinstance(message, Mapping) else None for message in listed]
    images = [part for each in contents if isinstance(each, list) for part in each if isinstance(part, ImagePart)]

    def with_marks(value: Any) -> Any:
        if isinstance(value, ImagePart):
            return {"type": "text", "text": MARK}
        if isinstance(value, Mapping):
            return {key: with_marks(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [*map(with_marks, value)]
        return value.replace(MARK, "\ufffd") if isinstance(value, str) else value

    return with_marks(messages) if images else messages, images


def with_images(text: str, images: list[ImagePart]) -> list[str | list[int]]:
    """Text that meets is joined, since it may make one token."""
    first, *rest = text.split(MARK) if images else [text]
    pieces: list[str | list[int]] = [first]
    for piece in (piece for image, after in zip(images, rest, strict=True) for piece in [*image.pieces, after]):
        if isinstance(piece, str) and isinstance(pieces[-1], str):
            pieces[-1] += piece
        else:
            pieces.append(piece)
    return pieces


def takes_only_parts(render: Callable[[Messages], str]) -> bool:
    """Whether a template would drop content that is a plain string, as SmolVLM's first one does."""

    def shows(content: object) -> bool:
        with suppress(Error):
            return PROBE in render([{"role": "user", "content": content}])
        return False

    return not shows(PROBE) and shows(_parts(PROBE))


def render_with_images(
    render: Callable[[Messages], str], messages: Messages, placeholder: Placeholder, only_parts: bool
) -> str:
    """The text, with its marks where the template puts images. One that knows of none gets them in the strings."""
    count = sum(message["content"].count(MARK) for message in messages)
    with suppress(Error):
        typed = [
            message | {"content": _parts(message["content"])} if only_parts or MARK in message["content"] else message
            for message in messages
        ]
        text = render(typed)
        if not count or text.count(placeholder.token) == count:
            return text.replace(placeholder.token, MARK) if count else text
    spelled = f"{placeholder.before}{MARK}{placeholder.after}"
    text = render([message | {"content": message["content"].replace(MARK, spelled)} for message in messages])
    if text.count(MARK) != count:
        raise Error("the chat template leaves out an image; put images in the user's messages")
    return text


def _parts(content: str) -> list[dict[str, str]]:
    parts = []
    for index, text in enumerate(content.split(MARK)):
        if index:
            parts.append({"type": "image"})
        if text or not content:
            parts.append({"type": "text", "text": text})
    return parts
