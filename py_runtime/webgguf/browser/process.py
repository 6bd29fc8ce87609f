"""What every headless browser needs: a profile to throw away, and an end that takes its children with it."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path


class BrowserProcess:
    """A subclass starts `_process` in a session of its own."""

    _process: subprocess.Popen[bytes]

    def __init__(self) -> None:
        self._profile = Path(tempfile.mkdtemp(prefix="webgguf-browser-"))

    def wait(self) -> str:
        """Blocks until the browser ends, and says how it did."""
        return f"the browser ended with status {self._process.wait()}"

    def close(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        shutil.rmtree(self._profile, ignore_errors=True)
