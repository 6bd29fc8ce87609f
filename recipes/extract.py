"""Turns each line of a file into a checked object, and prints those as JSON Lines.

python extract.py smollm2:360m people.txt
"""

import sys
from pathlib import Path

from pydantic import BaseModel, Field

import webgguf


class Person(BaseModel):
    name: str = Field(max_length=40)
    age: int = Field(ge=0, le=120)


def main(source: str, file: str) -> None:
    # The model does not see the schema, so the prompt says what is wanted.
    lines = Path(file).read_text("utf-8").splitlines()
    prompts = [f"{line}\n\nGive this person's name and age, as JSON." for line in lines]
    with webgguf.load(source, context=1024, parallel=4) as model:
        for reply in model.ask_all(prompts, json_schema=Person, temperature=0):
            print("null" if reply.error else reply.parsed.model_dump_json())


if __name__ == "__main__":
    main(*sys.argv[1:])
