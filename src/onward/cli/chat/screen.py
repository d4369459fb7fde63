"""What the chat needs of a screen, and the plain one for pipes."""

import sys
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from typing import Any, NamedTuple, Protocol

from onward.cli.output import printable, say
from onward.core.message import Message
from onward.threads import in_thread


class Gauge(NamedTuple):
    key: str
    model: str
    tokens: int
    window: int | None
    is_unanswered: bool
    is_busy: Callable[[], bool]


class Screen(Protocol):
    """Every text may come from a model, a tool or a server."""

    is_interactive: bool

    def welcome(self, gauge: Gauge, workspace: str, messages: Sequence[Message]) -> None: ...

    async def read(self, gauge: Gauge) -> str | None:
        """Return what the user typed, or None at the end of the input."""

    async def run(self, work: Coroutine[Any, Any, None]) -> bool:
        """Do the work, and return False if the user stopped it."""

    def working(self, label: str) -> AbstractAsyncContextManager[None]: ...

    def replying(self, text: Callable[[], str], label: Callable[[], str]) -> AbstractAsyncContextManager[None]:
        """Show a reply that grows until the block ends."""

    def answer(self, markdown: str) -> None: ...
    def tool(self, text: str) -> None: ...
    def note(self, text: str) -> None: ...
    def warn(self, text: str) -> None: ...
    def error(self, text: str) -> None: ...


class PlainScreen:
    """Each line is a message. Replies go to stdout, and all else to stderr."""

    is_interactive = False

    def welcome(self, gauge: Gauge, workspace: str, messages: Sequence[Message]) -> None:
        pass

    async def read(self, gauge: Gauge) -> str | None:
        # Unbuffered, since a thread that waits inside stdin's buffer would abort the interpreter's exit.
        with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as stdin:  # noqa: ASYNC230
            return (await in_thread(stdin.readline)).decode(errors="replace") or None

    async def run(self, work: Coroutine[Any, Any, None]) -> bool:
        await work
        return True

    def working(self, label: str) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    @asynccontextmanager
    async def replying(self, text: Callable[[], str], label: Callable[[], str]) -> AsyncIterator[None]:
        try:
            yield
        finally:
            self.answer(text())

    def answer(self, markdown: str) -> None:
        if markdown.strip():
            print("\t".join(map(printable, markdown.replace("\r\n", "\n").rstrip().split("\t"))), flush=True)

    def note(self, text: str) -> None:
        say(text)

    tool = warn = error = note
