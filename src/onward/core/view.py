"""The view: what the model is sent, as a pure function of the log and the presented branch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice, takewhile
from math import inf
from typing import Protocol

from msgspec import Struct
from msgspec.structs import astuple, replace

from onward.core.briefing import briefing_of, is_briefed
from onward.core.entries import Pin, PinChange
from onward.core.frames import frame
from onward.core.jsontext import Json, to_text
from onward.core.ledger.gleanings import Gleaner
from onward.core.ledger.voice import user_voice
from onward.core.log import Branch, Log
from onward.core.message import Media, Message, Part, Role, text_part
from onward.core.state import State, applicable, pinned

ACKNOWLEDGEMENT = "Noted."
OPENING = "(The conversation begins.)"
WORKING = "Working on it."
UNKNOWN_OUTCOME = "No result was recorded for this call. Its outcome is unknown."


class Writer(Protocol):
    """What the view needs of a provider's format."""

    @property
    def results_follow_calls(self) -> bool: ...
    @property
    def starts_with_user(self) -> bool: ...
    def read(self, payload: Json) -> Message: ...
    def write(self, role: Role, parts: Sequence[Part]) -> list[Json]: ...
    def replace(self, message: Message, changes: Mapping[int, str | None]) -> Json: ...
    def text_block(self, text: str) -> Json: ...
    def marked_like(self, payload: Json, source: Json) -> Json: ...
    def unmarked(self, payload: Json) -> Json: ...
    def mend(self, payload: Json) -> Json | None: ...


class Audience(Struct, frozen=True, kw_only=True):
    """The format and the model that a view is written for."""

    writer: Writer
    binds_thinking: bool
    media_tokens: Callable[[Media], int]


class Shown(Struct, frozen=True, gc=False):
    """A message of the view. `position` is that of its source on the branch, or -1 for the checkpoint's opening."""

    position: int
    message: Message
    tokens: int


class Totals(Struct, frozen=True, gc=False):
    tokens: int = 0
    size_bytes: int = 0
    media: int = 0
    largest_tokens: int = 0


class _Mark(Struct, frozen=True, gc=False):
    position: int
    shown: int
    notes: int
    running: frozenset[str]
    totals: Totals


_Placed = tuple[int, Message]


