"""The `run` command, and what `chat` shares with it."""

import json
import sys
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import typer

from webgguf.api.image_sources import image_bytes
from webgguf.api.model import Piece
from webgguf.api.options import make_request
from webgguf.cli.common import open_model, print_json, printable
from webgguf.cli.flags import Json, ModelName, SamplingFlags, TalkFlags
from webgguf.cli.progress import terminal_progress
from webgguf.cli.streams import input_is_waiting
from webgguf.errors import Error
from webgguf.evaluate.textfile import read_blocks
from webgguf.grammar.rules import MAX_DEPTH

MAX_PROMPT_BYTES = 16 << 20
MAX_FORM_CHARACTERS = 2_000_000  # of a schema's or a grammar's file, with its indentation

System = Annotated[str | None, typer.Option(help="A system message.")]


def run(
    model: ModelName,
    prompt: Annotated[str | None, typer.Argument(help="Default: standard input.")] = None,
    file: Annotated[
        Path | None, typer.Option(help="A UTF-8 file, or - for standard input: the prompt, after PROMPT if given.")
    ] = None,
    image: Annotated[list[Path] | None, typer.Option(help="A picture to ask about. May be repeated.")] = None,
    raw: Annotated[bool, typer.Option("--raw", help="Continue the text, with no chat template.")] = False,
    system: System = None,
    *,
    options: SamplingFlags,
    stop: Annotated[list[str] | None, typer.Option(help="End before this text. May be repeated.")] = None,
    json_schema: Annotated[Path | None, typer.Option(help="A JSON Schema file that the answer must satisfy.")] = None,
    grammar: Annotated[Path | None, typer.Option(help="A GBNF file that the answer must follow.")] = None,
    load_options: TalkFlags,
    as_json: Json = False,
) -> None:
    """Print one answer."""
    if raw and (system or image):
        raise typer.BadParameter(f"--{'system' if system else 'image'} needs the chat template, which --raw skips")
    if prompt is None and file is None and sys.stdin.isatty():
        raise typer.BadParameter("give a PROMPT, a --file, or text on standard input")
    options["stop"] = stop
    options["json_schema"] = read_schema(json_schema) if json_schema else None
    options["grammar"] = read_form(grammar) if grammar else None
    make_request(options)
    piped = str(file) == "-" if file else prompt is None
    if file or piped:
        text = read_prompt(None if piped else file)
        # Editors end a file with a newline. Raw text keeps any more than that, since it is to be continued.
        prompt = "\n\n".join(filter(None, [prompt, text.removesuffix("\n") if raw else text.rstrip()]))
    if not prompt:
        raise Error("the prompt is empty")
    images = [{"type": "image", "image": image_bytes(path, path.name, files=True)} for path in image or ()]
    content = [*images, {"type": "text", "text": prompt}] if images else prompt

    with open_model(model, load_options) as loaded:
        messages = [*system_message(system), {"role": "user", "content": content}]
        if raw:
            answer: Iterable[Piece] = loaded.complete(prompt, **options)
        else:
            with terminal_progress() as progress:  # its bars end before the text begins
                started = loaded.chat(messages, on_progress=progress, **options)
                answer = chain([next(started)], started)
        pieces: list[Piece] = []
        if as_json:
            pieces += answer
        else:
            show(answer, pieces)
    if not piped and input_is_waiting():  # asked this late, so that a slow writer has had its time
        print("note: standard input was not read; `--file -` adds it to the prompt", file=sys.stderr)
    if not as_json:
        return
    last = pieces[-1]
    assert last.usage
    print_json(
        {
            "text": "".join(piece.text for piece in pieces),
            "tokens": [token for piece in pieces for token in piece.tokens],
            "prompt_tokens": last.usage.prompt_tokens,
            "cached_tokens": last.usage.cached_tokens,
            "drafted_tokens": last.usage.drafted_tokens,
            "accepted_tokens": last.usage.accepted_tokens,
            "decode_s": last.usage.decode_s,
            "finish_reason": last.finish_reason,
            "notice": last.notice,
            "backend": loaded.info.backend,
            "adapter": loaded.info.adapter,
            "reason": loaded.info.reason,
            "precision": loaded.info.precision,
        }
    )


def system_message(text: str | None) -> list[dict[str, Any]]:
    return [{"role": "system", "content": text}] if text else []


def read_prompt(file: Path | None) -> str:
    name = file or "standard input"
    try:
        with open(file or sys.stdin.fileno(), encoding="utf-8-sig", closefd=bool(file)) as stream:
            text = stream.read(MAX_PROMPT_BYTES + 1)
    except UnicodeDecodeError as error:
        raise Error(f"{name} is not UTF-8 text; save it as UTF-8") from error
    except OSError as error:
        raise Error(f"cannot read {name}: {error.strerror}") from error
    if len(text) > MAX_PROMPT_BYTES:
        raise Error(f"{name} is over the limit of {MAX_PROMPT_BYTES >> 20} MiB for a prompt")
    if "\0" in text:
        raise Error(f"{name} is not UTF-8 text: it holds NUL bytes; save it as UTF-8")
    return text


def read_form(file: Path) -> str:
    text = ""
    for block in read_blocks(file):
        if len(text := text + block) > MAX_FORM_CHARACTERS:
            raise Error(f"{file.name} is over the limit of {MAX_FORM_CHARACTERS:,} characters")
    return text


def read_schema(file: Path) -> dict[str, Any]:
    try:
        schema = json.loads(read_form(file))
    except ValueError as error:
        raise Error(f"{file.name} is not JSON: {error}") from error
    except RecursionError as error:
        raise Error(f"{file.name} is nested past the limit of {MAX_DEPTH} levels") from error
    if not isinstance(schema, dict):
        raise Error(f"{file.name} must hold a JSON object, not {json.dumps(schema):.40}")
    return schema


def show(answer: Iterable[Piece], shown: list[Piece]) -> None:
    """Streams an answer. `shown` keeps what was printed even if it is interrupted."""
    for piece in answer:
        shown.append(piece)
        print(printable(piece.text) if sys.stdout.isatty() else piece.text, end="", flush=True)
    print(flush=True)
    if shown[-1].notice:
        print(f"note: {shown[-1].notice}", file=sys.stderr)
