"""The chat from start to end: opening a session, reading and answering, and leaving."""

import asyncio
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from onward.cli.chat import commands
from onward.cli.chat.dialogue import Dialogue
from onward.cli.chat.models import Models
from onward.cli.chat.screen import Gauge, PlainScreen, Screen
from onward.config import Config
from onward.core.commands import Command
from onward.core.errors import OnwardError
from onward.core.message import Message
from onward.engine.engine import Engine
from onward.engine.scope import History
from onward.models.upstream import Upstream
from onward.store import Store
from onward.store.directory import Found

_STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP")
_INTERRUPTED = 130
_RECAP_MESSAGES = 200


async def converse(session: Found, config: Config, store: Store, models: Models) -> int:
    """Return the exit status."""
    engine, upstream = Engine(session, config, store), Upstream()
    try:
        with _screen(session.key, models) as screen:
            chat = asyncio.create_task(Chat(Dialogue(engine, models, upstream.send, screen), screen).run())
            for name in _STOP_SIGNALS:
                # As a cancellation, a closed terminal still logs the reply that was under way.
                with suppress(AttributeError, NotImplementedError):
                    asyncio.get_running_loop().add_signal_handler(getattr(signal, name), chat.cancel)
            return await chat
    except asyncio.CancelledError:
        return _INTERRUPTED
    finally:
        await engine.close(wait=False)
        await upstream.close()


@contextmanager
def _screen(key: str, models: Models) -> Iterator[Screen]:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        yield PlainScreen()
        return
    from onward.cli.chat.keyboard import Keyboard  # A pipe needs neither, and they are slow to import.
    from onward.cli.chat.terminal import Terminal

    keyboard = Keyboard(key, lambda: commands.completions(models))
    with keyboard.captured():
        yield Terminal(keyboard)


class Chat:
    def __init__(self, dialogue: Dialogue, screen: Screen) -> None:
        self._dialogue = dialogue
        self._engine = dialogue.engine
        self._screen = screen
        self._warned: set[str] = set()

    async def run(self) -> int:
        screen, has_failed = self._screen, False
        await screen.run(self._open())
        while (text := await screen.read(await self._gauge())) is not None:
            try:
                command = commands.command_of(text := text.strip())
                if command and command.name == "exit":
                    break
                await (self._obey(command) if command else self._tell(text))
            except OnwardError as error:
                has_failed = True
                screen.error(str(error))
            self._show_warnings()
        if not await screen.run(self._finish()):
            screen.note("Skipped. The conversation is in the log, and its notes will be written later.")
        self._show_warnings()
        return int(has_failed and not screen.is_interactive)

    async def _open(self) -> None:
        def visible(history: History) -> Sequence[Message]:
            view = history.reading.view
            messages = view.branch.messages[view.state.recall_floor :]
            messages.places[-_RECAP_MESSAGES:] = messages[-_RECAP_MESSAGES:]  # The screen must not wait for the store.
            return messages

        gauge, workspace = await self._gauge(), self._engine.overview.workspace
        self._screen.welcome(gauge, str(workspace.folder) if workspace else "", await self._dialogue.read(visible))
        async with self._screen.working("Asking the server for its window"):
            await self._dialogue.meet()
        self._show_warnings()

    async def _obey(self, command: Command) -> None:
        async def work() -> None:
            async with self._screen.working(f"/{command.name}"):
                answer = await commands.run(self._dialogue, command)
            self._screen.answer(answer)

        if not await self._screen.run(work()):
            self._screen.note("Stopped.")

    async def _tell(self, text: str) -> None:
        if text:
            await self._dialogue.say(text)
        elif not (self._screen.is_interactive and (await self._gauge()).is_unanswered):
            return
        if not await self._screen.run(self._dialogue.answer()):
            self._screen.note("Stopped.")

    async def _finish(self) -> None:
        async with self._screen.working("Saving notes before leaving"):
            self._engine.leave()
            await self._engine.wait()

    async def _gauge(self) -> Gauge:
        def read(history: History) -> Gauge:
            return Gauge(
                key=self._engine.key,
                model=self._dialogue.models.current.model.ref,
                tokens=history.reading.tokens,
                window=min(
                    filter(None, (history.reading.window_tokens, history.settings.context_tokens)), default=None
                ),
                is_unanswered=bool(history.unanswered()),
                is_busy=lambda: self._engine.has_jobs,
            )

        return await self._dialogue.read(read)

    def _show_warnings(self) -> None:
        for warning in (*self._dialogue.models.skipped, *self._engine.warnings):
            if warning not in self._warned:
                self._warned.add(warning)
                self._screen.warn(warning)
