"""From the names on a command line to a pool of models, each fetched, checked and sized before any is asked for."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from webgguf.api import planning, runner
from webgguf.api.loading import load_fetched
from webgguf.engine.layout import Machine, context_of, trained_context
from webgguf.engine.options import LoadOptions
from webgguf.engine.plan import Planner
from webgguf.errors import Error
from webgguf.gguf.header import Header
from webgguf.gguf.source import FileSource
from webgguf.models.encoders import is_encoder
from webgguf.models.image_rows import image_rows_of
from webgguf.progress import StageProgress
from webgguf.server.pool import Pool, Served
from webgguf.sources.cache import header_of
from webgguf.sources.fetch import resolve_runnable

_FOR_ONE_MODEL = ("mmproj", "chat_template", "drafter", "lora")


def name_and_source(argument: str) -> tuple[str | None, str]:
    """Of `[NAME=]MODEL`. A path or a URL may have an = of its own."""
    match = re.fullmatch(r"(\w[\w.:/-]*)=(.+)", argument)
    if not match or "://" in match[1] or Path(argument).exists() or Path(re.sub(r":\w+$", "", argument)).exists():
        return None, argument
    return match[1], match[2]


def pool_of(
    arguments: Sequence[str], options: LoadOptions, memory: int | None, idle_seconds: float, progress: StageProgress
) -> Pool:
    """`memory` is as `plan` takes it."""
    if len(arguments) > 1 and (own := [name for name in _FOR_ONE_MODEL if getattr(options, name)]):
        flag = own[0].replace("_", "-").replace("drafter", "draft MODEL")
        raise Error(f"--{flag} belongs to one model, so it cannot be given with several")
    machine, found = runner.wait(planning.find_machine(options.backend, options.device, options.threads))
    judged = planning.given_memory(memory, machine, found, None) if memory else found
    models: list[Served] = []
    for name, source in map(name_and_source, arguments):
        path = resolve_runnable(source, progress)
        header = header_of(FileSource(path))
        settings = _options_for(header, options) if len(arguments) > 1 else options
        tower = _tower_bytes(source, header, machine, settings, progress)
        whole = replace(settings, gpu_layers=None) if settings.gpu_layers == "auto" else settings
        is_plain = "://" not in source and not Path(source).expanduser().exists()
        served = Served(
            name or (source if is_plain and len(arguments) > 1 else header.name),
            context_of(header, settings),
            settings.parallel,
            bool(image_rows_of(header)),
            partial(load_fetched, source, path, settings),
            Planner(header, machine, judged, tower).needs(whole).total_bytes,
            aliases=(source, header.name, header.name.removesuffix(".gguf")),
        )
        if any(served.name == each.name for each in models):
            raise Error(f"two models are called {served.name}; give one another name, as in other={source}")
        models.append(served)
    # Where a card does not tell its memory, one model at a time is all that is sure to fit.
    return Pool(models, judged.budget if judged else 0, idle_seconds or math.inf)


def _options_for(header: Header, options: LoadOptions) -> LoadOptions:
    """One command line stands for all, so each model takes what of it suits."""
    if is_encoder(header):
        return replace(options, context=None, parallel=1, kv_type="auto", gpu_layers=None)
    return replace(
        options, context=options.context and min(options.context, trained_context(header) or options.context)
    )


def _tower_bytes(source: str, header: Header, machine: Machine, options: LoadOptions, progress: StageProgress) -> int:
    try:
        return planning.tower_bytes(source, header, machine, options, progress)
    except Error:  # the first image is told why
        return 0
