"""Masks by XGrammar, in a browser."""

import asyncio
import weakref
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from webgguf.errors import Error
from webgguf.grammar.notation import ebnf
from webgguf.grammar.rules import Node


class XGrammar:
    def __init__(self, start: Callable[..., Awaitable[Any]], tokens: list[bytes], end_ids: list[int]) -> None:
        """`start(tokens, end_ids)` gives the `Masker` of web/grammar/xgrammar.ts."""
        self._start = partial(start, tokens, end_ids)
        self._masker: Any = None
        self._lock = asyncio.Lock()

    async def matcher(self, rules: list[Node]) -> "_Matcher":
        async with self._lock:  # answers that begin together share one start, and one compilation
            self._masker = self._masker or await self._start()
            return _Matcher(await self._masker.matcher(ebnf(rules)))


class _Matcher:
    def __init__(self, handle: Any) -> None:
        self._handle = handle
        weakref.finalize(self, handle.dispose)

    def mask(self) -> bytes:
        mask: bytes = self._handle.mask().to_bytes()
        if mask.count(0) == len(mask):
            raise Error("the schema or grammar cannot be followed: the model has no token for what must come next")
        return mask

    def accept(self, token: int) -> None:
        if not self._handle.accept(token):
            raise Error(f"the schema or grammar does not allow token {token}")

    def forced_text(self) -> bytes:
        return str(self._handle.forcedText()).encode(errors="ignore")
