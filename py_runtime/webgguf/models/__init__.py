"""The architectures, and the entries that are built around any of them."""

from collections.abc import Callable
from typing import NamedTuple

from webgguf.errors import UnsupportedError
from webgguf.gguf.header import Header
from webgguf.graph.builder import Graph
from webgguf.graph.ir import Tensor, Value
from webgguf.models import deepseek4, gemma3, gemma4, lfm2, llama, phi3, qwen2, qwen3, qwen3moe, qwen35, smollm3
from webgguf.models.checkpoint import Checkpoint
from webgguf.models.ending import Ending
from webgguf.models.layers import Layers
from webgguf.models.state import State
from webgguf.step import Row

ARCHITECTURES: dict[str, Callable[[Layers], Value]] = {
    "deepseek4": deepseek4.forward,
    "gemma3": gemma3.forward,
    "gemma4": gemma4.forward,
    "lfm2": lfm2.forward,
    "llama": llama.forward,
    "phi3": phi3.forward,
    "qwen2": qwen2.forward,
    "qwen3": qwen3.forward,
    "qwen35": qwen35.forward,
    "qwen3moe": qwen3moe.forward,
    "smollm3": smollm3.forward,
}


class Entries(NamedTuple):
    graphs: dict[str, Graph]
    rewind: int  # how many tokens the state can be taken back without `restore`
    state: frozenset[str]  # the names of the caches and rings


def forward_pass(header: Header) -> Callable[[Layers], Value]:
    if header.architecture not in ARCHITECTURES:
        raise UnsupportedError(
            f"{header.name} has architecture {header.architecture!r}; supported are {', '.join(ARCHITECTURES)}"
        )
    return ARCHITECTURES[header.architecture]


def check_model(header: Header) -> None:
    """Raises the error, if any, that the model's keys and tensors would give at load."""
    forward, file = forward_pass(header), Checkpoint(header)
    forward(Layers(Graph(1), file, State(1, "f32", 1), _batch(1).first_rows(1), consecutive=False))
    file.require_all_used()


def layer_count(header: Header) -> int:
    return Checkpoint(header).layer_count()


def build_entries(
    header: Header,
    context: int,
    cache_type: str,
    prefill_rows: int,
    score_rows: int,
    end_ids: tuple[int, ...],
    sequences: int = 1,
) -> Entries:
    """`prefill` only fills the cache, `score` also keeps each row's logits, and `decode` makes the next token.

    `forward_many` makes logits for a row of each sequence, and `steer` and `logprobs` go on from there. State that
    forgets also gets `checkpoint` and `restore`. Those two and `reset` act on the sequence of the batch's first row.
    """
    forward, file = forward_pass(header), Checkpoint(header)
    state = State(context, cache_type, max(prefill_rows, score_rows), sequences)
    batch = _batch(max(state.rows, sequences))

    def run(graph: Graph, consecutive: bool) -> Value:
        return forward(Layers(graph, file, state, batch.first_rows(graph.rows), consecutive))

    graphs = {"prefill": Graph(prefill_rows), "score": Graph(score_rows), "decode": Graph(1)}
    logits = Tensor("logits", "f32", (max(score_rows, sequences), run(graphs["prefill"], True).width), "state")
    file.require_all_used()
    graphs["score"].keep(run(graphs["score"], True), logits)
    ending = Ending(batch, logits, context, sequences, end_ids)
    ending.pick(graphs["decode"], graphs["decode"].keep(run(graphs["decode"], False), logits))
    if sequences > 1:
        many = graphs["forward_many"] = Graph(sequences)
        many.keep(run(many, False), logits)
    graphs |= ending.entries() | state.entries(batch.first_rows(1))
    names = [*state.tensors, *(copy.tensor.name for copy in state.saved.values())]
    return Entries(graphs, state.rewind, frozenset(names))


def _batch(rows: int) -> Value:
    return Tensor("batch", "i32", (rows, len(Row._fields)), "state").whole()
