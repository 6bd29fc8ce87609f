"""The entries of a causal decoder, composed from its embedding, body and head, its sampler and its state."""

from typing import NamedTuple

from webgguf.errors import UnsupportedError
from webgguf.gguf.header import Header
from webgguf.graph.builder import Graph
from webgguf.graph.entry import Entry
from webgguf.graph.ir import Tensor, Value
from webgguf.models import architecture_of
from webgguf.models.encoders import build_encoder, is_encoder
from webgguf.models.file import ModelFile
from webgguf.models.layers import Layers
from webgguf.models.sampler import Sampler
from webgguf.models.state import State, StateTensor
from webgguf.step import Row

SHORTER_PROMPTS = (32, 128, 512)


class Graphs(NamedTuple):
    entries: dict[str, Entry]
    rewind: int  # how many tokens the state can be taken back without `restore`
    state: frozenset[str]  # the names of the caches and rings
    listed: tuple[StateTensor, ...] = ()


def check_model(header: Header) -> None:
    """Raises the error, if any, that the model's keys and tensors would give at load."""
    if is_encoder(header):
        build_encoder(header, rows=1)
        return
    architecture, file = architecture_of(header), ModelFile(header)
    file.refuse_ollamas_layout()
    architecture.forward(Layers(Graph(1), file, State(1, "f32", 1), _batch(1).first_rows(1), consecutive=False))
    file.require_all_used()


def build_decoder(
    header: Header,
    context: int,
    cache_type: str,
    prefill_rows: int,
    score_rows: int,
    end_ids: tuple[int, ...] = (),
    sequences: int = 1,
    short_prompts: bool = False,
) -> Graphs:
    """ARCHITECTURE.md says what each entry does. `short_prompts` adds those that answer one in a single pass."""
    if is_encoder(header):
        raise UnsupportedError(f"{header.name} is an encoder; this takes a model that generates text")
    architecture, file = architecture_of(header), ModelFile(header)
    state = State(context, cache_type, max(prefill_rows, score_rows), sequences)
    batch = _batch(max(state.rows, sequences))

    def layers(name: str, rows: int, consecutive: bool) -> Layers:
        return Layers(Graph(rows, name), file, state, batch.first_rows(rows), consecutive)

    # It keeps no logits, so the compiler drops what makes them.
    prefill = layers("prefill", prefill_rows, consecutive=True)
    logits = Tensor("logits", "f32", (max(score_rows, sequences), architecture.forward(prefill).width), "state")
    file.require_all_used()

    def to_logits(name: str, rows: int, consecutive: bool) -> Graph:
        net = layers(name, rows, consecutive)
        net.graph.keep(architecture.forward(net), logits)
        return net.graph

    sampler, forward = Sampler(batch, logits, context, sequences, end_ids), to_logits("forward", 1, consecutive=False)
    pick = sampler.pick()
    entries = {
        "prefill": Entry("prompt", (prefill.graph,), fewer_rows=SHORTER_PROMPTS),
        "score": Entry("run", (to_logits("score", score_rows, consecutive=True),), deferred=True),
        "decode": Entry("step", (forward, pick)),
        "forward": Entry("step", (forward,), deferred=True),
    }
    if short_prompts and not state.saved:  # its rows come in any order, which a ring could not take
        entries["prefill_logits"] = Entry("prompt", (to_logits("prefill_logits", score_rows, consecutive=False),))
        entries["pick"] = Entry("other", (pick,))
    if sequences > 1:
        entries["forward_many"] = Entry("step", (to_logits("forward_many", sequences, consecutive=False),))
    entries["steer"] = Entry("other", (sampler.steer(),), deferred=sequences == 1)
    entries["logprobs"] = Entry("other", (sampler.logprobs(),), deferred=True)
    entries |= {graph.name: Entry("other", (graph,)) for graph in state.copies(batch.first_rows(1))}
    return Graphs(entries, state.rewind, state.names, state.listed)


def _batch(rows: int) -> Value:
    return Tensor("batch", "i32", (rows, len(Row._fields)), "state").whole()
