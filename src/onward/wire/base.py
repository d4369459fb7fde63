"""What every provider format can do. Nothing here changes its arguments."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Literal

from msgspec import Struct

from onward.core.boot import FRAME
from onward.core.errors import InputError
from onward.core.jsontext import Json, to_bytes
from onward.core.limits import check_message_count
from onward.core.message import Location, Media, Message, Part, Role, text_part
from onward.core.usage import Usage
from onward.wire import cache, options
from onward.wire.media import placeholder
from onward.wire.values import arguments_object, as_object, as_objects, as_text, json_type, without_empty

Api = Literal["anthropic-messages", "openai-completions", "openai-responses"]
Stop = Literal["complete", "cut_short", "refused", "tool_call", "other"]
Slot = tuple[Json, str]
"""An object that may hold an answer's text, and the key of that text."""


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

    @classmethod
    def of(cls, payload: Json, definition: Json, schema: object) -> "Tool":
        """Read a tool whose name and description are in `definition`. One with no name goes by its type."""
        return cls(
            name=as_text(definition.get("name")) or as_text(payload.get("type")),
            description=as_text(definition.get("description")),
            schema=schema if isinstance(schema, dict) else None,
            payload=payload,
        )

    def heading(self) -> Json:
        return without_empty({"name": self.name, "description": self.description})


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
    """One provider format. The rest of Onward asks it, and never tests for a format by name."""

    api: ClassVar[Api]
    title: ClassVar[str]
    vendor: ClassVar[str]
    path: ClassVar[str]
    """The endpoint, below the API's `/v1`."""
    history_key: ClassVar[str]
    results_follow_calls: ClassVar[bool]
    """Whether results must come directly after their calls."""
    starts_with_user: ClassVar[bool]
    instruction_roles: ClassVar[tuple[str, ...]]
    """The roles that count as instructions at the head of the history."""
    text_type: ClassVar[str]
    """The type of a text block that a client writes."""
    version_headers: ClassVar[Mapping[str, str]] = {}
    """What every request must say of the API's version."""
    caches_only_at_marks: ClassVar[bool] = False
    """Whether a request is cached only up to its marks, and not whole."""
    usage_follows_last_event: ClassVar[bool] = False
    """Whether a stream reports its usage after the event that finishes the answer."""
    repeating_events: ClassVar[tuple[str, ...]] = ()
    """The types of the events that carry the answer's text again, whole."""
    unstored_options: ClassVar[Json] = {}
    """What keeps the provider from storing a call."""
    chat_options: ClassVar[Json] = {}
    """What Onward's own chat must ask for, to get usage, caching and thinking that it can send back."""
    needs_output_cap: ClassVar[bool] = False

    def api_root(self, base_url: str) -> str:
        """Return the URL that `path` is appended to."""
        return base_url.rstrip("/")

    def key_headers(self, key: str) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"}

    def shows_in_message(self, message: Json) -> bool:
        """Whether a message is made of something that only this format has."""
        return False

    def shows_in_envelope(self, body: Json) -> bool:
        """Whether a request has options or tools that only this format has."""
        return False

    def split(self, body: Json) -> tuple[Json, list[Json]]:
        """Return the envelope and the history. Leading instructions stay in the envelope, under `history_key`."""
        if not isinstance(body, dict):
            raise InputError(f"The request is {json_type(body)}. Pass the request body as a JSON object.")
        history = self._history(body)
        if not isinstance(history, list):
            raise InputError(
                f"The request's `{self.history_key}` is {json_type(history)}. Pass the conversation there as a list."
            )
        check_message_count(len(history))
        start = 0
        while start < len(history) and as_object(history[start]).get("role") in self.instruction_roles:
            start += 1
        return {**body, self.history_key: history[:start]}, history[start:]

    def _history(self, body: Json) -> object:
        return body.get(self.history_key)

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

    def with_appendix(self, envelope: Json, text: str) -> Json:
        """Add Onward's own text to the last instructions, since some chat templates read only one system message."""
        *earlier, last = envelope.get(self.history_key) or [{"role": "system"}]
        return envelope | {self.history_key: [*earlier, last | {"content": self._appended(last.get("content"), text)}]}

    def _appended(self, content: object, text: str) -> object:
        """A loop that keeps what it was given brings back an earlier workspace, which this one replaces."""
        if isinstance(content, list | tuple):
            kept = [block for block in content if not FRAME.fullmatch(str(as_object(block).get("text")))]
            return [*kept, self.text_block(text)]
        given = FRAME.sub("", content) if isinstance(content, str) else ""
        return f"{given}\n\n{text}" if given else text

    def effort_options(self, effort: str) -> Json | None:
        """Return what asks for a reasoning effort, or None if the format takes a budget of tokens instead."""
        return None

    @abstractmethod
    def read(self, payload: Json) -> Message: ...

    @abstractmethod
    def write(self, role: Role, parts: Sequence[Part]) -> list[Json]:
        """Write text, calls, results and media as one turn. Thinking and opaque parts are left out."""

    def text_block(self, text: str) -> Json:
        return {"type": self.text_type, "text": text}

    @abstractmethod
    def media_block(self, attachment: Media) -> Json | None:
        """Write an attachment for a user message, or return None if the format cannot carry it."""

    def _blocks(self, parts: Sequence[Part], *, with_media: bool) -> list[Json]:
        """Write the text and media among `parts`. Media that cannot go here becomes a note."""
        blocks = []
        for part in parts:
            if part.kind == "text" and part.text.strip():
                blocks.append(self.text_block(part.text))
            elif part.kind == "media":
                for media in part.media:
                    block = self.media_block(media) if with_media else None
                    blocks.append(block or self.text_block(placeholder(media)))
        return blocks

    def _content(self, blocks: list[Json]) -> str | list[Json]:
        if len(blocks) == 1 and blocks[0]["type"] == self.text_type:
            return str(blocks[0]["text"])
        return blocks or ""

    def _output(self, text: str, media: tuple[Media, ...]) -> str | list[Json]:
        """Write what a tool returned, for a format whose results can hold media."""
        return self._content(self._blocks([text_part(text), Part(kind="media", media=media)], with_media=True))

    def marked_like(self, payload: Json, source: Json) -> Json:
        """Give a message that stands in for `source` its cache mark, without which the request would not be cached."""
        blocks, content = as_objects(source.get("content")), payload.get("content")
        marks = {key: block[key] for block in blocks for key in cache.MARKS if block.get(key)}
        if not (marks and content):
            return payload
        *earlier, last = [self.text_block(content)] if isinstance(content, str) else content
        return payload | {"content": [*earlier, last | marks]}

    def unmarked(self, payload: Json) -> Json:
        """Return a message without its cache marks, of which a request may have only a few."""
        return cache.without_marks(payload)

    def replace(self, message: Message, changes: Mapping[int, str | None]) -> Json:
        """Return the payload with the parts at these indexes replaced by text, or removed where it is None."""
        payload = message.payload
        removals = []
        for index, text in changes.items():
            part = message.parts[index]
            if part.location is None:
                raise ValueError(f"Part {index} ({part.kind}) has no location, so it must stay as it is.")
            if text is None:
                removals.append(_enclosing_block(part.location))
            else:
                payload = _edit(payload, part.location, partial(self._replacement, part, text))
        # Last first, so that a removal does not move the blocks that are still to go.
        for *path, position in sorted(removals, reverse=True):
            payload = _edit(payload, path, partial(_without_item, int(position)))
        return payload

    def _replacement(self, part: Part, text: str, old: object) -> object:
        if part.kind == "result":
            return text
        if part.kind == "call":
            return arguments_object(text) if isinstance(old, dict) else text
        return self.text_block(text) | {key: mark for key, mark in as_object(old).items() if key in cache.MARKS}

    @abstractmethod
    def mend(self, payload: Json) -> Json | None:
        """Return the same object if it is valid by itself, else a repaired copy, or None if it says nothing."""

    @abstractmethod
    def output_cap(self, envelope: Json) -> int | None: ...

    def with_output_cap(self, body: Json, tokens: int) -> Json:
        """Set the cap under the name that the body already uses, and keep any thinking budget valid."""
        return options.with_budget_below(body | self._cap_fields(body, tokens), tokens)

    @abstractmethod
    def _cap_fields(self, body: Json, tokens: int) -> Json: ...

    @abstractmethod
    def is_server_managed(self, body: Json) -> bool:
        """Whether the provider holds or compacts the history, so that the request must pass untouched."""

    def resumes(self, body: Json) -> bool:
        """Whether the request redeems a token that holds only if its prefix is that of the request before."""
        return False

    def cache_seconds(self, body: Json) -> int | None:
        """Return the cache lifetime that the request asks for, if it names one. Of several, the shortest."""
        return cache.lifetime_seconds(body, self.history_key)

    def warm_envelope(self, envelope: Json, answer_tokens: int, history: Sequence[Json] = ()) -> Json | None:
        """Return the envelope for a plain text answer on the same cache, or None if the request rules that out."""
        if not self._allows_plain_answer(self.join({self.history_key: []} | envelope, history)):
            return None
        cap_tokens = answer_tokens + options.thinking_budget(envelope)
        return self.with_output_cap(options.for_one_plain_answer(envelope), cap_tokens)

    @abstractmethod
    def _allows_plain_answer(self, envelope: Json) -> bool:
        """Whether the request is free of forced tools, output formats and server tools."""

    @abstractmethod
    def is_reply(self, body: object) -> bool: ...

    @abstractmethod
    def reply(self, body: Json) -> Reply: ...

    @abstractmethod
    def stream_reader(self) -> StreamReader: ...

    @abstractmethod
    def output_formats(self, body: Json) -> list[object]:
        """Return the values of the options by which a request can ask for a structured answer."""

    @abstractmethod
    def reply_slots(self, body: Json) -> Iterator[Slot]: ...

    @abstractmethod
    def event_slots(self, event: Json) -> Iterator[Slot]: ...

    @abstractmethod
    def own_body(self, request: Json, text: str, usage: Usage, now: int) -> Json:
        """Write an answer of Onward's own as the provider would have."""

    @abstractmethod
    def own_frames(self, body: Json, request: Json) -> Iterator[bytes]:
        """Write what `own_body` returned as a stream."""

    def own_reply(self, request: Json, text: str, usage: Usage, now: float) -> tuple[str, bytes]:
        """Return the content type and the content. Clients show the input count as their context gauge."""
        body = self.own_body(request, text, usage, int(now))
        if request.get("stream"):
            return "text/event-stream", b"".join(self.own_frames(body, request))
        return "application/json", to_bytes(body)

    @abstractmethod
    def error_body(self, message: str, code: str) -> Json:
        """Write a rejection of Onward's own in the provider's shape."""


def block_slots(blocks: object) -> Iterator[Slot]:
    kinds = ("text", "text_delta", "output_text")
    return ((block, "text") for block in as_objects(blocks) if block.get("type") in kinds)


def not_a_reply(body: object, expected: str) -> InputError:
    error = as_object(body).get("error")
    if reported := as_text(error) or as_text(as_object(error).get("message")):
        return InputError(f"The response is an error, not {expected}: {reported:.300} Pass only successful responses.")
    return InputError(f"The response is not {expected}. Pass the whole body that the provider returned, as an object.")


def _edit(value: Any, path: Sequence[str | int], change: Callable[[Any], object]) -> Any:
    """Apply `change` at the end of `path`, and copy only the containers on the way there."""
    if not path:
        return change(value)
    copy = value.copy()
    child = value.get(path[0]) if isinstance(value, dict) else value[path[0]]
    copy[path[0]] = _edit(child, path[1:], change)
    return copy


def _enclosing_block(location: Location) -> Location:
    while location and not isinstance(location[-1], int):
        location = location[:-1]
    if not location:
        raise ValueError("This part is the whole message. Leave the message out instead.")
    return location


def _without_item(position: int, items: list[object]) -> list[object]:
    return items[:position] + items[position + 1 :]
