"""Recognise a transcript by its content and return it as a request body."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from onward.core.errors import InputError
from onward.core.jsontext import Json
from onward.transcripts import claude_code, pi
from onward.transcripts.record import Record
from onward.transcripts.recorded import Recorded
from onward.transcripts.request import from_messages, from_request, is_request
from onward.transcripts.source import read_records
from onward.wire.base import Wire
from onward.wire.detect import WIRES
from onward.wire.values import as_object

_LOG_FORMATS = (
    ("pi/OpenClaw JSONL", pi.recognises, pi.read),
    ("Claude Code JSONL", claude_code.recognises, claude_code.read),
)


class NoMessagesError(InputError):
    """A transcript is sound, but holds no conversation."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Transcript:
    """`body` is a request in the format of `wire`. `model` is the last one seen, and `notes` are for the user."""

    kind: str
    wire: Wire
    body: Json
    model: str | None
    notes: tuple[str, ...]
    recorded: tuple[Recorded, ...] = ()
    """One for each of the assistant's messages, if the file is a log."""


def read_transcript(path: Path) -> Transcript:
    """Raise `InputError`, with the place and the remedy, unless the file holds a conversation."""
    notes: list[str] = []
    try:
        return transcript_of(read_records(path, notes), notes)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def transcript_of(records: Sequence[Record], notes: list[str]) -> Transcript:
    transcript = _read(records, notes)
    _, history = transcript.wire.split(transcript.body)
    if not history:
        raise _no_messages(transcript.notes)
    return transcript


def _read(records: Sequence[Record], notes: list[str]) -> Transcript:
    if not records:
        raise _no_messages(notes)
    for kind, recognises, read_log in _LOG_FORMATS:
        if any("role" not in record.data and recognises(record.data) for record in records):
            history = read_log(records, notes)
            _note_unread_messages(records, notes)
            wire, body = WIRES["anthropic-messages"], {"messages": history.messages()}
            return Transcript(
                kind=kind,
                wire=wire,
                body=body,
                model=history.model,
                notes=tuple(notes),
                recorded=tuple(history.recorded),
            )
    if len(records) == 1 and is_request(records[0].data):
        form, (wire, body, model) = "request", from_request(records[0])
    else:
        form, (wire, body, model) = "message list", from_messages(records)
    return Transcript(kind=f"{wire.title} {form}", wire=wire, body=body, model=model, notes=tuple(notes))


def _note_unread_messages(records: Sequence[Record], notes: list[str]) -> None:
    """Logs gain new types of bookkeeping all the time. An unknown type matters only if it holds a message."""
    places = [
        record.place
        for record in records
        if record.data["type"] not in ("message", "user", "assistant")
        and "role" in as_object(record.data.get("message"))
    ]
    if places:
        notes.append(f"Messages in entries of unknown types were left out: {len(places):,}, from {places[0]}.")


def _no_messages(notes: Sequence[str]) -> NoMessagesError:
    return NoMessagesError(
        " ".join(["there are no messages to read.", *notes, "Name a file that holds a conversation."])
    )
