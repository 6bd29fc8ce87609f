"""Lists what users can depend on, as facts by name. `released.json` holds the same facts about the last release."""

import inspect
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer
from typer.testing import CliRunner

import webgguf
from webgguf.api.options import DEFAULTS, Options
from webgguf.cli import app
from webgguf.server.app import create_app

Facts = Iterator[tuple[str, Any]]

WEB = Path(webgguf.__file__).parents[2] / "web"
PRESENT = True  # the value of a fact that only says that a name exists


def python(model_file: Path) -> Facts:
    for name in webgguf.__all__:
        value = getattr(webgguf, name)
        if isinstance(value, type) and issubclass(value, Exception):
            yield from ((f"{name} derives from {base.__name__}", PRESENT) for base in value.__mro__)
        elif value is not webgguf.Model:  # which only `load` makes
            yield from _signature(name, value)
    for name in Options.__annotations__:
        yield f"option {name}", DEFAULTS.get(name)
    with webgguf.load(model_file, "numpy") as model:
        logprob = next(model.complete("the", max_tokens=1, logprobs=1)).logprobs[0]
        for name, instance in ("model", model), ("info", model.info), ("logprob", logprob):
            yield from _members(name, instance, [member for member in dir(instance) if not member.startswith("_")])
        yield from _members("model", model, ["__enter__", "_repr_html_"])
        yield from _members("tokenizer", model.tokenizer, ["encode", "decode"])


def _members(owner: str, instance: object, names: list[str]) -> Facts:
    for name in names:
        if inspect.ismethod(member := getattr(instance, name)):
            yield from _signature(f"{owner}.{name}", member)
        else:
            yield f"{owner}.{name}", PRESENT


def _signature(name: str, function: Any) -> Facts:
    parameters = inspect.signature(function).parameters.values()
    named = [each for each in parameters if each.kind is not each.VAR_KEYWORD]
    yield f"{name} requires", [each.name for each in named if each.default is each.empty]
    yield f"{name} is a coroutine", inspect.iscoroutinefunction(function)
    if len(named) < len(parameters):
        yield f"{name}(**)", PRESENT
    for position, each in enumerate(named):
        yield f"{name}({each.name})", "required" if each.default is each.empty else repr(each.default)
        if each.kind is not each.KEYWORD_ONLY:
            yield f"{name}({each.name}) position", position


def commands(model_file: Path) -> Facts:
    for name, command in typer.main.get_command(app).commands.items():
        yield f"{name} requires", sum(each.required for each in command.params)
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        for position, each in enumerate(arguments):
            yield f"{name} argument {position}", each.default
            if each.nargs == -1:
                yield f"{name} argument {position} repeats", PRESENT
        for each in command.params:
            if each not in arguments:
                yield from _flag(name, each)


def _flag(command: str, flag: Any) -> Facts:
    traits = {"takes no value": flag.is_flag, "repeats": flag.multiple, f"reads ${flag.envvar}": flag.envvar}
    listed = re.fullmatch(r"[^:]+: ((?:\w+, )+\w+)\.", flag.help or "")  # as `one_of` writes its choices
    for spelling in flag.opts + flag.secondary_opts:
        yield f"{command} {spelling}", flag.default
        yield from ((f"{command} {spelling} {trait}", PRESENT) for trait, holds in traits.items() if holds)
        if listed:
            yield from ((f"{command} {spelling} {choice}", PRESENT) for choice in listed[1].split(", "))


def routes(model_file: Path) -> Facts:
    with webgguf.load(model_file, "numpy") as model:
        for route in create_app(model, None, 1, True).routes:
            yield from ((f"{method} {route.path}", PRESENT) for method in sorted(route.methods))


def json_keys(model_file: Path) -> Facts:
    tasks = model_file.with_name("surface-tasks.jsonl")
    tasks.write_text('{"prompt": "the", "label": "a"}\n{"prompt": "fox", "label": "b"}\n')
    model = [model_file, "--backend", "cpu", "--threads", 1]
    timing = ["-p", 4, "-n", 2, "--runs", 1]
    scoring = ["--reference", model_file, "--window", 16, "--windows", 1, "--tasks", tasks, "--max-tokens", 2]
    for command, *arguments in (
        ["run", *model, "hi", "-n", 1],
        ["inspect", model_file],
        ["devices"],
        ["plan", *model],
        ["bench", *model, *timing],
        ["eval", *model, *scoring],
        ["compare", *model, *timing, *scoring],
        ["conform", "--backend", "vulkan", "--case", "fill-f32-7-at-2"],
    ):
        done = CliRunner().invoke(app, [command, *map(str, arguments), "--json"], catch_exceptions=False)
        yield from _keys(command, json.loads(done.stdout))


def _keys(path: str, value: Any) -> Facts:
    if isinstance(value, list):
        for item in value:
            yield from _keys(f"{path}[]", item)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}", PRESENT
            # What these hold is named by the model, the tasks, the adapter or the checkout.
            if key not in ("metadata", "types", "labels", "limits", "versions"):
                yield from _keys(f"{path}.{key}", item)


def javascript(model_file: Path) -> Facts:
    index = (WEB / "client/index.ts").read_text("utf-8")
    for listed in re.findall(r"^export (?:type )?\{(.*?)\}", index, re.MULTILINE):
        yield from ((name.split()[-1], PRESENT) for name in listed.split(","))
    yield from (
        (f"Model.{name}", PRESENT) for name in re.findall(r"^ +(?:readonly |(?=\w+\(.*\): ))(\w+)", index, re.M)
    )
    whole = re.findall(r'^export type \* from "\./(\w+)"', index, re.MULTILINE)
    for source in index, *((WEB / f"client/{name}.ts").read_text("utf-8") for name in whole):
        for name in re.findall(r"^export (?:async function|interface|type) (\w+)", source, re.MULTILINE):
            yield name, PRESENT
            yield from ((f"{name}.{member}", kind) for member, kind in interface(source, name).items())


def interface(source: str, name: str) -> dict[str, str]:
    """Whether each member of a TypeScript interface is "optional" or "required". It relies on biome's layout."""
    body = re.search(rf"^export interface {name}\b.*?^\}}", source, re.MULTILINE | re.DOTALL)
    members = re.findall(r"^  (?:readonly )?(\w+)(\??)[:(]", body[0] if body else "", re.MULTILINE)
    return {member: "optional" if mark else "required" for member, mark in members}


PARTS = {part.__name__: part for part in (python, commands, routes, json_keys, javascript)}
