"""A real model against transformers."""

import subprocess
from functools import cache
from pathlib import Path

import pytest

import webgguf
from tests.support.oracles import mean_kl, stepwise_logits, transformers_logits, transformers_model

# Each is a few times what docs/performance.md records. With f32 activations the only error is the 16-bit cache's.
MAX_FLOAT_KL = 3e-6
MAX_NUMPY_KL = 1e-10  # its cache is f32
MAX_INT8_KL = 0.004  # the C core rounds activations for quantised weights
MAX_K_TYPE_KL = {"Q3_K_M": 0.008, "Q4_K_M": 0.005, "Q5_K_M": 0.004}  # likewise
TEXT = (
    "<|im_start|>user\nWhy is the sky blue?<|im_end|>\n<|im_start|>assistant\n"
    "Air scatters short waves of sunlight more than long ones, as Rayleigh showed in 1871."
)
TYPES = ("F16", "Q8_0", "Q4_0")
LANES = [("vulkan", name) for name in TYPES] + [("numpy", "Q4_0")]
LANES += [pytest.param("webgpu", name, marks=pytest.mark.heavy) for name in TYPES]


@cache
def reference(checkpoint, file, text=TEXT):
    ids = webgguf.load_tokenizer(file).encode(text, special=True)
    return ids, transformers_logits(transformers_model(checkpoint, file), ids)


@pytest.mark.parametrize(("backend", "type_name"), LANES)
def test_logits_agree_with_transformers(smollm, smollm_folder, backend, type_name):
    ids, expected = reference(smollm_folder, smollm(type_name))
    with webgguf.load(smollm(type_name), backend, context=64) as model:
        prefill, decode = mean_kl(expected, model.logits(ids)), mean_kl(expected[:8], stepwise_logits(model, ids[:8]))
    print(f"mean KL on {model.info.adapter}: {prefill:.1e} in prefill, {decode:.1e} in decode")
    assert max(prefill, decode) < (MAX_NUMPY_KL if backend == "numpy" else MAX_FLOAT_KL)


@pytest.mark.heavy
@pytest.mark.parametrize("recipe", MAX_K_TYPE_KL)
def test_files_from_llama_quantize_agree_with_transformers(smollm, smollm_folder, llama_tool, tmp_path, recipe):
    file = tmp_path / "quantised.gguf"
    subprocess.run([llama_tool("llama-quantize"), smollm("F16"), file, recipe], check=True, capture_output=True)
    # The error of int8 activations varies widely from token to token, so the C core's mean needs a few hundred.
    ids, expected = reference(smollm_folder, file, TEXT + (Path(__file__).parents[2] / "LICENSE").read_text())
    for backend, count, limit in ("vulkan", 16, MAX_FLOAT_KL), ("cpu", len(ids), MAX_K_TYPE_KL[recipe]):
        with webgguf.load(file, backend, context=512) as model:
            kl = mean_kl(expected[:count], model.logits(ids[:count]))
        print(f"mean KL of {recipe} on {backend}: {kl:.1e}")
        assert kl < limit


def test_a_greedy_chat_is_that_of_transformers(smollm, smollm_folder):
    from transformers import AutoTokenizer

    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Capital of France?"}]
    prompt = AutoTokenizer.from_pretrained(smollm_folder).apply_chat_template(
        messages, add_generation_prompt=True, return_tensors="pt"
    )
    oracle = transformers_model(smollm_folder, smollm("Q8_0"))
    *expected, end = oracle.generate(**prompt, do_sample=False, max_new_tokens=40)[0, prompt.input_ids.shape[1] :]
    with webgguf.load(smollm("Q8_0"), "vulkan", context=128) as model:
        pieces = list(model.chat(messages, temperature=0))
    assert end.item() in model.tokenizer.end_ids
    assert [token for piece in pieces for token in piece.tokens] == [token.item() for token in expected]
    assert "Paris" in "".join(piece.text for piece in pieces)
    assert pieces[-1].finish_reason == "stop"
