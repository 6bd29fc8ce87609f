"""Packs what the conformance page adds to the worker's Python: the suite, NumPy and the `gguf` package's quantisers."""

import json
import os
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PACKAGE = ROOT / "py_runtime" / "webgguf"
CACHE = ROOT / "web" / "node_modules" / ".cache" / "webgguf"
COMMIT_FILE = ROOT / ".commit"  # in an sdist, which has no history

WHEELS = ("numpy==2.6.0rc1", "gguf==0.19.0")
PYODIDE_TAGS = ("--python-version", "3.14", "--platform", "pyemscripten_2026_0_wasm32")
GGUF_MODULES = ("gguf/constants.py", "gguf/lazy.py", "gguf/quants.py")  # the rest needs packages that Pyodide lacks
ORACLE_MODULES = ("oracle.py", "reference/*.py", "upload.py")


def pack() -> Path:
    out = CACHE / "conformance.zip"
    partial = CACHE / f"conformance-{os.getpid()}.partial"
    partial.write_bytes(libraries().read_bytes())
    suite = [path for path in (PACKAGE / "conformance").iterdir() if path.is_file()]
    oracle = [path for pattern in ORACLE_MODULES for path in (PACKAGE / "backends").glob(pattern)]
    with zipfile.ZipFile(partial, "a", zipfile.ZIP_DEFLATED) as archive:
        for path in sorted([*suite, *oracle]):
            archive.writestr(zipfile.ZipInfo(path.relative_to(PACKAGE.parent).as_posix()), path.read_bytes())
    return partial.replace(out)


def libraries() -> Path:
    out = CACHE / f"{'-'.join(WHEELS)}.zip"
    if not out.exists():
        folder = out.with_suffix("")
        options = "--quiet", "--no-deps", "--only-binary=:all:", *PYODIDE_TAGS, "--dest", str(folder)
        subprocess.run([sys.executable, "-m", "pip", "download", *options, *WHEELS], check=True)
        with zipfile.ZipFile(folder / "partial", "w", zipfile.ZIP_DEFLATED) as archive:
            for path in sorted(folder.glob("*.whl")):
                with zipfile.ZipFile(path) as wheel:
                    for member in wheel.infolist():
                        if is_needed(member.filename):
                            archive.writestr(member, wheel.read(member))
        (folder / "partial").replace(out)
    return out


def is_needed(name: str) -> bool:
    if name.startswith("gguf/"):
        return name in GGUF_MODULES
    return "/tests/" not in name and not name.endswith((".pyi", ".h", ".a"))


def build_info() -> str:
    """The version and commit that reports record, as JSON."""
    version = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]
    return json.dumps({"version": version, "commit": commit()})


def commit() -> str:
    if not (ROOT / ".git").exists():
        return COMMIT_FILE.read_text("utf-8") if COMMIT_FILE.exists() else "unknown"
    describe = "git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"
    return subprocess.run(describe, cwd=ROOT, capture_output=True, text=True).stdout.strip() or "unknown"
