"""Texts that tell tokenizers apart."""

import random

from hypothesis import strategies as st

CASES = ["a\n\nb", "a    b  ", "1234567", "DON'T don't", "one\r\ntwo\r\n", "🦙 日本語", "x<|im_end|> y", "\t e\u0301 ½"]
FRAGMENTS = [
    *CASES,
    *" \t\n\r'/!$aAsS7ſǅʰ\x04\x1c\x85\xa0\u2028\u3000\u200b\u3099\u30fb\u4e00\ue001カ한éЖ，“。\u0e01\u2003\u2581",
    *("'LL", "<|im_", "camelCase", "HTTPServer", "f_1():", " the", "> </", "\n\n\n"),
]
# Unassigned characters are left out, since Python and `tokenizers` know different versions of Unicode.
TEXTS = st.lists(st.sampled_from(FRAGMENTS) | st.characters(exclude_categories=["Cs", "Cn"]), max_size=24).map("".join)


def seeded_texts(count: int, fragments: list[str] = FRAGMENTS, seed: int = 0) -> list[str]:
    """For an oracle that is too slow to start for each text."""
    generator = random.Random(seed)
    return ["".join(generator.choices(fragments, k=generator.randint(1, 12))) for _ in range(count)]
