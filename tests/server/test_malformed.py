"""Whatever part of a request is wrong, the Responses and Messages APIs answer it or give a 400."""

import json

import pytest

from tests.server.test_serve import ask, serving
from tests.support.puppet import Puppet
from tests.support.tiny import CHATML

SCHEMA = {"type": "object"}
RESPONSE = {
    "instructions": "a",
    "input": [
        {"role": "user", "content": [{"type": "input_text", "text": "b"}]},
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "c"}]},
        {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "1", "output": "d"},
    ],
    "tools": [{"type": "function", "name": "f", "description": "e", "parameters": SCHEMA, "strict": False}],
    "tool_choice": {"type": "function", "name": "f"},
    "text": {"format": {"type": "json_schema", "schema": SCHEMA}},
    **{
        "reasoning": {"effort": "none"},
        "include": [],
        "store": False,
        "max_output_tokens": 1,
        "truncation": "disabled",
    },
}
MESSAGE = {
    "system": [{"type": "text", "text": "a"}],
    "messages": [
        {"role": "user", "content": "b"},
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "c"},
                {"type": "tool_use", "id": "1", "name": "f", "input": {}},
            ],
        },
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "d", "is_error": True}]},
    ],
    "tools": [{"name": "f", "input_schema": SCHEMA}],
    "tool_choice": {"type": "tool", "name": "f", "disable_parallel_tool_use": True},
    "output_config": {"format": {"type": "json_schema", "schema": SCHEMA}},
    **{"thinking": {"type": "disabled"}, "stop_sequences": ["x"], "max_tokens": 1},
}


def spoiled(value):
    """Copies with one part replaced."""
    yield from (None, 7, "\ud800", [[]], {"type": []})
    if isinstance(value, dict):
        yield from (value | {key: wrong} for key, item in value.items() for wrong in spoiled(item))
    elif isinstance(value, list):
        yield from ([*value[:at], wrong, *value[at + 1 :]] for at, item in enumerate(value) for wrong in spoiled(item))


@pytest.mark.parametrize(("path", "sound"), [("/v1/responses", RESPONSE), ("/v1/messages", MESSAGE)])
def test_no_request_is_the_servers_failure(path, sound):
    with serving(Puppet(CHATML).says("Hello")) as origin:
        assert ask(origin, sound, path)[0] == 200
        statuses = {json.dumps(request): ask(origin, json.dumps(request), path)[0] for request in spoiled(sound)}
    assert [request for request, status in statuses.items() if status not in (200, 400)] == []
    assert [*statuses.values()].count(400) > len(statuses) / 2
