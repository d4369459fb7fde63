"""The chat from start to end: opening a session, reading and answering, and leaving."""

import asyncio
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from onward.cli.chat import commands
from onward.cli.chat.dialogue import Dialogue
from onward.cli.chat.models import Models
from onward.cli.chat.screen import Gauge, PlainScreen, Screen
from onward.config import Config
from onward.core.commands import Command
from onward.core.errors import OnwardError
from onward.engine.self_contained import SelfContainedEngine
from onward.models.upstream import Upstream
from onward.store import Store

_STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP")
_INTERRUPTED = 130


async def converse(key: str, agent: str, config: Config, store: Store, models: Models) -> int:
    """Return the exit status."""
    engine, upstream = SelfContainedEngine(key, agent, config, store, default_workspace=True), Upstream()
    try:
        with _screen(key, models) as screen:
            chat = asyncio.create_task(Chat(Dialogue(engine, models, upstream.send, screen), screen).run())
            for name in _STOP_SIGNALS:
                # As a cancellation, a closed terminal still logs the reply that was under way.
                with suppress(AttributeError, NotImplementedError):
                    asyncio.get_running_loop().add_signal_handler(getattr(signal, name), chat.cancel)
            return await chat
    except asyncio.CancelledError:
        return _INTERRUPTED
    finally:
        engine.cancel()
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
        while (text := await screen.read(self._gauge())) is not None:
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
        view, workspace = self._dialogue.reading().view, self._engine.memory.workspace
        visible = view.branch.messages[view.state.recall_floor :]
        self._screen.welcome(self._gauge(), str(workspace.folder) if workspace else "", visible)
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
            self._dialogue.say(text)
        elif not (self._screen.is_interactive and self._engine.unanswered()):
            return
        if not await self._screen.run(self._dialogue.answer()):
            self._screen.note("Stopped.")

    async def _finish(self) -> None:
        async with self._screen.working("Saving notes before leaving"):
            await self._engine.finish()

    def _gauge(self) -> Gauge:
        engine, reading = self._engine, self._dialogue.reading()
        return Gauge(
            key=engine.conversation.key,
            model=self._dialogue.models.current.model.ref,
            tokens=reading.tokens,
            window=min(filter(None, (reading.window, engine.settings.context_tokens)), default=None),
            is_unanswered=bool(engine.unanswered()),
            is_busy=lambda: engine.is_busy,
        )

    def _show_warnings(self) -> None:
        for warning in (*self._dialogue.models.skipped, *self._engine.warnings):
            if warning not in self._warned:
                self._warned.add(warning)
                self._screen.warn(warning)
