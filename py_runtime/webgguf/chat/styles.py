"""How each family of models marks its thinking and its tool calls. A template's text says which family it is."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass

from webgguf.chat import call_forms
from webgguf.chat.call_readers import (
    GEMMA_QUOTE,
    FunctionCall,
    Reader,
    read_dsml,
    read_gemma,
    read_harmony,
    read_json,
    read_mistral,
    read_python,
    read_xml,
)


@dataclass(frozen=True)
class ThinkingStyle:
    opener: str
    closer: str


@dataclass(frozen=True)
class CallStyle:
    family: str
    sign: str  # a pattern that is found in the family's templates
    opener: str  # with none, only the start of an answer can be a call
    closer: str
    starts: tuple[str, ...]  # what follows the opener begins with one of these
    read: Reader
    form: call_forms.Form
    inner: tuple[str, ...] = ()  # other markers, which may be control tokens too
    write: Callable[[list[FunctionCall]], str] | None = None  # for the family's templates that leave earlier calls out


def _as_json(name: str, arguments: object) -> str:
    return json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False)


def _write_hermes(calls: list[FunctionCall]) -> str:
    return "\n".join(f"<tool_call>\n{_as_json(*call)}\n</tool_call>" for call in calls)


def _write_phi(calls: list[FunctionCall]) -> str:
    return f"<|tool_call|>[{', '.join(_as_json(*call) for call in calls)}]<|/tool_call|>"


def _write_granite(calls: list[FunctionCall]) -> str:
    return _write_phi(calls).removesuffix("<|/tool_call|>")


def _write_lfm(calls: list[FunctionCall]) -> str:
    def spelled(name: str, arguments: dict[str, object]) -> str:
        pairs = (f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in arguments.items())
        return f"{name}({', '.join(pairs)})"

    return f"<|tool_call_start|>[{', '.join(spelled(*call) for call in calls)}]<|tool_call_end|>"


_TAGS, _JSON = ("<tool_call>", "</tool_call>"), ("{", "[")
# Its answers are laid out like no other's, so chat/harmony.py sorts them.
HARMONY = CallStyle("gpt-oss", r"<\|channel\|>final<\|message\|>", "", "", (), read_harmony, call_forms.harmony)
# The first whose sign is found wins.
# fmt: off
CALL_STYLES = (
    HARMONY,
    CallStyle("Qwen3.5", "<parameter=",
              *_TAGS, ("<function=",), read_xml, call_forms.xml),
    CallStyle("Hermes", r'(?s)<tool_call>.{0,200}"arguments\\?"',
              *_TAGS, _JSON, read_json, call_forms.hermes, write=_write_hermes),
    CallStyle("Llama 3", '"parameters": dictionary of argument name',
              "", "", ('{"name"', '{"type"', '{ "', "{\n"), read_json, call_forms.llama),
    CallStyle("Mistral", r"\[ARGS\]",
              "[TOOL_CALLS]", "", ("",), read_mistral, call_forms.mistral, inner=("[CALL_ID]", "[ARGS]")),
    CallStyle("Mistral Nemo", r"\[TOOL_CALLS\]",
              "[TOOL_CALLS]", "", _JSON, read_json, call_forms.nemo),
    CallStyle("LFM2", r"List of tools: (<\|tool_list_start\|>)?\[|<\|tool_call_start\|>",
              "<|tool_call_start|>", "<|tool_call_end|>", ("[",), read_python, call_forms.python, write=_write_lfm),
    CallStyle("Gemma 4", r"<\|tool_call>",
              "<|tool_call>", "<tool_call|>", ("call:",), read_gemma, call_forms.gemma, inner=(GEMMA_QUOTE,)),
    CallStyle("Phi-4-mini", r"<\|/tool\|>",
              "<|tool_call|>", "<|/tool_call|>", _JSON, read_json, call_forms.phi, write=_write_phi),
    CallStyle("Granite 3", r"respond (only )?with <\|tool_call\|>",
              "<|tool_call|>", "", _JSON, read_json, call_forms.granite, write=_write_granite),
    CallStyle("DeepSeek-V4", "(?s)｜DSML｜.*tool_calls>",
              "<｜DSML｜tool_calls>", "</｜DSML｜tool_calls>", ("<｜DSML｜invoke",), read_dsml, call_forms.dsml),
)
# fmt: on
# For a template that has none. chat/plain_tools.py tells the model of it.
PLAIN = CallStyle("plain", "", *_TAGS, _JSON, read_json, call_forms.hermes)
THINKING_STYLES = (
    ThinkingStyle("<|channel>thought", "<channel|>"),
    ThinkingStyle("[THINK]", "[/THINK]"),
    ThinkingStyle("<think>", "</think>"),
)


def call_style(template: str) -> CallStyle | None:
    return next((style for style in CALL_STYLES if re.search(style.sign, template)), None)


def thinks(template: str) -> bool:
    style = thinking_style(template)
    return any(sign in template for sign in ("reasoning_effort", "enable_thinking", style.opener, style.closer))


def thinking_style(template: str) -> ThinkingStyle:
    """Some models think in the commonest style though their templates never speak of it."""
    return next((style for style in THINKING_STYLES if style.closer in template), THINKING_STYLES[-1])
