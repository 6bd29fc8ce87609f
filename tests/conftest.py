"""Fixtures for every suite: a real model, the public test files and llama.cpp's programs."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path

import pytest
from filelock import FileLock
from huggingface_hub import hf_hub_download, model_info
from hypothesis import settings
from jinja2.defaults import DEFAULT_FILTERS

from tests.support.tiny import tiny_gguf
from webgguf.convert.checkpoint import SMALL_FILES
from webgguf.convert.writer import convert

ROOT = Path(__file__).parent.parent
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONVERTER = (
    "convert/writer",
    "convert/architectures/*",
    "convert/checkpoint",
    "convert/stages",
    "convert/sentence_transformers",
    "convert/weights",
    "convert/vocabulary",
    "tokenizer/patterns",
)

# DeepSeek's template needs this. transformers keeps what it has compiled, so it must be there before any test runs.
DEFAULT_FILTERS["from_json"] = json.loads

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")


def hub_folder(name: str) -> Path:
    """A file at a time, as the product fetches it: `snapshot_download` needs a listing that mirrors may not have."""
    repo = model_info(name)
    files = {each.rfilename for each in repo.siblings} & {*SMALL_FILES, "model.safetensors"}
    (folder,) = {Path(hf_hub_download(name, file, revision=repo.sha)).parent for file in files}
    return folder


@pytest.fixture(scope="session")
def smollm_folder() -> Path:
    return hub_folder(SMOLLM)


@pytest.fixture(scope="session")
def granite_folder() -> Path:
    return hub_folder("ibm-granite/granite-4.0-350m")


@pytest.fixture(scope="session")
def smollm(smollm_folder: Path) -> Callable[[str], Path]:
    """`smollm("Q8_0")` is SmolLM2-135M in that type. It is kept between runs, until the converter changes."""
    paths = sorted(path for module in CONVERTER for path in ROOT.glob(f"py_runtime/webgguf/{module}.py"))
    sources = b"".join(path.read_bytes() for path in paths)
    key = hashlib.sha256(sources + smollm_folder.name.encode()).hexdigest()[:12]
    cache = ROOT / ".tools/test-models"

    def converted(type_name: str) -> Path:
        path = cache / key / f"SmolLM2-135M-Instruct-{type_name.upper()}.gguf"
        with FileLock(cache / "lock"):
            if not path.exists():
                convert(smollm_folder, path, type_name, name="SmolLM2-135M-Instruct")
        return path

    return converted


@pytest.fixture(scope="session")
def tiny_llama(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return tiny_gguf(tmp_path_factory.mktemp("llama"), "llama")


@pytest.fixture(scope="session")
def shared_dir() -> Path:
    """Public test files, which live beside the repository and not in it."""
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"the public test files are not in {folder}")
    return folder


@pytest.fixture(scope="session")
def llama_tool() -> Callable[[str], str]:
    """`llama_tool("llama-tokenize")` is the path of that program."""

    def find(name: str) -> str:
        return shutil.which(name) or pytest.fail(f"{name} is not on PATH; `make test` installs llama.cpp")

    return find
