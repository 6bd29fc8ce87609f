"""Agent frameworks, each with its default calls: a round trip through a tool, whole and streamed."""

import asyncio
import json
import os
import subprocess
from pathlib import Path

import pydantic
import pytest

SUNNY = "It is sunny."


class Place(pydantic.BaseModel):
    city: str


def weather(city: str) -> str:
    """The weather now."""
    return f"Sun in {city}"


@pytest.fixture(scope="session")
def runner():
    """One event loop, since these keep their connections for the life of the process."""
    with asyncio.Runner() as runner:
        yield runner


def test_the_agents_sdk(puppet, runner):
    import agents

    async def talk():
        agents.set_tracing_disabled(True)
        agent = agents.Agent(name="Forecaster", instructions="Be brief.", tools=[agents.function_tool(weather)])
        assert (await agents.Runner.run(agent, "Weather?")).final_output == SUNNY
        run = agents.Runner.run_streamed(agent, "Weather?")
        raw = [event.data async for event in run.stream_events() if event.type == "raw_response_event"]
        assert (
            "".join(each.delta for each in raw if each.type == "response.output_text.delta") == f"I will look.{SUNNY}"
        )
        typed = agents.Agent(name="Finder", output_type=Place)
        assert (await agents.Runner.run(typed, "In JSON?")).final_output == Place(city="Tromsø")

    runner.run(talk())


@pytest.mark.parametrize("model", ["openai:local", "openai-chat:local", "anthropic:local"])
def test_pydantic_ai(puppet, runner, model):
    from pydantic_ai import Agent, AgentRunResultEvent, NativeOutput, PartDeltaEvent

    async def talk():
        agent = Agent(model, instructions="Be brief.", tools=[weather])
        assert (await agent.run("Weather?")).output == SUNNY
        async with agent.run_stream_events("Weather?") as stream:
            events = [event async for event in stream]
        assert any(isinstance(event, PartDeltaEvent) for event in events)
        assert [event.result.output for event in events if isinstance(event, AgentRunResultEvent)] == [SUNNY]
        if model.startswith("openai"):  # it knows Anthropic's models by name, and keeps this for some
            assert (await Agent(model, output_type=NativeOutput(Place)).run("In JSON?")).output == Place(city="Tromsø")

    runner.run(talk())


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_langchain(puppet, api):
    from langchain_anthropic import ChatAnthropic
    from langchain_core.messages import HumanMessage
    from langchain_core.tools import tool
    from langchain_openai import ChatOpenAI

    plain = (
        ChatAnthropic(model="local")
        if api == "messages"
        else ChatOpenAI(model="local", use_responses_api=api == "responses")
    )
    model = plain.bind_tools([tool(weather)])

    def streamed(messages):
        first, *rest = model.stream(messages)
        assert rest
        return sum(rest, first)

    for answer in model.invoke, streamed:
        messages = [HumanMessage("Weather?")]
        messages.append(answer(messages))
        messages += [tool(weather).invoke(call) for call in messages[-1].tool_calls]
        assert answer(messages).text == SUNNY
    assert plain.with_structured_output(Place, method="json_schema").invoke("In JSON?") == Place(city="Tromsø")


def test_vercels_ai_sdk(puppet):
    script = Path(__file__).with_name("vercel.mjs").read_text("utf-8")
    folder = os.environ["WEBGGUF_TEST_SDKS"]  # which has its node_modules
    done = subprocess.run(
        ["node", "--input-type=module"], input=script, cwd=folder, capture_output=True, encoding="utf-8"
    )
    assert done.returncode == 0, done.stderr
    expected = {"whole": SUNNY, "streamed": f"I will look.{SUNNY}", "object": {"city": "Tromsø"}}
    assert json.loads(done.stdout) == dict.fromkeys(["responses", "chat", "messages"], expected)
