"""The tokens that an encoder wants around a text, or around a pair of texts."""

from typing import NamedTuple, Self

from webgguf.errors import Error
from webgguf.gguf.header import Header
from webgguf.tokenizer.vocabulary import SEPARATOR, Vocabulary


class Framing(NamedTuple):
    opening: list[int]
    between: list[int]
    closing: list[int]
    # Whether the second text of a pair has a token type of its own.
    typed: bool = False

    @classmethod
    def from_header(cls, header: Header, vocabulary: Vocabulary, add_bos: bool) -> Self:
        model = header.get("tokenizer.ggml.model", str)
        if model == "bert":  # llama.cpp too does this whatever the file says
            separator = [vocabulary.required_id(SEPARATOR)]
            return cls([vocabulary.required_id("bos")], separator, separator, typed=True)

        def asked(flag: str, role: str) -> list[int]:
            # llama.cpp's default for `sep` is false, but files of XLM-RoBERTa that are older than the key need it.
            wanted = header.get(f"tokenizer.ggml.add_{flag}_token", bool, model == "t5")
            return [token] if wanted and (token := vocabulary.id_of(role)) is not None else []

        opening = [vocabulary.bos_id] if add_bos and vocabulary.bos_id is not None else []
        closing = asked("eos", "eos")
        return cls(opening, closing + asked("sep", SEPARATOR), closing)

    def text(self, ids: list[int], most: int) -> tuple[list[int], bool]:
        room = _room(most, self.opening + self.closing)
        return self.opening + ids[:room] + self.closing, len(ids) > room

    def pair(self, first: list[int], second: list[int], most: int) -> tuple[list[int], int, bool]:
        room = _room(most, self.opening + self.between + self.closing)
        # The shorter text keeps up to half of the room, and the longer one has the rest.
        if len(first) <= len(second):
            kept = min(len(first), room // 2)
        else:
            kept = min(len(first), room - min(len(second), room // 2))
        start = self.opening + first[:kept] + self.between
        ids = start + second[: room - kept] + self.closing
        return ids, len(start if self.typed else ids), len(first) + len(second) > room


def _room(most: int, frame: list[int]) -> int:
    if most < len(frame):
        raise Error(f"a limit of {most} tokens leaves no room for the {len(frame)} that the model puts around a text")
    return most - len(frame)
