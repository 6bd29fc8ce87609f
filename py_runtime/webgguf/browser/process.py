"""What every headless browser needs: a profile to throw away, and an end that takes its children with it."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path


class BrowserProcess:
    """A subclass prepares the profile and then calls `_start`."""

    def __init__(self) -> None:
        self._profile = Path(tempfile.mkdtemp(prefix="webgguf-browser-"))
        self._log = self._profile / "stderr.log"

    def _start(self, command: list[str], stdin: int = subprocess.DEVNULL) -> None:
        """In a session of its own, so that one signal reaches all of the browser's processes."""
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                command, stdin=stdin, stdout=log, stderr=log, bufsize=0, start_new_session=True
            )

    def wait(self) -> str:
        """Blocks until the browser ends, and says how it did."""
        summary = f"the browser ended with status {self._process.wait()}"
        with suppress(OSError, IndexError):
            summary += f": {self._log.read_text(errors='replace').splitlines()[-1]}"
        return summary

    def close(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        shutil.rmtree(self._profile, ignore_errors=True)
