"""A tiny encoder of each architecture, pooling and head, with what transformers makes of some texts."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from tests.support.encoder_checkpoints import encoder_checkpoint, reference
from webgguf.convert.writer import convert

QUERY = "is the river rising?"
# Some are longer than a tile of keys.
TEXTS = ["the herons are standing on the far bank, waiting for 12 fish. " * times for times in (1, 3, 2, 1)] + ["a"]
TEXTS = [text.strip() for text in TEXTS]
ENCODER_VARIANTS = {
    "bert-dense": ("BertModel", {"dense": ((32, "Tanh"), (96, "Identity"))}),
    "bert-rank": ("BertForSequenceClassification", {}),
    "xlm-roberta-cls": ("XLMRobertaModel", {"pooling": "cls"}),
    "xlm-roberta-rank": ("XLMRobertaForSequenceClassification", {}),
    "modern-bert": ("ModernBertModel", {}),
    "modern-bert-rank": ("ModernBertForSequenceClassification", {}),
    "modern-bert-rank-cls": ("ModernBertForSequenceClassification", {"classifier_pooling": "cls"}),
    "nomic-bert": ("NomicBertModel", {}),
    "gemma-embedding": ("Gemma3TextModel", {"dense": ((96, "Identity"), (64, "Identity"))}),
    "qwen3-last": ("Qwen3Model", {"pooling": "lasttoken"}),
}
_FOLDER = TemporaryDirectory()


class EncoderVariant(NamedTuple):
    file: Path
    expected: np.ndarray  # a row for each of TEXTS: its vector, or its score for QUERY


@cache
def encoder_variant(name: str, type_name: str = "F32") -> EncoderVariant:
    model_class, settings = ENCODER_VARIANTS[name]
    folder = encoder_checkpoint(Path(_FOLDER.name, f"{name}-{type_name}"), model_class, **settings)
    convert(folder, file := folder / "tiny.gguf", type_name)
    return EncoderVariant(file, reference(folder, [(QUERY, text) for text in TEXTS] if "rank" in name else TEXTS))


def results_of(model, texts=TEXTS) -> np.ndarray:
    """In the shape of `expected`."""
    if model.info.task == "embed":
        return model.embed(texts, normalize=False)
    return np.array([[score] for _, score in sorted(model.rerank(QUERY, texts))])
