"""gpt-oss's control tokens, and a small template that lays messages out as its own does."""

from tests.support.puppet import Puppet
from tests.support.tool_calls import QUESTION, call

ARGUMENTS = {"city": 'The "old" town, to=me', "days": -3, "tags": ["a"]}
CONTROL = ("<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>", "<|call|>", "<|return|>")
TEMPLATE = (
    "{% set last = namespace() %}{% for tool in tools or [] %}{{ '// ' + tool.function.description }}{% endfor %}"
    "{% for message in messages %}<|start|>{% if message.tool_calls %}"
    "{% set last.call = message.tool_calls[0].function %}"
    "assistant<|channel|>analysis<|message|>{{ message.content or message.thinking }}<|end|><|start|>assistant"
    " to=functions.{{ last.call.name }}<|channel|>commentary json<|message|>{{ last.call.arguments | tojson }}<|call|>"
    "{% elif message.role == 'tool' %}functions.{{ last.call.name }} to=assistant<|channel|>commentary<|message|>"
    "{{ message.content | tojson }}<|end|>"
    "{% elif message.role == 'assistant' %}assistant<|channel|>final<|message|>{{ message.content }}<|end|>"
    "{% else %}{{ message.role }}<|message|>{{ message.content }}<|end|>{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant{% endif %}"
)


def assert_takes_what_other_models_said(template: str) -> None:
    """Two calls in one message with both text and thinking, results out of order, and a tool with no description."""
    calls = [call("weather", {"city": "Oslo"}) | {"id": "1"}, call("clock", {}) | {"id": "2"}]
    turn = {"role": "assistant", "content": "Let me look.", "reasoning_content": "Hm.", "tool_calls": calls}
    results = [{"role": "tool", "tool_call_id": key, "content": text} for key, text in (("2", "Noon"), ("1", "Sun"))]
    puppet = Puppet(template, CONTROL)
    list(puppet.model.chat([*QUESTION, turn, *results], tools=[{"type": "function", "function": {"name": "clock"}}]))
    assert "Hm.\n\nLet me look." in puppet.prompt
    for name, result in ("weather", "Sun"), ("clock", "Noon"):
        assert f'<|start|>functions.{name} to=assistant<|channel|>commentary<|message|>"{result}"' in puppet.prompt
