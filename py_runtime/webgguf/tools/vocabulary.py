"""Turns a checkpoint's tokenizer files into GGUF's `tokenizer.*` keys."""

from pathlib import Path
from typing import Any

from gguf import TokenType

from webgguf.errors import FormatError, UnsupportedError
from webgguf.text.patterns import GPT2_PATTERN, PRETOKENIZERS
from webgguf.tools.checkpoint import Json, read_json

_ROLES = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding"}


def vocabulary_keys(folder: Path, config: Json) -> dict[str, Any]:
    tokenizer = read_json(folder / "tokenizer.json")
    settings = read_json(folder / "special_tokens_map.json", required=False)
    settings |= read_json(folder / "tokenizer_config.json", required=False)
    pre = _pretokenizer_name(tokenizer)
    tokens, types = _tokens(tokenizer, settings, config["vocab_size"])
    special_ids = _special_ids(tokens, settings, config, read_json(folder / "generation_config.json", required=False))
    keys = {
        "model": "gpt2",
        "pre": pre,
        "tokens": tokens,
        "token_type": types,
        "merges": [merge if isinstance(merge, str) else " ".join(merge) for merge in tokenizer["model"]["merges"]],
        "add_bos_token": "bos" in special_ids and _adds_bos(tokenizer, settings),
        "normalizer.nfc": _normalizes_to_nfc(tokenizer),
        **{f"{role}_token_id": token for role, token in special_ids.items()},
    }
    template = _chat_template(folder, settings)
    return {f"tokenizer.ggml.{key}": value for key, value in keys.items()} | (
        {"tokenizer.chat_template": template} if template else {}
    )


def _steps(stage: Json | None, members: str) -> list[Json]:
    """A stage of tokenizer.json as a flat list, whether it is absent, one step or a sequence."""
    if stage is None:
        return []
    return [step for member in stage[members] for step in _steps(member, members)] if members in stage else [stage]


def _pretokenizer_name(tokenizer: Json) -> str:
    model = tokenizer["model"]
    steps = _steps(tokenizer.get("pre_tokenizer"), "pretokenizers")
    kind = "SentencePiece-style BPE" if model.get("byte_fallback") else model.get("type", "BPE")
    if kind != "BPE" or not any(step["type"] == "ByteLevel" for step in steps):
        raise UnsupportedError(f"cannot convert a {kind} tokenizer; only byte-level BPE is supported")
    patterns = tuple(pattern for step in steps for pattern in _patterns(step))
    for name, known in PRETOKENIZERS.items():
        if (known.patterns, known.whole_pieces) == (patterns, model.get("ignore_merges", False)):
            return name
    raise UnsupportedError(f"cannot convert the pre-tokenizer {list(patterns)}: no known one splits text that way")


def _patterns(step: Json) -> list[str]:
    match step:
        case {"type": "ByteLevel", "add_prefix_space": False}:
            return [GPT2_PATTERN] if step.get("use_regex", True) else []
        case {"type": "Digits", "individual_digits": True}:
            return [r"\p{N}"]
        case {"type": "Split", "pattern": {"Regex": str(pattern)}, "behavior": "Isolated", "invert": False}:
            return [pattern]
    raise UnsupportedError(f"cannot convert the pre-tokenizer step {step}")


def _normalizes_to_nfc(tokenizer: Json) -> bool:
    kinds = {step["type"] for step in _steps(tokenizer.get("normalizer"), "normalizers")}
    if others := sorted(kinds - {"NFC"}):
        raise UnsupportedError(f"cannot convert the normalizer {', '.join(others)}; only NFC is supported")
    return bool(kinds)


def _tokens(tokenizer: Json, settings: Json, size: int) -> tuple[list[str], list[int]]:
    """Spellings and types by id. An embedding table often has rows to spare, which become unused tokens."""
    known = {token: (text, TokenType.NORMAL) for text, token in tokenizer["model"]["vocab"].items()}
    # Either file may list an added token that the other lacks.
    configured = [added | {"id": int(token)} for token, added in settings.get("added_tokens_decoder", {}).items()]
    for added in [*tokenizer.get("added_tokens", []), *configured]:
        known[added["id"]] = added["content"], TokenType.CONTROL if added["special"] else TokenType.USER_DEFINED
    if max(known) >= size:
        raise FormatError(f"the tokenizer has ids up to {max(known)}, but the model's vocabulary has only {size}")
    rows = [known.get(token, (f"[PAD{token}]", TokenType.UNUSED)) for token in range(size)]
    return [text for text, _ in rows], [int(kind) for _, kind in rows]


def _special_ids(tokens: list[str], settings: Json, config: Json, generation: Json) -> dict[str, int]:
    def listed(source: Json, role: str) -> list[int]:
        value = source.get(f"{role}_token_id")
        values = value if isinstance(value, list) else [value]
        return [token for token in values if isinstance(token, int) and 0 <= token < len(tokens)]

    ids = {}
    for role, name in _ROLES.items():
        spelling = settings.get(f"{role}_token")
        spelling = spelling["content"] if isinstance(spelling, dict) else spelling
        if found := [tokens.index(spelling)] if spelling in tokens else listed(config, role):
            ids[name] = found[0]
    # GGUF has room for two more tokens that end an answer. Later ones in the list tend to be the chat's own.
    ends = [token for token in reversed(listed(generation, "eos") or listed(config, "eos")) if token != ids.get("eos")]
    return ids | dict(zip(("eot", "eom"), ends, strict=False))


def _adds_bos(tokenizer: Json, settings: Json) -> bool:
    for step in _steps(tokenizer.get("post_processor"), "processors"):
        if step["type"] == "TemplateProcessing":
            return "SpecialToken" in step["single"][0]
    return bool(settings.get("add_bos_token"))


def _chat_template(folder: Path, settings: Json) -> str | None:
    if (path := folder / "chat_template.jinja").is_file():
        return path.read_text("utf-8")
    template: str | list[dict[str, str]] | None = settings.get("chat_template")
    if isinstance(template, list):
        return next((named["template"] for named in template if named["name"] == "default"), None)
    return template
