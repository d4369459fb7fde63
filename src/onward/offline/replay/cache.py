"""A provider's prompt cache, by the rules that Anthropic and OpenAI document, to the nearest message."""

from typing import NamedTuple

from onward.core.jsontext import Json
from onward.core.message import Message
from onward.core.usage import Usage
from onward.history.envelope import Envelope
from onward.history.incoming import first_difference
from onward.models.traits import Traits, traits_of
from onward.wire.base import Wire

_LOOKBACK_BLOCKS = 20
_OPENAI_STEP_TOKENS = 128


class Prefix(NamedTuple):
    key: int
    tokens: float
    blocks: int


class Prompt:
    """The prefixes of one request after another. Only what has changed is read again."""

    def __init__(self, wire: Wire) -> None:
        self.messages: list[Message] = []
        self.prefixes: list[Prefix] = []
        self.is_cached_apart = True
        self._wire = wire
        self._envelope: Json = {}
        self._payloads: list[Json] = []

    def update(self, body: Json) -> None:
        envelope, payloads = self._wire.split(body)
        traits = traits_of(body["model"])
        start = first_difference(payloads, self._payloads) if envelope == self._envelope else 0
        if not start:
            head = Envelope(self._wire, envelope)
            self.is_cached_apart = head.is_cached_apart
            self.prefixes = [Prefix(hash((head.model, head.checksum)), head.tokens * traits.tokens_per_estimate, 0)]
        del self.messages[start:], self.prefixes[start + 1 :]
        for message in map(self._wire.read, payloads[start:]):
            key, tokens, blocks = self.prefixes[-1]
            size = (message.text_tokens + sum(map(traits.media_tokens, message.media))) * traits.tokens_per_estimate
            self.messages.append(message)
            self.prefixes.append(
                Prefix(hash((key, message.fingerprint, size)), tokens + size, blocks + len(message.parts))
            )
        self._envelope, self._payloads = envelope, payloads


class Cache:
    def __init__(self) -> None:
        self._expiries: dict[int, float] = {}

    def use(self, prompt: Prompt, body: Json, wire: Wire, now: float) -> Usage:
        """Return a request's input usage. An entry lasts from the start of the last request that used it."""
        traits, prefixes = traits_of(body["model"]), prompt.prefixes
        total, smallest = round(prefixes[-1].tokens), _smallest_prefix(traits)
        lifetime, is_marked = wire.cache_seconds(body), wire.caches_only_at_marks
        is_off = lifetime is None if is_marked else body.get("prompt_cache_options") == {"mode": "explicit"}
        if is_off or total < smallest:
            return Usage(input_tokens=total)
        # Anthropic writes only at marks, after the instructions or at the end, and looks back a little from each.
        marks = [*prefixes[: prompt.is_cached_apart], prefixes[-1]] if is_marked else prefixes
        near = prefixes[-1].blocks - _LOOKBACK_BLOCKS
        found = (
            [prefixes[0], *(each for each in prefixes[-_LOOKBACK_BLOCKS:] if each.blocks > near)]
            if is_marked
            else marks
        )
        hit = next((each for each in reversed(found) if self._expiries.get(each.key, 0) >= now), None)
        read = round(hit.tokens) if hit and hit.tokens >= smallest else 0
        expiry = now + (lifetime or traits.cache_seconds)
        self._expiries.update((each.key, expiry) for each in (*marks, hit or marks[0]))
        if traits.claude or traits.gpt >= (5, 6):
            return Usage(input_tokens=total, cache_read_tokens=read, cache_write_tokens=total - read)
        return Usage(input_tokens=total, cache_read_tokens=read - read % _OPENAI_STEP_TOKENS)


def _smallest_prefix(traits: Traits) -> int:
    if traits.claude >= (5, 5) or (traits.claude >= (5, 0) and traits.family != "sonnet"):
        return 512
    if traits.family in ("opus", "haiku") and (4, 5) <= traits.claude <= (4, 7):
        return 2_048 if traits.claude == (4, 7) else 4_096
    return 1_024
