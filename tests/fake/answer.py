"""A scripted reply, fitted to the request it answers."""

import json
from dataclasses import dataclass
from uuid import uuid4

from .script import Call
from .tokens import cut_to_tokens, text_tokens


@dataclass
class Answer:
    call: Call
    request: dict
    server: str
    blocks: list
    dropped: list
    text: str = ""
    thinking: str | None = None
    calls: tuple = ()
    stop: str | None = None  # Those of `Say`, or "window".

    def fill(self, say, room, stop_when_full):
        self.text, self.thinking, self.calls, self.stop = say.text, say.thinking, say.calls, say.stop
        if room is not None and self.output_tokens > room:
            self.thinking = self.thinking and cut_to_tokens(self.thinking, room)
            self.text = cut_to_tokens(self.text, room - self.thinking_tokens)
            self.calls, self.stop = (), stop_when_full

    @property
    def thinking_tokens(self):
        return text_tokens(self.thinking or "")

    @property
    def output_tokens(self):
        calls = sum(text_tokens(f"{name} {json.dumps(arguments)}") for name, arguments in self.calls)
        return self.thinking_tokens + text_tokens(self.text) + calls


def new_id():
    return uuid4().hex[:24]


def pieces(text):
    """A few deltas, so that a reader has to join them."""
    size = len(text) // 3 + 1
    return [text[start : start + size] for start in range(0, len(text), size)]


def sse(data, named=True):
    name = f"event: {data['type']}\n" if named else ""
    return f"{name}data: {json.dumps(data)}\n\n".encode()
