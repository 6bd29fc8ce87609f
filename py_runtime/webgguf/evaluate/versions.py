"""The software that a measurement was made with."""

import json
import platform
import subprocess
from importlib import metadata

from webgguf.engine import Info
from webgguf.engine.options import BROWSER_BACKENDS


def versions(info: Info) -> dict[str, str]:
    from webgguf.backends.adapters import list_adapters
    from webgguf.browser.chromium import find_program
    from webgguf.browser.site import ASSETS

    if (stamp := ASSETS / "conformance-build.json").exists():
        build = json.loads(stamp.read_text("utf-8"))
        found = {"webgguf": build["version"], "commit": build["commit"]}
    else:  # the native back ends run without the web assets
        found = {"webgguf": metadata.version("webgguf")}
    found |= {"python": platform.python_version(), "system": platform.platform()}
    if info.backend in BROWSER_BACKENDS:
        found["browser"] = subprocess.run([find_program(), "--version"], capture_output=True, text=True).stdout.strip()
    elif info.backend == "numpy":
        found["numpy"] = metadata.version("numpy")
    elif info.gpu_layers:
        found |= {library: metadata.version(library) for library in ("wgpu", "wgpudawn")}
        found["driver"] = next(each.driver for each in list_adapters() if info.adapter.startswith(each.caps.adapter))
    return found
