"""The GPU adapters that are reached natively, and what each can do."""

import os
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from webgguf.backends.gpu.library import Library
from webgguf.errors import DeviceError
from webgguf.program import Caps

KINDS = ("DiscreteGPU", "IntegratedGPU", "Unknown", "CPU")  # fastest first
LIBRARIES = ("wgpu", "dawn")
LIBRARY_VARIABLE = "WEBGGUF_WEBGPU"
FORKED = "the GPU's driver was opened before this process was forked"

_processes_with_drivers: set[int] = set()


@dataclass(frozen=True)
class Adapter:
    library: Library
    handle: Any
    caps: Caps
    driver: str
    timestamps: bool

    @property
    def identity(self) -> tuple[int, int, str]:
        """It is the same through either library, and for cards of one make."""
        return self.handle.info["vendor_id"], self.handle.info["device_id"], self.caps.backend

    def held_to_defaults(self) -> "Adapter":
        """The same adapter with no features and only WebGPU's default limits."""
        caps = self.caps
        least = Caps(caps.backend, caps.adapter, software=caps.software, subgroup_directive=caps.subgroup_directive)
        return replace(self, caps=least, timestamps=False)


def drivers_are_inherited() -> bool:
    """A driver's threads do not survive a fork, so a child that called it would wait for good."""
    return bool(_processes_with_drivers - {os.getpid()})


def adapters_of(name: str) -> list[Adapter]:
    """Those that one library reaches, fastest first."""
    if drivers_are_inherited():
        raise DeviceError(f"{FORKED}; start this process with `spawn`, or use the cpu back end")
    _processes_with_drivers.add(os.getpid())
    return _enumerate(name)


@cache
def _enumerate(name: str) -> list[Adapter]:
    if not os.environ.get("XDG_RUNTIME_DIR"):
        os.environ.setdefault("NODEVICE_SELECT", "1")  # or Mesa looks for Wayland, and prints an error
    library: Library
    if name == "dawn":
        from webgguf.backends.gpu.dawn import Dawn

        library = Dawn()
    else:
        from webgguf.backends.gpu.wgpu import Wgpu

        library = Wgpu()
    return [
        Adapter(library, each, library.caps_of(each), library.driver_of(each), "timestamp-query" in each.features)
        for each in sorted(library.adapters(), key=lambda each: KINDS.index(each.info["adapter_type"]))
    ]


def forced_library() -> str | None:
    name = os.environ.get(LIBRARY_VARIABLE) or None
    if name and name not in LIBRARIES:
        raise DeviceError(f"{LIBRARY_VARIABLE} is {name!r}, and must be {' or '.join(LIBRARIES)}")
    return name


def list_adapters() -> list[Adapter]:
    return adapters_of(forced_library() or "wgpu")


def choose_adapter(backend: str, index: int | None) -> Adapter:
    adapters = list_adapters()
    if index is not None:
        if not 0 <= index < len(adapters):
            raise DeviceError(f"there is no device {index}: `webgguf devices` lists the {len(adapters)} found")
        adapters = [adapters[index]]
    for adapter in adapters:
        if backend in ("auto", adapter.caps.backend):
            return adapter
    if index is not None:
        raise DeviceError(f"device {index} is a {adapters[0].caps.backend} device, not {backend}")
    raise DeviceError(f"no {backend} adapter was found; install a GPU driver that offers {backend}")


def card_with_matrix_units(backend: str) -> Adapter | None:
    """The fastest adapter, if Dawn alone shows it to be a card with matrix units. That spares importing wgpu."""
    adapters = [] if forced_library() else adapters_of("dawn")
    if (
        adapters
        and card_of(first := adapters[0])
        and first.caps.matrix_side
        and backend in ("auto", first.caps.backend)
    ):
        return first
    return None


def with_matrix_units(adapter: Adapter) -> Adapter | None:
    """The same GPU through Dawn, if that offers its matrix units."""
    if adapter.caps.software or forced_library():
        return None
    alike, place = (
        [each for each in adapters_of("dawn") if each.identity == adapter.identity],
        _place_among_alike(adapter),
    )
    return alike[place] if place < len(alike) and alike[place].caps.matrix_side else None


def card_of(adapter: Adapter) -> tuple[int, int, int] | None:
    """For a GPU with memory of its own: its PCI ids, and which of the cards with those it is."""
    if adapter.handle.info["adapter_type"] != "DiscreteGPU":
        return None
    return *adapter.identity[:2], _place_among_alike(adapter)


def _place_among_alike(adapter: Adapter) -> int:
    alike = [each.handle for each in adapters_of(adapter.library.name) if each.identity == adapter.identity]
    return alike.index(adapter.handle)
