"""Small templates for the styles whose published ones are not among the public test files.

Each lays a call out as its family's template does. Phi-4-mini's and Granite 3's write none, so their calls are as
webgguf writes them.
"""


def _template(sign: str, calls: str, macros: str = "") -> str:
    return (
        macros + "{# " + sign + " #}{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}"
        "{% if message.tool_calls %}{% set calls = message.tool_calls %}" + calls + "{% endif %}<|im_end|>{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )


_GEMMA_VALUE = (
    '{% macro put(value) %}{% if value is string %}<|"|>{{ value }}<|"|>'
    "{% elif value is boolean %}{{ value | tojson }}"
    "{% elif value is mapping %}{{ '{' }}{% for key, item in value | dictsort %}"
    "{{ key }}:{{ put(item) }}{{ '' if loop.last else ',' }}{% endfor %}}"
    "{% elif value is sequence %}[{% for item in value %}{{ put(item) }}{{ '' if loop.last else ',' }}{% endfor %}]"
    "{% else %}{{ value }}{% endif %}{% endmacro %}"
)
_EACH, _COMMA = "{% for call in calls %}", "{{ '' if loop.last else ', ' }}{% endfor %}"
STAND_INS = {
    "Gemma 4": _template(
        "",
        _EACH + "<|tool_call>call:{{ call.function.name }}{{ put(call.function.arguments) }}<tool_call|>{% endfor %}",
        _GEMMA_VALUE,
    ),
    "Mistral": _template(
        "",
        _EACH + "[TOOL_CALLS]{{ call.function.name }}[CALL_ID]{{ call.id }}"
        "[ARGS]{{ call.function.arguments | tojson }}{% endfor %}",
    ),
    "Mistral Nemo": _template(
        "", "[TOOL_CALLS][" + _EACH + '{{ (call.function | tojson)[:-1] }}, "id": "{{ call.id }}"}' + _COMMA + "]"
    ),
    "Phi-4-mini": _template(
        "<|/tool|>", "<|tool_call|>[" + _EACH + "{{ call.function | tojson }}" + _COMMA + "]<|/tool_call|>"
    ),
    "Granite 3": _template(
        "respond only with <|tool_call|>", "<|tool_call|>[" + _EACH + "{{ call.function | tojson }}" + _COMMA + "]"
    ),
    # It lists its tools with no bracket of its own, and puts a string in double quotes.
    "LFM2.5-VL": _template(
        "List of tools: ",
        "<|tool_call_start|>["
        + _EACH
        + "{{ call.function.name }}({% for key, value in call.function.arguments | items %}"
        "{{ key }}={{ '\"' + value + '\"' if value is string else value | tojson if value is mapping else value }}"
        + _COMMA
        + ")"
        + _COMMA
        + "]<|tool_call_end|>",
    ),
}
