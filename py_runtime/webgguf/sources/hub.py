"""Finds a model on the Hugging Face Hub: a published GGUF file, or a checkpoint to convert."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from huggingface_hub import (
    constants,
    get_session,
    hf_hub_download,
    hf_hub_url,
    hf_raise_for_status,
    model_info,
    try_to_load_from_cache,
)
from huggingface_hub.errors import GatedRepoError, HfHubHTTPError, HFValidationError, RepositoryNotFoundError
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]
from huggingface_hub.utils.tqdm import tqdm

from webgguf.convert.checkpoint import (
    CONFIG,
    SMALL_FILES,
    StoredTensor,
    module_configs,
    module_weights,
    read_json,
    weight_files,
)
from webgguf.convert.preview import absent_tensors, hollow_file
from webgguf.convert.projectors import has_projector
from webgguf.convert.writer import (
    DEFAULT_TYPE,
    checked_type,
    convert,
    model_contents,
    projector_contents,
    read_settings,
)
from webgguf.errors import Error, FormatError
from webgguf.gguf.parts import part_names
from webgguf.lora import peft
from webgguf.progress import StageProgress, no_progress
from webgguf.sources import cache, records
from webgguf.sources.listing import choose, models_among, projector_among
from webgguf.sources.remote import Check, HttpResponse, RemoteFile, UnknownSizeError, check_remote, only_header

_TIMEOUT_SECONDS = 15


class RepoUnavailableError(Error):
    """The repo does not exist, or the Hub is out of reach."""


def from_url(url: str, progress: StageProgress, check: Check | None = None) -> Path | None:
    """The file behind one of the Hub's own `/blob/` or `/resolve/` addresses, or None for any other URL."""
    if not (parsed := parsed_url(url)):
        return None
    name, revision, file = parsed
    return _Repo(name, revision, progress).gguf(file, check)


def parsed_url(url: str) -> tuple[str, str, str] | None:
    """The repo, the revision and the file."""
    match = re.match(re.escape(constants.ENDPOINT) + r"/([^/]+/[^/]+)/(?:blob|resolve)/([^/]+)/([^?#]+)", url)
    return (match[1], unquote(match[2]), unquote(match[3])) if match else None


def from_name(
    name: str, tag: str | None, progress: StageProgress, check: Check | None = None, converts: bool = True
) -> Path:
    """The model at the repo's newest revision or, when the Hub does not answer, the one that this name last gave."""
    note = cache.entry("names", f"{name}:{tag or ''}".lower(), "path.txt")
    try:
        with _explained(name):
            info = model_info(name, timeout=_TIMEOUT_SECONDS)
    except Error:
        if note.exists() and (last := Path(note.read_text("utf-8"))).is_file():
            return last
        raise
    repo = _Repo(name, info.sha or "main", progress)
    files = [sibling.rfilename for sibling in info.siblings or []]
    models = models_among(files)
    convertible = converts and CONFIG in files and any(file.endswith(".safetensors") for file in files)
    if (file := choose(models, tag)) is not None:
        if missing := [part for part in part_names(file) if part not in files]:
            raise Error(f"{name} lacks {missing[0]}, a part of the model")
        path = repo.gguf(file, check)
    elif convertible:
        path = repo.converted(files, checked_type(tag or DEFAULT_TYPE), check)
    elif models:
        wanted = f"no single file for {tag}" if tag else "no single file of a type that webgguf runs"
        raise Error(f"{name} has {wanted}; its files are {', '.join(models)}")
    else:
        raise Error(f"{name} has neither GGUF files nor a {'safetensors checkpoint' if converts else 'peft adapter'}")
    note.parent.mkdir(parents=True, exist_ok=True)
    note.write_text(str(path), "utf-8")
    return path


def projector_of(
    name: str, revision: str | None, tag: str | None, progress: StageProgress, check: Check, may_convert: bool
) -> Path | None:
    """The repo's mmproj file; or, if its model was converted, the folder of the checkpoint."""
    with _explained(name):
        info = model_info(name, revision=revision, timeout=_TIMEOUT_SECONDS)
    repo, files = _Repo(name, info.sha or "main", progress), [sibling.rfilename for sibling in info.siblings or []]
    if (model := choose(models_among(files), tag)) is None:
        if check is only_header and CONFIG in files:
            repo.preview_projector(files, tag or DEFAULT_TYPE)
            return None
        return repo.checkpoint(files) if may_convert and CONFIG in files else None
    file = projector_among(files, model, one_family=True)
    return repo.gguf(file, check) if file else None


def adapter_of(name: str, tag: str | None, progress: StageProgress, check: Check) -> Path:
    """The folder of the repo's peft adapter, or else its GGUF file."""
    repo, config = _Repo(name, "main", progress), None
    with suppress(RepoUnavailableError):
        config = None if tag else repo.fetch(peft.CONFIG, no_progress)
    return (
        repo.fetch(peft.WEIGHTS, progress).parent if config else from_name(name, tag, progress, check, converts=False)
    )


def model_files(name: str) -> list[str]:
    """The repo's GGUF models, by their first parts. The one that its bare name loads comes first."""
    with _explained(name):
        models = models_among([each.rfilename for each in model_info(name, timeout=_TIMEOUT_SECONDS).siblings or []])
    usual = choose(models, None)
    return sorted({part_names(file)[0] for file in models}, key=lambda file: (file != usual, file))


