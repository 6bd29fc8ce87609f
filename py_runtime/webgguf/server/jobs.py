"""What a wire format's module gives the server."""

from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass
from typing import Any, Protocol

from webgguf.api.model import Model

Document = dict[str, Any]


class Job(Protocol):
    """A request that has been checked."""

    stream: bool
    begun: bool  # once it has, a failure is not the request's fault
    tokens: tuple[int, int]  # read and written, so far

    def documents(self) -> AsyncGenerator[Document, None]:
        """The events of a stream, or else the one response."""


@dataclass
class Answered:
    """A job that needs no slot."""

    document: Document
    stream: bool = False
    begun: bool = False
    tokens: tuple[int, int] = (0, 0)

    async def documents(self) -> AsyncGenerator[Document, None]:
        yield self.document


Prepare = Callable[[Model, object], Job]
# Needs no model. It gives the request with any messages in the chat API's form, and what is to be done with that.
Reader = Callable[[object], tuple[object, Prepare]]


def as_it_is(prepare: Prepare) -> Reader:
    return lambda request: (request, prepare)
