"""Builds a wheel for each platform and the npm tarball into dist/wheels, from the assets that `make assets` left."""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from runpy import run_path

from build import ProjectBuilder

ROOT = Path(__file__).resolve().parent.parent
OUT = ROOT / "dist" / "wheels"


def main() -> None:
    native = run_path(str(ROOT / "native_backends" / "build.py"))
    platforms = [tag for _, tag in native["PLATFORMS"].values()]
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        list(threads.map(native["cross_build"], platforms))

    shutil.rmtree(OUT, ignore_errors=True)
    for platform in platforms:
        os.environ["WEBGGUF_WHEEL_PLATFORM"] = platform  # for hatch_build.py
        print(ProjectBuilder(ROOT).build("wheel", OUT))
    for arguments in ["run", "dist"], ["pack", "--ignore-scripts", "--pack-destination", str(OUT)]:
        subprocess.run(["npm", "--silent", *arguments], cwd=ROOT / "web", check=True)


if __name__ == "__main__":
    main()
