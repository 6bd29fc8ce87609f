"""Finds the mmproj file that goes with a model, and fetches or converts it."""

import os
from pathlib import Path

from webgguf.errors import Error
from webgguf.models.towers import read_projector
from webgguf.progress import StageProgress
from webgguf.sources import cache
from webgguf.sources.fetch import origin_of, resolve
from webgguf.sources.listing import projector_among
from webgguf.sources.remote import Check

Location = str | os.PathLike[str]


def find_projector(
    named: Location, model: Path | None, mmproj: Location | None, progress: StageProgress, check: Check = read_projector
) -> Path | None:
    """The user `named` the model, which is now the file `model`, unless it has not been fetched.

    `check` sees the header of a file that is about to be downloaded.
    """
    if mmproj:
        return resolve(mmproj, progress, check)
    try:
        origin = origin_of(named)
        if model:
            beside = [file.name for file in model.parent.glob("*.gguf")]
            if model.is_relative_to(cache.section("converted")):  # where each type of the model has its own
                beside = [name for name in beside if name == _name_for(model)]
            if name := projector_among(beside, model.name, one_family=isinstance(origin, tuple)):
                return model.with_name(name)
        if isinstance(origin, tuple):
            from webgguf.sources import hub

            origin = hub.projector_of(*origin, progress, check, may_convert=bool(model))
            if not (origin and origin.is_dir()):
                return origin
        return _converted(origin, model, progress) if origin and model else None
    except OSError as error:
        raise Error(f"cannot open the vision tower of {os.fspath(named)}: {error}") from error


def _name_for(model: Path) -> str:
    return f"mmproj-{model.name}"


def _converted(folder: Path, model: Path, progress: StageProgress) -> Path | None:
    """Beside the model that was converted from the same checkpoint, and of its type."""
    from webgguf.convert.checkpoint import CONFIG, read_json
    from webgguf.convert.projectors import has_projector
    from webgguf.convert.writer import convert_projector

    if not has_projector(read_json(folder / CONFIG)):
        return None
    out, type_name = model.with_name(_name_for(model)), model.stem.rpartition("-")[2]
    return cache.make_once(out, lambda: convert_projector(folder, out, type_name, progress))
