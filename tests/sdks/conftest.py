"""A loopback server for other makers' clients. `make test-sdks` installs them, and runs this folder's files."""

import os
from itertools import chain

import pytest

from tests.server.test_serve import KEY, serving
from tests.support.puppet import END, Puppet
from tests.support.tiny import CHATML

# So that each speaks to our server alone.
SILENCE = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "LOGFIRE_SEND_TO_LOGFIRE": "false",
    "OTEL_SDK_DISABLED": "true",
    "DO_NOT_TRACK": "1",
}
THEIR_VARIABLES = ("OPENAI_", "ANTHROPIC_", "LANGSMITH_", "LANGCHAIN_", "LOGFIRE_")
CALL = 'I will look.\n<tool_call>\n{"name": "weather", "arguments": {"city": "Tromsø"}}\n</tool_call>'


def script(prompt):
    """It reports the tool's result only if its own earlier words and its call came back too."""
    thought = [] if prompt.endswith("</think>\n\n") else ["<think>\nHm.\n</think>\n\n"]
    if "Sun in Tromsø" in prompt:
        answer = (
            "It is sunny." if "I will look." in prompt and '{"city": "Tromsø"}' in prompt else "Something was lost."
        )
    else:
        answer = '{"city": "Tromsø"}' if "JSON" in prompt else CALL if '"weather"' in prompt else "Hello 🦙"
    return chain(thought, [answer + END])


@pytest.fixture(scope="session", params=["own style", "plain style"])
def puppet(request, shared_dir):
    """The clients find it as they find any provider: by their usual variables."""
    own = (shared_dir / "cases/templates/Qwen-Qwen3-0.6B.jinja").read_text("utf-8")
    puppet = Puppet(own if request.param == "own style" else CHATML)
    puppet.thinks = request.param == "own style"
    puppet.script = script if puppet.thinks else lambda prompt: script(prompt + "</think>\n\n")
    with serving(puppet.model, KEY) as puppet.origin, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(THEIR_VARIABLES)]:
            patch.delenv(name)
        urls = {"OPENAI_BASE_URL": f"{puppet.origin}/v1", "ANTHROPIC_BASE_URL": puppet.origin}
        for name, value in (SILENCE | urls | {"OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": KEY}).items():
            patch.setenv(name, value)
        yield puppet
