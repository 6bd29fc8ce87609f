"""The entries of one store as a tree of tokens: the best match for a prompt, and what to remove."""

import heapq
from collections import Counter, defaultdict
from contextlib import suppress
from typing import NamedTuple, Self

from webgguf.engine.prompt_cache.entry import BLOCK_TOKENS, MAX_HEAD_BYTES, Name, decode_head
from webgguf.engine.prompt_cache.store import Store, StoredFile
from webgguf.engine.sequence import common_prefix
from webgguf.errors import FormatError

MAX_HEADS_READ = 32  # in one search. They tell of partial matches, which gain less than a block


class Match(NamedTuple):
    entries: list[Name]  # one for each block from the start
    length: int  # the tokens that it gives


def whole_blocks(key: str, tokens: list[int]) -> list[Name]:
    blocks: list[Name] = []
    for end in range(BLOCK_TOKENS, len(tokens) + 1, BLOCK_TOKENS):
        blocks.append(Name.of(blocks[-1].id if blocks else key, tokens[end - BLOCK_TOKENS : end], has_rings=False))
    return blocks


class Tree:
    """What a store held when it was listed."""

    @classmethod
    async def of(cls, store: Store) -> Self:
        return cls(store, {name for name in map(Name.parse, await store.names()) if name})

    def __init__(self, store: Store, names: set[Name]) -> None:
        self.store = store
        self.names = names

    async def match(self, key: str, tokens: list[int], least: int, has_rings: bool, rewind: int) -> Match | None:
        """The longest, if it gives `least` tokens. With rings, it must end in a copy that can go back far enough."""
        blocks = whole_blocks(key, tokens)
        held = next((depth for depth, block in enumerate(blocks) if block not in self.names), len(blocks))
        children, unread = self._children(), MAX_HEADS_READ
        for depth in reversed(range((least - 1) // BLOCK_TOKENS, held + 1)):
            first, parent = depth * BLOCK_TOKENS, blocks[depth - 1].id if depth else key
            rest, lengths = tokens[first : first + BLOCK_TOKENS], {}
            for name in children[parent]:
                if name.has_rings != has_rings:
                    continue
                if name.starts(rest):
                    lengths[name] = name.length
                elif rewind and rest and unread:
                    unread -= 1
                    lengths[name] = await self._partial_match(name, rest, rewind)
            if length := max(lengths.values(), default=0):
                last = max(lengths, key=lengths.__getitem__)
                return Match([*blocks[:depth], last], first + length) if first + length >= least else None
        return None

    def ends_along(self, key: str, tokens: list[int]) -> list[Name]:
        """The entries, other than whole blocks, at which these tokens once ended. The earliest is first."""
        blocks, children = whole_blocks(key, tokens), self._children()
        ends = []
        for depth, parent in enumerate([key, *(block.id for block in blocks)]):
            rest = tokens[depth * BLOCK_TOKENS : (depth + 1) * BLOCK_TOKENS]
            ends += [name for name in children[parent] if name not in blocks and name.starts(rest)]
        return ends

    async def remove(self, name: Name) -> None:
        self.names.discard(name)
        with suppress(OSError):  # a folder that cannot be changed can still be read
            await self.store.remove(str(name))

    async def make_room(self, size: int, keep: list[Name]) -> None:
        """Removes the oldest entries that no other follows. So a prefix is as young as the latest that used it."""
        ours = {file: name for file in await self.store.files() if (name := Name.parse(file.path.split("/")[-1]))}
        excess = size + sum(file.size for file in ours) - await self.store.budget()
        if excess <= 0:
            return

        def node(file: StoredFile, entry_id: str) -> tuple[str, str]:
            return file.path.rpartition("/")[0], entry_id

        files = {node(file, name.id): file for file, name in ours.items() if name not in keep}
        followers = Counter(node(file, name.parent) for file, name in ours.items())
        leaves = sorted((file.written, file) for place, file in files.items() if not followers[place])
        while leaves and excess > 0:
            _, file = heapq.heappop(leaves)
            await self.store.remove(file.path)
            excess -= file.size
            parent = node(file, ours[file].parent)
            followers[parent] -= 1
            if parent in files and not followers[parent]:
                heapq.heappush(leaves, (files[parent].written, files[parent]))

    def _children(self) -> defaultdict[str, list[Name]]:
        children = defaultdict(list)
        for name in sorted(self.names, key=lambda name: (name.length, name.id)):
            children[name.parent].append(name)
        return children

    async def _partial_match(self, name: Name, tokens: list[int], rewind: int) -> int:
        try:
            head = decode_head(name, await self.store.read(str(name), MAX_HEAD_BYTES))
        except (FormatError, OSError):
            await self.remove(name)
            return 0
        shared = common_prefix(head.tokens, tokens)
        return shared if name.length + head.ahead - shared <= rewind else 0
