"""The commands that work on model files: `convert` and `inspect`."""

import math
import shutil
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from webgguf.api import runner
from webgguf.chat.prompt import templates_of
from webgguf.chat.styles import PLAIN, call_style, thinks
from webgguf.cli.common import print_json, printable
from webgguf.cli.flags import Json, ModelName, one_of
from webgguf.cli.progress import terminal_progress
from webgguf.errors import Error
from webgguf.gguf.header import Header, read_header
from webgguf.gguf.parts import part_names
from webgguf.gguf.source import FileSource
from webgguf.models.encoders import is_encoder
from webgguf.models.image_rows import image_rows_of
from webgguf.sources.fetch import check_runnable, resolve

SHOWN_ITEMS = 8  # a longer array is summarised


def convert(
    source: Annotated[str, typer.Argument(help="A folder or Hub repo that holds a safetensors checkpoint.")],
    out: Annotated[Path, typer.Option("-o", "--out", help="The GGUF file to write.")],
    type_name: Annotated[str, one_of("Weight type", ("F32", "F16", "BF16", "Q8_0", "Q4_0"), "--type")] = "Q8_0",
    mmproj: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write its vision tower to this file too.")
    ] = None,
) -> None:
    """Convert a transformers checkpoint to GGUF."""
    from webgguf.atomic import replacing
    from webgguf.convert import writer
    from webgguf.sources.projector import find_projector

    if mmproj and mmproj.resolve() == out.resolve():
        raise Error("--mmproj and --out must be two files")
    folder = Path(source)
    if folder.is_file():
        raise Error(f"{source} is a file; give the folder that holds config.json and the safetensors files")
    with terminal_progress() as progress:
        if folder.is_dir():
            writer.convert(folder, out, type_name, progress)
            if mmproj:
                writer.convert_projector(folder, mmproj, type_name, progress)
        else:
            fetched = resolve(f"{source}:{type_name}", progress)
            if len(part_names(fetched.name)) > 1:
                raise Error(f"{source} is a split GGUF model already; load it by that name, or from {fetched}")
            with replacing(out) as draft:
                shutil.copyfile(fetched, draft)
            if mmproj:
                if not (projector := find_projector(f"{source}:{type_name}", fetched, None, progress)):
                    raise Error(f"{source} has no vision tower; the model itself is in {out}")
                with replacing(mmproj) as draft:
                    shutil.copyfile(projector, draft)
    print(out)


def inspect(
    model: ModelName,
    tensors: Annotated[bool, typer.Option("--tensors", help="List every tensor too.")] = False,
    as_json: Json = False,
) -> None:
    """Show what a GGUF file holds, and whether webgguf can run it."""
    with terminal_progress() as progress:
        header = runner.wait(read_header(FileSource(resolve(model, progress))))
    infos = header.tensors.values()
    summary = {
        "name": header.name,
        "version": header.version,
        "architecture": header.metadata.get("general.architecture"),
        "file_bytes": header.file_size,
        "parameters": sum(math.prod(info.shape) for info in infos),
        "types": dict(Counter(info.type_name.upper() for info in infos)),
        **abilities_of(header),
        "problem": problem_with(header),
    }
    metadata = {key: abridged(value) for key, value in header.metadata.items()}
    listed = [{"name": info.name, "type": info.type_name.upper(), "shape": info.shape} for info in infos]
    if as_json:
        print_json(summary | {"metadata": metadata, "tensors": listed})
        return
    summary["problem"] = summary["problem"] or "none: webgguf can run it"
    summary |= {key: "yes" if summary[key] else "no" for key in ("thinking", "images")}
    style = summary.pop("tool_style")
    summary["tools"] = (
        f"yes, in the style of {style}" if summary["tools"] else "only in the plain style" if style else "no"
    )
    lines = [f"{key}: {value:,}" if isinstance(value, int) else f"{key}: {value}" for key, value in summary.items()]
    lines += ["", *(f"{key} = {value!r:.100}" for key, value in metadata.items())]
    if tensors:
        lines += ["", *(f"{row['name']:40} {row['type']:6} {row['shape']}" for row in listed)]
    print(printable("\n".join(lines)))


def abilities_of(header: Header) -> dict[str, Any]:
    """`tools` says whether the model's own template has them."""
    abilities: dict[str, Any] = {"tools": False, "tool_style": None, "thinking": False, "images": False}
    with suppress(Error):  # which `problem_with` reports
        if not is_encoder(header):
            usual, for_tools = templates_of(header)
            own = call_style(for_tools) or call_style(usual)
            style = (own or PLAIN).family if usual or for_tools else None
            abilities |= {"tools": bool(own), "tool_style": style, "thinking": thinks(usual)}
            abilities["images"] = bool(image_rows_of(header))
    return abilities


def problem_with(header: Header) -> str | None:
    try:
        check_runnable(header)
    except Error as error:
        return str(error)
    return None


def abridged(value: Any) -> Any:
    if isinstance(value, list):
        return [abridged(item) for item in value] if len(value) <= SHOWN_ITEMS else f"[{len(value):,} items]"
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value  # JSON has no NaN
