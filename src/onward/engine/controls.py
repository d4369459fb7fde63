"""What a session's owner can do to it by hand, through any door."""

from onward.core.entries import Checkpoint, Pin, Prune, Reset, Undo, Unpin
from onward.core.errors import InputError
from onward.core.frames import position_of
from onward.core.jsontext import Json
from onward.core.tokens import estimate_tokens
from onward.engine import reports
from onward.engine.compactor import Compaction
from onward.engine.engine import Engine
from onward.engine.meter import Reading
from onward.engine.reports import Report, Status

_UNDOABLE = {Checkpoint: "compaction", Prune: "pruning", Reset: "reset"}


async def compact(engine: Engine, ask: Compaction) -> Report:
    report = await engine.compactor.compact(ask)
    if report.compacted and not ask.dry_run:
        engine.publish(engine.meter.read())
    return report


def status(engine: Engine) -> Status:
    reading, conversation = _current(engine), engine.conversation
    preparing = engine.housekeeper.job(reading.view) is not None
    return reports.status(conversation.key, reading, conversation.log, engine.warnings, preparing=preparing)


def pin(engine: Engine, text: str, *, deferred: bool = False) -> str:
    """Check a pin and, unless it is `deferred` to the next message, log it. Return its text."""
    reading, text = _current(engine), text.strip() if isinstance(text, str) else ""
    if not text:
        raise InputError("A pin needs some text.")
    tokens, most = sum(map(estimate_tokens, {*reading.pins, text})), reading.budget.share // 2
    if tokens > most:
        raise InputError(
            f"Pins would take {reading.scale.part(tokens):,} tokens, and this window allows them "
            f"{reading.scale.part(most):,}. Shorten this one or unpin another."
        )
    if not deferred and text not in reading.pins:
        engine.conversation.append(Pin(anchor=_last_question(reading), text=text))
    return text


def unpin(engine: Engine, text: str | None, *, deferred: bool = False) -> str:
    """Remove the pin with this text, or the latest one, and return its text."""
    reading = _current(engine)
    found = [each for each in reading.pins if text is None or each == text.strip()]
    if not found:
        raise InputError(f"There is no such pin. Pinned now: {'; '.join(reading.pins) or 'nothing'}.")
    if not deferred:
        anchor = max([_last_question(reading), *(note.anchor for note in reading.view.state.notes)])
        engine.conversation.append(Unpin(anchor=anchor, text=found[-1]))
    return found[-1]


def undo(engine: Engine) -> str | None:
    """Take back the latest rewrite and say what it was, or return None if there is none."""
    for rewrite in reversed(_current(engine).view.state.rewrites):
        if name := _UNDOABLE.get(type(rewrite)):
            engine.conversation.append(Undo(anchor=rewrite.anchor, target=rewrite.id))
            engine.publish(engine.meter.read())
            return name
    return None


def reset(engine: Engine) -> None:
    engine.conversation.append(Reset(anchor=_current(engine).view.branch.head))
    engine.publish(engine.meter.read())


def expand(engine: Engine, handle: str) -> Json:
    """Return a message of the current branch, as it was received."""
    position, ids = position_of(handle), engine.conversation.branch.ids
    if position is None or position >= len(ids):
        raise InputError(f'This conversation has no message "{handle}". Handles look like m12.')
    return engine.conversation.original(ids[position])


def _current(engine: Engine) -> Reading:
    engine.conversation.catch_up()
    return engine.meter.read()


def _last_question(reading: Reading) -> int:
    """Anchor before the last reply, so that regenerating it keeps the pin."""
    branch = reading.view.branch
    asked = (i for i in range(len(branch) - 1, -1, -1) if branch.messages[i].role != "assistant")
    position = max(next(asked, -1), reading.view.state.floor - 1)
    return branch.ids[position] if position >= 0 else 0
