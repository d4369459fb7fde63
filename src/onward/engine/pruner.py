"""Applying the pruning policy to a conversation."""

from onward.config.schema import PruningSettings
from onward.core.budget import Budget
from onward.core.entries import Prune
from onward.core.plan import tail_sizes
from onward.core.pruning import DefaultPruning, Pressure, PruningPolicy, excerpt_tail, is_exempt, prunables, prune
from onward.engine.conversation import Conversation
from onward.engine.meter import Reading


class Pruner:
    def __init__(self, conversation: Conversation, settings: PruningSettings, policy: PruningPolicy | None) -> None:
        self._conversation = conversation
        self._settings = settings
        self._policy = policy or DefaultPruning(mode=settings.mode)

    def prune(self, reading: Reading) -> bool:
        """Log a batch if the policy wants one."""
        expired = self._cache_expired(reading)
        pressure = Pressure(history_tokens=reading.history, room_tokens=reading.budget.room, cache_expired=expired)
        if not self._policy.is_due(pressure):
            return False
        tools = self._settings.tools
        candidates = [
            each
            for each in prunables(reading.view)
            if each.message not in reading.spared and not is_exempt(each.tool, tools.allow, tools.deny)
        ]
        chosen = self._policy.select(candidates, pressure)
        return self._log(prune(reading.view, chosen, "cache expired" if expired else "size"))

    def excerpt(self, reading: Reading, budget: Budget | None = None) -> bool:
        """Shorten the newest round if it leaves no room for even a checkpoint."""
        budget = budget or reading.budget
        if reading.history <= budget.must or not reading.view.branch:
            return False
        newest, kept = max(tail_sizes(reading.view).items())
        if kept + min(reading.history - kept, budget.share * 6 // 10) <= budget.must:
            return False
        return self._log(excerpt_tail(reading.view, newest, min(budget.room // 3, budget.must // 2)))

    def _cache_expired(self, reading: Reading) -> bool:
        calls = self._conversation.log.calls
        if not calls:
            return False
        lifetime = self._settings.ttl_seconds
        if lifetime is None:
            # A local server keeps its cache for as long as nothing displaces it.
            lifetime = float("inf") if reading.limits.kind == "llama.cpp" else calls[-1].cache_seconds
        return self._conversation.clock() - calls[-1].at > lifetime

    def _log(self, entry: Prune | None) -> bool:
        if entry:
            self._conversation.append(entry)
        return entry is not None
