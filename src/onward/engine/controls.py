"""What a session's owner can do to it by hand, through any door."""

import asyncio

from msgspec.structs import replace

from onward.core.amounts import counted
from onward.core.entries import Checkpoint, Pin, Prune, Reset, Undo, Unpin
from onward.core.errors import InputError
from onward.core.frames import position_of
from onward.core.jsontext import Json
from onward.core.state import is_session_note
from onward.core.tokens import estimate_tokens
from onward.engine import reports
from onward.engine.engine import Engine
from onward.engine.manual import Compaction
from onward.engine.measure import Reading
from onward.engine.reports import Breakdown, Report, Status

_FLUSH_WAIT_SECONDS = 15
_UNDOABLE = {Checkpoint: "compaction", Prune: "pruning", Reset: "reset"}


async def compact(engine: Engine, ask: Compaction) -> Report:
    report = await engine.manual.compact(ask)
    if report.compacted and not ask.dry_run:
        engine.publish(engine.meter.read())
    return report


def status(engine: Engine) -> Status:
    reading, conversation = current(engine), engine.conversation
    preparing = engine.housekeeper.job(reading.view) is not None
    state = reports.status(conversation.key, reading, conversation.log, engine.warnings, preparing=preparing)
    return replace(state, workspace=str(engine.memory.workspace.folder)) if engine.memory.workspace else state


def pin(engine: Engine, text: str, *, deferred: bool = False) -> str:
    """Check a pin and, unless it is `deferred` to the next message, log it. Return its text."""
    reading, text = current(engine), text.strip() if isinstance(text, str) else ""
    if not text:
        raise InputError("A pin needs some text.")
    tokens, most = sum(map(estimate_tokens, {*reading.pins, text})), reading.budget.share_tokens // 2
    if tokens > most:
        raise InputError(
            f"Pins would take {reading.scale.part(tokens):,} tokens, and this window allows them "
            f"{reading.scale.part(most):,}. Shorten this one or unpin another."
        )
    latest = next((note for note in reversed(reading.view.state.notes) if note.text == text), None)
    if not deferred and not (text in reading.pins and isinstance(latest, Pin) and is_session_note(latest)):
        engine.conversation.append(Pin(anchor=0, text=text))
    return text


def unpin(engine: Engine, text: str | None, *, deferred: bool = False) -> str:
    """Remove the pin with this text, or the latest one, and return its text."""
    reading = current(engine)
    found = [each for each in reading.pins if text is None or each == text.strip()]
    if not found:
        raise InputError(f"There is no such pin. Pinned now: {'; '.join(reading.pins) or 'nothing'}.")
    if not deferred:
        engine.conversation.append(Unpin(anchor=0, text=found[-1]))
    return found[-1]


def undo(engine: Engine) -> str | None:
    """Take back the latest rewrite and say what it was, or return None if there is none."""
    for rewrite in reversed(current(engine).view.state.rewrites):
        if name := _UNDOABLE.get(type(rewrite)):
            engine.conversation.append(Undo(anchor=rewrite.anchor, target=rewrite.id))
            engine.publish(engine.meter.read())
            return "timed reset" if isinstance(rewrite, Reset) and rewrite.timer else name
    return None


async def reset(engine: Engine, *, patient: bool = False, in_history: bool = False) -> str:
    """Hide everything so far, and say what became of its flush. Only if `patient` is a slow one waited for."""
    reading = current(engine)
    head = reading.view.branch.head
    for note in reading.view.branch.pending if in_history else ():
        # No message will take up a pin made just before a reset, and an undo must bring it back.
        engine.conversation.append(replace(note, at_anchor=False, origin=0))
    made = engine.conversation.append(Reset(anchor=head, of_session=not in_history))
    for rival in () if in_history else engine.conversation.rival_heads:
        engine.conversation.append(Reset(anchor=rival, of_session=True, origin=made.id))
    job = engine.flushing.flush(reading, asked=True)
    engine.publish(engine.meter.read())
    if job is None:
        return ""
    # On a server with one slot, the next message would wait for the flush anyway.
    await asyncio.wait([job], timeout=None if patient or reading.limits.one_slot else _FLUSH_WAIT_SECONDS)
    if not job.done() or job.cancelled():
        return "Notes on them are still being written."
    return str(job.exception() or f"Saved {counted(job.result(), 'new note')} to the workspace.")


async def flush(engine: Engine) -> int:
    """Flush whatever has not been, and return the number of new notes."""
    require_flush(engine)
    job = engine.flushing.flush(current(engine), asked=True)
    return await asyncio.shield(job) if job else 0


def require_flush(engine: Engine) -> None:
    if not engine.memory.flushes:
        raise InputError("This agent has no memory flush. Give it a workspace, and leave memoryFlush.enabled on.")


async def recall(engine: Engine, query: str) -> str:
    engine.conversation.catch_up()
    return await engine.recaller.search(query)


def context(engine: Engine) -> Breakdown:
    return reports.breakdown(current(engine), engine.settings)


def expand(engine: Engine, handle: str) -> Json:
    """Return a message of the current branch, as it was received."""
    position, ids = position_of(handle), engine.conversation.branch.ids
    if position is None or position >= len(ids):
        raise InputError(f'This conversation has no message "{handle}". Handles look like m12.')
    return engine.conversation.original(ids[position])


def current(engine: Engine) -> Reading:
    engine.conversation.catch_up()
    return engine.meter.read()
