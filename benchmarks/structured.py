"""What a schema or a grammar costs in decode speed. Prints a Markdown table.

Each constrained answer is followed by a free one of as many tokens, so that both meet the same noise.
"""

import argparse
import statistics
from typing import Any

import webgguf

ASK = [{"role": "user", "content": "Describe three famous scientists in JSON, each with a name, a year and a story."}]
TOKENS = 128
FEWEST = 16  # steps; a shorter answer is not timed
SCIENTIST = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 40},
        "year": {"type": "integer", "minimum": 1500, "maximum": 2000},
        "field": {"enum": ["physics", "chemistry", "biology"]},
        "story": {"type": "string"},
    },
    "required": ["name", "year", "field", "story"],
}
RECURSIVE = r"""
root   ::= "{" pair ("," pair){7,} gap "}"
pair   ::= gap text ":" gap value
value  ::= text | [0-9]{1,9} | "{" pair ("," pair)* gap "}" | "[" gap value ("," gap value)* gap "]"
text   ::= "\"" [^"\\\n]* "\""
gap    ::= [ \n]{0,8}
"""
FORMS: dict[str, dict[str, Any]] = {
    "JSON mode": {"json_schema": {"type": "object"}},
    "a schema": {"json_schema": {"type": "array", "items": SCIENTIST, "minItems": 3}},
    "a recursive grammar": {"grammar": RECURSIVE},
}


def decode(model: webgguf.Model, **options: Any) -> tuple[int, float]:
    """How many tokens were made, and how many a second after the first, or 0."""
    *_, last = model.chat(ASK, **options)
    assert last.usage
    steps = last.usage.completion_tokens - (last.finish_reason == "length")  # an end token takes a step too
    return last.usage.completion_tokens, steps / last.usage.decode_s if steps >= FEWEST else 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--rounds", type=int, default=21)
    arguments = parser.parse_args()
    print("| constraint | free, tokens/s | constrained, tokens/s | cost |\n|---|---|---|---|")
    with webgguf.load(arguments.model, arguments.backend, threads=arguments.threads) as model:
        for name, form in FORMS.items():
            decode(model, max_tokens=4, **form)
            pairs = []
            for seed in range(arguments.rounds):
                count, constrained = decode(model, max_tokens=TOKENS, seed=seed, **form)
                pairs.append((decode(model, max_tokens=count, seed=seed)[1], constrained))
            pairs = [pair for pair in pairs if all(pair)]
            free, constrained = map(statistics.median, zip(*pairs, strict=True))
            cost = statistics.median(1 - held / loose for loose, held in pairs)
            print(f"| {name} | {free:.1f} | {constrained:.1f} | {cost:.0%} |")


if __name__ == "__main__":
    main()
