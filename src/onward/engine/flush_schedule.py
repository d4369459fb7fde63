"""When to flush with no summary: after a cut that had none, before a timed reset, and when a line goes quiet."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from onward.core.errors import OnwardError
from onward.core.ledger.gleanings import Gleaner
from onward.core.log import Branch
from onward.core.message import Message
from onward.core.plan import plan_flush
from onward.engine.boot import Booter
from onward.engine.flush import Flusher
from onward.engine.jobs import FLUSH, Job, Jobs
from onward.engine.measure import Reading
from onward.engine.orders import order_for
from onward.engine.resets import expired_end
from onward.history.lines import Lines
from onward.summary.order import Order

_UNPROMPTED_RETRIES = 5
_UNREAD = Message.of("system", (), {})


class FlushSchedule:
    """Every method belongs in a step. `read_main` measures the main line."""

    def __init__(
        self,
        lines: Lines,
        booter: Booter,
        flusher: Flusher,
        jobs: Jobs,
        idle_seconds: float,
        read_main: Callable[[], Reading],
    ) -> None:
        self.is_pending = False
        """Whether a flush will fall due if no request comes."""
        self._lines = lines
        self._journal, self._log = lines.journal, lines.journal.log
        self._booter = booter
        self._flusher = flusher
        self._jobs = jobs
        self._idle_seconds = idle_seconds
        self._read_main = read_main
        self._retries = 0
        self._abandoned: set[int] = set()
        """The last messages of conversations that a new one with the same opening has replaced."""
        self._may_have_replaced = True
        self._quiet_head = 0

    def flush(self, reading: Reading, end: int | None = None, *, asked: bool = False) -> Job[int] | None:
        """Start a flush of the branch, or of it up to `end`, unless there is nothing to do."""
        view, flushes = reading.view, self._log.flushes
        end = len(view.branch) if end is None else end
        if not self._booter.flushes or (flushes.end(view.branch) >= end and not flushes.unsaved):
            return None
        plan = plan_flush(view.branch, view.gleaner, view.state.floor, end, view.state.basis)
        return self._flusher.schedule(order_for(self._journal, reading, plan), self._retry_later, asked=asked)

    def arrive(self, reading: Reading) -> None:
        """Take note of a request. If a pause went unnoticed, as when no process was running, its flush is owed."""
        if not (self._booter.flushes and reading.line.is_main):
            return
        branch = reading.view.branch
        calls = self._log.recent_calls(branch)
        if calls and self._journal.clock() - calls[-1].at >= self._idle_seconds:
            self._quiet_head = calls[-1].head
        self._may_have_replaced |= all(message.role != "assistant" for message in branch.messages)
        if self._booter.starts_over(reading.view):
            self._abandoned.add(self._log.heads[branch.ids[0]])
        self._retries = 0
        self._wait(self._idle_seconds)

    def catch_up(self, reading: Reading) -> None:
        """Start whatever flush is owed."""
        if not (self._booter.flushes and reading.line.is_main):
            return
        self._wait(self._idle_seconds)
        if self._jobs.running(FLUSH) or self._flusher.is_backing_off():
            return
        view = reading.view
        quiet = view.branch.end_of(self._quiet_head) if view.branch.holds(self._quiet_head) else 0
        self.flush(reading, max(view.state.cut, expired_end(self._log, view), quiet))
        if self._may_have_replaced:
            self._may_have_replaced = False
            self._flush_replaced(reading, asked=False)

    def leave(self) -> None:
        """Flush now what would have been flushed once the session was idle."""
        if self.is_pending:
            self.is_pending = False
            self._jobs.set_timer(0, None)
            with suppress(OnwardError):  # The session has been deleted, or its next request will meet the same error.
                self._flush_replaced(reading := self._read_main(), asked=True)
                self.flush(reading, asked=True)

    def _retry_later(self) -> None:
        """Try again although no request comes, but not for ever."""
        failures = self._log.flushes.failures
        if failures and not self.is_pending and self._retries < _UNPROMPTED_RETRIES:
            self._retries += 1
            self._wait(failures[-1].retry_at - self._journal.clock())

    def _wait(self, seconds: float) -> None:
        self.is_pending = True
        self._jobs.set_timer(seconds, partial(self._time_out, self._log.length))

    def _time_out(self, known: int) -> None:
        """If another process has served the session since, this one waits longer, and flushes only in its stead."""
        with suppress(OnwardError):
            if any(call.id > known for call in self._log.recent_calls(self._read_main().view.branch)):
                self._wait(self._idle_seconds)
                return
        self.leave()

    def _flush_replaced(self, reading: Reading, *, asked: bool) -> None:
        """Flush the lines that were the main one until the client began another."""
        log, load = self._log, self._journal.loader(reading.envelope.wire)
        roots = {root for root, _ in log.boots} - {0, self._lines.main_line.root}
        for head in sorted(self._abandoned.union(log.heads[root] for root in roots)):
            branch = Branch(log.lineage(head), load)
            if (start := log.flushes.end(branch)) < len(branch):
                branch.messages.places[:start] = [_UNREAD] * start
                plan = plan_flush(branch, Gleaner(), start, len(branch), 0)
                order = Order(plan=plan, access=reading.access, notes_tokens=reading.budget.notes_tokens)
                self._flusher.schedule(order, self._retry_later, asked=asked)
