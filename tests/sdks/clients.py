"""The `openai` and `anthropic` clients. Every document is checked strictly against their own types."""

import json
from functools import partial

import anthropic
import openai
import pydantic
import pytest
from anthropic.types import ErrorResponse, Message, ModelInfo, RawMessageStreamEvent
from openai.types.responses import Response, ResponseStreamEvent

import webgguf
from tests.server.test_serve import KEY, begin, serving
from tests.support.puppet import Puppet
from tests.support.tiny import CHATML
from webgguf.server import recent_items

PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
QUESTION = [{"role": "user", "content": "Weather?"}]
EVENTS = {
    "/v1/responses": pydantic.TypeAdapter(ResponseStreamEvent),
    "/v1/messages": pydantic.TypeAdapter(RawMessageStreamEvent),
}


class Place(pydantic.BaseModel):
    city: str


def raw_events(origin, path, request):
    """As they were sent, since a client's own helpers add to them."""
    text = begin(origin, {**request, "stream": True}, path, **{"x-api-key": KEY}).getresponse().read().decode()
    events = [[line.partition(": ")[2] for line in event.split("\n")] for event in text.strip().split("\n\n")]
    assert all(json.loads(data)["type"] == name for name, data in events)
    return [EVENTS[path].validate_json(data, strict=True) for _, data in events]


@pytest.mark.parametrize("stream", [False, True])
def test_openai_makes_a_round_trip(puppet, stream):
    def create(items):
        tools = [{"type": "function", "name": "weather", "parameters": PARAMETERS, "strict": True}]
        request = {"model": "any", "instructions": "Be brief.", "input": items, "tools": tools}
        if not stream:
            return Response.model_validate_json(client.responses.with_raw_response.create(**request).text, strict=True)
        events = raw_events(puppet.origin, "/v1/responses", request)
        assert [event.sequence_number for event in events] == list(range(len(events)))
        with client.responses.stream(**request) as events:
            text = "".join(event.delta for event in events if event.type == "response.output_text.delta")
            assert text == events.get_final_response().output_text
            return events.get_final_response()

    client = openai.OpenAI(max_retries=0)
    first = create("Weather?")
    assert [item.type for item in first.output] == ["reasoning"] * puppet.thinks + ["message", "function_call"]
    call = first.output[-1]
    assert (call.name, json.loads(call.arguments), first.status) == ("weather", {"city": "Tromsø"}, "completed")
    assert first.usage.input_tokens == len(puppet.prompt_ids)
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "Sun in Tromsø"}
    assert (
        create([*QUESTION, *(item.to_dict(warnings=False) for item in first.output), result]).output_text
        == "It is sunny."
    )
    assert ("Hm." in puppet.prompt, "Be brief." in puppet.prompt) == (puppet.thinks, True)


@pytest.mark.parametrize("stream", [False, True])
def test_anthropic_makes_a_round_trip(puppet, stream):
    def create(messages):
        request = {"model": "any", "max_tokens": 2000, "system": "Be brief.", "messages": messages}
        request["tools"] = [{"name": "weather", "input_schema": PARAMETERS}]
        request |= {"thinking": {"type": "enabled", "budget_tokens": 1024}} if puppet.thinks else {}
        if not stream:
            raw = client.messages.with_raw_response.create(**request).http_response
            return Message.model_validate_json(raw.text, strict=True)
        assert raw_events(puppet.origin, "/v1/messages", request)[-1].type == "message_stop"
        with client.messages.stream(**request) as events:
            return events.get_final_message()

    client = anthropic.Anthropic(max_retries=0)
    first = create(QUESTION)
    assert [block.type for block in first.content] == ["thinking"] * puppet.thinks + ["text", "tool_use"]
    call = first.content[-1]
    assert (call.name, call.input, first.stop_reason) == ("weather", {"city": "Tromsø"}, "tool_use")
    assert first.usage.input_tokens == len(puppet.prompt_ids)
    result = {"type": "tool_result", "tool_use_id": call.id, "content": [{"type": "text", "text": "Sun in Tromsø"}]}
    said = [block.to_dict() for block in first.content]
    last = create([*QUESTION, {"role": "assistant", "content": said}, {"role": "user", "content": [result]}])
    assert (last.content[-1].text, last.stop_reason) == ("It is sunny.", "end_turn")
    assert ("Hm." in puppet.prompt, "Be brief." in puppet.prompt) == (puppet.thinks, True)


