"""Puts the web assets and the shaders in the wheel."""

import runpy
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class WebAssetsHook(BuildHookInterface):  # type: ignore[type-arg]  # its parameters vary with hatchling's version
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        runpy.run_path(str(root / "web" / "build.py"), run_name="__main__")
        if version != "editable":  # which reads the shaders where they lie
            build_data["force_include"][str(root / "shaders")] = "webgguf/shaders"
