"""The entries that check drafts, and those that make them with a model's own draft (MTP) block."""

from typing import Literal

from webgguf.errors import FormatError, UnsupportedError
from webgguf.gguf.header import Header
from webgguf.graph.builder import Graph
from webgguf.graph.entry import Entry
from webgguf.graph.ir import Tensor
from webgguf.models import DraftBlock, architecture_of
from webgguf.models.decoder import Decoder, trial_layers
from webgguf.models.file import ModelFile
from webgguf.models.sampler import Sampler
from webgguf.step import VERIFY_ROWS

SHORTER_DRAFTS = (4, 8)

Drafts = Literal["none", "given", "own"]  # "own" adds the draft block, if the file has one


def draft_block_of(header: Header) -> DraftBlock | None:
    """One that is absent, damaged or of an unknown weight type only means that it gives no drafts."""
    if not (draft_block := architecture_of(header).draft_block):
        return None
    net = trial_layers(ModelFile(header))
    try:
        draft_block(net, net.embed())
    except (FormatError, UnsupportedError):
        return None
    return draft_block


def drafting_entries(decoder: Decoder, sampler: Sampler, pick: Graph) -> dict[str, Entry]:
    checkpoints = decoder.state.checkpoints(decoder.batch.first_rows(1))
    net = decoder.layers("verify", VERIFY_ROWS, consecutive=bool(checkpoints))
    logits = Tensor("verified_logits", "f32", (VERIFY_ROWS, net.vocabulary), "state")
    hidden = Tensor("verified_hidden", "f32", (VERIFY_ROWS, net.width), "state") if decoder.draft_block else None
    net.graph.keep(decoder.forward(net, hidden), logits)
    for node in net.graph.nodes:
        if node.op == "attention":  # row by row, which rounds as a plain step does
            node.attrs["consecutive"] = False
    entries = {"verify": Entry("step", (net.graph,), deferred=True, fewer_rows=SHORTER_DRAFTS)}

    chosen = Tensor("chosen_rows", "i32", (VERIFY_ROWS, 2), "state")
    members = min(VERIFY_ROWS, decoder.state.sequences)
    others = [sampler.pick_verified(logits), _choice("choose_logits", logits, chosen, decoder.logits, members)]
    if decoder.draft_block and hidden:
        latest, net = Tensor("draft_hidden", "f32", (1, net.width), "state"), decoder.layers("draft", 1, False)
        following, guesses = decoder.draft_block(net, latest.whole(row_axis=0))
        net.graph.keep(guesses, decoder.logits)
        net.graph.keep(net.graph.map("mul", following), latest)
        entries["draft"] = Entry("step", (net.graph, pick), deferred=True)
        others.append(_choice("choose_hidden", hidden, chosen, latest, 1))
    return entries | {graph.name: Entry("other", (graph,), deferred=True) for graph in [*others, *checkpoints]}


def _choice(name: str, source: Tensor, chosen_rows: Tensor, target: Tensor, rows: int) -> Graph:
    """Copies the rows that the host has chosen. Each is the mean of itself alone."""
    graph = Graph(rows, name)
    graph.keep(graph.pool(source.whole(), chosen_rows.whole().first_rows(rows)), target)
    return graph
