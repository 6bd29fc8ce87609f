"""Builds and serves a JupyterLite site that holds all that its Pyodide kernel loads."""

import hashlib
import json
import re
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import ZipFile

from filelock import FileLock
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from webgguf.browser.projector_routes import FindProjector, LazyProjector
from webgguf.browser.pyodide_wheel import write_wheels
from webgguf.browser.site import ModelResponse, built_assets, model_route, serve, static_app
from webgguf.errors import Error
from webgguf.gguf.parts import part_names
from webgguf.progress import StageProgress
from webgguf.sources import cache
from webgguf.sources.fetch import resolve

NOTEBOOK_PORT = 28418
TOOLS = ("jupyterlite-core", "jupyterlite-pyodide-kernel", "jupyter-server", "pip")
KERNEL_SETTINGS = {"@jupyterlite/pyodide-kernel-extension:kernel": {"disablePyPIFallback": True}}
FIRST_SCRIPT = "config-utils.js"
OUR_SCRIPT = "lite.js"
ENCODER_URL = "/encoder.gguf"
DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def serve_notebooks(
    site: Path,
    model: Path,
    encoder: Path | None,
    port: int | None,
    open_browser: bool,
    find_projector: FindProjector | None,
) -> None:
    app = notebook_app(site, model, encoder, find_projector)
    serve(app, f"Notebooks with {model.name}", port, NOTEBOOK_PORT, open_browser)


def notebook_app(
    site: Path, model: Path, encoder: Path | None = None, find_projector: FindProjector | None = None
) -> Starlette:
    if len(part_names(model.name)) > 1:
        raise Error(f"{model.name} is split, so it cannot be served as /model.gguf; load it in a notebook by its URL")
    script = "".join(
        path.read_text("utf-8") for path in (built_assets() / "notebooks" / OUR_SCRIPT, site / FIRST_SCRIPT)
    )
    fixed = Route(f"/{FIRST_SCRIPT}", lambda _: Response(script, media_type="text/javascript"))
    encoding = model_route(ENCODER_URL, encoder) if encoder else Route(ENCODER_URL, _send_default_encoder)
    seeing = LazyProjector(find_projector).routes("/mmproj.gguf", ModelResponse) if find_projector else []
    return static_app(site, [fixed, model_route("/model.gguf", model), encoding, *seeing])


def _send_default_encoder(_: Request) -> Response:
    """It is fetched only now, since most notebooks never want it."""
    try:
        return ModelResponse(resolve(DEFAULT_ENCODER), media_type="application/octet-stream")
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        return Response(status_code=404)


def build_site(progress: StageProgress) -> Path:
    """The site is kept in the cache, and built again only when something in it changes."""
    try:
        versions = [metadata.version(tool) for tool in TOOLS]
    except metadata.PackageNotFoundError as error:
        raise Error("notebooks need the `notebook` extra: install webgguf again, with [notebook]") from error
    assets = built_assets()
    with TemporaryDirectory() as scratch:
        source = Path(scratch)
        pyodide = Path(shutil.copytree(assets / "pyodide", source / "static/pyodide"))
        shutil.copytree(
            assets / "notebooks", source / "files", ignore=shutil.ignore_patterns("requirements.txt", OUR_SCRIPT)
        )
        lock = json.loads((pyodide / "pyodide-lock.json").read_text("utf-8"))
        wheels = _download_wheels(assets / "notebooks/requirements.txt", lock["info"], progress)
        shutil.copytree(wheels, pyodide, dirs_exist_ok=True)
        write_wheels(pyodide)
        lock["packages"] = _lock_entries(sorted(pyodide.glob("*.whl")))
        (pyodide / "pyodide-lock.json").write_text(json.dumps(lock), "utf-8")
        config = {"appName": "webgguf notebooks", "exposeAppInBrowser": True, "litePluginSettings": KERNEL_SETTINGS}
        (source / "jupyter-lite.json").write_text(json.dumps({"jupyter-config-data": config}), "utf-8")

        contents = [_sha256(path) for path in sorted(source.rglob("*")) if path.is_file()]
        site = cache.entry("notebooks", repr((versions, contents)), "site")
        command = "-m", "jupyterlite_core", "build", "--apps", "lab", "--no-sourcemaps", "--output-dir"
        return _make_folder(site, "Building JupyterLite", progress, command, source)


def _download_wheels(requirements: Path, pyodide: dict[str, str], progress: StageProgress) -> Path:
    target = "--python-version", pyodide["python"], "--platform", f"pyemscripten_{pyodide['abi_version']}_wasm32"
    command = "-m", "pip", "download", "--no-deps", "--only-binary=:all:", *target, "-r", str(requirements), "--dest"
    wheels = cache.entry("notebooks", repr((target, _sha256(requirements))), "wheels")
    return _make_folder(wheels, "Downloading the kernel's packages", progress, command)


def _make_folder(
    folder: Path, stage: str, progress: StageProgress, command: tuple[str, ...], cwd: Path | None = None
) -> Path:
    """Runs Python with `command` and a path to fill, unless `folder` is there already."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            progress(stage, 0, 0)
            partial = folder.resolve().with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            done = subprocess.run([sys.executable, *command, partial], cwd=cwd, capture_output=True, text=True)
            if done.returncode:
                raise Error(f"{stage} failed: {done.stderr.strip()[-400:]}")
            partial.rename(folder)
    return folder


def _lock_entries(wheels: list[Path]) -> dict[str, dict[str, Any]]:
    by_name = {_normal(wheel.name.split("-")[0]): wheel for wheel in wheels}
    entries = {}
    for name, wheel in by_name.items():
        with ZipFile(wheel) as archive:
            paths = archive.namelist()
            fields = archive.read(next(path for path in paths if path.endswith(".dist-info/METADATA"))).decode()
        required = {_normal(match) for match in re.findall(r"(?m)^Requires-Dist: ([\w.-]+)(?!.*extra ==)", fields)}
        entries[name] = {
            "name": name,
            "version": wheel.name.split("-")[1],
            "file_name": wheel.name,
            "install_dir": "site",
            "package_type": "package",
            "sha256": _sha256(wheel),
            "imports": sorted(filter(str.isidentifier, {path.split("/")[0].removesuffix(".py") for path in paths})),
            "depends": sorted(required & by_name.keys()),  # the others are for other platforms
        }
    return entries


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
