"""What a session's owner can change by hand. Each function belongs in a step."""

from msgspec.structs import replace

from onward.core.entries import Checkpoint, Pin, Prune, Reset, Undo, Unpin
from onward.core.errors import InputError
from onward.core.state import is_session_note
from onward.core.tokens import estimate_tokens
from onward.engine.measure import Reading
from onward.history.journal import Journal

_UNDOABLE = {Checkpoint: "compaction", Prune: "pruning", Reset: "reset"}


def pin(journal: Journal, reading: Reading, text: str, *, deferred: bool) -> str:
    """Check a pin and, unless it is `deferred` to the next message, log it. Return its text."""
    if not (isinstance(text, str) and (text := text.strip())):
        raise InputError("A pin needs some text.")
    tokens, most = sum(map(estimate_tokens, {*reading.pins, text})), reading.budget.share_tokens // 2
    if tokens > most:
        raise InputError(
            f"Pins would take {reading.scale.part(tokens):,} tokens, and this window allows them "
            f"{reading.scale.part(most):,}. Shorten this one or unpin another."
        )
    latest = next((note for note in reversed(reading.view.state.notes) if note.text == text), None)
    if not deferred and not (text in reading.pins and isinstance(latest, Pin) and is_session_note(latest)):
        journal.append(Pin(anchor=0, text=text))
    return text


def unpin(journal: Journal, reading: Reading, text: str | None, *, deferred: bool) -> str:
    """Remove the pin with this text, or the latest one, and return its text."""
    found = [each for each in reading.pins if text is None or each == text.strip()]
    if not found:
        raise InputError(f"There is no such pin. Pinned now: {'; '.join(reading.pins) or 'nothing'}.")
    if not deferred:
        journal.append(Unpin(anchor=0, text=found[-1]))
    return found[-1]


def undo(journal: Journal, reading: Reading) -> str | None:
    """Take back the latest rewrite and say what it was, or return None if there is none."""
    for rewrite in reversed(reading.view.state.rewrites):
        if name := _UNDOABLE.get(type(rewrite)):
            journal.append(Undo(anchor=rewrite.anchor, target=rewrite.id))
            return "timed reset" if isinstance(rewrite, Reset) and rewrite.timer else name
    return None


def reset_session(journal: Journal, reading: Reading, rival_heads: list[int]) -> None:
    """Hide everything so far, also on the other lines with which the client may go on."""
    made = journal.append(Reset(anchor=reading.view.branch.head, of_session=True))
    for head in rival_heads:
        journal.append(Reset(anchor=head, of_session=True, origin=made.id))


def reset_branch(journal: Journal, reading: Reading) -> None:
    """Hide everything so far, for a command whose answer will come back in the client's history."""
    for note in reading.view.branch.pending:
        # No message will take up a pin made just before a reset, and an undo must bring it back.
        journal.append(replace(note, at_anchor=False, origin=0))
    journal.append(Reset(anchor=reading.view.branch.head))
