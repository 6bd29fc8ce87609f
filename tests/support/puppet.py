"""A `Model` with a real tokenizer and template, whose engine says what a test tells it to, a byte at a time.

Under a grammar it says as much of that as it may, and otherwise anything that it may.
"""

import asyncio
import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from gguf import TokenType
from gguf.vocab import bytes_to_unicode

from tests.support.gguf_bytes import gguf_file, header_of
from webgguf import Model
from webgguf.chat.prompt import ChatFormat
from webgguf.engine.protocol import Info, Step
from webgguf.grammar import Grammars
from webgguf.tokenizer.tokenizer import Tokenizer

END = "<|im_end|>"


class Puppet:
    def __init__(
        self,
        template: str,
        control: Sequence[str] = (),
        parallel: int = 1,
        context: int = 8192,
        tool_template: str = "",
    ) -> None:
        plain, control = [*bytes_to_unicode().values(), "ab"], [END, "<|im_start|>", *control]
        keys = {
            "tokenizer.ggml.model": "gpt2",
            "tokenizer.ggml.pre": "qwen2",
            "tokenizer.ggml.tokens": plain + control,
            "tokenizer.ggml.token_type": [TokenType.NORMAL.value] * len(plain)
            + [TokenType.CONTROL.value] * len(control),
            "tokenizer.ggml.merges": ["a b"],
            "tokenizer.ggml.bos_token_id": len(plain) + 1,
            "tokenizer.ggml.eos_token_id": len(plain),
            "tokenizer.chat_template": template,
            "tokenizer.chat_template.tool_use": tool_template,
        }
        header = replace(header_of(gguf_file()), metadata=keys, name="puppet.gguf")
        self._tokenizer = Tokenizer.from_header(header)
        self._grammars = Grammars(header, self._tokenizer)
        self.info = Info("puppet", "none", "f32", context, len(self._tokenizer), 0, 0, parallel=parallel)
        self.model = Model(header.name, self, self._tokenizer, ChatFormat.from_header(header, self._tokenizer))
        self.script: Callable[[str], Iterable[str | None]] = lambda prompt: [END]  # it waits a moment at each None
        self.prompt, self.prompt_ids = "", []  # the latest
        self.inside = self.most_inside = 0

    def says(self, text: str) -> Model:
        self.script = lambda prompt: [text + END]
        return self.model

    async def generate(self, prompt, limit, sampling, steering=None, images=None, lora=None):
        self.prompt, self.prompt_ids = self._tokenizer.decode(prompt, special=True), prompt
        said = self.script(self.prompt)
        chance = random.Random(sampling.seed)
        self.inside += 1
        self.most_inside = max(self.most_inside, self.inside)
        matcher = await self._grammars.matcher(steering.grammar) if steering and steering.grammar else None
        try:
            for text in said:
                await asyncio.sleep(0.002 if text is None else 0)
                tokens = self._tokenizer.encode(text or "", special=True)[:limit]
                if tokens := list(self._allowed(tokens, matcher, chance)) if matcher else tokens:
                    yield Step(tokens, 0)
                if not (limit := limit - len(tokens)):
                    return
        finally:
            self.inside -= 1

    def _allowed(self, wanted, matcher, chance):
        for token in wanted:
            mask = int.from_bytes(matcher.mask(), "little")
            choice = (
                token if mask >> token & 1 else chance.choice([i for i in range(mask.bit_length()) if mask >> i & 1])
            )
            yield choice
            if choice in self._tokenizer.end_ids:
                return
            matcher.accept(choice)
            if choice != token:
                return
