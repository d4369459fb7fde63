"""Pruning a conversation: by its policy, and whatever the policy when a request could not be sent otherwise."""

from onward.config import AgentSettings
from onward.core.entries import Prune
from onward.core.plan import deepest_cut, least_checkpoint_tokens
from onward.core.pruning import (
    DefaultPruning,
    Pressure,
    PruningPolicy,
    excerpt_tail,
    is_exempt,
    prunables,
    prune,
    shed_media,
)
from onward.engine.measure import Meter, Reading
from onward.history.journal import Journal


class Pruner:
    """Each method returns the reading that it was given, or a new one if it logged a batch."""

    def __init__(self, journal: Journal, settings: AgentSettings, meter: Meter, policy: PruningPolicy | None) -> None:
        self._journal = journal
        self._settings = settings.context_pruning
        self._meter = meter
        self._policy = policy or DefaultPruning(
            mode=self._settings.mode, is_eager=settings.compaction.strategy == "economy"
        )

    def prune(self, reading: Reading) -> Reading:
        expired = self.cache_expired(reading)
        pressure = Pressure(
            history_tokens=reading.history_tokens, room_tokens=reading.budget.room_tokens, cache_expired=expired
        )
        if not self._policy.is_due(pressure):
            return reading
        tools = self._settings.tools
        candidates = [
            each
            for each in prunables(reading.view)
            if each.message not in reading.spared and not is_exempt(each.tool, tools.allow, tools.deny)
        ]
        chosen = self._policy.select(candidates, pressure)
        return self._log(prune(reading.view, chosen, "cache expired" if expired else "size"), reading)

    def shed_media(self, reading: Reading) -> Reading:
        if reading.spare_bytes >= 0 and reading.view.totals.media <= reading.media_limit:
            return reading
        room = reading.limits.body_bytes - reading.envelope.size_bytes
        return self._log(shed_media(reading.view, room, reading.media_limit), reading)

    def excerpt(self, reading: Reading) -> Reading:
        """Shorten the newest round if it leaves no room for a checkpoint."""
        budget = reading.budget
        if reading.history_tokens <= budget.wait_above_tokens or not reading.view.branch:
            return reading
        newest, kept = deepest_cut(reading.view)
        if kept + min(reading.history_tokens - kept, least_checkpoint_tokens(budget)) <= budget.wait_above_tokens:
            return reading
        return self._log(
            excerpt_tail(reading.view, newest, min(budget.room_tokens // 3, budget.wait_above_tokens // 3)), reading
        )

    def cache_expired(self, reading: Reading) -> bool:
        calls, lifetime = self._journal.log.recent_calls(reading.view.branch), self._settings.ttl_seconds
        if not calls or (lifetime is None and reading.limits.keeps_cache):
            return False
        return self._journal.clock() - calls[-1].at > (calls[-1].cache_seconds if lifetime is None else lifetime)

    def _log(self, entry: Prune | None, reading: Reading) -> Reading:
        if entry is None:
            return reading
        self._journal.append(entry)
        return self._meter.again(reading)
