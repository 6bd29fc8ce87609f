"""llama.cpp as a second reader of the files that we convert."""

import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

import webgguf
from tests.support.oracles import mean_kl, stepwise_logits, transformers_logits
from tests.support.tiny import CONFIG, FULL, LINEAR, SLIDING, VARIANTS, YARN, tiny_gguf

# llama.cpp always truncates YaRN's ramp. The settings that are added take another path through the converter only.
CASES = {name: variant for name, variant in VARIANTS.items() if name != "gpt-oss-untruncated"} | {
    "llama-mscale": ("llama", {"rope_parameters": YARN | {"mscale": 1.0, "mscale_all_dim": 0.7}}),
    "qwen35-alternating": ("qwen35", {"layer_types": ["linear_attention", FULL] * 2}),
    "gemma3-alternating": ("gemma3", {"layer_types": [SLIDING, FULL] * 3}),
    "gemma3-global": ("gemma3", {"layer_types": [FULL] * 6, "rope_parameters": {FULL: LINEAR}}),
    "gemma4-uncapped": ("gemma4", {"final_logit_softcapping": None}),
}


def build_reader(headers: list[Path], libraries: Path, folder: Path, name: str = "llama_logits") -> Path:
    """Compiles one of this folder's `llama_*.c` against one build of llama.cpp."""
    source, program = Path(__file__).with_name(f"{name}.c"), folder / name
    flags = [*(f"-I{path}" for path in headers), f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lllama"]
    flags += ["-lmtmd"] if name == "llama_images" else []
    subprocess.run(
        [sys.executable, "-m", "ziglang", "cc", "-O2", "-s", "-w", source, "-o", program, *flags], check=True
    )
    return program


def llama_cpp_logits(reader: Path, file: Path, ids: list[int]) -> np.ndarray:
    out = file.with_suffix(".logits")
    result = subprocess.run([reader, file, out, *map(str, ids)], capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stderr[-2000:]
    return np.fromfile(out, np.float32).reshape(len(ids), -1)


def llama_cpp_vectors(reader: Path, file: Path, texts: list[str]) -> np.ndarray:
    result = subprocess.run([reader, file, *texts], capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stderr[-2000:]
    return np.loadtxt(result.stdout.splitlines(), ndmin=2)


def assert_agrees_on_quantised(reader: Path, file: Path, widened: Path, backends: list[str]) -> None:
    """llama.cpp rounds activations for `file`, so it is exact only on `widened`, which has the same weights in f32."""
    ids = np.random.default_rng(0).integers(CONFIG["vocab_size"], size=24).tolist()
    rounded, exact = (llama_cpp_logits(reader, each, ids) for each in (file, widened))
    for backend in backends:
        with webgguf.load(file, backend, 64, "f32", threads=1) as model:
            for logits in model.logits(ids), stepwise_logits(model, ids[:4]):
                assert mean_kl(rounded[: len(logits)], logits) < 0.005, backend
                if backend != "cpu":  # which rounds them too
                    np.testing.assert_allclose(logits, exact[: len(logits)], atol=3e-4, err_msg=backend)


def assert_llama_cpp_agrees(reader: Path, folder: Path, arch: str, overrides: dict[str, Any]) -> None:
    """Compares llama.cpp's logits on our file with transformers' on the checkpoint that it came from."""
    from transformers import AutoModelForCausalLM

    length = 300 if arch == "deepseek4" else 70
    if arch in ("llama", "phi3"):
        length = overrides.get("sliding_window", length)  # llama.cpp ignores the window of these two.
    ids = np.random.default_rng(0).integers(CONFIG["vocab_size"], size=length).tolist()
    folder /= "model"  # This names the file, and llama.cpp wants Phi-3's own tokens of one whose name has "phi3".
    file = tiny_gguf(folder, arch, **overrides)
    expected = transformers_logits(AutoModelForCausalLM.from_pretrained(folder), ids)
    tolerance = 0.02 if arch.startswith("gemma") else 3e-4  # llama.cpp takes GELU from a table of f16.
    np.testing.assert_allclose(llama_cpp_logits(reader, file, ids), expected, atol=tolerance)
