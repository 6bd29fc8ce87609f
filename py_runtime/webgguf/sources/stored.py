"""The models on this disk that webgguf fetched or converted, and their removal. It removes only what it wrote."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from webgguf.errors import Error
from webgguf.gguf.parts import part_names
from webgguf.sources import cache, records, short_names

_OWN_SECTIONS = ("urls", "converted")


@dataclass
class Stored:
    names: list[str]
    path: Path
    last_used: float
    repo: str  # on the Hub, in lower case, if it came from there
    files: list[Path]  # its parts, and a vision tower that was converted with it
    # What we fetched from its repo that is no model: a checkpoint, or a vision tower. The repo's models share these.
    shared: list[Path] = field(default_factory=list)

    @property
    def name(self) -> str:
        return short_names.shortened(self.names[0])

    @property
    def checkpoint(self) -> list[Path]:
        return [file for file in self.shared if file.suffix != ".gguf"]


def size_of(files: list[Path]) -> int:
    """Revisions of a repo may be links to the same bytes."""
    return sum(file.stat().st_size for file in {file.resolve() for file in files} if file.is_file())


def stored_models() -> list[Stored]:
    """The last used first."""
    fetched = records.fetched_paths()
    made = [path for name in _OWN_SECTIONS for path in cache.section(name).glob("*/*.gguf")]
    unnamed = [path for path in made + fetched if path.suffix == ".gguf" and "mmproj" not in path.name.lower()]
    firsts = {_parts(path)[0] for path in [*records.used_paths(), *unnamed]}
    models = [_described(path) for path in firsts if path.is_file()]
    for file in fetched:  # an adapter, or a checkpoint whose conversion was stopped
        repo = _repo_holding(file)
        if file.suffix == ".safetensors" and all(model.repo != repo.lower() for model in models):
            models.append(Stored([repo], file, file.stat().st_mtime, repo.lower(), [file]))
    claimed = {file for model in models for file in model.files}
    for model in models:
        model.shared = [file for file in fetched if file not in claimed and _repo_holding(file).lower() == model.repo]
    return sorted(models, key=lambda model: -model.last_used)


def named(text: str, models: list[Stored]) -> list[Stored]:
    """There are several if the name has stood for several revisions."""
    path, folder = Path(text).expanduser().absolute(), re.sub(r":[\w.-]+$", "", text)
    if found := [model for model in models if path in (model.path, *model.files)]:
        return found
    if path.is_file():
        raise Error(f"{text} is your own file, and webgguf removes only what it fetched or converted")
    wanted = records.plain_name(short_names.expanded(text)).lower()
    if Path(folder).expanduser().is_dir():
        wanted = f"{Path(folder).expanduser().resolve()}{text.removeprefix(folder)}".lower()
    if found := [model for model in models if wanted in map(str.lower, model.names)]:
        return found
    close = [model for model in models if wanted in (model.repo, model.path.name.lower())]
    if len(close) == 1:
        return close
    problem = "may be any of" if close else "is not among the stored models, which are"
    raise Error(f"{text} {problem}: {', '.join(model.name for model in close or models) or 'none'}")


def remove(chosen: list[Stored], models: list[Stored]) -> tuple[int, list[Path]]:
    """The bytes that were freed, and the files that stay because another program put them in the Hub's cache."""
    needed = {model.repo for model in models if model not in chosen}
    files = {file for model in chosen for file in model.files + ([] if model.repo in needed else model.shared)}
    made, fetched = {file for file in files if _is_ours(file)}, files & {*records.fetched_paths()}
    freed = size_of([*made]) + remove_fetched([*fetched])
    for file in made:
        file.unlink(missing_ok=True)
        file.with_name(f"{file.name}.lock").unlink(missing_ok=True)
        if not any(file.parent.glob("*.gguf")):
            for mark in file.parent.glob("origin-*"):
                mark.unlink()
            with suppress(OSError):
                file.parent.rmdir()
    records.forget({model.path for model in chosen})
    return freed, sorted(files - made - fetched)


def remove_fetched(files: list[Path]) -> int:
    """The Hub's client does it, since it knows which bytes other revisions and repos still need."""
    from huggingface_hub import scan_cache_dir

    freed = 0
    for root in {folder.parent for file in files if (folder := _repo_folder(file))}:
        held, wanted = scan_cache_dir(root), {file.parent.resolve() / file.name for file in files}
        revisions = (revision for repo in held.repos for revision in repo.revisions)
        plan = held.delete_files(*(file for each in revisions for file in each.files if file.file_path in wanted))
        plan.execute()
        freed += plan.expected_freed_size
    if left := [file for file in files if file.exists()]:
        raise Error(f"cannot remove {left[0]} from the Hub's cache; `hf cache ls` may say why")
    records.forget({*files})
    return freed


def _described(path: Path) -> Stored:
    use, repo = records.use_of(path), _repo_holding(path)
    names = use.names if use else [f"{repo}:{path.name}" if repo else path.name]
    files = [part for part in _parts(path) if part.is_file()]
    if _is_ours(path):
        files += [tower for tower in [path.with_name(f"mmproj-{path.name}")] if tower.is_file()]
        repo = match[1] if (match := re.fullmatch(r"(\w[\w.-]*/[\w.-]+)(:.*)?", names[0])) else ""
    return Stored(names, path, use.time if use else path.stat().st_mtime, repo.lower(), files)


def _parts(path: Path) -> list[Path]:
    return [path.with_name(name) for name in part_names(path.name)] if path.name else [path]


def _is_ours(path: Path) -> bool:
    return any(path.parent.parent == cache.section(name) for name in _OWN_SECTIONS)


def _repo_folder(path: Path) -> Path | None:
    folders = (each.parent for each in path.parents if each.name == "snapshots")
    return next((folder for folder in folders if folder.name.startswith("models--")), None)


def _repo_holding(path: Path) -> str:
    return folder.name.removeprefix("models--").replace("--", "/", 1) if (folder := _repo_folder(path)) else ""
