"""Jinja's sandbox, set up as transformers sets it up, with every loop and every new value charged to a budget."""

import json
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import lru_cache, partial, wraps
from types import CodeType, GeneratorType
from typing import Any, NoReturn

from jinja2 import Template, Undefined, nodes, pass_context
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext, Macro
from jinja2.sandbox import ImmutableSandboxedEnvironment, safe_range
from jinja2.utils import Cycler, Joiner, Namespace
from jinja2.visitor import NodeTransformer

from webgguf.chat.budget import ITEM_SIZE, MAX_DEPTH, Budget, printed_size
from webgguf.chat.operations import FILTERS, FREE_FILTERS, METHODS, OPERATORS, Forecast, format_forecast
from webgguf.errors import Error

# Jinja adds these to every call.
_JINJA_ARGUMENTS = ("_loop_vars", "_block_vars")


def render(source: str, variables: dict[str, Any]) -> str:
    code = _compile(source)
    sandbox = _Sandbox()
    return Template.from_code(sandbox, code, sandbox.globals).render(variables)


@lru_cache(maxsize=8)
def _compile(source: str) -> CodeType:
    sandbox = _Sandbox()
    tree = _AddCharges().visit(sandbox.parse(source))
    return sandbox.compile(tree.set_environment(sandbox))


class _Sandbox(ImmutableSandboxedEnvironment):
    """Serves one rendering, since it holds that rendering's budget."""

    intercepted_binops = frozenset(OPERATORS)

    def __init__(self) -> None:
        super().__init__(trim_blocks=True, lstrip_blocks=True, optimized=False, extensions=[loopcontrols, _Generation])
        self._budget = Budget()
        self._call_depth = 0
        self.globals = {
            "cycler": lambda *items: Cycler(*items),
            "dict": _DictMaker(),
            "joiner": lambda sep=", ": Joiner(sep),
            "namespace": lambda *args, **kwargs: _Namespace(*args, **kwargs),
            "range": safe_range,
            "raise_exception": _raise_exception,
            "strftime_now": lambda pattern: datetime.now().strftime(pattern[:256]),
        }
        known: dict[str, Any] = self.filters | {"tojson": self._tojson, "from_json": json.loads}
        # Refusing only when it runs spares a template that has such a filter in a branch that it does not take.
        self.filters = {name: partial(_refuse_filter, name) for name in known}
        self.filters |= {name: known[name] for name in FREE_FILTERS}
        self.filters |= {name: self._charged(known[name], forecast) for name, forecast in FILTERS.items()}
        # Asking for the context keeps Jinja from running these at compile time.
        self.filters["charge_whole"] = pass_context(lambda _, value: self._charge_whole(value))
        self.filters["charge_outer"] = pass_context(lambda _, value: self._charge_outer(value))
        tests: dict[str, Any] = self.tests
        self.tests = {name: self._charged(test) for name, test in tests.items()}

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        allowed = attr in METHODS or isinstance(obj, _Namespace | LoopContext | Cycler | Macro)
        return allowed and super().is_safe_attribute(obj, attr, value)

    def unsafe_undefined(self, obj: Any, attribute: str) -> Undefined:
        hint = f"the attribute {attribute!r} of a {type(obj).__name__} is unsafe or not supported"
        return self.undefined(hint, name=attribute, obj=obj, exc=SecurityError)

    def wrap_str_format(self, value: Any) -> Callable[..., str] | None:
        if (safe_format := super().wrap_str_format(value)) is None:
            return None
        return self._charged(safe_format, lambda *args, **kwargs: format_forecast(value.__self__, *args, **kwargs))

    def getitem(self, obj: Any, argument: Any) -> Any:
        self._budget.spend()
        return super().getitem(obj, argument)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        self._budget.spend(OPERATORS[operator](left, right))
        return self._charge_outer(super().call_binop(context, operator, left, right))

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        named = {name: value for name, value in kwargs.items() if name not in _JINJA_ARGUMENTS}
        printed_size([args, named])  # A macro can keep its arguments as one value, so they must fit in one.
        owner = getattr(function, "__self__", None)
        if isinstance(owner, str) and (forecast := METHODS[function.__name__]):
            args = _listed(args)
            self._budget.spend(forecast(owner, *args, **named))
        # The browser's stack is shallower than Python's limit on recursion assumes.
        self._call_depth += 1
        if self._call_depth > MAX_DEPTH:
            raise Error("the chat template recurses too deeply")
        result = super().call(context, function, *args, **kwargs)
        self._call_depth -= 1
        return self._charge_whole(result)

    def _charged(self, function: Callable[..., Any], forecast: Forecast | None = None) -> Callable[..., Any]:
        jinja_arguments = int(hasattr(function, "jinja_pass_arg"))

        @wraps(function)
        def charged(*args: Any, **kwargs: Any) -> Any:
            if forecast:
                args = _listed(args)
                self._budget.spend(forecast(*args[jinja_arguments:], **kwargs))
            return self._charge_whole(function(*args, **kwargs))

        return charged

    def _charge_whole(self, value: Any) -> Any:
        if isinstance(value, GeneratorType):
            return (self._charge_whole(item) for item in value)
        self._budget.spend(ITEM_SIZE + printed_size(value))
        return value

    def _charge_outer(self, value: Any) -> Any:
        """For a value whose items, if it has any, have been paid for."""
        size = printed_size(value)
        self._budget.spend(ITEM_SIZE * len(value) if isinstance(value, list | tuple | dict) else size)
        return value

    def _tojson(
        self,
        value: Any,
        ensure_ascii: bool = False,
        indent: Any = None,
        separators: Any = None,
        sort_keys: bool = False,
    ) -> str:
        if len(f"{indent}{separators}") > 64 or (isinstance(indent, int) and indent > 64):
            raise Error("the chat template gives tojson too wide an indent or separator")
        encoder = json.JSONEncoder(ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)
        return "".join(map(self._charge_outer, encoder.iterencode(value)))


