"""The arguments and flags that commands share. A group of flags reaches a command as one value."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from webgguf.api.options import Options
from webgguf.engine.options import BACKENDS, DEFAULT_ADAPTER, DRAFTS, KV_TYPES, MAX_PARALLEL, PRECISIONS, LoadOptions


def one_of(name: str, choices: tuple[str, ...], *flags: str) -> Any:
    def check(value: str) -> str:
        for choice in choices:
            if value.lower() == choice.lower():
                return choice
        raise typer.BadParameter(f"{value!r} is not one of {', '.join(choices)}")

    return typer.Option(*flags, callback=check, help=f"{name}: {', '.join(choices)}.")


def _check_layers(value: str | None) -> str | None:
    if value not in (None, "auto", "dense") and not str(value).isdecimal():
        raise typer.BadParameter(f"{value!r} is not a whole number, auto or dense")
    return value


def memory_size(text: str | None) -> int | None:
    from webgguf.api.planning import parse_size

    try:
        return None if text is None else parse_size(text)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--memory") from error


ModelName = Annotated[
    str, typer.Argument(metavar="MODEL", help="A path, a URL, or a name such as smollm2:360m or owner/repo:Q4_0.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Context = Annotated[int | None, typer.Option(min=2, help="Tokens to hold. Default: 4096, or the model's own if less.")]
Precision = Annotated[str, one_of("Of the KV cache", PRECISIONS)]
Temperature = Annotated[float | None, typer.Option(min=0, help="0 is greedy. Default: 0.7.")]
Mmproj = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="The vision tower. Default: the one beside the model, or in its repo."),
]
LoraFlag = Annotated[
    list[str] | None,
    typer.Option(metavar="[NAME=]FILE", help="A LoRA adapter: a GGUF file, a peft folder or a Hub name."),
]


def named_adapters(given: list[str] | None) -> dict[str, str]:
    adapters: dict[str, str] = {}
    for text in given or ():
        named = None if Path(text).exists() else re.fullmatch(r"([\w.-]+)=(.+)", text)
        name, source = named.groups() if named else (DEFAULT_ADAPTER, text)
        if name in adapters:
            raise typer.BadParameter(f"two adapters are named {name}; give each as NAME=FILE", param_hint="--lora")
        adapters[name] = source
    return adapters


@dataclass(frozen=True)
class FlagGroup:
    """Marks a command's parameter, as in `Annotated[LoadOptions, LOAD]`, as standing for several flags."""

    flags: Mapping[str, Any]  # Typer's annotation for each
    defaults: Mapping[str, Any]  # None for a flag that is left out
    combine: Callable[..., Any]

    def without(self, *names: str) -> "FlagGroup":
        flags = {name: flag for name, flag in self.flags.items() if name not in names}
        return FlagGroup(flags, self.defaults, self.combine)


def _load_options(gpu_layers: Any = None, lora: list[str] | None = None, **others: Any) -> LoadOptions:
    layers = gpu_layers if gpu_layers in (None, "auto", "dense") else int(gpu_layers)
    return LoadOptions(gpu_layers=layers, lora=named_adapters(lora) or None, **others)


def _with_one_adapter(lora: list[str] | None = None, **others: Any) -> LoadOptions:
    """Nothing in the command could pick among several."""
    if len(sources := [*named_adapters(lora).values()]) > 1:
        raise typer.BadParameter("this command takes one adapter; serve and web take several", param_hint="--lora")
    return replace(_load_options(**others), lora=sources[0] if sources else None)


LOAD = FlagGroup(
    {
        "backend": Annotated[str, one_of("Where to run", BACKENDS)],
        "device": Annotated[int | None, typer.Option(help="An index from `devices`. Default: the fastest.")],
        "threads": Annotated[
            int | None, typer.Option(min=1, help="For cpu and wasm (default: all cores) and hexagon (4).")
        ],
        "context": Context,
        "precision": Precision,
        "kv_type": Annotated[str, one_of("The KV cache's type, in place of the precision's", KV_TYPES)],
        "gpu_layers": Annotated[
            str | None,
            typer.Option(
                callback=_check_layers,
                help="How many go on the GPU, auto, or dense: all but experts. The CPU has the rest. Default: all.",
            ),
        ],
        "parallel": Annotated[
            int,
            typer.Option(min=1, max=MAX_PARALLEL, help="Sequences that share each step, each with its own context."),
        ],
        "prompt_cache": Annotated[
            str | None,
            typer.Option(metavar="DIR", help="Save what is read in this folder, and reuse it in later runs."),
        ],
        "draft": Annotated[
            str, typer.Option(help=f"What guesses tokens ahead, for speed: {', '.join(DRAFTS)}, or a smaller model.")
        ],
        "mmproj": Mmproj,
        "max_image_tokens": Annotated[
            int | None, typer.Option(min=1, help="Fewer are faster and show less detail. Default: the model's usual.")
        ],
        "chat_template": Annotated[
            str | None, typer.Option(metavar="FILE", help="A Jinja template, in place of the model's own.")
        ],
        "lora": LoraFlag,
    },
    vars(LoadOptions()),
    _with_one_adapter,
)
SAMPLING = FlagGroup(
    {
        "max_tokens": Annotated[
            int | None, typer.Option("-n", "--max-tokens", min=0, help="Default: until the context is full.")
        ],
        "temperature": Temperature,
        "top_k": Annotated[int | None, typer.Option(min=0, help="0 turns it off. Default: 40.")],
        "top_p": Annotated[float | None, typer.Option(min=0, max=1, help="Default: 0.95.")],
        "min_p": Annotated[float | None, typer.Option(min=0, max=1, help="Default: 0.05.")],
        "repetition_penalty": Annotated[
            float | None, typer.Option(help="Over the last 64 tokens. Default: 1, which is none.")
        ],
        "seed": Annotated[int | None, typer.Option(help="Makes sampling repeatable.")],
        "lora_scale": Annotated[float | None, typer.Option(help="How strongly --lora applies. Default: 1.")],
    },
    {},
    Options,
)

_FOR_CHATS = "prompt_cache", "draft", "mmproj", "max_image_tokens", "chat_template"
ServeFlags = Annotated[LoadOptions, replace(LOAD, combine=_load_options)]
TalkFlags = Annotated[LoadOptions, LOAD.without("parallel")]
LoadFlags = Annotated[LoadOptions, LOAD.without(*_FOR_CHATS)]
OneSequenceFlags = Annotated[LoadOptions, LOAD.without("parallel", *_FOR_CHATS)]
SamplingFlags = Annotated[Options, SAMPLING]


def expand_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer needs it, with a parameter for each flag of its groups."""
    groups: dict[str, FlagGroup] = {}
    parameters = []
    for parameter in inspect.signature(command).parameters.values():
        match get_args(parameter.annotation):
            case (_, FlagGroup() as group):
                groups[parameter.name] = group
                for name, flag in group.flags.items():
                    parameters.append(parameter.replace(name=name, annotation=flag, default=group.defaults.get(name)))
            case _:
                parameters.append(parameter)

    @wraps(command)
    def expanded(**given: Any) -> None:
        combined = {
            name: group.combine(**{flag: given.pop(flag) for flag in group.flags}) for name, group in groups.items()
        }
        command(**given, **combined)

    expanded.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return expanded
