"""Downloads a GGUF file from a URL into the cache, resuming where an earlier attempt stopped."""

from functools import partial
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse
from pathlib import Path, PurePosixPath
from urllib.error import HTTPError
from urllib.parse import quote, unquote, urlsplit
from urllib.request import Request, urlopen

from webgguf.errors import Error, FormatError
from webgguf.tools import cache
from webgguf.tools.progress import Progress

_TIMEOUT_SECONDS = 60
_CHUNK_BYTES = 1 << 20


def download(url: str, progress: Progress) -> Path:
    name = PurePosixPath(unquote(urlsplit(url).path)).stem or "model"
    path = cache.entry("urls", url, f"{name}.gguf")
    return cache.make_once(path, lambda: _Download(url, path).run(progress))


class _Download:
    """Bytes gather in a `.part` file, which takes the real name only once it has passed as a whole GGUF file."""

    def __init__(self, url: str, path: Path) -> None:
        self._url = quote(url, safe="%/:?#[]@!$&'()*+,;=")
        # A query can hold a signature, which does not belong in an error.
        self._shown = url.partition("?")[0]
        self._path = path
        self._part = path.with_suffix(".part")
        # The ETag or date of the file that the part came from.
        self._validator = path.with_suffix(".validator")

    def run(self, progress: Progress) -> None:
        try:
            with self._open() as response:
                self._receive(response, progress)
        except HTTPError as error:
            error.close()
            raise Error(f"cannot download {self._shown}: the server answered {error.code} {error.reason}") from error
        except (OSError, HTTPException) as error:
            raise Error(f"cannot download {self._shown}: {getattr(error, 'reason', error)}") from error
        try:
            cache.check_gguf(self._part, self._shown)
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

    def _receive(self, response: HTTPResponse, progress: Progress) -> None:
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
                    f"the download of {self._shown} was cut short at {file.tell():,} of {total:,} bytes; try again"
                )


def _validator(response: HTTPResponse) -> str:
    """A weak ETag does not promise the same bytes, so it cannot be resumed from."""
    etag = response.headers.get("ETag", "")
    return etag if etag.startswith('"') else response.headers.get("Last-Modified", "")