class _Repo:
    def __init__(self, name: str, revision: str, progress: StageProgress) -> None:
        self._name = name
        self._revision = revision
        self._progress = progress

    def gguf(self, file: str, check: Check | None) -> Path:
        """The first part of the model that `file` is a part of. The Hub's cache keeps the others beside it."""
        parts = part_names(file)
        held = (try_to_load_from_cache(self._name, part, revision=self._revision) for part in parts)
        if check and not all(isinstance(path, str) for path in held):
            check_remote([(f"{self._name}/{part}", partial(self._get, part)) for part in parts], check)
        first, *_ = map(self._part, parts)
        return first

    @contextmanager
    def _get(self, file: str, headers: dict[str, str]) -> Iterator[HttpResponse]:
        with _explained(self._name, file):
            url = hf_hub_url(self._name, file, revision=self._revision)
            headers = build_hf_headers(headers=headers | {"Accept-Encoding": "identity"})
            with get_session().stream(
                "GET", url, headers=headers, follow_redirects=True, timeout=_TIMEOUT_SECONDS
            ) as response:
                if response.status_code != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # as for an empty file
                    hf_raise_for_status(response)
                yield HttpResponse(response.headers if response.is_success else {}, response.iter_bytes())

    def _part(self, file: str) -> Path:
        path = self.fetch(file, self._progress)
        try:
            cache.check_gguf(path, f"{self._name}/{file}")
        except FormatError:
            # The Hub's cache holds a link to the bytes. Both go, so that the next load fetches afresh.
            path.resolve().unlink()
            path.unlink(missing_ok=True)
            raise
        return path

    def converted(self, files: list[str], type_name: str, check: Check | None) -> Path:
        model = self._name.partition("/")[2]
        out = cache.entry("converted", f"{self._name}@{self._revision}", f"{model}-{type_name}.gguf")
        if check is only_header and not out.exists():
            folder = self._small_files(files)
            contents = model_contents(folder, type_name, model, self._absent_tensors(folder))
            only_header(cache.header_of(hollow_file(contents, out.name)))
        return cache.make_once(out, lambda: convert(self.checkpoint(files), out, type_name, self._progress, name=model))

    def preview_projector(self, files: list[str], type_name: str) -> None:
        if has_projector(read_json((folder := self._small_files(files)) / CONFIG)):
            contents = projector_contents(folder, type_name, self._absent_tensors(folder))
            only_header(cache.header_of(hollow_file(contents, f"the vision tower of {self._name}")))

    def checkpoint(self, files: list[str]) -> Path:
        folder = self._small_files(files)
        for file in weight_files(folder):
            self.fetch(file, self._progress)
        return folder

    def _absent_tensors(self, folder: Path) -> dict[str, StoredTensor]:
        try:
            weights = [RemoteFile(f"{self._name}/{file}", partial(self._get, file)) for file in weight_files(folder)]
        except UnknownSizeError:
            raise Error(f"the Hub does not tell the size of {self._name}'s weights; `webgguf pull` it first") from None
        return cache.wait(absent_tensors(weights))

    def _small_files(self, files: list[str]) -> Path:
        folder = self.fetch(CONFIG, no_progress).parent
        for file in SMALL_FILES:
            if file in files:
                self.fetch(file, no_progress)
        for file in module_configs(folder):
            if file in files:
                self.fetch(file, no_progress)
        read_settings(folder)  # Whatever cannot be converted is refused here, before the weights are fetched.
        for file in module_weights(folder):
            self.fetch(file, self._progress)
        return folder

    def fetch(self, file: str, progress: StageProgress) -> Path:
        class Bar(tqdm):
            """huggingface_hub reports progress only to a tqdm. This one draws nothing, and passes it on."""

            def __init__(self, **options: Any) -> None:
                super().__init__(**options | {"file": io.StringIO(), "disable": False})  # type: ignore[no-untyped-call]

            def update_transfer(self, count: int) -> None:
                """Without this, a Xet download makes a second bar, for its bytes on the wire."""

            def set_transfer_postfix_str(self, postfix: str, refresh: bool = False) -> None:
                """The rest of that protocol."""

            def display(self, *args: Any, **kwargs: Any) -> bool:
                progress(f"Downloading {file}", int(self.n), int(self.total or 0))
                return True

        with _explained(self._name, file):
            was_held = isinstance(try_to_load_from_cache(self._name, file, revision=self._revision), str)
            path = Path(hf_hub_download(self._name, file, revision=self._revision, tqdm_class=Bar))
        if not was_held:
            records.note_fetched(path)
        return path


@contextmanager
def _explained(name: str, file: str = "") -> Iterator[None]:
    what = f"{name}/{file}" if file else name
    try:
        yield
    except GatedRepoError as error:
        raise Error(f"{name} is gated: accept its terms on the Hub, then run `hf auth login`") from error
    except (RepositoryNotFoundError, HFValidationError) as error:
        raise RepoUnavailableError(f"no such file or Hub repo: {name} (a private one needs `hf auth login`)") from error
    except HfHubHTTPError as error:
        raise RepoUnavailableError(f"cannot fetch {what}: the Hub answered {error.response.status_code}") from error
    except Exception as error:  # A network failure has the type of whichever client huggingface_hub is using.
        raise RepoUnavailableError(f"cannot fetch {what} from the Hub: {' '.join(str(error).split())}") from error
