"""Everything in a request but its history, measured once for as long as it stays the same."""

from contextlib import suppress
from functools import cached_property
from zlib import crc32

from onward.core.errors import InputError
from onward.core.jsontext import Json, to_bytes, to_text
from onward.core.message import MESSAGE_OVERHEAD_TOKENS
from onward.core.tokens import estimate_tokens
from onward.history.incoming import plain, snapshot
from onward.wire.base import Wire
from onward.wire.values import as_objects

# Arguments of the SDKs that change a request without being part of its body.
_SDK_OPTIONS = {"extra_headers", "extra_query", "extra_body", "betas"}
_CACHED_OPTIONS = ("tool_choice", "thinking", "output_config", "reasoning", "response_format")
_EDGE_CHARACTERS = 40


class Envelope:
    def __init__(self, wire: Wire, given: Json, appendix: str = "") -> None:
        self.appendix = appendix
        """What Onward has added to the instructions."""
        self._extended: Envelope | None = None
        self.wire = wire
        self.given = snapshot(given)
        self.body: Json = {wire.history_key: []}
        for key in given:
            with suppress(InputError):
                self.body |= {} if key in _SDK_OPTIONS or key == "timeout" else {key: plain(given[key])}
        self.is_whole = self.body.keys() >= given.keys() - {"timeout"}
        """Whether `body` is all that the provider saw, so that a call built on it shares the cache."""
        self.model = str(self.body.get("model") or "")
        self.output_cap = wire.output_cap(self.body)
        self.instruction_tokens = sum(
            estimate_tokens(text) + MESSAGE_OVERHEAD_TOKENS for text in wire.instructions(self.body)
        )
        self.tool_tokens = [(tool.name, estimate_tokens(to_text(tool.payload))) for tool in wire.tools(self.body)]
        self.tokens = self.instruction_tokens + sum(tokens for _, tokens in self.tool_tokens)
        self._json = to_bytes(self.body)
        self.size_bytes = len(self._json)

    def mentions(self, name: str) -> bool:
        return name.encode() in self._json

    def with_appendix(self, text: str) -> "Envelope":
        if not text:
            return self
        if self._extended is None or self._extended.appendix != text:
            self._extended = Envelope(self.wire, self.wire.with_appendix(self.given, text), text)
        return self._extended

    @cached_property
    def is_cached_apart(self) -> bool:
        """Whether the provider's cache of this outlives a change to the first message. Anthropic's needs a mark."""
        is_marked = any("cache_control" in each for each in as_objects(self.body.get("system")))
        return is_marked or not self.wire.caches_only_at_marks

    @cached_property
    def checksum(self) -> int:
        """Tell apart envelopes that cannot share a cache."""
        options = [self.body.get(key) for key in _CACHED_OPTIONS]
        return crc32(to_bytes([self.wire.instructions(self.body), self.tool_tokens, options]))

    @cached_property
    def _words(self) -> set[str]:
        return {word for text in self.wire.instructions(self.body) for word in text.split()}

    def resembles(self, other: "Envelope") -> bool:
        """Whether the instructions are much the same, as they are from turn to turn and are not in a side call."""
        return self is other or 5 * len(self._words & other._words) >= 2 * len(self._words | other._words)

    def matches(self, other: "Envelope") -> bool:
        """Whether a lone message with this may be the next turn. With no instructions, the model and tools tell."""
        if self.instruction_tokens:
            return self.is_variant_of(other)
        return self._bare_shape == other._bare_shape

    @property
    def _bare_shape(self) -> tuple[object, ...]:
        return self.instruction_tokens, self.model, self.output_cap, [name for name, _ in self.tool_tokens]

    def is_variant_of(self, other: "Envelope") -> bool:
        """Whether these may be the same instructions with other material filled in, such as retrieved documents."""
        if self.resembles(other) or (len(self._opening) == _EDGE_CHARACTERS and self._opening == other._opening):
            return True
        return len(self._ending) == _EDGE_CHARACTERS and (self._ending, self.tool_tokens) == (
            other._ending,
            other.tool_tokens,
        )

    @cached_property
    def _opening(self) -> str:
        return "".join(self.wire.instructions(self.body)[:1])[:_EDGE_CHARACTERS]

    @cached_property
    def _ending(self) -> str:
        return "".join(self.wire.instructions(self.body)[-1:])[-_EDGE_CHARACTERS:]

    def stored(self) -> Json:
        """Return what is worth keeping. Options and server tools are not, and they can hold credentials."""
        tools = [tool for tool in self.wire.tools(self.body) if tool.schema is not None]
        body = self.wire.envelope(self.wire.instructions(self.body), tools) | {"model": self.model}
        return {
            "api": self.wire.api,
            "body": self.wire.with_output_cap(body, self.output_cap) if self.output_cap else body,
        }
