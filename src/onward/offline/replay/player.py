"""One pass through a scenario with the real engine."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from onward.config import AgentSettings, Config
from onward.config.schema import AgentsSettings
from onward.core.entries import Checkpoint, Prune, Reset
from onward.core.errors import ContextTooLargeError, WorkspaceError
from onward.core.jsontext import Json
from onward.engine.engine import Engine
from onward.engine.turn import Turn
from onward.offline.replay.provider import Provider, SimulatedResolver
from onward.offline.replay.scenario import Scenario, Step
from onward.offline.replay.score import Result, Scorer
from onward.store import MEMORY, Store
from onward.wire.base import Reply
from onward.workspace.location import Holder, find_workspace
from onward.workspace.workspace import NOTES_FOLDER, Workspace

_YIELDS = 20
_THREAD_POLL_SECONDS = 0.001


class Player:
    def __init__(self, name: str, scenario: Scenario, engine: Engine, provider: Provider) -> None:
        self.engine = engine
        self.scorer = Scorer(name, scenario, provider.cache)
        self._scenario = scenario
        self._provider = provider
        self._history: list[Json] = []

    async def play(self, steps: Sequence[Step]) -> Result:
        result, log = self.scorer.result, self.engine.conversation.log
        try:
            for step in steps:
                await self._pause_until(step.at + result.waiting_seconds)
                await self._call(step)
        except ContextTooLargeError as error:
            result.warnings.append(f"It stopped early. {error}")
        await self.drain()
        unpriced = {each.model for each in log.housekeeping if each.cost_usd is None}
        result.warnings += [
            *self.engine.warnings,
            *(f"The bill leaves out {ref}, which has no known price." for ref in unpriced),
        ]
        cuts = [entry for entry in log.directives if isinstance(entry, Checkpoint | Reset)]
        result.cuts = len(cuts)
        result.prunes = sum(isinstance(entry, Prune) for entry in log.directives)
        result.degraded_cuts = sum(isinstance(entry, Checkpoint) and bool(entry.degraded) for entry in cuts)
        return self.scorer.finish()

    async def drain(self) -> None:
        """Let background work finish, since it is paid for whether or not a turn uses it."""
        await self._settle()
        while (at := self._provider.next_answer_at) is not None:
            await self._advance(at)

    async def _call(self, step: Step) -> None:
        scenario, wire = self._scenario, self._scenario.wire
        self._history += (each.payload for each in scenario.messages[len(self._history) : step.start])
        request = self.engine.request(wire.join(scenario.envelope, self._history), wire, self._provider.endpoint(wire))
        turn = await self._prepared(asyncio.create_task(self.engine.prepare(request)))
        usage = self.scorer.bill(step, turn.body, self._provider.now)
        payloads = tuple(each.payload for each in scenario.messages[step.start : step.end])
        reply = Reply(payloads=payloads, text="", stop="complete", stop_reason="", usage=usage, model=turn.model.id)
        self.engine.record(turn, wire, reply)
        await self._settle()

    async def _prepared(self, preparing: asyncio.Task[Turn]) -> Turn:
        result, asked_at = self.scorer.result, self._provider.now
        await asyncio.sleep(0)
        while not preparing.done():
            await self._settle()
            if self.engine.waiting and (at := self._provider.next_answer_at) is not None:
                await self._advance(at)
        result.waits += self._provider.now > asked_at
        result.waiting_seconds += self._provider.now - asked_at
        return preparing.result()

    async def _pause_until(self, now: float) -> None:
        idle_at = self._provider.now + 60 * self.engine.settings.compaction.memory_flush.idle_minutes
        for until in (idle_at, now) if idle_at < now else (now,):
            while (at := self._provider.next_answer_at) is not None and at <= until:
                await self._advance(at)
            self._provider.advance(until)
            if until < now:
                self.engine.flushing.leave()
                await self._settle()

    async def _advance(self, now: float) -> None:
        self._provider.advance(now)
        await self._settle()

    async def _settle(self) -> None:
        """Run the engine's jobs until they have ended or wait for the provider."""
        await asyncio.sleep(0)
        while self.engine.is_busy:
            for _ in range(_YIELDS):
                await asyncio.sleep(0)
            await self.engine.recaller.wait()
            if self._provider.answers:
                break
            await asyncio.sleep(_THREAD_POLL_SECONDS)
        self.scorer.result.housekeeping_usd = sum(
            each.cost_usd or 0 for each in self.engine.conversation.log.housekeeping
        )


def _copy_boot_files(workspace: Workspace, folder: Path, now: float) -> None:
    (folder / NOTES_FOLDER).mkdir()
    for name in workspace.boot_files(now):
        with suppress(WorkspaceError):
            (folder / name).write_text(workspace.read(name), encoding="utf-8")


@asynccontextmanager
async def player(
    name: str, scenario: Scenario, config: Config, agent: str, settings: AgentSettings
) -> AsyncIterator[Player]:
    """The engine gets a store in memory and a copy of the workspace, so that a replay changes nothing."""
    with TemporaryDirectory() as folder, closing(Store(MEMORY)) as store:
        if workspace := find_workspace(agent, settings, Holder(b"", b"", ""), is_local=False):
            _copy_boot_files(workspace, Path(folder), scenario.steps[0].at)
            settings = settings.model_copy(update={"workspace": folder})
        config = config.model_copy(update={"agents": AgentsSettings(defaults=settings)})
        provider = Provider(scenario.steps[0].at)
        resolver = SimulatedResolver(config, settings, provider)
        engine = Engine("replay", agent, config, store, clock=lambda: provider.now, resolver=resolver)
        try:
            yield Player(name, scenario, engine, provider)
        finally:
            engine.cancel()
            await engine.wait()
