"""What the page shows of one session."""

from bisect import bisect
from collections.abc import Iterator

from onward.core.entries import Call, Checkpoint, Prune, Reset
from onward.core.frames import excerpt, handle
from onward.core.jsontext import Json
from onward.core.script import Piece, pieces_of
from onward.core.view import View
from onward.engine import reports
from onward.engine.scope import History

PAGE_MESSAGES = 30
_CHART_POINTS = 500
_PASSAGE_TOKENS = 400


def overview(history: History) -> Json:
    reading, log = history.reading, history.log
    branch, state = reading.view.branch, reading.view.state
    calls = [call for call in log.calls if branch.holds(call.head)]
    marked = [entry for entry in state.rewrites if isinstance(entry, Checkpoint | Reset | Prune)]
    return {
        "filled": reports.breakdown(reading, history.settings),
        "bill": reports.bill(log, reading),
        "calls": len(calls),
        "series": _series(calls),
        "cuts": [
            {"call": bisect(calls, entry.id, key=lambda call: call.id), "at": entry.at, "kind": _kind(entry)}
            for entry in marked[-_CHART_POINTS:]
        ],
        "checkpoints": list(_checkpoints(reading.view)),
    }


def checkpoint_text(history: History, entry_id: int) -> str:
    found = (each for each in history.log.directives if each.id == entry_id)
    return next((each.text for each in found if isinstance(each, Checkpoint)), "")


def messages(history: History, start: int, end: int) -> list[Json]:
    """Return the first page of these messages, as they were received, with long passages shortened."""
    ids = history.reading.view.branch.ids
    start, page = max(start, 0), []
    for position, node in enumerate(ids[start : max(min(end, start + PAGE_MESSAGES), 0)], start):
        whole, name = pieces_of(history.stored(node)), handle(position)
        short = [Piece(each.speaker, excerpt(each.text, _PASSAGE_TOKENS, name)) for each in whole]
        page.append({"handle": name, "at": history.log.nodes[node].at, "passages": short, "whole": short == whole})
    return page


def _checkpoints(view: View) -> Iterator[Json]:
    """Give each the messages that it was the first to replace. One that only rewrites a summary has the last one's."""
    start = end = 0
    for entry in view.state.rewrites:
        if isinstance(entry, Reset):
            start = end = view.branch.end_of(entry.anchor)
        elif isinstance(entry, Checkpoint):
            if (cut := view.branch.end_of(entry.through)) > end:
                start, end = end, cut
            model = entry.summary.model if entry.summary.through == entry.through else ""
            yield {"id": entry.id, "at": entry.at, "start": start, "end": end, "kind": _kind(entry), "model": model}


def _series(calls: list[Call]) -> list[tuple[int, float, int]]:
    """Give each call's number, time and size. Of many, keep the least and the greatest of each stretch."""
    points = [
        (number, call.at, call.usage.input_tokens if call.usage else call.estimated_tokens)
        for number, call in enumerate(calls)
    ]
    step = 2 * len(points) // _CHART_POINTS + 1
    stretches = (sorted(points[at : at + step], key=lambda point: point[2]) for at in range(0, len(points), step))
    return sorted({point for stretch in stretches for point in (stretch[0], stretch[-1])}.union(points[-1:]))


def _kind(entry: Checkpoint | Reset | Prune) -> str:
    if isinstance(entry, Checkpoint):
        return "degraded" if entry.degraded else "handover" if entry.summary.is_handover else "compaction"
    return "reset" if isinstance(entry, Reset) else "prune"
