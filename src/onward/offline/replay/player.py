"""One pass through a scenario with the real engine, in simulated time."""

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
from onward.engine.scope import History
from onward.offline.replay.provider import Provider, SimulatedResolver
from onward.offline.replay.scenario import Scenario, Step
from onward.offline.replay.score import Result, Scorer
from onward.offline.stored import opened, scratch_session
from onward.store import MEMORY, Store
from onward.threads import result_of
from onward.wire.base import Reply
from onward.workspace.location import Holder, find_workspace
from onward.workspace.workspace import NOTES_FOLDER, Workspace


class Player:
    def __init__(self, name: str, scenario: Scenario, engine: Engine, provider: Provider) -> None:
        self.engine = engine
        self._scorer = Scorer(name, scenario, provider.cache)
        self._scenario = scenario
        self._provider = provider
        self._history: list[Json] = []

    async def play(self, steps: Sequence[Step]) -> Result:
        result = self._scorer.result
        try:
            for step in steps:
                await asyncio.sleep(step.at + result.waiting_seconds - self._provider.now())
                await self._call(step)
        except ContextTooLargeError as error:
            result.warnings.append(f"It stopped early. {error}")
        await self.engine.wait()  # Background work is paid for whether or not a turn uses it.
        await self.engine.history(self._count_cuts)
        return self._scorer.finish()

    async def _call(self, step: Step) -> None:
        scenario, wire, result = self._scenario, self._scenario.wire, self._scorer.result
        self._history += (each.payload for each in scenario.messages[len(self._history) : step.start])
        request = self.engine.request(wire.join(scenario.envelope, self._history), wire, self._provider.endpoint(wire))
        asked_at = self._provider.now()
        turn = await self.engine.prepare(request)
        if waited := self._provider.now() - asked_at:
            result.waits += 1
            result.waiting_seconds += waited
        await self.engine.history(self._count_spending)
        usage, model = self._scorer.bill(step, turn.body, self._provider.now()), request.access.model.id
        payloads = tuple(each.payload for each in scenario.messages[step.start : step.end])
        reply = Reply(payloads=payloads, text="", stop="complete", stop_reason="", usage=usage, model=model)
        await result_of(self.engine.record(turn, wire, reply))

    def _count_spending(self, history: History) -> None:
        self._scorer.result.housekeeping_usd = sum(each.cost_usd or 0 for each in history.log.housekeeping)

    def _count_cuts(self, history: History) -> None:
        self._count_spending(history)
        result, log = self._scorer.result, history.log
        unpriced = {each.model for each in log.housekeeping if each.cost_usd is None}
        result.warnings += self.engine.warnings
        result.warnings += (f"The bill leaves out {ref}, which has no known price." for ref in unpriced)
        cuts = [entry for entry in log.directives if isinstance(entry, Checkpoint | Reset)]
        result.cuts = len(cuts)
        result.prunes = sum(isinstance(entry, Prune) for entry in log.directives)
        result.degraded_cuts = sum(isinstance(entry, Checkpoint) and bool(entry.degraded) for entry in cuts)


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
        async with opened(
            scratch_session(store, agent), config, store, clock=provider.now, resolver=resolver
        ) as engine:
            yield Player(name, scenario, engine, provider)
