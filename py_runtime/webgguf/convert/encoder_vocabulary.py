"""The `tokenizer.ggml.*` keys that encoders need: WordPiece, Unigram, and the tokens that frame a text."""

from base64 import b64decode
from typing import Any

from gguf import TokenType

from webgguf.convert.architectures.settings import require
from webgguf.convert.checkpoint import Json
from webgguf.convert.stages import steps_of
from webgguf.errors import UnsupportedError
from webgguf.tokenizer.sentencepiece import SPACE
from webgguf.tokenizer.vocabulary import SEPARATOR
from webgguf.tokenizer.wordpiece import LONGEST_WORD

_UNUSED_SCORE = -10000.0


def wordpiece_keys(tokenizer: Json, tokens: list[str], types: list[int]) -> dict[str, Any]:
    model = tokenizer["model"]
    require("WordPiece's prefix", model["continuing_subword_prefix"], "##")
    require("WordPiece's max_input_chars_per_word", model["max_input_chars_per_word"], LONGEST_WORD)
    steps = steps_of(tokenizer, "normalizer", "pre_tokenizer")
    require("WordPiece's steps", [step["type"] for step in steps], ["BertNormalizer", "BertPreTokenizer"])
    normalizer = steps[0]
    for setting in "clean_text", "handle_chinese_chars":
        require(setting, normalizer[setting], True)
    lowercase, strip_accents = normalizer["lowercase"], normalizer.get("strip_accents")

    def spelled(token: str, kind: int) -> str:
        if kind == TokenType.CONTROL:
            return token
        return token[2:] if token.startswith("##") else SPACE + token

    return {
        "model": "bert",
        "pre": "default",
        "tokens": list(map(spelled, tokens, types)),
        "unknown_token_id": model["vocab"][model["unk_token"]],
        "normalizer.lowercase": lowercase,
        "normalizer.strip_accents": lowercase if strip_accents is None else strip_accents,
    }


def unigram_keys(tokenizer: Json, size: int) -> dict[str, Any]:
    model = tokenizer["model"]
    require("Unigram's byte_fallback", model.get("byte_fallback", False), False)
    keys: dict[str, Any] = {"model": "t5", "pre": "default", "remove_extra_whitespaces": False}
    for step in steps_of(tokenizer, "normalizer", "pre_tokenizer"):
        match step:
            case {"type": "Precompiled", "precompiled_charsmap": charsmap}:
                keys |= {"precompiled_charsmap": b64decode(charsmap)} if charsmap else {}
            case {"type": "WhitespaceSplit" | "Strip"} | {
                "type": "Replace",
                "pattern": {"Regex": " {2,}"},
                "content": " " | "\u2581",
            }:
                keys["remove_extra_whitespaces"] = True
            case {"type": "Metaspace", "replacement": "\u2581"}:
                keys["add_space_prefix"] = step.get("add_prefix_space", True) and step.get("prepend_scheme") != "never"
            case _:
                raise UnsupportedError(f"cannot convert a Unigram tokenizer with the step {step!r:.200}")
    if "add_space_prefix" not in keys:
        raise UnsupportedError(f"cannot convert a Unigram tokenizer that does not spell spaces as {SPACE}")
    if keys["remove_extra_whitespaces"] and not keys["add_space_prefix"]:
        raise UnsupportedError("cannot convert a Unigram tokenizer that merges spaces but puts none before a text")
    scores = [float(score) for _, score in model["vocab"]]
    return keys | {"scores": scores + [_UNUSED_SCORE] * (size - len(scores)), "unknown_token_id": int(model["unk_id"])}


def framing_keys(tokenizer: Json) -> dict[str, Any]:
    """From the post-processor, which alone decides this in `tokenizers`."""
    opening, between, closing = _frame(tokenizer)
    separator = between[len(closing) :]
    if max(len(opening), len(separator), len(closing)) > 1:
        raise UnsupportedError("cannot convert a tokenizer that puts several tokens before or after a text")
    ids = {"bos": opening, "eos": closing, SEPARATOR: separator or between}
    flags = {"bos": opening, "eos": closing, "sep": separator}
    return {f"{role}_token_id": found[0] for role, found in ids.items() if found} | {
        f"add_{role}_token": bool(found) for role, found in flags.items()
    }


def _frame(tokenizer: Json) -> tuple[list[int], list[int], list[int]]:
    """The ids before a text, between two, and after the last."""
    for step in steps_of(tokenizer, "post_processor"):
        match step:
            case {"type": "BertProcessing", "cls": [_, opening], "sep": [_, closing]}:
                return [opening], [closing], [closing]
            case {"type": "RobertaProcessing", "cls": [_, opening], "sep": [_, closing]}:
                return [opening], [closing, closing], [closing]
            case {"type": "TemplateProcessing"}:
                before, after = _around_texts(step, "single")
                return before, _around_texts(step, "pair")[1], after
    return [], [], []


def _around_texts(processor: Json, template: str) -> list[list[int]]:
    runs: list[list[int]] = [[]]
    for item in processor[template]:
        if "Sequence" in item:
            runs.append([])
        else:
            runs[-1] += processor["special_tokens"][item["SpecialToken"]["id"]]["ids"]
    return runs
