"""Turns a checkpoint's tokenizer files into GGUF's `tokenizer.*` keys."""

import re
from pathlib import Path
from typing import Any

from gguf import TokenType

from webgguf.convert.checkpoint import Json, read_json
from webgguf.convert.encoder_vocabulary import framing_keys, unigram_keys, wordpiece_keys
from webgguf.convert.stages import steps_of
from webgguf.errors import FormatError, UnsupportedError
from webgguf.tokenizer.patterns import GPT2_PATTERN, PRETOKENIZERS
from webgguf.tokenizer.sentencepiece import BYTE_TOKENS, SPACE
from webgguf.tokenizer.vocabulary import STRIPPING_KEY

_ROLES = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding"}
# DeepSeek does not mark the tokens that begin its turns as special, but a message must not be able to spell them.
_CONTROL_SHAPE = re.compile(r"<\|.+\|>|<｜.+｜>")
# Gemma 4 marks these as special, but an answer cannot be read without them.
_SHOWN = ("<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<tool_response|>", '<|"|>')


def vocabulary_keys(folder: Path, config: Json, embeds: bool = False) -> dict[str, Any]:
    """`embeds` is for a model that gives vectors or scores, whose texts are framed by tokens at both ends."""
    tokenizer = read_json(folder / "tokenizer.json")
    settings = read_json(folder / "special_tokens_map.json", required=False)
    settings |= read_json(folder / "tokenizer_config.json", required=False)
    if (kind := _kind(tokenizer)) not in ("BPE", "WordPiece", "Unigram"):
        raise UnsupportedError(f"cannot convert a {kind} tokenizer; supported: BPE, WordPiece, Unigram")
    added = _added_tokens(tokenizer, settings)
    tokens, types = _tokens(tokenizer, added, config["vocab_size"])
    special_ids = _special_ids(tokens, settings, config, read_json(folder / "generation_config.json", required=False))
    keys: dict[str, Any] = {
        "tokens": tokens,
        "token_type": types,
        "add_bos_token": "bos" in special_ids and _adds_bos(tokenizer, settings),
        **{f"{role}_token_id": token for role, token in special_ids.items()},
    }
    if kind == "WordPiece":
        keys |= wordpiece_keys(tokenizer, tokens, types)
    elif kind == "Unigram":
        keys |= unigram_keys(tokenizer, len(tokens))
    elif _is_byte_level(tokenizer):
        keys |= _byte_level_keys(tokenizer)
    else:
        keys |= _sentencepiece_keys(tokenizer, tokens, gemma4=config.get("model_type", "").startswith("gemma4"))
    if embeds or kind != "BPE":
        keys |= framing_keys(tokenizer)
    if embeds and "type_vocab_size" in config:
        keys["token_type_count"] = int(config["type_vocab_size"])
    optional = {
        "tokenizer.chat_template": _chat_template(folder, settings),
        STRIPPING_KEY: [token for token, entry in added.items() if entry.get("rstrip") and token < len(tokens)],
    }
    return {f"tokenizer.ggml.{key}": value for key, value in keys.items()} | {
        key: value for key, value in optional.items() if value
    }


def _kind(tokenizer: Json) -> str:
    """Old files do not name it."""
    model = tokenizer["model"]
    implied = "Unigram" if "unk_id" in model else "WordPiece" if "max_input_chars_per_word" in model else "BPE"
    return str(model.get("type", implied))


def _is_byte_level(tokenizer: Json) -> bool:
    return any(step["type"] == "ByteLevel" for step in steps_of(tokenizer, "pre_tokenizer"))


def _merges(tokenizer: Json) -> list[str]:
    return [merge if isinstance(merge, str) else " ".join(merge) for merge in tokenizer["model"]["merges"]]


def _byte_level_keys(tokenizer: Json) -> dict[str, Any]:
    return {
        "model": "gpt2",
        "pre": _pretokenizer_name(tokenizer),
        "merges": _merges(tokenizer),
        "normalizer.nfc": _normalizes_to_nfc(tokenizer),
    }


def _sentencepiece_keys(tokenizer: Json, tokens: list[str], gemma4: bool) -> dict[str, Any]:
    if not tokenizer["model"].get("byte_fallback"):
        raise UnsupportedError("cannot convert a BPE tokenizer that is neither byte-level nor has byte fallback")
    merges, space_prefix = _merges(tokenizer), _adds_space_prefix(tokenizer)
    if gemma4 and not space_prefix:
        return {"model": "gemma4", "merges": merges, "add_space_prefix": False}
    # The earlier the first merge that makes a token, the higher its score.
    ranks = {merge.replace(" ", ""): rank for rank, merge in reversed(list(enumerate(merges)))}
    scores = [-float(ranks.get(token, len(merges))) for token in tokens]
    return {"model": "llama", "pre": "default", "scores": scores, "add_space_prefix": space_prefix}


