"""Decode speed with drafts and without, on real prompts. Prints a Markdown table.

It means nothing on a model with random weights. The runs take turns, so that all meet the same noise.
"""

import argparse
import re
import statistics
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import webgguf

CODE = """\
import csv
from collections import defaultdict


def read_orders(path):
    orders = []
    with open(path, newline="") as handle:
        for row in csv.DictReader(handle):
            row["quantity"] = int(row["quantity"])
            row["price"] = float(row["price"])
            orders.append(row)
    return orders


def totals_by_customer(orders, minimum=0):
    totals = defaultdict(float)
    for order in orders:
        totals[order["customer"]] += order["quantity"] * order["price"]
    return {name: total for name, total in totals.items() if total >= minimum}


def print_report(totals, limit=10):
    ranked = sorted(totals.items(), key=lambda item: item[1], reverse=True)
    for place, (name, total) in enumerate(ranked[:limit], start=1):
        print(f"{place:>3}. {name:<30} {total:>10.2f}")
    if len(ranked) > limit:
        print(f"... and {len(ranked) - limit} more")
"""
PASSAGE = """\
The town library reopend on Monday after eight months of repairs to its roof and reading room. More than two hundred \
people came to the opening, and the queue streched around the corner of Mill Street. The head librarian said that the \
old building had been leaking for years, and that nearly a thousand books were lost in last winter's storms. Most of \
them have now been replaced, thanks to gifts from local families and a grant from the county. The children's section \
has moved to the ground floor, where there is more light and room for prams. A new study area upstairs has twenty \
desks, wich can be booked a week ahead. The library will stay open untill eight in the evening on Tuesdays and \
Thursdays, and the council has promised to review the weekend hours in the spring.
"""
PROMPTS = {
    "rewriting code": f"Rename `orders` to `sales` in this code, and change nothing else.\n\n```python\n{CODE}```",
    "adding to code": f"Add type hints to this code. Reply with the whole of it.\n\n```python\n{CODE}```",
    "rewriting a passage": f"Correct the spelling in this passage, and change nothing else.\n\n{PASSAGE}",
    "free prose": "Write a story about a lighthouse keeper who finds a message in a bottle.",
}
WARM_UP = "Repeat this three times: the quick brown fox jumps over the lazy dog."
MAX_TOKENS, CONTEXT = 256, 1024
LLAMA_SETTINGS = (2, 0), (4, 0), (8, 0.75)  # the most tokens to draft, and the least chance of one


class Run(NamedTuple):
    rate: float  # tokens a second
    drafted: int
    accepted: int
    text: str = ""


def ours(model: webgguf.Model, temperature: float, prompt: str) -> Run:
    asked = [{"role": "user", "content": prompt}]
    pieces = list(model.chat(asked, max_tokens=MAX_TOKENS, temperature=temperature, seed=0))
    usage = pieces[-1].usage
    assert usage
    rate = (usage.completion_tokens - 1) / usage.decode_s
    return Run(rate, usage.drafted_tokens, usage.accepted_tokens, "".join(piece.text for piece in pieces))


def llama_cpp(args: argparse.Namespace, model: webgguf.Model, most: int, least: float, prompt: str) -> Run:
    text = model.tokenizer.decode(model._chat_format.encode([{"role": "user", "content": prompt}]), special=True)
    with TemporaryDirectory() as folder:
        Path(folder, "prompt").write_text(text + "\n", "utf-8")  # it takes one line break away
        command = [args.llama_speculative, "-m", args.model, "-md", args.drafter, "-f", Path(folder, "prompt")]
        command += ["--no-escape", "-n", MAX_TOKENS, "-c", CONTEXT, "--temp", args.temperature, "-t", args.threads]
        command += ["--spec-type", "draft-simple", "--spec-draft-n-max", most, "--spec-draft-p-min", least]
        log = subprocess.run([*map(str, command)], capture_output=True, text=True, check=True).stderr
    patterns = r"decoded .* speed: *([\d.]+)", r"n_drafted *= *(\d+)", r"n_accept *= *(\d+)"
    rate, drafted, accepted = (re.findall(pattern, log)[-1] for pattern in patterns)
    return Run(float(rate), int(drafted), int(accepted))


def runtimes(args: argparse.Namespace) -> dict[str, Callable[[str], Run]]:
    found: dict[str, Callable[[str], Run]] = {}
    for draft in ("off", "auto", args.drafter) if args.drafter else ("off", "auto"):
        model = webgguf.load(args.model, args.backend, CONTEXT, threads=args.threads, draft=draft)
        found[Path(draft).name] = partial(ours, model, args.temperature)
        found[Path(draft).name](WARM_UP)
    for most, least in LLAMA_SETTINGS if args.llama_speculative else ():
        found[f"llama.cpp, {most} at {least}"] = partial(llama_cpp, args, model, most, least)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--drafter", type=Path, help="a smaller model")
    parser.add_argument("--llama-speculative", help="llama.cpp's llama-speculative-simple, to run with the drafter")
    parser.add_argument("--temperature", type=float, default=0)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    runners = runtimes(args)
    print("| task | drafts | tokens a second | against none | accepted | the same text |\n" + "|---" * 6 + "|")
    for task, prompt in PROMPTS.items():
        rounds = [{name: run(prompt) for name, run in runners.items()} for _ in range(args.rounds)]
        for name in runners:
            runs = [each[name] for each in rounds]
            rate = statistics.median(run.rate for run in runs)
            ratio = statistics.median(each[name].rate / each["off"].rate for each in rounds)
            accepted, drafted = sum(run.accepted for run in runs), sum(run.drafted for run in runs)
            share = f"{accepted / drafted:.0%} of {drafted / args.rounds:.0f}" if drafted else ""
            same = all(run.text == rounds[0]["off"].text for run in runs) if runs[0].text else ""
            print(f"| {task} | {name} | {rate:,.1f} | {ratio:.2f}× | {share} | {same} |", flush=True)


if __name__ == "__main__":
    main()
