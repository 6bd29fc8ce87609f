"""A loopback server of files, with ranges, ETags and enough of the Hub's API for huggingface_hub."""

import hashlib
import json
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class FileServer(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files: dict[str, bytes] = {}
        # The path and first byte of each GET.
        self.gets: list[tuple[str, int]] = []
        self.bytes_sent = 0
        self.drop_after: int | None = None
        self.ranges = True
        self._commit = "0" * 40

    def publish(self, repo: str, files: dict[str, bytes], **info: object) -> None:
        self._commit = hashlib.sha1(repr(files).encode()).hexdigest()
        siblings = [{"rfilename": name} for name in files]
        self.files[f"/api/models/{repo}"] = json.dumps(
            {"id": repo, "sha": self._commit, "siblings": siblings, **info}
        ).encode()
        for revision in "main", self._commit:
            self.files[f"/api/models/{repo}/revision/{revision}"] = self.files[f"/api/models/{repo}"]
            self.files |= {f"/{repo}/resolve/{revision}/{name}": data for name, data in files.items()}

    def stop(self) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: FileServer

    def do_HEAD(self) -> None:
        self._send_head()

    def do_GET(self) -> None:
        body = self._send_head()[: self.server.drop_after]
        self.server.bytes_sent += len(body)
        with suppress(ConnectionError):  # a client that wants only a header hangs up
            self.wfile.write(body)

    def _send_head(self) -> bytes:
        path = unquote(urlsplit(self.path).path)
        data = self.server.files.get(path, b"")
        etag = f'"{hashlib.sha256(data).hexdigest()}"'
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        ranged = wanted and self.server.ranges and self.headers.get("If-Range", etag) == etag
        start, end = (int(wanted[1]), min(int(wanted[2] or len(data)) + 1, len(data))) if ranged else (0, len(data))
        if self.command == "GET":
            self.server.gets.append((path, start))
        if path not in self.server.files:
            self.send_response(404)
            self.send_header("X-Error-Code", "RepoNotFound" if path.startswith("/api/") else "EntryNotFound")
        elif ranged:
            self.send_response(206 if start < len(data) else 416)
            self.send_header("Content-Range", f"bytes {start}-{end - 1}/{len(data)}")
        else:
            self.send_response(200)
        self.send_header("ETag", etag)
        self.send_header("X-Repo-Commit", self.server._commit)
        self.send_header("Content-Length", str(len(data[start:end])))
        self.end_headers()
        return data[start:end]

    def log_message(self, *args: object) -> None:
        pass


@contextmanager
def file_server() -> Iterator[FileServer]:
    server = FileServer()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield server
    finally:
        server.stop()
