"""Running the commands that a user types into the chat."""

from hashlib import blake2b
from typing import NamedTuple

from msgspec.structs import replace

from onward.core.commands import HELP, Command, Effect, without_command, write_answer
from onward.core.entries import Answered
from onward.core.errors import InputError, SummaryError
from onward.core.jsontext import to_bytes
from onward.core.matching.likeness import gist
from onward.core.matching.runs import newest_command
from onward.engine import controls, reports
from onward.engine.engine import Engine
from onward.engine.manual import Compaction
from onward.engine.turn import Request
from onward.history.incoming import read_message
from onward.session import report_text as phrasing

TRAILING_MESSAGES = 8
_CHANGES = ("compact", "new", "reset", "undo", "pin", "unpin")


class Outcome(NamedTuple):
    text: str
    effect: Effect = ""
    succeeded: bool = True


async def answer_request(engine: Engine, request: Request) -> str | None:
    """Run the command that is the request's newest durable user text, if it is one, and return the whole answer."""
    history, wire = request.history, request.wire
    first = max(len(history) - TRAILING_MESSAGES, 0)
    latest = [read_message(wire, history[index], index) for index in range(first, len(history))]
    if (found := newest_command(latest)) is None:
        return None
    index, command = found
    rest = [*history[: first + index], *(each.payload for each in without_command(latest[index], wire))]
    conversation = engine.conversation
    await engine.meet(request)
    if rest or conversation.main.is_new:
        await engine.take_in(replace(request, history=rest))
    else:
        engine.follow_main(request)

    # A retry is the same text at the same place in the same history.
    place = blake2b(to_bytes([len(rest), *map(gist, latest[:index])]), digest_size=8).hexdigest()
    asked = Answered(anchor=conversation.branch.head, place=place, command=" ".join(command), answer="")
    last = next(reversed(conversation.log.commands), None)
    if rest and last and replace(last, id=0, at=0.0, answer="") == asked:
        return last.answer
    outcome = await run(engine, command, in_history=bool(rest))
    answer = write_answer(conversation.key, outcome.effect, outcome.text)
    if outcome.succeeded and command.name in _CHANGES:
        conversation.append(replace(asked, answer=answer))
    return answer


async def run(engine: Engine, command: Command, *, in_history: bool = False) -> Outcome:
    """`in_history` says that the answer will come back in the client's history.

    A pin then takes effect from there, on that branch alone.
    """
    try:
        return await _run(engine, command, in_history)
    except (InputError, SummaryError) as error:
        return Outcome(f"/{command.name} failed. {error}", succeeded=False)


async def _run(engine: Engine, command: Command, in_history: bool) -> Outcome:
    match command.name:
        case "compact":
            return Outcome(phrasing.compaction(await controls.compact(engine, Compaction(focus=command.argument))))
        case "help":
            return Outcome(HELP)
        case "status":
            return Outcome(phrasing.status(controls.status(engine)))
        case "usage":
            return Outcome(phrasing.bill(reports.bill(engine.conversation.log, controls.current(engine))))
        case "context":
            return Outcome(_context(engine, command.argument.lower() or "list"))
        case "recall":
            found = await controls.recall(engine, command.argument)
            return Outcome(phrasing.verbatim(found) if found else "Nothing that has left the context matches that.")
        case "pin":
            return Outcome(controls.pin(engine, command.argument, deferred=in_history), "pinned")
        case "unpin":
            return Outcome(controls.unpin(engine, command.argument or None, deferred=in_history), "unpinned")
        case "undo":
            if not (undone := controls.undo(engine)):
                return Outcome("There is nothing to undo.")
            text = f"The last {undone} was undone. The context is now about {engine.meter.read().tokens:,} tokens."
            return Outcome(text, "reset undone" if undone == "reset" else "")
        case "new" | "reset":
            hidden = "The model no longer sees the messages and pins above. /undo brings them back."
            return Outcome(f"{hidden} {await controls.reset(engine, in_history=in_history)}".strip(), "reset")
    raise InputError("There is no such command.")


def _context(engine: Engine, form: str) -> str:
    if form == "summary":
        checkpoint = engine.meter.read().view.state.checkpoint
        return phrasing.verbatim(checkpoint.text) if checkpoint else "Nothing has been compacted yet."
    if form not in ("list", "detail"):
        raise InputError("Use /context list, /context detail or /context summary.")
    filled = controls.context(engine)
    table = phrasing.verbatim("\n".join(phrasing.breakdown(filled, detail=form == "detail")))
    return "\n\n".join(filter(None, [table, filled.advice]))
