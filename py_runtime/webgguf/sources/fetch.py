"""Turns whatever names a model (a path, a URL, a Hub name or a checkpoint) into a GGUF file on this disk.

The Hub's client and the converter are slow to import, and a local GGUF file needs neither.
"""

import os
import re
from pathlib import Path

from webgguf.errors import Error
from webgguf.gguf.header import Header
from webgguf.gguf.source import FileSource
from webgguf.models.entries import check_model
from webgguf.progress import StageProgress, no_progress
from webgguf.sources import cache, records, short_names
from webgguf.sources.remote import Check
from webgguf.tokenizer.tokenizer import Tokenizer

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"

_URL = re.compile(r"(?i)https?://")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_TAGGED = re.compile(r"(.+):([\w.-]+)")


def resolve(source: str | os.PathLike[str], progress: StageProgress | None = None, check: Check | None = None) -> Path:
    """`check` sees the header of a GGUF file that is about to be downloaded. Of a split model, this gives one part."""
    text, progress = os.fspath(source), progress or no_progress
    try:
        if _URL.match(text):
            from webgguf.sources import hub
            from webgguf.sources.download import download

            return _used(hub.from_url(text, progress, check) or download(text, progress, check), text)
        return _resolve_name(text, progress, check, local=not isinstance(source, str))
    except (OSError, ValueError) as error:
        raise Error(f"cannot open {text}: {error}") from error


def resolve_runnable(source: str, progress: StageProgress) -> Path:
    """For a caller that hands the file on, to a page or a process where an error would be harder to see."""
    path = resolve(source, progress, check_runnable)
    check_runnable(cache.header_of(FileSource(path)))
    return path


def origin_of(source: str | os.PathLike[str]) -> Path | tuple[str, str | None, str | None] | None:
    """What else came with a model: its checkpoint's folder; or its Hub repo, with the revision and the file or tag."""
    text = os.fspath(source)
    if _URL.match(text):
        from webgguf.sources import hub

        return hub.parsed_url(text)
    name, tag = _name_and_tag(_spelled_out(text))
    if _path(name).exists():
        return _path(name) if _path(name).is_dir() else None
    return (name, None, tag) if _is_hub_name(name) else None


def names_a_file(source: str | os.PathLike[str]) -> bool:
    """On this disk, whether or not it exists. So there is nothing to fetch or convert."""
    return not _URL.match(os.fspath(source)) and origin_of(source) is None


def quantisations(source: str) -> list[str]:
    """A name for each GGUF model of a Hub repo. Any other source is its own."""
    source = _spelled_out(source)
    if _path(source).exists() or not _HUB_NAME.fullmatch(source) or source.endswith(".gguf"):
        return [source]
    from webgguf.sources import hub

    try:
        return [f"{source}:{file.rpartition('/')[2]}" for file in hub.model_files(source)] or [source]
    except hub.RepoUnavailableError:  # `resolve` tells a mistyped path from a missing repo, and knows the cache
        return [source]


def check_runnable(header: Header) -> None:
    check_model(header)
    Tokenizer.from_header(header)


def _resolve_name(text: str, progress: StageProgress, check: Check | None, local: bool) -> Path:
    if not text:
        raise Error("no model was named; give a path, a URL or a Hub name")
    text = text if local else _spelled_out(text)
    name, tag = _name_and_tag(text)
    path = _path(name)
    if path.is_dir():
        return _used(_converted_folder(path, tag, progress), f"{path.resolve()}{text.removeprefix(name)}")
    if path.exists() and not tag:
        return path

    is_word = not local and re.fullmatch(r"\w[\w.:-]*", text) and not text.lower().endswith((".gguf", ".safetensors"))
    missing = Error(f"no such file: {text}; {short_names.advice(text)}" if is_word else f"no such file: {text}")
    if local or not _is_hub_name(name):
        raise missing
    from webgguf.sources import hub

    try:
        return _used(hub.from_name(name, tag, progress, check), text)
    except hub.RepoUnavailableError as error:
        # `models/typo` has the form of a Hub name. With a folder `models` at hand, it was meant as a path.
        if path.parent.is_dir():
            raise missing from error
        raise


def _used(path: Path, name: str) -> Path:
    records.note_use(path, name)
    return path


def _spelled_out(text: str) -> str:
    """A path that exists wins over a short name."""
    name, tag = _name_and_tag(text)
    is_typed = tag is None or re.fullmatch(r"(?i)b?f\d+|q\d\w*", tag)
    return text if is_typed and _path(name).exists() else short_names.expanded(text)


def _name_and_tag(text: str) -> tuple[str, str | None]:
    tagged = None if _path(text).exists() else _TAGGED.fullmatch(text)
    return (tagged[1], tagged[2]) if tagged else (text, None)


def _is_hub_name(name: str) -> bool:
    return bool(_HUB_NAME.fullmatch(name)) and not name.endswith((".gguf", ".safetensors"))


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text))  # noqa: PTH111  Path.expanduser raises for an unknown user.


def _converted_folder(folder: Path, tag: str | None, progress: StageProgress) -> Path:
    from webgguf.convert.checkpoint import SMALL_FILES, module_configs, module_weights, weight_files
    from webgguf.convert.writer import DEFAULT_TYPE, checked_type, convert

    type_name = checked_type(tag or DEFAULT_TYPE)
    folder = folder.resolve()
    names = (*SMALL_FILES, *module_configs(folder), *module_weights(folder), *weight_files(folder))
    files = [folder / name for name in names]
    # Hashing the weights would take as long as converting them.
    stamps = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.exists()]
    out = cache.entry("converted", f"{folder}@{stamps}", f"{folder.name}-{type_name}.gguf")
    with cache.superseding(out.parent, origin=str(folder)):
        return cache.make_once(out, lambda: convert(folder, out, type_name, progress))
