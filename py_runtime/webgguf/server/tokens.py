"""`/tokenize` and `/detokenize`, as llama-server has them."""

from webgguf.api.model import Model
from webgguf.checks import checked
from webgguf.errors import Error
from webgguf.server.fields import fields_of, flag
from webgguf.server.jobs import Answered

MAX_TOKENS = 1 << 18


def tokenize(model: Model, request: object) -> Answered:
    body, tokenizer = (
        fields_of(request, "model", "content", "add_special", "parse_special", "with_pieces"),
        model.tokenizer,
    )
    if not isinstance(text := body.get("content"), str):
        raise Error(f"content must be a string, not {text!r:.40}")
    framed, encodes = flag(body, "add_special"), model.info.task != "generate"
    if framed and encodes:
        ids, _ = tokenizer._encode_text(text, MAX_TOKENS + 1)
    else:
        ids = tokenizer._encode_up_to(text, MAX_TOKENS, flag(body, "parse_special", True), framed and tokenizer.add_bos)
    if len(ids) > MAX_TOKENS:
        raise Error(f"content is past the limit of {MAX_TOKENS:,} tokens")
    if not flag(body, "with_pieces"):
        return Answered({"tokens": ids})
    return Answered({"tokens": [{"id": token, "piece": _piece(tokenizer._bytes(token, True))} for token in ids]})


def detokenize(model: Model, request: object) -> Answered:
    tokens, last = fields_of(request, "model", "tokens").get("tokens"), len(model.tokenizer) - 1
    if not isinstance(tokens, list) or len(tokens) > MAX_TOKENS:
        raise Error(f"tokens must be a list of up to {MAX_TOKENS:,} ids")
    ids = [checked("a token id", token, 0, last, whole=True) for token in tokens]
    return Answered({"content": model.tokenizer.decode(ids, special=True)})


def _piece(data: bytes) -> str | list[int]:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return list(data)
