"""Which of a Hub repo's files is the model. web/sources/hub.ts has the same rules, and one table tests both."""

import re

from webgguf.gguf.parts import unsplit_name

# Best first, for someone who names none.
_PREFERRED_TYPES = ("Q8_0", "Q4_K_M", "Q5_K_M", "Q4_0", "Q4_1", "Q6_K", "F16", "FP16", "BF16", "F32")
_LAST_RESORTS = ("iq3_", "q2_[0sxm]", "q1_")  # the smallest types lose the most, so they come last
_UNSUPPORTED_TYPE = re.compile(r"(?i)(q4_0|iq4_nl)_[48]_[48]|f8_e4m3")
# Importance matrices and drafters, as llama.cpp tells them. Case counts: `M-MTP-Q8_0.gguf` is a whole model.
_SIDECAR = re.compile(r"(imatrix|mtp-|dflash-|eagle3-|dspark-)[^/]*$")
_PROJECTOR_TYPES = ("q8_0", "f16", "bf16", "f32")  # the fastest first
_PROJECTOR_WORDS = re.compile(r"mmproj|\bmodel\b|\.gguf$|\b(b?fp?16|fp?32|q\d\w*)\b")


def models_among(files: list[str]) -> list[str]:
    """Where every name looks like a sidecar's, as in `M-imatrix-Q4_0.gguf`, the header is left to decide."""
    candidates = [file for file in files if file.endswith(".gguf") and "mmproj" not in file.lower()]
    return [file for file in candidates if not _SIDECAR.search(file)] or candidates


def projector_among(files: list[str], model: str, one_family: bool) -> str | None:
    """A folder may hold several models, so a projector's name must begin this one's, if it has any name of its own.

    A repo is of `one_family`, and any of its projectors will do.
    """

    def plain(name: str) -> str:
        return re.sub(r"[\W_]", "", name)

    def own_name(file: str) -> str:
        return plain(_PROJECTOR_WORDS.sub("", file.rpartition("/")[2].lower()))

    def order(file: str) -> tuple[int, int, str]:
        kinds = (rank for rank, kind in enumerate(_PROJECTOR_TYPES) if re.search(rf"\b{kind}\b", file.lower()))
        return -len(own_name(file)), next(kinds, len(_PROJECTOR_TYPES)), file

    projectors = [file for file in files if file.endswith(".gguf") and "mmproj" in file.lower()]
    named = [file for file in projectors if plain(model.rpartition("/")[2].lower()).startswith(own_name(file))]
    return min(named or (projectors if one_family else ()), key=order, default=None)


def choose(models: list[str], tag: str | None) -> str | None:
    """A tag is the end of a file's name, with or without a part's number. So Q4_0 is not Q4_0_4_4, nor F16 BF16."""
    for ending in [tag.removesuffix(".gguf")] if tag else _PREFERRED_TYPES:
        pattern = re.compile(rf"(^|[-._/]){re.escape(ending)}\.gguf$", re.IGNORECASE)
        if matches := [file for file in models if pattern.search(file) or pattern.search(unsplit_name(file))]:
            return min(matches, key=len)
    runnable = (file for file in models if not _UNSUPPORTED_TYPE.search(file))
    return None if tag else min(runnable, key=_loss, default=None)


def _loss(file: str) -> int:
    return next((rank for rank, name in enumerate(_LAST_RESORTS, 1) if re.search(name, file.lower())), 0)
