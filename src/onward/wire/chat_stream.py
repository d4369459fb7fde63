"""A chat completion as chunks: rebuilding it, and writing it. Only the first choice is followed."""

from collections.abc import Iterator
from itertools import groupby

from onward.core.jsontext import Json
from onward.wire.base import StreamReader
from onward.wire.draft import Draft
from onward.wire.sse import data_frame
from onward.wire.values import as_count, as_object, as_objects, as_text, without

_GROWING = ("refusal", "reasoning", "reasoning_content", "arguments", "input", "transcript", "data")
_GROWING_IN_BLOCKS = ("text", "summary", "thinking")
# Fragments of these types continue the one before. An encrypted detail always comes whole.
_FRAGMENT_TYPES = ("text", "thinking", "reasoning.text", "reasoning.summary")


class ChatStream(StreamReader):
    def __init__(self) -> None:
        self._completion: Json = {}
        self._message = Draft(_GROWING)
        self._content: list[str | Json] = []
        self._calls: list[Draft] = []
        self._open_calls: dict[int, Draft] = {}
        self._finish_reason: str | None = None

    def feed(self, event: Json) -> None:
        choices = [choice for choice in as_objects(event.get("choices")) if not choice.get("index")]
        choice = choices[0] if choices else {}
        reason = as_text(choice.get("finish_reason"))
        if reason:
            self._finish_reason, self.finished = reason, True
        if event.get("error") or event.get("object") == "error" or choice.get("error") or reason == "error":
            self.error = self.error or event
            return
        self._completion |= {key: value for key, value in event.items() if value and key != "obfuscation"}
        delta = without(as_object(choice.get("delta")), ("role",))
        self.started = self.started or self.finished or any(delta.values())
        self._message.merge(without(delta, ("content", "tool_calls")))
        content = delta.get("content")
        self._content += [content] if content and isinstance(content, str) else as_objects(content)
        for call in as_objects(delta.get("tool_calls")):
            self._draft_for(call).merge(without(call, ("index",)))

    def _draft_for(self, call: Json) -> Draft:
        index = as_count(call.get("index"))
        draft = self._open_calls.get(index)
        # Some servers give parallel calls one index, or none. Then a name under another id starts the next.
        is_named = as_object(call.get("function")).get("name")
        if draft is None or (is_named and call.get("id") and draft.get("id") not in (None, "", call["id"])):
            draft = self._open_calls[index] = Draft(_GROWING, {"type": "function"})
            self._calls.append(draft)
        return draft

    def body(self) -> Json:
        message = {"role": "assistant", "content": self._whole_content()} | self._message.value()
        if "reasoning_details" in message:
            message["reasoning_details"] = _join_fragments(as_objects(message["reasoning_details"]))
        if self._calls:
            message["tool_calls"] = [call.value() for call in self._calls]
        choice = {"index": 0, "message": message, "finish_reason": self._finish_reason}
        return self._completion | {"object": "chat.completion", "choices": [choice]}

    def _whole_content(self) -> str | list[Json] | None:
        texts = [piece for piece in self._content if isinstance(piece, str)]
        if len(texts) == len(self._content):
            return "".join(texts) or None
        blocks = [{"type": "text", "text": piece} if isinstance(piece, str) else piece for piece in self._content]
        return _join_fragments(blocks)


def _join_fragments(fragments: list[Json]) -> list[Json]:
    joined: list[Json] = []
    for (kind, _), run in groupby(fragments, lambda fragment: (fragment.get("type"), fragment.get("index"))):
        if kind not in _FRAGMENT_TYPES:
            joined += run
            continue
        draft = Draft(_GROWING_IN_BLOCKS)
        for fragment in run:
            draft.merge(fragment)
        joined.append(draft.value())
    return joined


def completion_frames(completion: Json, request: Json) -> Iterator[bytes]:
    chunk = {key: completion[key] for key in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
    message = completion["choices"][0]["message"]
    steps = [(message | {"content": ""}, None), ({"content": message["content"]}, None), ({}, "stop")]
    for delta, reason in steps:
        yield data_frame(chunk | {"choices": [{"index": 0, "delta": delta, "logprobs": None, "finish_reason": reason}]})
    if as_object(request.get("stream_options")).get("include_usage"):
        yield data_frame(chunk | {"choices": [], "usage": completion["usage"]})
    yield b"data: [DONE]\n\n"
