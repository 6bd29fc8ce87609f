"""Walks through a grammar's masks, with no model."""

import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGUFWriter

from webgguf.api.runner import wait
from webgguf.gguf.header import read_header
from webgguf.gguf.source import FileSource
from webgguf.grammar import Grammars
from webgguf.tokenizer.stream import TextStream

END, CALL = 256, 257
WORDS = ["▁yes", "yes", '":', '",', '"}', '▁"', "ab", "é", "日本", "12", "\n▁▁", "</think>", "true"]


class Walker:
    """A SentencePiece vocabulary in which a byte's token is that byte."""

    def __init__(self, path: Path) -> None:
        writer = GGUFWriter(path, "llama")
        writer.add_tokenizer_model("llama")
        writer.add_token_list([*(f"<0x{byte:02X}>" for byte in range(256)), "<|im_end|>", "<|call|>", *WORDS])
        writer.add_token_types([6] * 256 + [3, 3] + [1] * len(WORDS))
        writer.add_token_scores([0.0] * (258 + len(WORDS)))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.close()
        self.grammars = Grammars(wait(read_header(FileSource(path))))
        self.tokenizer = self.grammars._tokenizer

    def start(self, grammar: str) -> Any:
        return wait(self.grammars.matcher(grammar))

    def allows(self, grammar: str, tokens: str | list[int]) -> bool:
        matcher = self.start(grammar)
        for token in [*(tokens.encode() if isinstance(tokens, str) else tokens), END]:
            if token not in allowed(matcher):
                return False
            matcher.accept(token)
        return True

    def steps(self, grammar: str, seed: int) -> Iterator[tuple[bytes, int]]:
        """Each mask and a random token from it, up to the end token. It leans to closing what is open."""
        matcher, rng = self.start(grammar), random.Random(seed)
        for _ in range(5000):
            options = allowed(matcher)
            closing = [token for token in options if token in (END, *b'"]}ab\\')]
            yield matcher.mask(), (token := rng.choice(closing if closing and rng.random() < 0.4 else options))
            if token == END:
                return
            matcher.accept(token)
        raise AssertionError("the walk does not end")

    def wander(self, grammar: str, seed: int, begins_text: bool = False) -> str:
        tokens = [token for _, token in self.steps(grammar, seed)]
        assert CALL not in tokens
        return "".join(map(TextStream(self.tokenizer, begins_text=begins_text).push, tokens))


def allowed(matcher: Any) -> list[int]:
    return np.flatnonzero(np.unpackbits(np.frombuffer(matcher.mask(), np.uint8), bitorder="little")).tolist()
