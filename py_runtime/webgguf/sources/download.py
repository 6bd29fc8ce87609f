"""Downloads a GGUF file from a URL into the cache, resuming where an earlier attempt stopped."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse
from pathlib import Path, PurePosixPath
from urllib.error import HTTPError
from urllib.parse import quote, unquote, urlsplit
from urllib.request import Request, urlopen

from webgguf.errors import Error, FormatError
from webgguf.gguf.parts import part_names
from webgguf.progress import StageProgress
from webgguf.sources import cache
from webgguf.sources.remote import Check, HttpResponse, check_remote

_TIMEOUT_SECONDS = 60
_CHUNK_BYTES = 1 << 20


def download(url: str, progress: StageProgress, check: Check | None = None) -> Path:
    """Every part of a split model goes in the folder of the first, whose path this returns."""
    address = re.split("[?#]", url)[0]
    urls = [part + url.removeprefix(address) for part in part_names(address)]
    names = [PurePosixPath(unquote(urlsplit(part).path)).stem or "model" for part in urls]
    paths = [cache.entry("urls", urls[0], f"{name}.gguf") for name in names]
    downloads = list(map(_Download, urls, paths))
    if check and not all(path.exists() for path in paths):
        check_remote([(each.shown, each.get) for each in downloads], check)
    for path, each in zip(paths, downloads, strict=True):
        cache.make_once(path, partial(each.run, progress))
    return paths[0]


class _Download:
    """Bytes gather in a `.part` file, which takes the real name only once it has passed as a whole GGUF file."""

    def __init__(self, url: str, path: Path) -> None:
        self._url = quote(url, safe="%/:?#[]@!$&'()*+,;=")
        # A query can hold a signature, which does not belong in an error.
        self.shown = url.partition("?")[0]
        self._path = path
        self._part = path.with_suffix(".part")
        # The ETag or date of the file that the part came from.
        self._validator = path.with_suffix(".validator")

    @contextmanager
    def get(self, headers: dict[str, str]) -> Iterator[HttpResponse]:
        with self._explained():
            try:
                response = self._request(headers)
            except HTTPError as error:
                if error.code != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                    raise
                error.close()
                yield HttpResponse({}, [])  # An empty file has no first byte.
                return
            with response:
                fields = {name.lower(): value for name, value in response.headers.items()}
                yield HttpResponse(fields, iter(partial(response.read1, _CHUNK_BYTES), b""))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except HTTPError as error:
            error.close()
            raise Error(f"cannot download {self.shown}: the server answered {error.code} {error.reason}") from error
        except (OSError, HTTPException) as error:
            raise Error(f"cannot download {self.shown}: {getattr(error, 'reason', error)}") from error

    def run(self, progress: StageProgress) -> None:
        with self._explained(), self._open() as response:
            self._receive(response, progress)
        try:
            cache.check_gguf(self._part, self.shown)
            self._part.replace(self._path)
        finally:
            self._part.unlink(missing_ok=True)
            self._validator.unlink()

    def _open(self) -> HTTPResponse:
        held = self._part.stat().st_size if self._part.exists() else 0
        validator = self._validator.read_text() if self._validator.exists() else ""
        if held and validator:
            try:
                response = self._request({"Range": f"bytes={held}-", "If-Range": validator})
            except HTTPError as error:
                if error.code != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                    raise
                error.close()
            else:
                # Not every server honours If-Range, so check that this is the rest of the same file.
                follows = response.headers.get("Content-Range", "").startswith(f"bytes {held}-")
                if response.status == HTTPStatus.PARTIAL_CONTENT and follows and _validator(response) == validator:
                    return response
                response.close()
        response = self._request({})
        self._part.write_bytes(b"")
        self._validator.write_text(_validator(response))
        return response

    def _request(self, headers: dict[str, str]) -> HTTPResponse:
        request = Request(self._url, headers={"User-Agent": "webgguf", **headers})
        response: HTTPResponse = urlopen(request, timeout=_TIMEOUT_SECONDS)
        return response

    def _receive(self, response: HTTPResponse, progress: StageProgress) -> None:
        with self._part.open("ab") as file:
            total = 0 if response.length is None else file.tell() + response.length
            for chunk in iter(partial(response.read, _CHUNK_BYTES), b""):
                foreign = file.tell() == 0 and not chunk.startswith(b"GGUF")
                file.write(chunk)
                if foreign:
                    return  # This much is enough to say what it is.
                progress(f"Downloading {self._path.name}", file.tell(), total)
            if file.tell() < total:
                raise FormatError(
                    f"the download of {self.shown} was cut short at {file.tell():,} of {total:,} bytes; try again"
                )


def _validator(response: HTTPResponse) -> str:
    """A weak ETag does not promise the same bytes, so it cannot be resumed from."""
    etag = response.headers.get("ETag", "")
    return etag if etag.startswith('"') else response.headers.get("Last-Modified", "")
