"""Reading and searching the messages of stored sessions, on any branch and whether or not they are in the context."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Generator, Iterable

from msgspec import Struct

from onward.core.errors import InputError
from onward.core.frames import handle, position_of
from onward.core.jsontext import Json
from onward.core.log import Branch, Log
from onward.core.script import Piece, pieces_of
from onward.store import Store
from onward.store.sessions import StoredSession
from onward.store.transfer import read_messages
from onward.wire.detect import wire_named

_SNIPPET_MARGIN_CHARACTERS = 50


class Original(Struct, frozen=True, kw_only=True):
    handle: str
    at: float
    passages: list[Piece]
    payload: Json


class TextHit(Struct, frozen=True, kw_only=True):
    key: str
    handle: str
    speaker: str
    at: float
    snippet: str


class Originals:
    """One session's messages. Off the main line a position is ambiguous, so a handle adds the entry's id: `m12@57`."""

    def __init__(self, store: Store, session: StoredSession) -> None:
        self._store, self._session = store, session
        self._log = log = Log()
        log.extend(store.entries(session.id, 0))
        root = (store.main_line(session.id) or {}).get("root", 0)
        self._main = Branch(log.lineage(log.heads.get(root, 0)))

    @property
    def main_length(self) -> int:
        return len(self._main)

    def latest(self, count: int) -> list[Original]:
        return [self.read(node) for node in self._main.ids[max(len(self._main) - count, 0) :]]

    def find(self, name: str) -> Original:
        place, _, entry = name.strip(" []").partition("@")
        line = self._main.ids
        if entry:
            line = self._log.lineage(int(entry)) if entry.isdecimal() and int(entry[:20]) in self._log.nodes else []
        if (position := position_of(place)) is not None and position < len(line):
            return self.read(line[position])
        raise InputError(
            f'{self._session.key} has no message "{name}". Handles look like m12, '
            f"and its main line has {len(self._main):,} messages."
        )

    def read(self, node: int) -> Original:
        entry, payload = self._log.nodes[node], self._store.payload(self._session.id, node)
        passages = pieces_of(wire_named(entry.api).read(payload))
        return Original(handle=self._handle(node), at=entry.at, passages=passages, payload=payload)

    def _handle(self, node: int) -> str:
        if self._main.holds(node):
            return handle(self._main.end_of(node) - 1)
        return f"{handle(len(self._log.lineage(node)) - 1)}@{node}"


def search(store: Store, sessions: Iterable[StoredSession], query: str) -> Generator[TextHit]:
    """Yield the messages that contain this text, holding only one in memory at a time."""
    if not query.strip():
        raise InputError("The query is empty. Give the text to look for.")
    wanted = _fold(query)
    # JSON leaves a word as it is, unless a model wrote \u escapes, so most messages need not be parsed.
    word = max(re.findall(r"\w+", wanted), key=len, default="")
    for session in sessions:
        originals = None
        for node, text in read_messages(store, session.id):
            if "\\u" in text or word in _fold(text):
                originals = originals or Originals(store, session)
                if hit := _first_hit(session.key, originals.read(node), wanted):
                    yield hit


def _first_hit(key: str, original: Original, wanted: str) -> TextHit | None:
    for passage in original.passages:
        if (offset := _fold(passage.text).find(wanted)) >= 0:
            snippet = _snippet(passage.text, offset, len(wanted))
            return TextHit(key=key, handle=original.handle, speaker=passage.speaker, at=original.at, snippet=snippet)
    return None


def _snippet(text: str, folded_offset: int, length: int) -> str:
    # Folding changes lengths, as from ß to ss, so the offset is traced back to the text as it was written.
    offset = bisect_right(range(len(text)), folded_offset, key=lambda end: len(_fold(text[: end + 1])))
    start, end = max(offset - _SNIPPET_MARGIN_CHARACTERS, 0), offset + length + _SNIPPET_MARGIN_CHARACTERS
    return "..." * (start > 0) + " ".join(text[start:end].split()) + "..." * (end < len(text))


def _fold(text: str) -> str:
    """Also treat the Turkish dotted and dotless i as one letter, which casefold alone does not."""
    return unicodedata.normalize("NFC", text.casefold()).replace("i\u0307", "i").replace("ı", "i")
