"""The architectures, and the entries that are built around any of them."""

from collections.abc import Callable

from webgguf.errors import UnsupportedError
from webgguf.gguf.header import Header
from webgguf.graph.builder import Graph
from webgguf.graph.ir import Tensor, Value
from webgguf.models import llama, qwen3
from webgguf.models.checkpoint import Checkpoint
from webgguf.models.layers import Caches, Layers
from webgguf.step import SAMPLING_RECORD, Row

ARCHITECTURES: dict[str, Callable[[Layers], Value]] = {
    "llama": llama.forward,
    "qwen3": qwen3.forward,
}


def forward_pass(header: Header) -> Callable[[Layers], Value]:
    if header.architecture not in ARCHITECTURES:
        raise UnsupportedError(
            f"{header.name} has architecture {header.architecture!r}; supported are {', '.join(ARCHITECTURES)}"
        )
    return ARCHITECTURES[header.architecture]


def check_model(header: Header) -> None:
    """Raises the error, if any, that the model's keys and tensors would give at load."""
    build_entries(header, context=1, cache_type="f32", prefill_rows=1, score_rows=1, end_ids=())


def build_entries(
    header: Header, context: int, cache_type: str, prefill_rows: int, score_rows: int, end_ids: tuple[int, ...]
) -> dict[str, Graph]:
    """`prefill` only fills the cache, `score` also keeps each row's logits, and `decode` makes the next token."""
    forward = forward_pass(header)
    file = Checkpoint(header)
    caches = Caches(context, cache_type)
    batch = Tensor("batch", "i32", (max(prefill_rows, score_rows), len(Row._fields)), "state").whole()

    def run(graph: Graph) -> Value:
        return forward(Layers(graph, file, caches, batch.first_rows(graph.rows)))

    prefill, score, decode, reset = Graph(prefill_rows), Graph(score_rows), Graph(1), Graph(1)
    logits = Tensor("logits", "f32", (score_rows, run(prefill).width), "state")
    file.require_all_used()
    score.keep(run(score), logits)

    history = Tensor("history", "i32", (context + 1,), "state").whole()
    settings = Tensor("settings", "i32", (1, SAMPLING_RECORD.size // 4), "state").whole(row_axis=0)
    token = decode.sample(decode.keep(run(decode), logits), batch.first_rows(1), history, settings)
    decode.advance(token, batch.first_rows(1), history, settings, end_ids)

    for cache in caches.by_name.values():
        reset.fill(cache, 0.0)
    return {"prefill": prefill, "score": score, "decode": decode, "reset": reset}
