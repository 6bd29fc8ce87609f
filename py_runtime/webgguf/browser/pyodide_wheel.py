"""Wheels for Pyodide, made from what is installed. `python -m webgguf.browser.pyodide_wheel DIR` writes them."""

import base64
import hashlib
import sys
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from webgguf.browser.site import built_assets
from webgguf.compiler.shaders import templates

PACKAGE = Path(__file__).parent.parent
DESKTOP_ONLY = ("browser", "cli", "convert", "evaluate", "sources", "__main__.py", "hosting.py")
ALSO_IN_BROWSER = ("sources/__init__.py", "sources/listing.py")
HOST_FILES = ("host.js", "xgrammar.js", "licenses.txt")


def write_wheels(folder: Path) -> list[Path]:
    """webgguf less its desktop tools and its own Pyodide, and MarkupSafe, of which PyPI has no wheel for Pyodide."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [path for path in PACKAGE.rglob("*.py") if path.relative_to(PACKAGE).parts[0] not in DESKTOP_ONLY]
    paths += [PACKAGE / name for name in ALSO_IN_BROWSER]
    paths += [built_assets() / name for name in HOST_FILES]
    ours = {path.relative_to(PACKAGE.parent).as_posix(): path.read_bytes() for path in paths}
    for name in templates().list_templates():
        ours[f"webgguf/shaders/{name}"] = Path(str(templates().get_template(name).filename)).read_bytes()
    installed = [file for file in metadata.files("markupsafe") or () if file.suffix == ".py" or "LICENSE" in file.name]
    markupsafe = {file.as_posix(): file.read_binary() for file in installed}
    return [_write(folder, "webgguf", ours, ["jinja2", "numpy"]), _write(folder, "markupsafe", markupsafe, [])]


def _write(folder: Path, name: str, files: Mapping[str, bytes], requires: Sequence[str]) -> Path:
    version = metadata.version(name)
    info = f"{name}-{version}.dist-info"
    fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    fields += [f"Requires-Dist: {requirement}" for requirement in requires]
    contents = dict(sorted(files.items()))
    contents[f"{info}/METADATA"] = "".join(f"{field}\n" for field in fields).encode()
    contents[f"{info}/WHEEL"] = b"Wheel-Version: 1.0\nGenerator: webgguf\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    record = [f"{path},sha256={_digest(data)},{len(data)}\n" for path, data in contents.items()]
    contents[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()
    wheel = folder / f"{name}-{version}-py3-none-any.whl"
    with ZipFile(wheel, "w") as archive:
        for path, data in contents.items():
            archive.writestr(ZipInfo(path), data, ZIP_DEFLATED)
    return wheel


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()


if __name__ == "__main__":
    print(*write_wheels(Path(sys.argv[1])), sep="\n")
