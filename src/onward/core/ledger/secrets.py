"""The credentials that a conversation's tools printed, and taking them out of whatever repeats them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from urllib.parse import unquote

from onward.core.credentials import REDACTED, Span, credential_spans, unescaped
from onward.core.ledger.voice import user_voice, wrapped_text
from onward.core.message import Message

_RUN = re.compile(r"[A-Za-z0-9]+|[^\x00-\x7f]")
_SHORTEST_VALUE, _LONGEST_VALUE = 4, 500
"""A longer value is known by its structure wherever it appears."""


class Secrets:
    """A value that the user typed is the user's word, and stays even where a tool printed it too."""

    def __init__(self, messages: Iterable[Message] = ()) -> None:
        self._values: set[str] = set()
        self._shapes: dict[str, set[tuple[int, int]]] = {}
        """For the longest run of letters and digits in a value: its offset there, and the value's length."""
        self._typed: list[str] = []
        self._typed_words: set[str] = set()
        self._folded = 0
        """How many of the typed texts are in `_typed_words`."""
        self.read(messages)

    def read(self, messages: Iterable[Message]) -> None:
        for message in messages:
            texts = [part.text for part in message.parts if part.kind in ("call", "result", "opaque")]
            if message.role == "user" and message.has("text"):
                self._typed.append(user_voice(message))
                texts.append(wrapped_text(message))
            for text in filter(None, texts):
                self._learn(_values_in(unescaped(text)))

    def add(self, other: "Secrets") -> None:
        self._learn(other._values)
        self._typed += other._typed

    def redacted(self, text: str, *, only_known: bool = False) -> str:
        """Replace these credentials and, unless `only_known`, whatever else has the structure of one."""
        plain = unescaped(text)
        spans = [*self._known_spans(plain), *(() if only_known else credential_spans(plain, guesses=False))]
        pieces, done = [], 0
        for start, end in sorted(spans):
            if not self._is_typed(text[start:end]):
                pieces += [text[done:start], REDACTED] if start >= done else []
                done = max(done, end)
        return "".join([*pieces, text[done:]])

    def _learn(self, values: Iterable[str]) -> None:
        for value in values:
            if run := max(_RUN.finditer(value), key=lambda match: len(match[0]), default=None):
                self._values.add(value)
                self._shapes.setdefault(run[0], set()).add((run.start(), len(value)))

    def _known_spans(self, text: str) -> Iterator[Span]:
        if not self._shapes or self._shapes.keys().isdisjoint(_RUN.findall(text)):
            return
        for run in _RUN.finditer(text):
            for offset, length in self._shapes.get(run[0], ()):
                start = run.start() - offset
                if text[start : start + length] in self._values:
                    yield start, start + length

    def _is_typed(self, value: str) -> bool:
        """The user's messages are searched only for a value whose every piece is among their words."""
        for text in self._typed[self._folded :]:
            self._typed_words.update(_RUN.findall(text))
        self._folded = len(self._typed)
        if value not in self._typed_words and self._typed_words.issuperset(_RUN.findall(value)):
            self._typed_words.update(value for text in self._typed if value in text)
        return value in self._typed_words


def _values_in(text: str) -> Iterator[str]:
    """A word that the text also uses openly, as in postgres://postgres:postgres@db, is no secret elsewhere."""
    found = Counter(text[start:end] for start, end in set(credential_spans(text, guesses=True)))
    uses = Counter(_RUN.findall(text) if any(map(str.isalpha, found)) else ())
    for value, count in found.items():
        is_open = value.isalpha() and value.islower() and uses[value] > count
        if _SHORTEST_VALUE <= len(value) <= _LONGEST_VALUE and not is_open:
            yield from {value, unquote(value)}
