"""What JupyterLite's kernel lacks for a model: a Stop that reaches a running cell, and an end to a replaced model."""

import asyncio
import gc
import sys
from functools import cache
from typing import Any
from weakref import WeakSet

from webgguf.api import runner
from webgguf.api.model import Model

STOP_CHANNEL = "webgguf-stop"  # web/notebook/lite.js posts the Jupyter session in which Stop was pressed


class CellWatcher:
    def __init__(self, shell: Any) -> None:
        import js
        from pyodide.ffi import create_proxy

        self._shell = shell
        self._named: WeakSet[Model] = WeakSet()
        self._channel = js.BroadcastChannel.new(STOP_CHANNEL)
        self._channel.onmessage = create_proxy(self._on_stop)
        shell.events.register("pre_run_cell", self._on_start)
        shell.set_custom_exc((asyncio.CancelledError,), _show_as_interrupt)
        self._on_start()

    def _on_start(self, _: object = None) -> None:
        self._cell = asyncio.current_task()
        if self._cell:  # this kernel has no `post_run_cell` for a cell that awaits
            self._cell.add_done_callback(lambda _: self._forget_replaced())

    def _on_stop(self, event: Any) -> None:
        if event.data != self._shell.kernel.get_parent()["header"]["session"]:
            return
        if not runner.interrupt() and self._cell:
            self._cell.cancel()

    def _forget_replaced(self) -> None:
        """`Out` and `_` keep whatever a cell showed, so a model would outlive the last of its variables."""
        variables = self._shell.user_ns
        shown = self._shell.user_ns_hidden
        named = WeakSet(value for name, value in variables.items() if type(value) is Model and name not in shown)
        replaced, self._named = self._named - named, named
        while replaced:
            variables["_replaced_model"] = replaced.pop()
            self._shell.del_var("_replaced_model")  # which takes its value out of the history too
            gc.collect()


def _show_as_interrupt(shell: Any, *_: object, **__: object) -> None:
    """Without the traceback, whose frames would keep the model."""
    shell.showtraceback((KeyboardInterrupt, KeyboardInterrupt(), None))


def watch_cells() -> None:
    """Does nothing outside JupyterLite."""
    if kernel := sys.modules.get("pyodide_kernel"):
        _watcher_of(kernel.ipython_shell)


_watcher_of = cache(CellWatcher)
