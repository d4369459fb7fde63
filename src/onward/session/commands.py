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
from onward.engine.compaction import Compaction
from onward.engine.engine import Engine
from onward.engine.scope import Scope
from onward.history.incoming import read_message
from onward.history.request import Request
from onward.session import report_text

TRAILING_MESSAGES = 8
_CHANGES = ("compact", "new", "reset", "undo", "pin", "unpin")


class Outcome(NamedTuple):
    text: str
    effect: Effect = ""
    succeeded: bool = True


class Answer(NamedTuple):
    text: str
    context_tokens: int


async def answer_request(engine: Engine, request: Request) -> Answer | None:
    """Run the command that is the request's newest durable user text, if it is one, and return the whole answer."""
    history, wire = request.history, request.wire
    first = max(len(history) - TRAILING_MESSAGES, 0)
    latest = [read_message(wire, history[index], index) for index in range(first, len(history))]
    if (found := newest_command(latest)) is None:
        return None
    index, command = found
    rest = [*history[: first + index], *(each.payload for each in without_command(latest[index], wire))]
    scope = await engine.present(replace(request, history=rest))
    head, last = await engine.history(lambda each: (each.reading.view.branch.head, each.log.commands[-1:]), scope)

    # A retry is the same text at the same place in the same history.
    place = blake2b(to_bytes([len(rest), *map(gist, latest[:index])]), digest_size=8).hexdigest()
    asked, change = Answered(anchor=head, place=place, command=" ".join(command), answer=""), None
    if rest and last and replace(last[0], id=0, at=0.0, answer="") == asked:
        text = last[0].answer
    else:
        outcome = await run(engine, command, scope, in_history=bool(rest))
        text = write_answer(engine.key, outcome.effect, outcome.text)
        if outcome.succeeded and command.name in _CHANGES:
            change = replace(asked, answer=text)
    return Answer(text, await engine.answer(request, scope, text, change))


async def run(engine: Engine, command: Command, scope: Scope, *, in_history: bool = False) -> Outcome:
    """Run a command. If its answer will come back `in_history`, a pin takes effect from there, on that branch alone."""
    try:
        return await _run(engine, command, scope, in_history)
    except (InputError, SummaryError) as error:
        return Outcome(f"/{command.name} failed. {error}", succeeded=False)


async def _run(engine: Engine, command: Command, scope: Scope, in_history: bool) -> Outcome:
    match command.name:
        case "compact":
            return Outcome(report_text.compaction(await engine.compact(Compaction(focus=command.argument), scope)))
        case "help":
            return Outcome(HELP)
        case "status":
            return Outcome(report_text.status(await engine.status(scope)))
        case "usage":
            return Outcome(report_text.bill(await engine.usage(scope)))
        case "context":
            return Outcome(await _context(engine, command.argument.lower() or "list", scope))
        case "recall":
            found = await engine.recall(command.argument, scope)
            return Outcome(report_text.verbatim(found) if found else "Nothing that has left the context matches that.")
        case "pin":
            return Outcome(await engine.pin(command.argument, scope, deferred=in_history), "pinned")
        case "unpin":
            return Outcome(await engine.unpin(command.argument or None, scope, deferred=in_history), "unpinned")
        case "undo":
            if not (undone := await engine.undo(scope)):
                return Outcome("There is nothing to undo.")
            tokens = (await engine.status(scope)).context_tokens
            text = f"The last {undone} was undone. The context is now about {tokens:,} tokens."
            return Outcome(text, "reset undone" if undone == "reset" else "")
        case "new" | "reset":
            hidden = "The model no longer sees the messages and pins above. /undo brings them back."
            return Outcome(f"{hidden} {await engine.reset(scope, in_history=in_history)}".strip(), "reset")
    raise InputError("There is no such command.")


async def _context(engine: Engine, form: str, scope: Scope) -> str:
    if form == "summary":
        checkpoint = (await engine.status(scope)).checkpoint
        return report_text.verbatim(checkpoint) if checkpoint else "Nothing has been compacted yet."
    if form not in ("list", "detail"):
        raise InputError("Use /context list, /context detail or /context summary.")
    filled = await engine.context(scope)
    table = report_text.verbatim("\n".join(report_text.breakdown(filled, detail=form == "detail")))
    return "\n\n".join(filter(None, [table, filled.advice]))
