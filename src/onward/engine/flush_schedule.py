"""When to flush with no summary: after a cut that had none, before a timed reset, and when a line goes quiet."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from onward.core.errors import OnwardError
from onward.core.ledger.gleanings import Gleaner
from onward.core.log import Branch
from onward.core.message import Message
from onward.core.plan import plan_flush
from onward.engine.boot import Memory
from onward.engine.flush import Flusher
from onward.engine.measure import Reading
from onward.engine.orders import Cutter
from onward.engine.resets import expired_end
from onward.history.lines import Conversation
from onward.summary.writer import Order

_UNPROMPTED_RETRIES = 5
_UNREAD = Message.of("system", (), {})


class FlushSchedule:
    """`read_main` measures the main line, whichever line the last request was on, unless the session is in use."""

    def __init__(
        self,
        conversation: Conversation,
        memory: Memory,
        flusher: Flusher,
        cutter: Cutter,
        idle_seconds: float,
        read_main: Callable[[], Reading | None],
    ) -> None:
        self._conversation = conversation
        self._memory = memory
        self._flusher = flusher
        self._cutter = cutter
        self._idle_seconds = idle_seconds
        self._read_main = read_main
        self._timer: asyncio.TimerHandle | None = None
        self._retries = 0
        self._abandoned: set[int] = set()
        """The last messages of conversations that a new one with the same opening has replaced."""
        self._may_have_replaced = True
        self._quiet_head = 0

    def flush(self, reading: Reading, end: int | None = None, *, asked: bool = False) -> asyncio.Task[int] | None:
        """Start a flush of the branch, or of it up to `end`, unless there is nothing to do."""
        view, flushes = reading.view, self._conversation.log.flushes
        end = len(view.branch) if end is None else end
        if not self._memory.flushes or (flushes.end(view.branch) >= end and not flushes.unsaved):
            return None
        plan = plan_flush(view.branch, view.gleaner, view.state.floor, end, view.state.basis)
        return self._start(self._cutter.order(reading, plan), asked=asked)

    def arrive(self, reading: Reading) -> None:
        """Call with each request. If a pause went unnoticed, as when no process was running, its flush is owed."""
        if not (self._memory.flushes and self._conversation.line.is_main):
            return
        calls = self._conversation.log.recent_calls(reading.view.branch)
        if calls and self._conversation.clock() - calls[-1].at >= self._idle_seconds:
            self._quiet_head = calls[-1].head
        branch = reading.view.branch
        self._may_have_replaced |= all(message.role != "assistant" for message in branch.messages)
        if self._memory.starts_over(reading.view):
            self._abandoned.add(self._conversation.log.heads[branch.ids[0]])
        self._retries = 0
        self._wait(self._idle_seconds)

    def catch_up(self, reading: Reading) -> None:
        """Start whatever flush is owed."""
        if not (self._memory.flushes and self._conversation.line.is_main):
            return
        self._wait(self._idle_seconds)
        if self._flusher.jobs or self._flusher.is_backing_off:
            return
        view = reading.view
        quiet = view.branch.end_of(self._quiet_head) if view.branch.holds(self._quiet_head) else 0
        self.flush(reading, max(view.state.cut, expired_end(self._conversation.log, view), quiet))
        if self._may_have_replaced:
            self._may_have_replaced = False
            self._flush_replaced(reading, asked=False)

    def leave(self) -> None:
        """Flush now what would have been flushed once the session was idle."""
        if self._timer:
            self.stop()
            try:
                if (reading := self._read_main()) is None:
                    self._wait(self._idle_seconds)
                    return
                self._flush_replaced(reading, asked=True)
                self.flush(reading, asked=True)
            except OnwardError:
                return  # The session has been deleted, or its next request will meet the same error.

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _start(self, order: Order, *, asked: bool) -> asyncio.Task[int]:
        job = self._flusher.start(order, asked=asked)
        job.add_done_callback(self._retry_later)
        return job

    def _retry_later(self, job: asyncio.Task[int]) -> None:
        """Try again although no request comes, but not for ever."""
        failures = self._conversation.log.flushes.failures
        if not job.cancelled() and failures and self._timer is None and self._retries < _UNPROMPTED_RETRIES:
            self._retries += 1
            self._wait(failures[-1].retry_at - self._conversation.clock())

    def _wait(self, seconds: float) -> None:
        self.stop()
        self._timer = asyncio.get_running_loop().call_later(seconds, self._time_out, self._conversation.log.length)

    def _time_out(self, known: int) -> None:
        """If another process has served the session since, this one waits longer, and flushes only in its stead."""
        with suppress(OnwardError):
            reading = self._read_main()
            if reading and any(call.id > known for call in self._conversation.log.recent_calls(reading.view.branch)):
                self._wait(self._idle_seconds)
                return
        self.leave()

    def _flush_replaced(self, reading: Reading, *, asked: bool) -> None:
        """Flush the lines that were the main one until the client began another."""
        journal, log, wire = self._conversation, self._conversation.log, reading.envelope.wire
        roots = {root for root, _ in log.boots} - {0, journal.main.root}
        for head in sorted(self._abandoned.union(log.heads[root] for root in roots)):
            branch = Branch(log.lineage(head))
            if (start := log.flushes.end(branch)) < len(branch):
                branch.messages.places[:] = [_UNREAD] * start + [journal.message(n, wire) for n in branch.ids[start:]]
                plan = plan_flush(branch, Gleaner(), start, len(branch), 0)
                order = Order(
                    plan=plan, model=reading.model, client=self._cutter.client, notes_tokens=reading.budget.notes_tokens
                )
                self._start(order, asked=asked)
