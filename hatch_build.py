"""Puts the web assets, the native core and the shaders in the wheel."""

import os
import runpy
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

HEXAGON = ("emulated.bin", "libwebgguf_skel.so")


class WebAssetsHook(BuildHookInterface):  # type: ignore[type-arg]  # its parameters vary with hatchling's version
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        if self.target_name == "sdist":  # it has no history, so it carries the commit that reports record
            note = Path(tempfile.mkdtemp()) / ".commit"
            note.write_text(runpy.run_path(str(root / "web" / "conformance" / "pack.py"))["commit"](), "utf-8")
            build_data["force_include"][str(note)] = note.name
            return
        native = runpy.run_path(str(root / "native_backends" / "build.py"))
        if platform := os.environ.get("WEBGGUF_WHEEL_PLATFORM"):  # scripts/wheels.py has built what wheels share
            core = native["cross_build"](platform)
        else:
            runpy.run_path(str(root / "web" / "build.py"), run_name="__main__")
            platform, core = native["build"](), native["LIBRARY"]
        if version == "editable":  # which reads the core and the shaders where they lie
            return
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")
        build_data["force_include"] |= {str(root / "shaders"): "webgguf/shaders", str(core): "webgguf/_native/core.bin"}
        if "linux" in platform:
            build_data["artifacts"] += [f"py_runtime/webgguf/_native/hexagon/{name}" for name in HEXAGON]
