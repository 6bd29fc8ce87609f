"""Text to token ids and back, with the tokenizer that a file describes."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, Self

from webgguf.errors import Error, UnsupportedError
from webgguf.gguf.header import Header
from webgguf.tokenizer.bpe import ByteLevelBpe
from webgguf.tokenizer.framing import Framing
from webgguf.tokenizer.sentencepiece import Gemma4, SentencePiece
from webgguf.tokenizer.table import Table
from webgguf.tokenizer.unigram import Unigram
from webgguf.tokenizer.vocabulary import Kind, Vocabulary
from webgguf.tokenizer.wordpiece import WordPiece

# Cutting a text changes the tokens of its last word, so this many more are read. No word of WordPiece has as many.
_UNSETTLED_TOKENS = 128


class _Model(Protocol):
    """What differs between tokenizer models: the text between special tokens."""

    add_bos: bool
    # Each run of text is given a space before it, so that its first word is spelled like any other.
    space_prefix: bool
    tables: Sequence[Table[Any]]  # that encoding needs

    def encode(self, text: str) -> list[int]: ...
    def token_bytes(self, token: int) -> bytes: ...


_MODELS: dict[str, Callable[[Header, Vocabulary], _Model]] = {
    "gpt2": ByteLevelBpe,
    "llama": SentencePiece,
    "gemma4": Gemma4,
    "bert": WordPiece,
    "t5": Unigram,
}


class Tokenizer:
    """`add_bos` says whether the model expects a prompt to begin with `bos_id`. Any of `end_ids` ends an answer."""

    def __init__(self, vocabulary: Vocabulary, model: _Model, framing: Framing) -> None:
        self._vocabulary = vocabulary
        self._model = model
        self._framing = framing
        self.bos_id = vocabulary.bos_id
        self.eos_id = vocabulary.eos_id
        self.end_ids = vocabulary.end_ids
        self.add_bos = model.add_bos and self.bos_id is not None

    @classmethod
    def from_header(cls, header: Header) -> Self:
        name = header.get("tokenizer.ggml.model", str)
        if name not in _MODELS:
            raise UnsupportedError(f"{header.name} needs the tokenizer model {name!r}; supported: {', '.join(_MODELS)}")
        vocabulary = Vocabulary(header)
        model = _MODELS[name](header, vocabulary)
        return cls(vocabulary, model, Framing.from_header(header, vocabulary, model.add_bos))

    def __len__(self) -> int:
        return len(self._vocabulary.tokens)

    def encode(self, text: str, special: bool = False, bos: bool = False) -> list[int]:
        """`special` parses the spellings of control tokens. `bos` makes the ids begin with one BOS, if there is one."""
        if not isinstance(text, str):
            raise Error(f"the text to encode must be a string, not {type(text).__name__}")
        # A lone surrogate has no UTF-8. It becomes U+FFFD, as in a browser's TextEncoder.
        text = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
        ids: list[int] = []
        for part in self._vocabulary.cut_special(text, control=special):
            ids += self._model.encode(part) if isinstance(part, str) else [part]
        if bos and self.bos_id is not None and ids[:1] != [self.bos_id]:
            ids.insert(0, self.bos_id)
        return ids

    def decode(self, ids: Iterable[int], special: bool = False) -> str:
        """`special` shows control tokens. Bytes that are not whole UTF-8 become U+FFFD."""
        text = b"".join(self._bytes(token, special) for token in ids).decode("utf-8", "replace")
        return text.removeprefix(self._prefix)

    def token_bytes(self, token: int) -> bytes:
        """What the token adds to an answer, which may end inside a character. Control tokens add nothing."""
        return self._bytes(token, special=False)

    async def _prepare(self) -> None:
        """Does, between other tasks, what the first `encode` would have to. It may be cancelled at any point."""
        for table in self._model.tables:
            await table.build()

    def _encode_up_to(self, text: str, most: int, special: bool = False, bos: bool = False) -> list[int]:
        """The ids of the text, or of a start of it that has more than `most`. The time follows `most`, not the text."""
        size = 4 * (most + 1)
        while isinstance(text, str) and size < len(text):
            if len(ids := self.encode(text[:size], special, bos)) > most:
                return ids
            size *= 2
        return self.encode(text, special, bos)

    def _encode_text(self, text: str, most: int) -> tuple[list[int], bool]:
        """At most `most` ids, framed as an encoder takes them, and whether the text was cut to fit."""
        return self._framing.text(self._settled_start(text, most), most)

    def _encode_pair(self, first: str, second: str, most: int) -> tuple[list[int], int, bool]:
        """A reranker's ids, where token type 1 starts among them, and whether the texts were cut, longest first.

        Only WordPiece has a second type. With any other model it starts past the last id.
        """
        return self._framing.pair(self._settled_start(first, most), self._settled_start(second, most), most)

    def _settled_start(self, text: str, most: int) -> list[int]:
        """The ids of the text, or more than `most` of its first."""
        return self._encode_up_to(text, most + _UNSETTLED_TOKENS)[: most + _UNSETTLED_TOKENS]

    @property
    def _prefix(self) -> str:
        """What encoding puts before a text, and decoding takes away."""
        return " " if self._model.space_prefix else ""

    def _bytes(self, token: int, special: bool) -> bytes:
        vocabulary = self._vocabulary
        if not 0 <= token < len(self):
            raise Error(f"token id {token} is outside the vocabulary of {len(self):,}")
        if token in vocabulary.control_ids:
            return vocabulary.tokens[token].encode() if special else b""
        if vocabulary.kinds[token] == Kind.USER_DEFINED:
            return vocabulary.tokens[token].encode()
        return b"" if vocabulary.kinds[token] == Kind.UNUSED else self._model.token_bytes(token)
