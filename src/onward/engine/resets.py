"""Daily and idle resets. They fall due with a user's message, and wait for the flush, not the user for them."""

from datetime import datetime, timedelta

from onward.config.schema import ResetSettings
from onward.core.entries import Expiry, Reset, Timer
from onward.core.ledger.voice import user_voice
from onward.core.log import Log
from onward.core.view import View
from onward.history.line import Line
from onward.history.lines import Lines


class TimedResets:
    def __init__(self, lines: Lines, settings: ResetSettings) -> None:
        self._journal, self._main = lines.journal, lines.main_line
        self._hour, self._idle_seconds = settings.daily_hour, settings.idle_seconds

    def reset_if_due(self, line: Line, view: View, *, flushes: bool) -> bool:
        """Return whether the session was reset."""
        journal = self._journal
        if (self._hour is None and self._idle_seconds is None) or not line.is_main:
            return False
        if (start := _user_turn(view)) and (timer := self._timer(view, start, line.known_length)):
            journal.append(Expiry(anchor=view.branch.ids[start - 1], timer=timer))
        expiry, end = journal.log.expiry, expired_end(journal.log, view)
        if not (expiry and end) or (flushes and journal.log.flushes.end(view.branch) < end):
            return False
        journal.append(Reset(anchor=expiry.anchor, timer=expiry.timer))
        return True

    def may_be_due(self) -> bool:
        """Whether a timer has run out, judged from the log alone, for a request that could not be read."""
        log = self._journal.log
        if log.expiry or not log.nodes:
            return log.expiry is not None
        first = log.nodes[self._main.root or next(iter(log.nodes))]
        active_at = log.calls[-1].at if log.calls else first.at
        return bool(self._run_out(first.id, active_at, self._journal.clock()))

    def _timer(self, view: View, start: int, known: int) -> Timer:
        """Return the timer that resets the session before the user's turn, which begins at `start`."""
        log, now = self._journal.log, self._journal.clock()
        floor, first = view.branch.ids[view.state.floor], log.nodes[view.branch.ids[start]]
        if view.branch.head > known and (timer := self._run_out(floor, self._active_at(known, now), now)):
            return timer
        # An earlier request may have logged this turn, and failed before it looked at the timers.
        if max(log.expiry.id if log.expiry else 0, log.calls[-1].id if log.calls else 0) < first.id <= known:
            return self._run_out(floor, self._active_at(first.id - 1, first.at), first.at)
        return ""

    def _active_at(self, known: int, now: float) -> float:
        return next((node.at for node in reversed(self._journal.log.nodes.values()) if node.id <= known), now)

    def _run_out(self, floor: int, active_at: float, now: float) -> Timer:
        if self._idle_seconds and now - active_at >= self._idle_seconds:
            return "idle"
        if self._hour is not None and self._began_at(floor, now) < _last_time_of_day(now, self._hour):
            return "daily"
        return ""

    def _began_at(self, floor: int, now: float) -> float:
        """Return when the session's day began: with its first visible message, or its last timed reset if later."""
        log = self._journal.log
        start = log.expiry if log.expiry and log.expiry.id > floor else log.nodes[floor]
        if start.at <= now:
            return start.at
        # The clock was ahead then, so count from the first message since it was put right.
        return next((node.at for node in log.nodes.values() if node.id > start.id and node.at <= now), now)


def expired_end(log: Log, view: View) -> int:
    """Return the position up to which a timed reset is waiting to hide the branch, or 0."""
    if not (log.expiry and view.branch.holds(log.expiry.anchor)):
        return 0
    end, state = view.branch.end_of(log.expiry.anchor), view.state
    was_made = any(isinstance(each, Reset) and each.id > log.expiry.id for each in state.directives)
    return end if end >= state.cut and not was_made else 0


def _user_turn(view: View) -> int:
    """Return where the user's turn begins, if the branch ends with one and there is something before it to hide."""
    messages, start = view.branch.messages, len(view.branch)
    while start > view.state.floor and messages[start - 1].role != "assistant":
        start -= 1
    turn = messages[start:]
    is_users = any(map(user_voice, turn)) and not any(each.has("result") for each in turn)
    return start if is_users and start > view.state.floor else 0


def _last_time_of_day(now: float, hour: int) -> float:
    """Count in wall-clock days, which daylight saving makes 23 or 25 hours long."""
    today = datetime.fromtimestamp(now).replace(hour=hour, minute=0, second=0, microsecond=0, fold=0)
    return (today if today.timestamp() <= now else today - timedelta(days=1)).timestamp()
