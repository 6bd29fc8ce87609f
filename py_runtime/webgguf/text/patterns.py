"""The pre-tokenizers, by the name that `tokenizer.ggml.pre` gives them."""

from typing import NamedTuple


class Pretokenizer(NamedTuple):
    # Each pattern splits the pieces of the one before. They are spelled as tokenizer.json spells them.
    patterns: tuple[str, ...]
    # A piece that is itself a token skips merging.
    whole_pieces: bool = False
    # The default for `add_bos_token`.
    add_bos: bool = False


GPT2_PATTERN = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"

_SUFFIX = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"

_LLAMA3 = _SUFFIX + "|" + _LEAD + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + _SPACES
_QWEN2 = _SUFFIX + "|" + _LEAD + r"\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + _SPACES
_QWEN35 = _SUFFIX + "|" + _LEAD + r"[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|" + _SPACES
_GPT4O = (
    f"{_LEAD}{_UPPER}*{_LOWER}+{_SUFFIX}?|{_LEAD}{_UPPER}+{_LOWER}*{_SUFFIX}?|"
    r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + _SPACES
)
_DEEPSEEK3 = (
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u30ff]+",
    r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|" + _SPACES,
)

# Conversion writes the first name of a row.
_ROWS = {
    ("gpt-2",): Pretokenizer((GPT2_PATTERN,)),
    ("llama-bpe", "llama3", "llama-v3", "lfm2"): Pretokenizer((_LLAMA3,), whole_pieces=True, add_bos=True),
    ("smaug-bpe", "dbrx"): Pretokenizer((_LLAMA3,)),
    ("qwen2", "deepseek-r1-qwen"): Pretokenizer((_QWEN2,)),
    ("qwen35",): Pretokenizer((_QWEN35,)),
    ("smollm",): Pretokenizer((r"\p{N}", GPT2_PATTERN)),
    ("gpt-4o",): Pretokenizer((_GPT4O,)),
    ("deepseek-v3", "joyai-llm"): Pretokenizer(_DEEPSEEK3),
}
PRETOKENIZERS = {name: row for names, row in _ROWS.items() for name in names}
