"""The models that turn a text into one vector or one score, and the entries of their Programs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from webgguf.errors import UnsupportedError
from webgguf.gguf.header import Header
from webgguf.graph.builder import Graph
from webgguf.graph.entry import Entry
from webgguf.graph.ir import Value
from webgguf.models import bert, gemma3, modern_bert, qwen3
from webgguf.models.encoder_layers import EncoderLayers, port
from webgguf.models.file import ModelFile

Pooling = Literal["mean", "first", "last"]
Stage = Callable[[EncoderLayers, Value], Value]

POOLINGS: dict[int, Pooling] = {1: "mean", 2: "first", 3: "last"}  # by GGUF's `pooling_type`
RANK = 4
DENSE_LAYERS = ("dense_2", "dense_3")  # that sentence-transformers may put after pooling
SMALLER_BATCHES = (32, 128, 512, 2048)
ROWS_A_TEXT = 8  # a batch of texts that are shorter than this is not full


@dataclass(frozen=True)
class Encoder:
    body: Stage
    embed: Callable[[EncoderLayers], Value] = EncoderLayers.embed
    classify: Stage = bert.classify
    rank_pooling: Pooling = "first"  # unless the file says
    norm: str = "layer_norm"
    causal: bool = False


ENCODERS = {
    "bert": Encoder(bert.body, bert.embed_with_positions),
    "gemma-embedding": Encoder(gemma3.body, gemma3.embed, norm="layer_norm_rms"),
    "modern-bert": Encoder(modern_bert.body, classify=modern_bert.classify, rank_pooling="mean"),
    "nomic-bert": Encoder(bert.nomic_body, bert.embed),
    "qwen3": Encoder(qwen3.body, classify=qwen3.classify, rank_pooling="last", norm="layer_norm_rms", causal=True),
}


class Head(NamedTuple):
    task: Literal["embed", "rerank"]
    pooling: Pooling


def is_encoder(header: Header) -> bool:
    """A causal architecture is one only in a file that says how to pool."""
    encoder = ENCODERS.get(header.architecture)
    return encoder is not None and (not encoder.causal or ModelFile(header).option("pooling_type", 0) > 0)


def refuse_for_chat(header: Header) -> None:
    if is_encoder(header):
        raise UnsupportedError(f"{header.name} is an encoder, a model for searching text, so it cannot chat")


def head_of(header: Header) -> Head:
    """Many published rerankers lack the key. Without it, other models take the mean, as in sentence-transformers."""
    file = ModelFile(header)
    code = file.option("pooling_type", 0) or (RANK if file.has("cls.output.weight") else 1)
    if code == RANK:
        usual = ENCODERS[header.architecture].rank_pooling
        return Head("rerank", POOLINGS.get(file.option("classifier.pooling_type", 0), usual))
    if code not in POOLINGS:
        raise UnsupportedError(f"{header.name} has pooling type {code}; supported are mean, CLS, last and rank")
    return Head("embed", POOLINGS[code])


def build_encoder(header: Header, rows: int) -> dict[str, Entry]:
    """`encode` takes up to `rows` tokens to their hidden states. `pool` then gives each text its row of `vectors`."""
    encoder, file = ENCODERS[header.architecture], ModelFile(header)
    causal = file.option("attention.causal", encoder.causal)
    tokens = EncoderLayers(Graph(rows, "encode"), file, encoder.norm, causal)
    hidden = port("hidden", "f32", rows, tokens.width).tensor
    tokens.graph.keep(encoder.body(tokens, encoder.embed(tokens)), hidden)

    texts = EncoderLayers(Graph(max(1, rows // ROWS_A_TEXT), "pool"), file, encoder.norm, causal)
    pooled = texts.graph.pool(hidden.whole(), port("pooled_rows", "i32", texts.graph.rows, 2))
    vectors = _score(encoder, texts, pooled) if head_of(header).task == "rerank" else _project(texts, pooled)
    texts.graph.keep(vectors, port("vectors", "f32", texts.graph.rows, vectors.width).tensor)
    file.ignore("output.", "cls.")
    file.require_all_used()
    return {
        "encode": Entry("prompt", (tokens.graph,), fewer_rows=SMALLER_BATCHES),
        "pool": Entry("other", (texts.graph,)),
    }


def output_width(header: Header) -> int:
    file = ModelFile(header)
    if head_of(header).task == "rerank":
        return 1
    widths = (file.shape(f"{name}.weight")[0] for name in reversed(DENSE_LAYERS) if file.has(f"{name}.weight"))
    return next(widths, file.count("embedding_length"))


def _score(encoder: Encoder, net: EncoderLayers, x: Value) -> Value:
    score = encoder.classify(net, x)
    if score.width != 1:
        raise UnsupportedError(f"{net.file.header.name} is a classifier with {score.width} labels; a reranker has one")
    return score


def _project(net: EncoderLayers, x: Value) -> Value:
    for name in DENSE_LAYERS:
        if net.file.has(f"{name}.weight"):
            x = net.dense(x, name)
            if net.file.option(key := f"webgguf.{name}_activation", ""):
                x = net.graph.map(net.activation(key, ""), x)
    return x
