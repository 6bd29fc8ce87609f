"""The entries of a causal decoder, composed from its embedding, body and head, its sampler and its state."""

from typing import NamedTuple

from webgguf.errors import UnsupportedError
from webgguf.gguf.header import Header
from webgguf.graph.builder import Graph
from webgguf.graph.entry import Entry
from webgguf.models import architecture_of
from webgguf.models.adapted import PREFIX, adapted_entries
from webgguf.models.decoder import Decoder, trial_layers
from webgguf.models.drafting import Drafts, draft_block_of, drafting_entries
from webgguf.models.encoders import build_encoder, is_encoder
from webgguf.models.file import ModelFile
from webgguf.models.sampler import Sampler
from webgguf.models.state import State, StateTensor

SHORTER_PROMPTS = (32, 128, 512)
FEWER_SEQUENCES = (4, 8, 16)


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
    trial_graph(header)


def trial_graph(header: Header) -> Graph:
    """A decoder's forward pass for one token."""
    architecture, file = architecture_of(header), ModelFile(header)
    file.refuse_ollamas_layout()
    architecture.forward(net := trial_layers(file))
    file.require_all_used()
    return net.graph


def build_decoder(
    header: Header,
    context: int,
    cache_type: str,
    prefill_rows: int,
    score_rows: int,
    end_ids: tuple[int, ...] = (),
    sequences: int = 1,
    short_prompts: bool = False,
    drafts: Drafts = "none",
    image_rows: int = 0,
) -> Graphs:
    """ARCHITECTURE.md says what each entry does. `short_prompts` adds those that answer one in a single pass."""
    if is_encoder(header):
        raise UnsupportedError(f"{header.name} is an encoder; this takes a model that generates text")
    state = State(context, cache_type, max(prefill_rows, score_rows, image_rows), sequences)
    decoder = Decoder(header, state, max(score_rows, sequences), draft_block_of(header) if drafts == "own" else None)

    # It keeps no logits, so the compiler drops what makes them.
    prefill = decoder.layers("prefill", prefill_rows, consecutive=True)
    decoder.forward(prefill)
    decoder.file.ignore(PREFIX)
    decoder.file.require_all_used()

    def to_logits(name: str, rows: int, consecutive: bool) -> Graph:
        net = decoder.layers(name, rows, consecutive)
        net.graph.keep(decoder.forward(net), decoder.logits)
        return net.graph

    sampler = Sampler(decoder.batch, decoder.logits, context, sequences, end_ids)
    forward, pick = to_logits("forward", 1, consecutive=False), sampler.pick()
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
        many = to_logits("forward_many", sequences, consecutive=False)
        entries["forward_many"] = Entry("step", (many,), fewer_rows=FEWER_SEQUENCES)
    entries["steer"] = Entry("other", (sampler.steer(),), deferred=sequences == 1)
    entries["logprobs"] = Entry("other", (sampler.logprobs(),), deferred=True)
    if image_rows:
        decoder.forward(net := decoder.image_layers("prefill_images", image_rows))
        entries["prefill_images"] = Entry("prompt", (net.graph,), deferred=True)
    if drafts != "none":
        entries |= drafting_entries(decoder, sampler, pick)
    entries |= {graph.name: Entry("other", (graph,)) for graph in state.copies(decoder.batch.first_rows(1))}
    return Graphs(entries | adapted_entries(entries, header), state.rewind, state.names, state.listed)
