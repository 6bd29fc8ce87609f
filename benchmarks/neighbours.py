"""What the worst neighbours cost a plain answer from `webgguf serve`: `neighbours.py MODEL [FLAG...]`.

Give it at least `--parallel 2`. Each load runs for a fixed time, against a server that this starts on loopback.
"""

import asyncio
import itertools
import json
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import psutil

SECONDS = 8
DROPPERS = 30  # with the plain answer, nearly all that the default queue takes
ASK = {"messages": [{"role": "user", "content": "Tell a long story."}], "temperature": 0, "max_tokens": 32}
AMBIGUOUS = 'root ::= "[" body "]"\nbody ::= ([^{]* | "{" body "}")*'
LARGE = "root ::= " + " | ".join(f"r{i}" for i in range(60))
LARGE += "".join(f"\nr{i} ::= " + "[ab] [cd]? " * 720 for i in range(60))
FRESH = itertools.count()  # so that no grammar is found compiled

Load = Callable[[int], Awaitable[object]]


async def send(port: int, body: bytes, missing: int = 0, patience: float | None = None) -> bytes:
    """The response, or nothing if the client leaves first."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body) + missing}\r\n"
    try:
        writer.write(f"{head}Connection: close\r\n\r\n".encode())
        writer.write(body)
        await writer.drain()
        with suppress(TimeoutError):
            return await asyncio.wait_for(reader.read(), patience)
        return b""
    finally:
        writer.close()


def asking(**more: Any) -> bytes:
    return json.dumps(ASK | more).encode()


def large() -> bytes:
    return asking(grammar=f'{LARGE} "{next(FRESH)}"', n=16)


LOADS: dict[str, tuple[int, Load]] = {
    "an ambiguous grammar": (1, lambda port: send(port, asking(grammar=AMBIGUOUS, max_tokens=500))),
    "a grammar of 480 kB, `n=16`": (1, lambda port: send(port, large())),
    f"{DROPPERS} clients that keep dropping that request": (DROPPERS, lambda port: send(port, large(), patience=1)),
    "100 clients that stop part-way through 4 MB": (100, lambda port: send(port, bytes(3_900_000), missing=100_000)),
}


async def beside(port: int, server: psutil.Process, clients: int, load: Load) -> tuple[list[float], int, int]:
    """The seconds of each plain answer, how many were refused, and the server's greatest resident size."""

    async def neighbour() -> None:
        while True:
            await load(port)
            await asyncio.sleep(0.05)

    neighbours = [asyncio.create_task(neighbour()) for _ in range(clients)]
    times, refused, memory, end = [], 0, 0, time.perf_counter() + SECONDS
    while (started := time.perf_counter()) < end:
        if (await send(port, asking())).startswith(b"HTTP/1.1 200"):
            times.append(time.perf_counter() - started)
        else:
            refused += 1
            await asyncio.sleep(0.05)
        memory = max(memory, server.memory_info().rss)
    for task in neighbours:
        task.cancel()
    await asyncio.gather(*neighbours, return_exceptions=True)
    await asyncio.sleep(1)
    return times, refused, memory


async def measure(port: int, server: psutil.Process) -> None:
    await send(port, asking(grammar='root ::= "warm"'))
    print(f"{server.memory_info().rss >> 20} MiB at the start\n")
    print(
        "| beside | alone, s | median, s | times as long | slowest, s | refused | resident MiB |\n" + "|---" * 7 + "|"
    )
    for name, (clients, load) in LOADS.items():
        alone = statistics.median((await beside(port, server, 0, load))[0])  # afresh, so that both meet the same noise
        times, refused, memory = await beside(port, server, clients, load)
        median = statistics.median(times)
        figures = f"{alone:.2f} | {median:.2f} | {median / alone:.1f} | {max(times):.2f}"
        print(f"| {name} | {figures} | {refused} | {memory >> 20} |")


def main(arguments: list[str]) -> None:
    command = [sys.executable, "-m", "webgguf", "serve", "--port", "0", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout
        try:
            port = int(re.findall(r":(\d+)/v1", server.stdout.readline())[0])
            asyncio.run(measure(port, psutil.Process(server.pid)))
        finally:
            server.terminate()


if __name__ == "__main__":
    main(sys.argv[1:])
