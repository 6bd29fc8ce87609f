"""The `embed` command. A file is read again for each pass and never held, so it may be larger than memory."""

import json
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import typer

from webgguf.api import runner
from webgguf.api.text_format import KINDS
from webgguf.cli.common import open_model
from webgguf.cli.flags import Json, ModelName, OneSequenceFlags
from webgguf.cli.progress import terminal_progress
from webgguf.engine import Text
from webgguf.errors import Error
from webgguf.evaluate.textfile import read_lines

Lines = Callable[[], Iterable[str]]


def embed(
    model: ModelName,
    texts: Annotated[list[str] | None, typer.Argument(metavar="[TEXT]...", help="Default: standard input.")] = None,
    file: Annotated[Path | None, typer.Option(help="A text on each line, or - for standard input.")] = None,
    out: Annotated[Path | None, typer.Option("-o", "--out", help="A .npy file to write, a row a text.")] = None,
    kind: Annotated[str | None, typer.Option(help="query or document: adds the model's prefix for it.")] = None,
    dimensions: Annotated[int | None, typer.Option(min=1, help="Keep only the first of each vector.")] = None,
    normalize: Annotated[bool, typer.Option(help="Give each vector a length of 1.")] = True,
    truncate: Annotated[bool, typer.Option("--truncate", help="Cut a text that is too long for the model.")] = False,
    *,
    options: OneSequenceFlags,
    as_json: Json = False,
) -> None:
    """Turn texts into vectors, and print each as a line of JSON."""
    if kind not in (None, *KINDS):
        raise typer.BadParameter(f"{kind!r} is not one of {', '.join(KINDS)}", param_hint="--kind")
    if texts and file:
        raise typer.BadParameter("give texts or a file, not both", param_hint="--file")
    if out and (out.suffix != ".npy" or as_json):
        raise typer.BadParameter("it must end in .npy, and takes the place of --json", param_hint="--out")
    with _lines_of(texts, file) as lines:
        count = characters = 0
        for line in lines():
            count, characters = count + 1, characters + len(line)
        if not count:
            raise Error("there are no texts to embed")
        with open_model(model, options) as loaded, terminal_progress() as progress:
            embedder = loaded._embedder_for("embed")
            width = embedder.width(dimensions)

            def tokenized(stage: str) -> Iterator[Text]:
                done = 0
                for index, line in enumerate(lines()):
                    yield embedder.format.text(line, f"text {index}" if texts else f"line {index + 1}", kind, truncate)
                    done += len(line)
                    if not texts and (out or not sys.stdout.isatty()):  # a bar would garble printed vectors
                        progress(stage, done, characters)

            if not truncate:  # or the last line could waste an hour
                for _ in tokenized("Checking lengths"):
                    pass
            batches = runner.iterate(embedder.vectors(tokenized("Embedding"), width, normalize))
            if out:
                _save(batches, out, (count, width))
            else:
                _print(batches, as_json)
    if out:
        print(f"Wrote {count:,} vectors of {width:,} dimensions to {out}", file=sys.stderr)


@contextmanager
def _lines_of(texts: list[str] | None, file: Path | None) -> Iterator[Lines]:
    if texts:
        yield lambda: texts
    elif file and str(file) != "-":
        yield partial(read_lines, file)
    else:
        if not file and sys.stdin.isatty():
            raise typer.BadParameter("give some texts, or --file", param_hint="TEXT")
        with TemporaryDirectory() as folder:
            with (copy := Path(folder, "standard input")).open("wb") as sink:
                shutil.copyfileobj(sys.stdin.buffer, sink)
            yield partial(read_lines, copy)


def _save(batches: Iterable[Any], out: Path, shape: tuple[int, int]) -> None:
    from numpy.lib.format import write_array_header_1_0

    from webgguf.atomic import replacing

    with replacing(out) as draft, draft.open("wb") as sink:
        write_array_header_1_0(sink, {"descr": "<f4", "fortran_order": False, "shape": shape})
        if sum(sink.write(rows.tobytes()) for rows in batches) != 4 * shape[0] * shape[1]:
            raise Error("the file of texts changed while it was being read")


def _print(batches: Iterable[Any], as_json: bool) -> None:
    vectors = (json.dumps(row) for rows in batches for row in rows.tolist())
    if not as_json:
        sys.stdout.writelines(f"{vector}\n" for vector in vectors)
        return
    sys.stdout.writelines((",\n" if index else '{"embeddings": [\n') + vector for index, vector in enumerate(vectors))
    print("\n]}")
