"""The architectures that generate text. entries.py builds a Program's entries around any of them."""

from collections.abc import Callable
from dataclasses import dataclass

from webgguf.errors import UnsupportedError
from webgguf.gguf.header import Header
from webgguf.graph.ir import Value
from webgguf.models import (
    deepseek4,
    gemma3,
    gemma4,
    gpt_oss,
    granite,
    lfm2,
    lfm2moe,
    llama,
    mistral3,
    phi3,
    qwen2,
    qwen3,
    qwen3moe,
    qwen35,
    qwen35moe,
    smollm3,
)
from webgguf.models.encoders import ENCODERS
from webgguf.models.file import ModelFile
from webgguf.models.layers import Layers

# From a token and the hidden state before it, to the next hidden state and its logits.
DraftBlock = Callable[[Layers, Value], tuple[Value, Value]]


@dataclass(frozen=True)
class Architecture:
    body: Callable[[Layers, Value], Value]  # from embeddings to hidden states, after the last norm
    embed: Callable[[Layers], Value] = Layers.embed
    head: Callable[[Layers, Value], Value] = Layers.logits
    draft_block: DraftBlock | None = None  # which only some of its files have

    def forward(self, net: Layers) -> Value:
        return self.head(net, self.body(net, self.embed(net)))


ARCHITECTURES = {
    "deepseek4": Architecture(deepseek4.body, head=deepseek4.head),
    "gemma3": Architecture(gemma3.body, gemma3.embed, gemma3.head),
    "gemma4": Architecture(gemma4.body, gemma3.embed, gemma4.head),
    "gpt-oss": Architecture(gpt_oss.body),
    "granite": Architecture(granite.body, granite.embed, granite.head),
    "granitehybrid": Architecture(granite.body, granite.embed, granite.head),
    "granitemoe": Architecture(granite.body, granite.embed, granite.head),
    "lfm2": Architecture(lfm2.body),
    "lfm2moe": Architecture(lfm2moe.body),
    "llama": Architecture(llama.body),
    "mistral3": Architecture(mistral3.body),
    "phi3": Architecture(phi3.body),
    "qwen2": Architecture(qwen2.body),
    "qwen3": Architecture(qwen3.body),
    "qwen35": Architecture(qwen35.body, draft_block=qwen35.draft_block),
    "qwen35moe": Architecture(qwen35moe.body, draft_block=qwen35moe.draft_block),
    "qwen3moe": Architecture(qwen3moe.body),
    "smollm3": Architecture(smollm3.body),
}


def architecture_of(header: Header) -> Architecture:
    if header.architecture not in ARCHITECTURES:
        known = ", ".join(sorted(ARCHITECTURES | ENCODERS))
        raise UnsupportedError(f"{header.name} has architecture {header.architecture!r}; supported are {known}")
    return ARCHITECTURES[header.architecture]


def layer_count(header: Header) -> int:
    return ModelFile(header).layer_count()
