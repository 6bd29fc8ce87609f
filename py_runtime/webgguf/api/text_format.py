"""How texts, and pairs of a query and a document, become what an encoder was trained on."""

import re
from collections.abc import Iterable, Iterator

from webgguf.chores import give_way
from webgguf.engine import Text
from webgguf.errors import ContextError, Error, FormatError
from webgguf.gguf.header import Header
from webgguf.tokenizer.tokenizer import Tokenizer

KINDS = ("query", "document")
# GGUF has no key for these, so unless our converter wrote them down, the first match of a model's name gives them.
PREFIXES = {
    "e5.*(instruct|mistral)": ("", ""),
    "(?<![a-z0-9])e5(?![a-z0-9])": ("query: ", "passage: "),
    "nomic.embed.text|modernbert.embed": ("search_query: ", "search_document: "),
    "bge.(small|base|large).en|mxbai.embed.large": ("Represent this sentence for searching relevant passages: ", ""),
    "embedding.?gemma": ("task: search result | query: ", "title: none | text: "),
    "qwen3.embedding": (
        "Instruct: Given a web search query, retrieve relevant passages that answer the query\nQuery:",
        "",
    ),
}
RERANK_TEMPLATE = "tokenizer.chat_template.rerank"


class TextFormat:
    def __init__(self, header: Header, tokenizer: Tokenizer, context: int) -> None:
        self._name = header.name
        self._tokenizer = tokenizer
        self._context = context
        self._template = header.get(RERANK_TEMPLATE, str, "")
        names = f"{header.get('general.name', str, '')}/{header.name}".lower()
        known = next((pair for pattern, pair in PREFIXES.items() if re.search(pattern, names)), ("", ""))
        self._prefixes: dict[str | None, str] = {None: ""}
        for kind, prefix in zip(KINDS, known, strict=True):
            self._prefixes[kind] = header.get(f"{header.architecture}.webgguf.{kind}_prefix", str, prefix)

    def texts(self, texts: Iterable[object], kind: str | None, truncate: bool) -> Iterator[Text]:
        if kind not in (None, *KINDS):
            raise Error(f"kind must be {KINDS[0]!r} or {KINDS[1]!r}, not {kind!r:.40}")
        return (self.text(text, f"text {index}", kind, truncate) for index, text in enumerate(texts))

    def text(self, text: object, label: str, kind: str | None, truncate: bool) -> Text:
        """`label` names it in an error."""
        ids, cut = self._tokenizer._encode_text(self._prefixes[kind] + _string(text, label), self._context)
        return self._checked(Text(ids, len(ids)), label, cut and not truncate)

    def pairs(self, query: object, documents: Iterable[object], truncate: bool) -> Iterator[Text]:
        asked = _string(query, "the query")

        def pair(index: int, document: object) -> Text:
            text = _string(document, f"document {index}")
            if self._template:
                ids, cut = self._templated(asked, text)
                second = len(ids)
            else:
                ids, second, cut = self._tokenizer._encode_pair(asked, text, self._context)
            return self._checked(Text(ids, second), f"document {index}, with the query,", cut and not truncate)

        return (pair(*each) for each in enumerate(documents))

    def _templated(self, query: str, document: str) -> tuple[list[int], bool]:
        """Control tokens are parsed in the template alone. What is cut is the end of the run that has the document."""
        tokenizer, texts = self._tokenizer, {"{query}": query, "{document}": document}
        runs, cuttable = [], None
        for part in tokenizer._vocabulary.cut_special(self._template, control=True):
            if isinstance(part, int):
                runs.append([part])
                continue
            filled = re.sub("{query}|{document}", lambda found: texts[found[0]], part)
            runs.append(tokenizer._encode_up_to(filled, self._context))
            cuttable = runs[-1] if "{document}" in part else cuttable
        if cuttable is None:
            raise FormatError(f"{self._name}: {RERANK_TEMPLATE} has no place for the document")
        if (excess := sum(map(len, runs)) - self._context) > 0:
            if excess >= len(cuttable):
                raise ContextError(f"the query and the model's template fill the context of {self._context:,} tokens")
            del cuttable[-excess:]
        return [token for run in runs for token in run], excess > 0

    def _checked(self, text: Text, label: str, too_long: bool) -> Text:
        give_way()
        if too_long:
            raise ContextError(
                f"{label} has more than the {self._context:,} tokens that the model takes; split it, or set truncate"
            )
        if not text.ids:
            raise Error(f"{label} is empty")
        return text


def _string(text: object, label: str) -> str:
    if not isinstance(text, str):
        raise Error(f"{label} must be a string, not {type(text).__name__}")
    return text
