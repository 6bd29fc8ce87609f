from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from tests.support.adapters import peft_adapter
from tests.support.variants import variant


class Tuned(NamedTuple):
    model: Path
    ids: list[int]
    folders: dict[str, Path]
    logits: dict[str | None, np.ndarray]  # None is the model's own


@pytest.fixture(scope="session")
def tuned(tmp_path_factory):
    """A tiny Llama with two adapters, of other ranks and targets."""
    (file, ids, plain), root = variant("llama"), tmp_path_factory.mktemp("adapters")
    settings = {"poet": {}, "clerk": {"seed": 1, "r": 16, "target_modules": ["q_proj", "v_proj", "up_proj"]}}
    logits = {name: peft_adapter(file.parent, root / name, ids, **each) for name, each in settings.items()}
    return Tuned(file, ids, {name: root / name for name in settings}, logits | {None: plain})
