"""Has the Vulkan adapter claim other caps and another speed, so that it gets another device's kernels."""

from dataclasses import replace

from webgguf.backends import adapters
from webgguf.engine import start, tower, tuning

UNKNOWN = tuning.Speed()


def pose_as(monkeypatch, library="wgpu", speed=UNKNOWN, checked=False, **caps):
    """Unless it is to be `checked`, a load takes its kernels on trust, which spares compiling them all."""
    monkeypatch.setenv(adapters.LIBRARY_VARIABLE, library)
    real = adapters.choose_adapter("vulkan", None)
    posed = replace(real, caps=replace(real.caps, **caps))
    monkeypatch.setattr(adapters, "list_adapters", lambda: [posed])
    monkeypatch.setitem(tuning._known, posed.caps, speed)
    if not checked:
        monkeypatch.setattr(start, "trusted_caps", _trusted)
        monkeypatch.setattr(tower, "trusted_caps", _trusted)


async def _trusted(subject, gpu, machine, *_):
    return machine.device
