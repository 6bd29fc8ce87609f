"""How Programs and errors cross between Python and JavaScript."""

import json

from webgguf import errors
from webgguf.program import Program


def program_json(program: Program) -> str:
    return json.dumps(program, default=vars)  # `asdict` would first copy every dispatch


def error_named(name: str, message: str) -> errors.Error:
    """The webgguf error of that class. Any other name is kept in the message."""
    kind: type[errors.Error] | None = getattr(errors, name, None)
    return kind(message) if kind else errors.Error(f"{name}: {message}")


def error_fields(error: BaseException) -> dict[str, str]:
    if isinstance(error, errors.Error):
        return {"name": type(error).__name__, "message": str(error)}
    cause = "the worker ran out of memory" if isinstance(error, MemoryError) else f"{type(error).__name__}: {error}"
    if isinstance(error, SystemError):  # Pyodide can raise this in place of MemoryError when its memory cannot grow
        cause = f"the worker ran out of memory, it seems ({cause})"
    return {"name": "Error", "message": cause}
