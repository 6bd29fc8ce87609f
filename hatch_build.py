"""Puts the web assets, the native core and the shaders in the wheel."""

import runpy
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class WebAssetsHook(BuildHookInterface):  # type: ignore[type-arg]  # its parameters vary with hatchling's version
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        if self.target_name == "sdist":  # it has no history, so it carries the commit that reports record
            note = Path(tempfile.mkdtemp()) / ".commit"
            note.write_text(runpy.run_path(str(root / "web" / "conformance" / "pack.py"))["commit"](), "utf-8")
            build_data["force_include"][str(note)] = note.name
            return
        runpy.run_path(str(root / "web" / "build.py"), run_name="__main__")
        platform = runpy.run_path(str(root / "native_backends" / "build.py"))["build"]()
        if version != "editable":  # which reads the shaders where they lie
            build_data.update(pure_python=False, tag=f"py3-none-{platform}")
            build_data["force_include"][str(root / "shaders")] = "webgguf/shaders"
