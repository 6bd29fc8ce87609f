"""Has the Vulkan adapter claim other caps, so that it gets another device's kernels."""

from dataclasses import replace

from webgguf.backends import adapters


def pose_as(monkeypatch, **caps):
    adapter = adapters.choose_adapter("vulkan", None)
    monkeypatch.setattr(adapters, "list_adapters", lambda: [replace(adapter, caps=replace(adapter.caps, **caps))])
