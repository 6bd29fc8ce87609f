"""Rounds of 64 clients against `webgguf serve`, and its memory after each: `serve.py MODEL [FLAG...]`.

A third of the clients leave in mid-stream. One that gets a 429 does not try again. Then the time of some refusals.
"""

import asyncio
import re
import subprocess
import sys
import time
from collections import Counter

import openai
import psutil

CLIENTS, ROUNDS, TOKENS = 64, 12, 16


async def ask(client: openai.AsyncOpenAI, number: int) -> str:
    try:
        stream = await client.chat.completions.create(
            model="", messages=[{"role": "user", "content": f"Tell story {number}."}], max_tokens=TOKENS, stream=True
        )
    except openai.RateLimitError:
        return "429"
    async with stream:
        async for chunk in stream:
            if chunk.choices[0].finish_reason:
                return "answered"
            if number % 3 == 0:
                return "left"
    return "broken"


async def refusals(client: openai.AsyncOpenAI) -> None:
    schema: dict[str, object] = {"type": "string"}
    for _ in range(100):
        schema = {"type": "array", "items": schema}
    prose = " ".join(f"word{number}" for number in range(300_000))
    for name, text, more in (
        ("a body of 10 MB", prose * 3, {}),
        ("a prompt of 3 MB", prose, {}),
        ("a schema 100 deep", "Hi", {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}),
    ):
        started = time.perf_counter()
        try:
            await client.chat.completions.create(
                model="", messages=[{"role": "user", "content": text}], extra_body=more
            )
        except openai.APIStatusError as error:
            print(f"{name}: {error.status_code} in {time.perf_counter() - started:.2f} s: {error.body}")


async def crowd(url: str, server: psutil.Process) -> None:
    async with openai.AsyncOpenAI(base_url=url, api_key="none", max_retries=0) as client:
        for turn in range(ROUNDS):
            ends = Counter(await asyncio.gather(*(ask(client, turn * CLIENTS + each) for each in range(CLIENTS))))
            await asyncio.sleep(0.5)
            health = await client.get("/health", cast_to=object)
            print(f"round {turn + 1:2}: {server.memory_info().rss / 2**20:.1f} MiB, {dict(ends)}, {health}", flush=True)
        await refusals(client)


def main(arguments: list[str]) -> None:
    command = [sys.executable, "-m", "webgguf", "serve", "--port", "0", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout
        try:
            asyncio.run(crowd(re.findall(r"http://\S+", server.stdout.readline())[0], psutil.Process(server.pid)))
        finally:
            server.terminate()


if __name__ == "__main__":
    main(sys.argv[1:])
