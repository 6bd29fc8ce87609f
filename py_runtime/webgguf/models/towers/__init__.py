"""Vision towers, which llama.cpp's `mmproj` files hold. Each turns the tiles of a picture into rows for a decoder."""

from dataclasses import replace

from webgguf.errors import UnsupportedError
from webgguf.gguf.header import Header
from webgguf.models.towers.gemma3 import Gemma3
from webgguf.models.towers.gemma4 import Gemma4
from webgguf.models.towers.idefics3 import Idefics3
from webgguf.models.towers.lfm2 import Lfm2
from webgguf.models.towers.projector import Projector
from webgguf.models.towers.qwen3vl import Qwen3Vl

__all__ = ["PROJECTORS", "Projector", "read_projector"]

PROJECTORS: dict[str, type[Projector]] = {
    "gemma3": Gemma3,
    "gemma4v": Gemma4,
    "idefics3": Idefics3,
    "lfm2": Lfm2,
    "qwen3vl_merger": Qwen3Vl,
}
_SOUND = ("a.", "mm.a.")  # a file may have a tower for that too


def read_projector(header: Header, max_tokens: int | None = None) -> Projector:
    """Raises any error that its keys and tensors would give at load."""
    if header.architecture != "clip":
        raise UnsupportedError(f"{header.name} is a {header.architecture} model, and no mmproj file")
    kind = header.get("clip.vision.projector_type", str, "") or header.get(
        "clip.projector_type", str, "none for images"
    )
    if kind not in PROJECTORS:
        raise UnsupportedError(f"{header.name} has the projector {kind!r}; supported are {', '.join(PROJECTORS)}")
    tensors = {name.removeprefix("v."): each for name, each in header.tensors.items() if not name.startswith(_SOUND)}
    renamed = replace(header, metadata=header.metadata | {"general.architecture": "clip.vision"}, tensors=tensors)
    return PROJECTORS[kind](renamed, max_tokens)
