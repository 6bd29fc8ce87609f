"""The peak resident memory of `webgguf eval` on a text and on ten times as much: `eval_memory.py MODEL [FLAG...]`."""

import json
import resource
import subprocess
import sys
from pathlib import Path
from pydoc_data.topics import topics
from tempfile import TemporaryDirectory

CHARACTERS = 5000


def main(arguments: list[str]) -> None:
    prose = "".join(topics.values())
    with TemporaryDirectory() as folder:
        for times in 1, 10:
            (text := Path(folder, "text.txt")).write_text(prose[: CHARACTERS * times], "utf-8")
            command = [sys.executable, "-m", "webgguf", "eval", *arguments, "--text", str(text), "--json"]
            report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
            peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss  # of both runs so far; in KiB on Linux
            print(f"{report['models'][0]['scored_tokens']:>8,} tokens scored: {peak / 1024:,.1f} MiB")


if __name__ == "__main__":
    main(sys.argv[1:])
