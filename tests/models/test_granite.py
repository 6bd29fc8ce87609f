"""Granite 4.0 350M against transformers, and with a tool."""

import json
from pathlib import Path

import pytest

import webgguf
from tests.support.oracles import mean_kl, stepwise_logits, transformers_logits, transformers_model
from webgguf.convert.writer import convert

pytestmark = pytest.mark.heavy

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [
    {"type": "function", "function": {"name": "get_weather", "description": "A city's weather.", "parameters": CITY}}
]
QUESTION = [{"role": "user", "content": "What is the temperature in Oslo right now?"}]


@pytest.fixture(scope="module")
def file(granite_folder, tmp_path_factory):
    convert(granite_folder, out := tmp_path_factory.mktemp("granite") / "granite.gguf", "Q8_0")
    return out


def test_logits_agree_with_transformers(file, granite_folder):
    from transformers import AutoTokenizer

    text = (Path(__file__).parents[2] / "LICENSE").read_text()
    ids = AutoTokenizer.from_pretrained(granite_folder).encode(text)
    assert webgguf.load_tokenizer(file).encode(text) == ids
    expected = transformers_logits(transformers_model(granite_folder, file), ids)
    with webgguf.load(file, "numpy", context=512) as model:
        assert mean_kl(expected[:16], model.logits(ids[:16])) < 1e-9
    with webgguf.load(file, "cpu", context=512, threads=1) as model:
        found = model.logits(ids), stepwise_logits(model, ids)
    for length in 48, len(ids):  # the first few are those that rounding activations harms most
        prefill, decode = (mean_kl(expected[:length], logits[:length]) for logits in found)
        print(f"mean KL of {length} tokens: {prefill:.1e} in prefill, {decode:.1e} in decode")
        assert max(prefill, decode) < 0.005


def test_it_calls_a_tool_and_uses_the_result(file):
    with webgguf.load(file, "cpu", context=512, threads=1) as model:
        pieces = model.chat(QUESTION, tools=TOOLS, temperature=0, max_tokens=60)
        (call,) = (call for piece in pieces for call in piece.tool_calls)
        assert call["function"] == {"name": "get_weather", "arguments": {"city": "Oslo"}}
        result = {"role": "tool", "tool_call_id": call["id"], "content": json.dumps({"celsius": 17})}
        messages = [*QUESTION, {"role": "assistant", "tool_calls": [call]}, result]
        assert "17" in "".join(piece.text for piece in model.chat(messages, tools=TOOLS, temperature=0, max_tokens=60))
