"""What every provider format can do. Nothing here changes its arguments."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar, Literal

from msgspec import Struct

from onward.core.jsontext import Json
from onward.core.message import Message, Part, Role
from onward.core.usage import Usage

Api = Literal["anthropic-messages", "openai-completions", "openai-responses"]
Stop = Literal["complete", "cut_short", "refused", "tool_call", "other"]


class Reply(Struct, frozen=True, kw_only=True):
    """A model's answer. `payloads` are in the form in which a client sends them back as history."""

    payloads: tuple[Json, ...]
    text: str
    stop: Stop
    stop_reason: str
    usage: Usage | None
    model: str


class Tool(Struct, frozen=True, kw_only=True):
    """A tool definition. `schema` is None for one that only its provider understands."""

    name: str
    description: str
    schema: Json | None
    payload: Json


class StreamReader(ABC):
    """Rebuilds, from the events of a stream, the body that the call would have returned without streaming."""

    started = False
    """Whether the answer has begun. Until then the call can be retried unseen."""
    finished = False
    """Whether the terminal event has come."""
    error: Json | None = None
    """The event that reported a failure, if any."""

    @abstractmethod
    def feed(self, event: Json) -> None: ...

    @abstractmethod
    def body(self) -> Json: ...


class Wire(ABC):
    api: ClassVar[Api]
    path: ClassVar[str]
    """The endpoint, below the API's `/v1`."""
    history_key: ClassVar[str]
    results_follow_calls: ClassVar[bool]
    """Whether results must come directly after their calls."""
    starts_with_user: ClassVar[bool]

    @abstractmethod
    def split(self, body: Json) -> tuple[Json, list[Json]]:
        """Return the envelope and the history. Leading instructions stay in the envelope, under `history_key`."""

    def join(self, envelope: Json, history: Sequence[Json]) -> Json:
        return {**envelope, self.history_key: [*envelope[self.history_key], *history]}

    @abstractmethod
    def instructions(self, envelope: Json) -> list[str]:
        """Return the system and developer texts of an envelope."""

    @abstractmethod
    def tools(self, envelope: Json) -> list[Tool]: ...

    @abstractmethod
    def envelope(self, instructions: Sequence[str], tools: Sequence[Tool]) -> Json:
        """Write an envelope with no model and no options."""

    @abstractmethod
    def read(self, payload: Json) -> Message: ...

    @abstractmethod
    def write(self, role: Role, parts: Sequence[Part]) -> list[Json]:
        """Write text, calls, results and media as one turn. Thinking and opaque parts are left out."""

    def replace(self, message: Message, changes: Mapping[int, str | None]) -> Json:
        """Return the payload with the parts at these indexes replaced by text, or removed where it is None."""
        raise NotImplementedError

    @abstractmethod
    def mend(self, payload: Json) -> Json | None:
        """Return the same object if it is valid by itself, else a repaired copy, or None if it says nothing."""

    @abstractmethod
    def output_cap(self, envelope: Json) -> int | None: ...

    @abstractmethod
    def with_output_cap(self, body: Json, tokens: int) -> Json:
        """Set the cap under the name that the body already uses, and keep any thinking budget valid."""

    @abstractmethod
    def is_server_managed(self, body: Json) -> bool:
        """Whether the provider holds or compacts the history, so that the request must pass untouched."""

    @abstractmethod
    def cache_seconds(self, body: Json) -> int | None:
        """Return the cache lifetime that the request asks for, if it names one."""

    @abstractmethod
    def warm_envelope(self, envelope: Json, answer_tokens: int) -> Json | None:
        """Return the envelope for a plain text answer on the same cache, or None if the request rules that out."""

    @abstractmethod
    def reply(self, body: Json) -> Reply: ...

    @abstractmethod
    def stream_reader(self) -> StreamReader: ...

    @abstractmethod
    def error_body(self, message: str, code: str) -> Json:
        """Write a rejection of Onward's own in the provider's shape."""
