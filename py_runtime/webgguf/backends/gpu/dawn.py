"""Dawn, Chromium's implementation. It reaches matrix units, from the same WGSL as in the browser."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import wgpudawn
from wgpudawn.backends.dawn import extras
from wgpudawn.backends.dawn._api import libf, process_events
from wgpudawn.backends.dawn._ffi import ffi, lib

from webgguf.backends.gpu.library import Library
from webgguf.program import Caps

MATRICES = "chromium-experimental-subgroup-matrix"
MATRIX_SIDES = (16, 8)  # that the shaders can use, best first
# Matrix units are an experimental feature, which needs f16 and Vulkan's memory model.
INSTANCE_TOGGLES = ("allow_unsafe_apis", "vulkan_enable_f16_on_nvidia", "use_vulkan_memory_model")
# Tests validate every command, on a software adapter. On a card that would slow a small model's decoding by 2%.
# Shaders keep their bounds checks, which cost nothing that could be measured.
HARDWARE_TOGGLES = ("skip_validation",)


class Dawn(Library):
    name, api, ffi, lib, checked = "dawn", wgpudawn, ffi, lib, libf

    def __init__(self) -> None:
        self._listed: list[Any] = []
        self._used: list[Any] = []

    def adapters(self) -> list[Any]:
        self._listed = self._enumerate()
        return self._listed

    def _enumerate(self) -> list[Any]:
        with suppress(RuntimeError):  # if the host program already uses Dawn, its choice stands
            extras.set_instance_extras(backends=["Primary"], enable_toggles=INSTANCE_TOGGLES)
        with _quietly():
            return list(wgpudawn.gpu.enumerate_adapters_sync())

    def caps_of(self, adapter: Any) -> Caps:
        caps = self.common_caps(adapter)
        smallest, largest = self.subgroup_sizes(adapter)
        if MATRICES not in adapter.features or not caps.f16 or smallest != largest:
            return caps
        shapes = {
            (each["m"], each["n"], each["k"])
            for each in extras.get_adapter_properties(adapter)["subgroup_matrix_configs"]
            if (each["component_type"], each["result_component_type"]) == ("f16", "f32")
        }
        usable = (side for side in MATRIX_SIDES if (side,) * 3 in shapes and side <= smallest <= 4 * side)
        side = next(usable, 0)
        return replace(caps, matrix_side=side, matrix_subgroup=smallest if side else 0)

    def open_device(self, adapter: Any, caps: Caps, features: list[str], limits: dict[str, int]) -> Any:
        if adapter in self._used:  # Dawn's adapters make one device each
            adapter = self._enumerate()[self._listed.index(adapter)]
        else:
            self._used.append(adapter)
        features = [*features, "implicit-device-synchronization"]  # kernels compile on other threads
        if caps.subgroup_min:
            features.append("subgroups")
        if caps.matrix_side:
            features.append(MATRICES)
        return extras.request_device_sync(
            adapter,
            required_features=features,
            required_limits=limits,
            enable_toggles=() if adapter.info["adapter_type"] == "CPU" else HARDWARE_TOGGLES,
            disable_toggles=["timestamp_quantization", "enable_spirv_validation"],
        )

    def driver_of(self, adapter: Any) -> str:
        return f"{super().driver_of(adapter)}, through Dawn"

    def poll(self, device: Any) -> None:
        process_events()

    def finish(self, device: Any) -> None:
        with suppress(RuntimeError, wgpudawn.GPUError):  # a lost device has no work left
            device.queue.on_submitted_work_done_sync()
        process_events()


@contextmanager
def _quietly() -> Iterator[None]:
    """Dawn prints remarks on each adapter's limits to standard error, and has no switch for them."""
    standard_error, nowhere = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 2)
    try:
        yield
    finally:
        os.dup2(standard_error, 2)
        os.close(standard_error)
        os.close(nowhere)
