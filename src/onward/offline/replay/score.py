"""Billing the requests that a compactor sends, and checking what they still hold."""

import re
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from onward.core.jsontext import Json
from onward.core.ledger.facts import files, identifiers
from onward.core.ledger.secrets import Secrets
from onward.core.ledger.voice import user_voice
from onward.core.message import Message
from onward.core.usage import Usage
from onward.offline.replay.cache import Cache, Prompt
from onward.offline.replay.scenario import Scenario, Step

_DISTINCTIVE_CHARACTERS = 30


class Count(Struct, frozen=True):
    count: int = 0
    of: int = 0

    def add(self, found: Sequence[bool]) -> "Count":
        return Count(self.count + sum(found), self.of + len(found))


class Point(Struct, frozen=True, rename="camel"):
    seconds: float
    context_tokens: int
    cost_usd: float


class Result(Struct, kw_only=True, rename="camel"):
    """`user_messages_kept` are word for word in the last request. The two `missing` counts are of later reuses."""

    name: str
    conversation_usd: float = 0.0
    housekeeping_usd: float = 0.0
    input_tokens: int = 0
    cache_read_tokens: int = 0
    cuts: int = 0
    degraded_cuts: int = 0
    prunes: int = 0
    waits: int = 0
    waiting_seconds: float = 0.0
    user_messages_kept: Count = Count()
    paths_missing: Count = Count()
    identifiers_missing: Count = Count()
    warnings: list[str] = []
    series: list[Point] = []

    @property
    def total_usd(self) -> float:
        return self.conversation_usd + self.housekeeping_usd


class Scorer:
    def __init__(self, name: str, scenario: Scenario, cache: Cache) -> None:
        self.result = Result(name=name)
        self._scenario = scenario
        self._cache = cache
        self._prompt = Prompt(scenario.wire)
        self._last: Step | None = None

    def bill(self, step: Step, body: Json, now: float) -> Usage:
        """Price the request that was sent for this step, and its reply as the transcript has it."""
        scenario, result, self._last = self._scenario, self.result, step
        reply = scenario.messages[step.start : step.end]
        output = round(sum(each.text_tokens for each in reply) * scenario.model.traits.tokens_per_estimate)
        self._prompt.update(body)
        usage = replace(self._cache.use(self._prompt, body, scenario.wire, now), output_tokens=output)
        result.conversation_usd += scenario.model.cost_usd(usage) or 0
        result.input_tokens += usage.input_tokens
        result.cache_read_tokens += usage.cache_read_tokens
        result.series.append(Point(now - scenario.steps[0].at, usage.input_tokens, result.total_usd))

        calls = [replace(each, parts=tuple(each.all("call"))) for each in reply]
        changed, read = files(calls)
        result.paths_missing = result.paths_missing.add(self._missing([*changed, *read], step))
        result.identifiers_missing = result.identifiers_missing.add(
            self._missing(list(identifiers(calls, Secrets())), step)
        )
        return usage

    def finish(self) -> Result:
        sent = "\n".join(each.text for each in self._prompt.messages)
        earlier = self._scenario.messages[: self._last.start if self._last else 0]
        said = list(filter(None, map(user_voice, earlier)))
        kept, offset = [], 0
        # In order, so that one "ok" does not stand for them all.
        for text in said:
            found = _find_whole(text, sent, offset)
            kept.append(found >= 0)
            offset = found + len(text) if found >= 0 else offset
        self.result.user_messages_kept = Count().add(kept)
        return self.result

    def _missing(self, values: list[str], step: Step) -> list[bool]:
        """For each value that the conversation held before this step, say whether the request lacked it."""
        found = ((value, _holds(self._prompt.messages, len(self._prompt.messages), value)) for value in values)
        return [not sent for value, sent in found if sent or _holds(self._scenario.messages, step.start, value)]


def _find_whole(text: str, sent: str, offset: int) -> int:
    """A short message counts only as a line of its own, or after a label, and not as part of other words."""
    if len(text) >= _DISTINCTIVE_CHARACTERS:
        return sent.find(text, offset)
    match = re.compile(rf"(?:^|(?<=[\]:-] )){re.escape(text)}\s*$", re.MULTILINE).search(sent, offset)
    return match.start() if match else -1


def _holds(messages: list[Message], end: int, value: str) -> bool:
    return any(value in part.text for index in range(end - 1, -1, -1) for part in messages[index].parts)
