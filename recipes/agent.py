"""Lets a model call a Python function, through the `openai` client.

webgguf serve smollm2:360m
python agent.py http://127.0.0.1:8080/v1 "What is the weather in Oslo?"
"""

import json
import sys
from typing import Any

from openai import OpenAI

TEMPERATURES = {"Cairo": 31, "Lima": 19, "Oslo": 4}
TOOL: Any = {
    "type": "function",
    "name": "weather",
    "description": "The weather in a city now.",
    "parameters": {"type": "object", "properties": {"city": {"enum": [*TEMPERATURES]}}, "required": ["city"]},
}


def weather(city: str) -> str:
    return f"It is {TEMPERATURES[city]} degrees in {city}."


def main(url: str, question: str) -> None:
    create = OpenAI(base_url=url, api_key="none").responses.create
    settings: Any = {"model": "any", "tools": [TOOL], "temperature": 0, "max_output_tokens": 100}
    items: Any = [{"role": "user", "content": question}]
    # A small model seldom chooses to call, so it is made to. Leave that choice to a model that was trained on tools.
    for item in create(input=items, tool_choice="required", parallel_tool_calls=False, **settings).output:
        items.append(item)
        if item.type == "function_call":
            result = weather(**json.loads(item.arguments))
            print(f"[{result}]")
            items.append({"type": "function_call_output", "call_id": item.call_id, "output": result})
    print(create(input=items, **settings).output_text)


if __name__ == "__main__":
    main(*sys.argv[1:])