def _adds_space_prefix(tokenizer: Json) -> bool:
    """Also checks that nothing is done to the text but to mark its spaces."""
    prefixed = marked = False
    for step in steps_of(tokenizer, "normalizer", "pre_tokenizer"):
        match step:
            case {"type": "Prepend", "prepend": "\u2581"}:
                prefixed = True
            case {"type": "Replace", "pattern": {"String": " "}, "content": "\u2581"}:
                marked = True
            case {"type": "Metaspace", "replacement": "\u2581"}:
                marked = True
                prefixed |= step.get("add_prefix_space", True) and step.get("prepend_scheme") != "never"
            case {"type": "Split", "pattern": {"String": " "}} if marked:
                pass  # no space is left to split at
            case _:
                raise UnsupportedError(f"cannot convert a SentencePiece-style tokenizer with the step {step!r:.200}")
    if not marked:
        raise UnsupportedError(f"cannot convert a SentencePiece-style tokenizer that does not spell spaces as {SPACE}")
    return prefixed


def _pretokenizer_name(tokenizer: Json) -> str:
    steps = steps_of(tokenizer, "pre_tokenizer")
    patterns = tuple(pattern for step in steps for pattern in _patterns(step))
    # llama.cpp keeps DeepSeek LLM's digits in runs. A vocabulary that was trained on single digits never joins them.
    if patterns == (*PRETOKENIZERS["deepseek-llm"].patterns[:-1], r"\p{N}"):
        return "deepseek-llm"
    for name, known in PRETOKENIZERS.items():
        if (known.patterns, known.whole_pieces) == (patterns, tokenizer["model"].get("ignore_merges", False)):
            return name
    raise UnsupportedError(f"cannot convert the pre-tokenizer {list(patterns)}: no known one splits text that way")


def _patterns(step: Json) -> list[str]:
    match step:
        case {"type": "ByteLevel", "add_prefix_space": False}:
            return [GPT2_PATTERN] if step.get("use_regex", True) else []
        case {"type": "Digits", "individual_digits": True}:
            return [r"\p{N}"]
        case {"type": "Split", "pattern": {"Regex": str(pattern)}, "behavior": "Isolated", "invert": False}:
            return [pattern.replace("\r", r"\r").replace("\n", r"\n")]
        # Keeping only the matches is the same as isolating them, where every character is in one.
        case {"type": "Split", "pattern": {"Regex": str(pattern)}, "behavior": "Removed", "invert": True} if (
            r"[^\s\p{L}\p{N}]" in pattern
        ):
            return [pattern]
    raise UnsupportedError(f"cannot convert the pre-tokenizer step {step}")


def _normalizes_to_nfc(tokenizer: Json) -> bool:
    kinds = {step["type"] for step in steps_of(tokenizer, "normalizer")}
    if others := sorted(kinds - {"NFC"}):
        raise UnsupportedError(f"cannot convert the normalizer {', '.join(others)}; only NFC is supported")
    return bool(kinds)


def _added_tokens(tokenizer: Json, settings: Json) -> dict[int, Json]:
    """Either file may list an added token that the other lacks."""
    configured = {int(token): entry for token, entry in settings.get("added_tokens_decoder", {}).items()}
    return {entry["id"]: entry for entry in tokenizer.get("added_tokens", [])} | configured


def _tokens(tokenizer: Json, added: dict[int, Json], size: int) -> tuple[list[str], list[int]]:
    """Spellings and types by id. An embedding table often has rows to spare, which become unused tokens."""
    model, kind = tokenizer["model"], _kind(tokenizer)
    by_characters = kind == "BPE" and not _is_byte_level(tokenizer)
    if kind == "Unigram":
        spellings = {token: text for token, (text, _) in enumerate(model["vocab"])}
    else:
        spellings = {token: text for text, token in model["vocab"].items()}
    known = {
        token: (text, TokenType.BYTE if by_characters and text in BYTE_TOKENS else TokenType.NORMAL)
        for token, text in spellings.items()
    }
    if max(known) >= size:
        raise FormatError(f"the tokenizer has ids up to {max(known)}, but the model's vocabulary has only {size}")
    for token, entry in added.items():
        text = entry["content"]
        if token >= size and not entry["special"]:  # Gemma 3's text models have no row for the special image token
            raise FormatError(f"the tokenizer has the id {token}, but the model's vocabulary has only {size}")
        if (entry["special"] or _CONTROL_SHAPE.fullmatch(text)) and text not in _SHOWN:
            known[token] = text, TokenType.CONTROL
        elif not (by_characters and SPACE in text and token in known):  # Gemma's runs of spaces come by merging
            known[token] = text, TokenType.USER_DEFINED
    unknown = model["vocab"].get(model.get("unk_token")) if by_characters else model.get("unk_id")
    if unknown is not None:
        known[unknown] = known[unknown][0], TokenType.UNKNOWN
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
    for step in steps_of(tokenizer, "post_processor"):
        if step["type"] == "TemplateProcessing":
            return "SpecialToken" in step["single"][0]
    return bool(settings.get("add_bos_token"))


def _chat_template(folder: Path, settings: Json) -> str | None:
    if (path := folder / "chat_template.jinja").is_file():
        return path.read_text("utf-8")
    processors = read_json(folder / "chat_template.json", required=False)  # where a model for images may keep it
    template: str | list[dict[str, str]] | None = (settings | processors).get("chat_template")
    if isinstance(template, list):
        return next((named["template"] for named in template if named["name"] == "default"), None)
    return template
