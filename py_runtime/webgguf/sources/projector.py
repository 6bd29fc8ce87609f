"""Finds the mmproj file that goes with a model, and fetches or converts it."""

import os
from pathlib import Path

from webgguf.progress import StageProgress
from webgguf.sources.fetch import resolve

Location = str | os.PathLike[str]


def find_projector(named: Location, model: Path, mmproj: Location | None, progress: StageProgress) -> Path | None:
    """The user `named` the model, which is now the file `model`."""
    return resolve(mmproj, progress) if mmproj else None