def _listed(args: tuple[Any, ...]) -> tuple[Any, ...]:
    """A forecast must not use up an iterator."""
    return tuple(list(arg) if isinstance(arg, Iterator) else arg for arg in args)


def _refuse_filter(name: str, /, *args: Any, **kwargs: Any) -> NoReturn:
    raise Error(f"the chat template uses the filter {name!r}, which webgguf does not support")


def _raise_exception(message: Any) -> NoReturn:
    raise Error(f"the chat template refused the messages: {message}")


class _DictMaker:
    """Stands for `dict`, so that a template never holds a class."""

    fromkeys = staticmethod(dict.fromkeys)

    def __call__(self, /, *args: Any, **kwargs: Any) -> dict[Any, Any]:
        return dict(*args, **kwargs)


class _Namespace(Namespace):
    def __repr__(self) -> str:
        # It is the one value that can grow after it has been measured, so it does not print its contents.
        return "<Namespace>"


class _Generation(Extension):
    """`{% generation %}` marks an answer for training. Here it only prints its body."""

    tags = {"generation"}  # noqa: RUF012  Jinja declares it so.

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


class _AddCharges(NodeTransformer):
    """Adds a charge wherever Jinja would loop, compare, build or print without asking the sandbox."""

    def visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> Any:
        self.generic_visit(node)
        match node:
            case nodes.For():
                # The test runs for every item, even those that it skips.
                node.test = nodes.And(_charge("whole", nodes.Const(True), node), node.test or nodes.Const(True))
            case nodes.Output():
                node.nodes = [_charge("whole", child, child) for child in node.nodes]
            case nodes.Concat():
                node.nodes = [_charge("whole", child, child) for child in node.nodes]
                return _charge("outer", node, node)
            case nodes.List() | nodes.Dict() | nodes.Tuple(ctx="load") | nodes.Compare():
                return _charge("outer", node, node)
            case nodes.Getitem(arg=nodes.Slice()):
                return _charge("outer", node, node)
        return node


def _charge(part: str, value: nodes.Node, place: nodes.Node) -> nodes.Filter:
    return nodes.Filter(value, f"charge_{part}", [], [], None, None, lineno=place.lineno)
