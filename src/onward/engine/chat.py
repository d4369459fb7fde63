"""Running the commands that a user types into the chat."""

from msgspec.structs import replace

from onward.core.commands import (
    ANSWER_PREFIX,
    PINNED,
    STARTED_AFRESH,
    UNDONE,
    UNPINNED,
    Command,
    command_in,
    without_command,
)
from onward.core.entries import Answered
from onward.core.errors import InputError, SummaryError
from onward.core.matching.runs import durable_length
from onward.engine import controls, phrasing, reports
from onward.engine.compactor import Compaction
from onward.engine.engine import Engine
from onward.engine.thread import read_message
from onward.engine.turn import Request

_TRAILING_MESSAGES = 8
_CHANGES = ("compact", "new", "reset", "undo", "pin", "unpin")


async def answer_request(engine: Engine, request: Request) -> str | None:
    """Run the command that is the request's newest durable user text, if it is one, and return the whole answer."""
    history, wire = request.history, request.wire
    first = max(len(history) - _TRAILING_MESSAGES, 0)
    latest = [read_message(wire, history[index], index) for index in range(first, len(history))]
    spoken = [index for index in range(durable_length(latest)) if latest[index].role != "system"]
    if not spoken or (command := command_in(latest[spoken[-1]])) is None:
        return None
    rest = [*history[: first + spoken[-1]], *(each.payload for each in without_command(latest[spoken[-1]], wire))]
    conversation = engine.conversation
    await engine.meet(request)
    if rest or conversation.is_new:
        engine.present(replace(request, history=rest))
    else:
        engine.follow_main(request.client)

    # A retry is the same text at the same place in the same history.
    asked = Answered(anchor=conversation.branch.head, place=len(rest), command=" ".join(command), answer="")
    last = conversation.log.answered
    if rest and last and replace(last, id=0, at=0.0, answer="") == asked:
        return last.answer
    text, succeeded = await run(engine, command, in_history=bool(rest))
    answer = f"{ANSWER_PREFIX}{conversation.key}\n\n{text}"
    if succeeded and command.name in _CHANGES:
        conversation.append(replace(asked, answer=answer))
    return answer


async def run(engine: Engine, command: Command, *, in_history: bool = False) -> tuple[str, bool]:
    """Return a command's answer, and whether it succeeded.

    `in_history` says that the answer will come back in the client's history. A pin then takes effect from there,
    on that branch alone.
    """
    try:
        return await _run(engine, command, in_history), True
    except (InputError, SummaryError) as error:
        return f"/{command.name} failed. {error}", False


async def _run(engine: Engine, command: Command, in_history: bool) -> str:
    match command.name:
        case "compact":
            return phrasing.compaction(await controls.compact(engine, Compaction(focus=command.argument)))
        case "status":
            return phrasing.status(controls.status(engine))
        case "usage":
            return phrasing.spending(*reports.spending(engine.conversation.log))
        case "context":
            return _context(engine, command.argument.lower() or "list")
        case "pin":
            return PINNED + controls.pin(engine, command.argument, deferred=in_history)
        case "unpin":
            return UNPINNED + controls.unpin(engine, command.argument or None, deferred=in_history)
        case "undo":
            undone = controls.undo(engine)
            size = f"The context is now about {engine.meter.read().tokens:,} tokens."
            return f"{UNDONE.format(undone)} {size}" if undone else "There is nothing to undo."
    controls.reset(engine)
    return f"{STARTED_AFRESH} The model no longer sees the messages and pins above; /undo brings them back."


def _context(engine: Engine, form: str) -> str:
    reading = engine.meter.read()
    if form == "summary":
        checkpoint = reading.view.state.checkpoint
        return phrasing.verbatim(checkpoint.text) if checkpoint else "Nothing has been compacted yet."
    if form not in ("list", "detail"):
        raise InputError("Use /context list, /context detail or /context summary.")
    filled = reports.breakdown(reading)
    table = phrasing.verbatim("\n".join(phrasing.breakdown(filled, detail=form == "detail")))
    return "\n\n".join(filter(None, [table, filled.advice]))
