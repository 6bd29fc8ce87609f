"""The server's memory while 64 clients ask three copies of a model, of which two fit.

python benchmarks/several_models.py MODEL [ROUNDS]
"""

import asyncio
import json
import re
import subprocess
import sys
from collections import Counter

import openai
import psutil

COMMAND = [sys.executable, "-m", "webgguf"]
FLAGS = ["--backend", "cpu", "--parallel", "4", "--context", "256"]
NAMES, CLIENTS = "abc", 64


async def ask(client: openai.AsyncOpenAI, number: int, statuses: Counter[int]) -> None:
    while True:
        try:
            await client.responses.create(model=NAMES[number % len(NAMES)], input="Hi", max_output_tokens=2)
            statuses[200] += 1
            return
        except openai.RateLimitError:
            statuses[429] += 1
            await asyncio.sleep(1)


async def measure(origin: str, server: psutil.Process, rounds: int) -> None:
    print("round  answered  429s  peak MiB  MiB at its end")
    async with openai.AsyncOpenAI(base_url=f"{origin}/v1", api_key="none", max_retries=0) as client:
        for index in range(rounds):
            statuses, peak = Counter[int](), 0
            crowd = asyncio.gather(*(ask(client, number, statuses) for number in range(CLIENTS)))
            while not crowd.done():
                peak = max(peak, server.memory_info().rss)
                await asyncio.sleep(0.02)
            crowd.result()
            print(f"{index + 1:5}{statuses[200]:10}{statuses[429]:6}{peak >> 20:10}{server.memory_info().rss >> 20:16}")


def main(model: str, rounds: str = "10") -> None:
    plan = json.loads(subprocess.check_output([*COMMAND, "plan", model, *FLAGS, "--memory", "1024GiB", "--json"]))
    room = int(2.5 * plan["total_bytes"])
    print(f"Each is planned at {plan['total_bytes'] >> 20} MiB, and the room is {room >> 20} MiB.")
    memory = str(room * plan["memory_bytes"] // plan["budget_bytes"])
    serve = [*COMMAND, "serve", *(f"{name}={model}" for name in NAMES), *FLAGS, "--memory", memory]
    with subprocess.Popen([*serve, "--port", "0", "--quiet"], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            (origin,) = re.findall(r"http://[\d.:]+", process.stdout.readline())
            asyncio.run(measure(origin, psutil.Process(process.pid), int(rounds)))
        finally:
            process.terminate()


if __name__ == "__main__":
    main(*sys.argv[1:])