class View:
    """Built round by round, so that `refresh` redoes only the end and gives what a new View would."""

    def __init__(
        self, log: Log, branch: Branch, audience: Audience, gleaner: Gleaner, state: State | None = None
    ) -> None:
        self.branch = branch
        self.gleaner = gleaner
        self.audience = audience
        self.state = state or State(applicable(log, branch), branch)
        self.shown: list[Shown] = []
        self.payloads: list[Json] = []
        self.totals = Totals()
        self.start = max(self.state.cut, branch.slid)
        self.briefing: list[Message] = []
        """The client's project instructions from before the cut, which open the view."""
        self.tail_sizes: dict[int, int] = {}
        """Kept for the planner, which asks many times."""
        self._log = log
        self._writer = audience.writer
        self._strips = audience.binds_thinking or self.state.thinking_refused
        folded = set(self.state.checkpoint.notes if self.state.checkpoint else ())
        self._notes = [note for note in self.state.notes if note.id not in folded]
        self._notes_shown = 0
        self._recalls = len(log.recalls)
        self._running: frozenset[str] = frozenset()
        self._marks: list[_Mark] = []
        self._open()
        self._build(self.start)

    def refresh(self, changed_from: int, audience: Audience) -> "View":
        """Return the view of the same branch object, whose messages from this position on have changed."""
        stale = audience != self.audience or applicable(self._log, self.branch) != self.state.directives
        recalls = self._log.recalls
        for anchor in filter(self.branch.holds, islice(reversed(recalls), len(recalls) - self._recalls)):
            changed_from = min(changed_from, self.branch.end_of(anchor) - 1)
        self._recalls = len(recalls)
        if stale or changed_from <= self.start or not self._marks:
            return View(self._log, self.branch, audience, self.gleaner)
        while self._marks[-1].position >= changed_from:
            self._marks.pop()
        position, shown, self._notes_shown, self._running, self.totals = astuple(self._marks.pop())
        del self.shown[shown:], self.payloads[shown:]
        self.tail_sizes = {}
        self._build(position)
        return self

    def closed_calls(self) -> int:
        results = (part for shown in self.shown for part in shown.message.all("result"))
        return sum(part.text.endswith(UNKNOWN_OUTCOME) for part in results)

    def slid_tokens(self, cut: int) -> int:
        """Count what the client has let go before `cut` and no checkpoint covers yet."""
        messages = self.branch.messages
        return sum(messages[position].text_tokens for position in range(self.state.cut, min(cut, self.start)))

    def _open(self) -> None:
        state, branch = self.state, self.branch
        first = max(state.floor, branch.slid)
        places = map(branch.end_of, filter(branch.holds, self._log.instructions))
        notes = [(end - 1, branch.messages[end - 1]) for end in places if first < end <= self.start]
        notes += [(p, m) for p, asides in branch.asides.items() if first <= p + 1 <= self.start for m in asides]
        kept = [m for _, m in sorted(notes, key=lambda placed: placed[0]) if m.payload and not m.has("result")]
        # A client that repeats an instruction needs it once, in its latest place.
        opening = list({to_text(m.payload): m for m in reversed(kept)}.values())[::-1]
        if state.checkpoint:
            opening[:0] = self._write("user", [text_part(state.checkpoint.text)])
            is_answered = self.start < len(branch) and branch.messages[self.start].role == "assistant"
            if not is_answered and opening[-1].role != "assistant":
                opening += self._write("assistant", [text_part(ACKNOWLEDGEMENT)])
        hidden = branch.messages[branch.slid : self.start]
        if is_briefed(hidden):
            self.briefing = self._write("user", [text_part(part.text) for part in briefing_of(hidden)])
        for message in self.briefing + opening:
            self._show(-1, message)

    def _build(self, start: int) -> None:
        messages = self.branch.messages
        while start < len(messages):
            middle = start
            while middle < len(messages) and messages[middle].role == "assistant":
                middle += 1
            end = middle
            while end < len(messages) and messages[end].role != "assistant":
                end += 1
            self._marks.append(_Mark(start, len(self.shown), self._notes_shown, self._running, self.totals))
            placed = self._round(start, middle, end)
            if not self.shown and placed and self._needs_opening(placed[0][1]):
                placed[:0] = [(start, message) for message in self._write("user", [text_part(OPENING)])]
            for position, message in placed:
                self._show(position, message)
            start = end
        for message in self.branch.transient:
            self._show(len(messages) - 1, message)

    def _needs_opening(self, first: Message) -> bool:
        return self._writer.starts_with_user and first.role == "assistant" and not first.attached

    def _round(self, start: int, middle: int, end: int) -> list[_Placed]:
        """Render an assistant's turn, `start` to `middle`, and what answers it, up to `end`."""
        said = list(self._edited(start, middle))
        while said and said[-1][1].parts and all(part.kind == "thinking" for part in said[-1][1].parts):
            said.pop()  # Reasoning is invalid without what it led to.
        calls = [part for _, message in said for part in message.all("call")]
        answers = self._paired(calls, list(self._answers(start, middle, end)), middle - 1)
        if calls and self._lost_pending_thinking(start, middle, end):
            # Only a turn without calls may lack its thinking, so the calls join their results as text.
            words = "\n".join(filter(None, (message.text for _, message in said))) or WORKING
            answers = [placed for each in said + answers for placed in self._as_text(each, "call", "result")]
            said = [(start, message) for message in self._write("assistant", [text_part(words)])]
        # While a server's own call waits, the answer may hold nothing but results.
        return said + (answers if any(call.caller for call in calls) else self._with_notes(answers, end))

    def _answers(self, start: int, middle: int, end: int) -> Iterator[_Placed]:
        for position in range(start, end):
            yield from self._edited(max(position, middle), position + 1)
            yield from ((position, aside) for aside in self.branch.asides.get(position, ()))

    def _edited(self, start: int, end: int) -> Iterator[_Placed]:
        for position in range(start, end):
            message = self.branch.messages[position]
            if not message.payload:
                continue
            changes: dict[int, str | None] = {}
            if edits := self.state.edits.get(self.branch.ids[position]):
                changes = {index: edits[key] for index, key, _ in editable_parts(message) if key in edits}
            if self._is_stripped(position):
                changes |= {
                    i: None for i, part in enumerate(message.parts) if part.kind == "thinking" and part.location
                }
            payload = self._writer.mend(self._writer.replace(message, changes) if changes else message.payload)
            if payload is not None and position < self.branch.restored:
                payload = self._writer.unmarked(payload)
            if payload is not None:
                yield position, message if payload is message.payload else self._writer.read(payload)

    def _is_stale(self, position: int) -> bool:
        return self.state.prefix_changed(position, self._log.nodes[self.branch.ids[position]].born)

    def _is_stripped(self, position: int) -> bool:
        parts = self.branch.messages[position].parts
        return self._strips and any(p.kind == "thinking" and p.location for p in parts) and self._is_stale(position)

    def _lost_pending_thinking(self, start: int, middle: int, end: int) -> bool:
        """Whether this round lacks its thinking and is pending, or was when the next reply was written."""
        return any(map(self._is_stripped, range(start, middle))) and (
            end == len(self.branch) or not self._is_stale(end)
        )

    def _paired(self, calls: list[Part], answers: list[_Placed], position: int) -> list[_Placed]:
        """Give every call a result, and turn any result that answers no open call into text."""
        unanswered = {call.call_id: call for call in calls}
        paired: list[_Placed] = []
        for placed in answers:
            results = placed[1].all("result")
            expected = [part for part in results if unanswered.pop(part.call_id, None) or part.call_id in self._running]
            paired += [placed] if len(expected) == len(results) else self._as_text(placed, "result", keep=expected)
        if self._writer.results_follow_calls and calls:
            paired.sort(key=lambda placed: not placed[1].has("result"))
        closing = [
            replace(call, kind="result", text=UNKNOWN_OUTCOME, is_error=True, location=None)
            for call in unanswered.values()
            if not call.is_running
        ]
        if not closing:
            return paired
        return [(position, message) for message in self._write("user", closing)] + paired

    def _as_text(self, placed: _Placed, *kinds: str, keep: Sequence[Part] = ()) -> list[_Placed]:
        position, message = placed
        if message.role == "system":
            return [placed]
        parts: list[Part] = list(keep)
        for part in message.parts:
            if any(part is kept for kept in keep):
                continue
            if part.kind in kinds:
                parts.append(text_part(frame(f"tool-{part.kind}", part.text, tool=part.tool, call=part.call_id)))
                parts += [Part(kind="media", media=(item,)) for item in part.media]
            elif part.kind == "opaque":
                parts.append(text_part(frame("context", part.text, source=message.role)))
            elif message.role == "user":
                parts.append(part)
        payloads = self._writer.write("user", parts)
        payloads[-1:] = [self._writer.marked_like(payload, message.payload) for payload in payloads[-1:]]
        return [(position, self._writer.read(payload)) for payload in payloads]

    def _with_notes(self, answers: list[_Placed], end: int) -> list[_Placed]:
        """Attach a recall to its message, and each pin to the first message that came after it, behind any results."""
        recalls, ids = self._log.recalls, self.branch.ids
        if self._notes_shown == len(self._notes) and not any(ids[position] in recalls for position, _ in answers):
            return answers
        last_result = max((index for index, (_, m) in enumerate(answers) if m.has("result")), default=0)
        last = max((index for index, (_, m) in enumerate(answers) if m.role == "user"), default=0)
        noted: list[_Placed] = []
        recalled: set[int] = set()
        for index, (position, message) in enumerate(answers):
            texts = []
            if index >= last_result and message.role == "user":
                sent_at = max(ids[position], self._sent_at(end)) if index == last else ids[position]
                texts = list(map(_note_text, self._due_notes(ids[position], sent_at)))
                # A question that is asked again after a reset must not bring back what it had recalled.
                is_due = ids[position] in recalls and recalls[ids[position]].id > self.state.notes_from
                if is_due and position not in recalled and user_voice(message):
                    recalled.add(position)
                    texts.insert(0, recalls[ids[position]].text)
            noted += [(position, each) for each in (self._annotated(message, "\n".join(texts)) if texts else [message])]
        return noted

    def _sent_at(self, end: int) -> float:
        """Return the length of the log when the messages up to `end` were last sent, as for a regenerated reply."""
        return self._log.nodes[self.branch.ids[end]].born if end < len(self.branch) else inf

    def _due_notes(self, message_id: int, sent_at: float) -> list[PinChange]:
        """Take the next notes that this message is to carry, less any pin that the model need never see."""

        def is_due(note: PinChange) -> bool:
            return note.anchor <= message_id if note.at_anchor else note.id <= sent_at

        if not (due := list(takewhile(is_due, self._notes[self._notes_shown :]))):
            return []
        self._notes_shown += len(due)
        earlier = self.state.notes[: self.state.notes.index(due[0])]
        known = {*pinned(earlier), *pinned([*earlier, *due])}
        return [note for note in due if note.text in known]

    def _annotated(self, message: Message, text: str) -> list[Message]:
        """Put the text first, in the same words whether a client sends this message as a string or as blocks."""
        content = message.payload.get("content")
        if message.text.startswith(text):
            return [message]
        if message.has("result") or not content:
            return [message, *self._write("user", [text_part(text)])]
        # In the same message, since some chat templates refuse two from the user in a row.
        if isinstance(content, str):
            content = f"{text}\n\n{content}"
        elif isinstance(content[0].get("text"), str):
            content = [content[0] | {"text": f"{text}\n\n{content[0]['text']}"}, *content[1:]]
        else:
            content = [self._writer.text_block(text), *content]
        return [self._writer.read({**message.payload, "content": content})]

    def _write(self, role: Role, parts: Sequence[Part]) -> list[Message]:
        return [self._writer.read(payload) for payload in self._writer.write(role, parts)]

    def _show(self, position: int, message: Message) -> None:
        for part in message.parts:
            if part.call_id and part.is_running != (part.call_id in self._running):
                self._running ^= {part.call_id}
        media = message.media
        tokens = message.text_tokens + sum(map(self.audience.media_tokens, media))
        self.shown.append(Shown(position, message, tokens))
        self.payloads.append(message.payload)
        before = self.totals
        self.totals = Totals(
            before.tokens + tokens,
            before.size_bytes + message.size_bytes,
            before.media + len(media),
            max(before.largest_tokens, tokens),
        )


def editable_parts(message: Message) -> Iterator[tuple[int, tuple[str, int], Part]]:
    """Yield each replaceable part's index and its key, which holds even if a client drops the thinking before it."""
    counts = {"result": 0, "call": 0, "media": 0}
    for index, part in enumerate(message.parts):
        if part.kind in counts and part.location:
            yield index, (part.kind, counts[part.kind]), part
            counts[part.kind] += 1


def _note_text(note: PinChange) -> str:
    return frame("pin", note.text, status="pinned by the user" if isinstance(note, Pin) else "unpinned by the user")
