"""How a model is to be loaded. The Python, command-line and JavaScript forms all become one `LoadOptions`."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from webgguf.checks import checked
from webgguf.errors import Error

BACKENDS = ("auto", "webgpu", "wasm", "vulkan", "metal", "d3d12", "cpu", "sycl", "hexagon", "numpy")
BROWSER_BACKENDS = ("webgpu", "wasm")
PRECISIONS = ("auto", "f16", "f32")
KV_TYPES = ("auto", "f16", "f32", "q8_0")
DRAFTS = ("auto", "lookup", "off")  # anything else names a smaller model
MAX_CONTEXT = 1 << 21
MAX_PARALLEL = 64
MAX_IMAGE_TOKENS = 8192
MAX_ADAPTERS = 64
DEFAULT_ADAPTER = "default"  # a lone one's name. A request that names no adapter gets this one, if there is one
MAX_THREADS = 256
MAX_LAYERS = 1 << 20

Lora = str | os.PathLike[str] | Mapping[str, str | os.PathLike[str]] | None
GpuLayers = int | Literal["auto", "dense"] | None


@dataclass(frozen=True)
class LoadOptions:
    backend: str = "auto"
    context: int | None = None  # of each sequence; None is 4,096 tokens, or the model's own if less
    precision: str = "auto"
    device: int | None = None
    threads: int | None = None
    kv_type: str = "auto"
    gpu_layers: GpuLayers = None  # the last ones, with the head; None is all; "dense" is all but their experts
    parallel: int = 1  # how many answers can share a step
    prompt_cache: str | os.PathLike[str] | None = None  # a folder for saved prompts; in a browser, its name in OPFS
    draft: str | os.PathLike[str] = "auto"
    mmproj: str | os.PathLike[str] | None = None  # the vision tower's file; None is the one that goes with the model
    max_image_tokens: int | None = None  # that one image may take; None is the model's usual
    chat_template: str | os.PathLike[str] | None = None  # Jinja, or its file, in place of the model's
    lora: Lora = None  # a GGUF adapter or a peft folder, or several by name

    def __post_init__(self) -> None:
        choices = ("back end", self.backend, BACKENDS), ("precision", self.precision, PRECISIONS)
        for name, value, known in (*choices, ("cache type", self.kv_type, KV_TYPES)):
            if value not in known:
                raise Error(f"unknown {name} {value!r}; choose from {', '.join(known)}")
        if self.context is not None:
            self._require_whole("context", 2, MAX_CONTEXT)
        if self.threads is not None:
            self._require_whole("threads", 1, MAX_THREADS)
        if self.gpu_layers not in (None, "auto", "dense"):
            self._require_whole("gpu_layers", 0, MAX_LAYERS)
        self._require_whole("parallel", 1, MAX_PARALLEL)
        if self.max_image_tokens is not None:
            self._require_whole("max_image_tokens", 1, MAX_IMAGE_TOKENS)
        is_blob = hasattr(self.mmproj, "arrayBuffer")  # JavaScript's, in a browser
        if not (self.mmproj is None or is_blob or (isinstance(self.mmproj, str | os.PathLike) and self.mmproj)):
            raise Error(f"mmproj must be a path or a URL, not {self.mmproj!r}")
        if self.prompt_cache is not None and not (
            isinstance(self.prompt_cache, str | os.PathLike) and self.prompt_cache
        ):
            raise Error(f"prompt_cache must name a folder, not {self.prompt_cache!r}")
        if self.chat_template is not None and not (
            isinstance(self.chat_template, str | os.PathLike) and self.chat_template
        ):
            raise Error(f"chat_template must be a template's text or its path, not {self.chat_template!r:.40}")
        if not (isinstance(self.draft, str | os.PathLike) and self.draft):
            raise Error(f"draft must be {', '.join(DRAFTS)} or a smaller model's source, not {self.draft!r}")
        if len(self.adapters) > MAX_ADAPTERS:
            raise Error(f"lora has {len(self.adapters):,} adapters; the limit is {MAX_ADAPTERS}")
        for name, source in self.adapters.items():
            is_files = hasattr(source, "arrayBuffer") or hasattr(source, "findLast")  # JavaScript's
            if not (
                isinstance(name, str) and name and (is_files or (isinstance(source, str | os.PathLike) and source))
            ):
                raise Error(
                    f"lora must be an adapter's path or URL, or a dict of names to those, not {self.lora!r:.80}"
                )

    @property
    def adapters(self) -> Mapping[str, Any]:
        if self.lora is None:
            return {}
        return self.lora if isinstance(self.lora, Mapping) else {DEFAULT_ADAPTER: self.lora}

    @property
    def drafter(self) -> str | os.PathLike[str] | None:
        """The source of the smaller model, if one is to draft."""
        return None if self.draft in DRAFTS else self.draft

    def _require_whole(self, name: str, low: int, high: int) -> None:
        """Also makes a NumPy integer a plain one, which JSON can carry."""
        object.__setattr__(self, name, checked(name, getattr(self, name), low, high, whole=True))
