"""Compiles kernels on other threads, each once."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from webgguf.backends.gpu.library import Library
from webgguf.program import Kernel


class Pipeline(NamedTuple):
    compute: Any
    layout: Any  # of its bind group


class Pipelines:
    """They outlive a Program, as the next often has the same ones."""

    def __init__(self, library: Library, device: Any) -> None:
        self._library, self._device = library, device
        self._threads = ThreadPoolExecutor(thread_name_prefix="webgguf-compile")
        self._by_source: dict[str, Future[Pipeline]] = {}

    def request(self, kernel: Kernel) -> Future[Pipeline]:
        if kernel.source not in self._by_source:
            self._by_source[kernel.source] = self._threads.submit(self._compile, kernel)
        return self._by_source[kernel.source]

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)

    def _compile(self, kernel: Kernel) -> Pipeline:
        device = self._device
        types = ["storage" if writes else "read-only-storage" for writes in kernel.writes]
        entries = [{"binding": i, "visibility": "COMPUTE", "buffer": {"type": kind}} for i, kind in enumerate(types)]
        with self._library.errors(f"compiling the {kernel.name} kernel"):
            layout = device.create_bind_group_layout(entries=entries)
            compute = device.create_compute_pipeline(
                layout=device.create_pipeline_layout(bind_group_layouts=[layout]),
                compute={"module": device.create_shader_module(code=kernel.source), "entry_point": "main"},
            )
        return Pipeline(compute, layout)