def test_structured_output_and_the_ways_to_end(puppet):
    theirs, ours = anthropic.Anthropic(), openai.OpenAI().responses
    assert ours.parse(model="any", input="In JSON?", text_format=Place).output_parsed == Place(city="Tromsø")
    cut = ours.create(model="any", input="Hi", max_output_tokens=3, reasoning={"effort": "none"})
    assert (cut.status, cut.incomplete_details.reason, cut.output_text) == ("incomplete", "max_output_tokens", "Hel")

    asking = {"model": "any", "max_tokens": 99, "messages": [{"role": "user", "content": "In JSON?"}]}
    assert theirs.messages.parse(**asking, output_format=Place).parsed_output == Place(city="Tromsø")
    assert theirs.messages.create(**asking | {"max_tokens": 3}).stop_reason == "max_tokens"
    stopped = theirs.messages.create(**asking, stop_sequences=["never", ":"])
    assert (stopped.stop_reason, stopped.stop_sequence, stopped.content[0].text) == ("stop_sequence", ":", '{"city"')
    assert theirs.messages.count_tokens(model="any", messages=asking["messages"]).input_tokens == len(puppet.prompt_ids)
    theirs.messages.create(**asking | {"messages": [*QUESTION, {"role": "assistant", "content": "It is"}]})
    assert puppet.prompt.endswith("It is")
    (card,) = theirs.models.with_raw_response.list().http_response.json()["data"]
    assert ModelInfo.model_validate_json(json.dumps(card), strict=True).max_input_tokens == 8192


def test_openais_refusals_name_the_parameter(puppet):
    for name, request in {
        "'previous_response_id'": {"previous_response_id": "resp_1"},
        "'background'": {"background": True},
        "'max_tool_calls'": {"max_tool_calls": 1},
        "tools[0], of the type 'web_search'": {"tools": [{"type": "web_search"}]},
        "include[0]": {"include": ["message.output_text.logprobs"]},
        "'text.colour'": {"text": {"colour": 1}},
        "max_output_tokens must": {"max_output_tokens": -1},
        "'input_file'": {"input": [{"role": "user", "content": [{"type": "input_file", "file_id": "f"}]}]},
        "set store to false": {"input": [{"type": "item_reference", "id": "msg_1"}]},
        **({} if puppet.thinks else {"reasoning.effort must": {"reasoning": {"effort": "high"}}}),
    }.items():
        with pytest.raises(openai.BadRequestError) as caught:
            openai.OpenAI().responses.create(**{"model": "any", "input": "Hi", "stream": True} | request)
        assert name in openai.types.ErrorObject.model_validate(caught.value.body, strict=True).message


def test_anthropics_refusals_name_the_parameter(puppet):
    create = partial(anthropic.Anthropic().messages.create, model="any", max_tokens=9, messages=QUESTION)
    linked = {"type": "image", "source": {"type": "url", "url": f"{puppet.origin}/a.png"}}
    for name, request in {
        "'container'": {"container": "c"},
        "tools[0], of the type 'web_search_20250305'": {"tools": [{"type": "web_search_20250305", "name": "web"}]},
        "messages[0].content[0]": {"messages": [{"role": "user", "content": [linked]}]},
        "prompt is too long": {"system": "x" * 9000},
        **({} if puppet.thinks else {"thinking cannot": {"thinking": {"type": "enabled", "budget_tokens": 1024}}}),
    }.items():
        with pytest.raises(anthropic.BadRequestError) as caught:
            create(**request)
        error = ErrorResponse.model_validate(caught.value.body, strict=True).error
        assert (error.type, name in error.message) == ("invalid_request_error", True)
    with pytest.raises(anthropic.AuthenticationError) as caught:
        anthropic.Anthropic(api_key="wrong").models.list()
    assert ErrorResponse.model_validate(caught.value.body, strict=True).error.type == "authentication_error"


def test_only_a_few_items_are_held_and_none_without_store(puppet, monkeypatch):
    create = partial(openai.OpenAI().responses.create, model="any", input="Hi")
    monkeypatch.setattr(recent_items, "MAX_BYTES", 1000)
    unstored, old, *_, new = (create(store=bool(index)).output[-1].id for index in range(8))
    create(input=[*QUESTION, {"type": "item_reference", "id": new}, *QUESTION])
    assert "Hello 🦙" in puppet.prompt
    with pytest.raises(openai.BadRequestError, match="a second time"):
        create(input=[{"type": "item_reference", "id": new}] * 2)
    for name in old, unstored, create(store=False).output[-1].id:
        with pytest.raises(openai.BadRequestError, match="does not hold"):
            create(input=[{"type": "item_reference", "id": name}])


def test_a_failure_in_a_stream_is_raised():
    def script(prompt):
        yield "Hello"
        raise webgguf.DeviceError("the device was lost")

    puppet = Puppet(CHATML)
    puppet.script = script
    with serving(puppet.model) as origin:
        with pytest.raises(openai.APIError, match="the device was lost"):
            list(
                openai.OpenAI(base_url=f"{origin}/v1", api_key=KEY).responses.create(model="", input="Hi", stream=True)
            )
        assert raw_events(origin, "/v1/responses", {"input": "Hi"})[-1].message == "the device was lost"
        messages = anthropic.Anthropic(base_url=origin, api_key=KEY).messages
        with pytest.raises(anthropic.APIError, match="the device was lost"):
            list(messages.create(model="any", max_tokens=9, messages=QUESTION, stream=True))
