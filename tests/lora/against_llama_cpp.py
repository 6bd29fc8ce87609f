"""Adapters as llama.cpp's converter writes them. `make test-llama-cpp` runs this."""

import subprocess
import sys

import pytest

import webgguf
from tests.convert.newest_llama_cpp import SOURCE
from tests.support.oracles import mean_kl


@pytest.mark.parametrize(("kind", "limit"), [("f32", 1e-6), ("q8_0", 1e-3)])
def test_its_adapter_agrees_with_peft(tuned, tmp_path, kind, limit):
    out = tmp_path / "adapter.gguf"
    convert = [SOURCE / "convert_lora_to_gguf.py", "--base", tuned.model.parent, "--outtype", kind, "--outfile", out]
    subprocess.run([sys.executable, *convert, tuned.folders["poet"]], check=True)
    with webgguf.load(tuned.model, "cpu", 128, "f32", lora=out) as model:
        assert mean_kl(tuned.logits["poet"], model.logits(tuned.ids)) < limit
