"""The steps of a turn: from a request to what is sent, and from its reply to the log."""

from collections.abc import Callable

from msgspec.structs import replace

from onward.core.budget import is_credible
from onward.core.entries import Draft
from onward.core.errors import InputError
from onward.core.message import Message
from onward.core.usage import Usage
from onward.engine.boot import Booter
from onward.engine.compaction import Compactor
from onward.engine.flush_schedule import FlushSchedule
from onward.engine.jobs import SUMMARY, Job, Jobs
from onward.engine.loop_guard import LoopGuard
from onward.engine.measure import Meter, Reading
from onward.engine.pruning import Pruner
from onward.engine.recall.recaller import Recaller
from onward.engine.resets import TimedResets
from onward.engine.turn import Turn
from onward.history import logged_chat
from onward.history.end_users import admit
from onward.history.line import Line
from onward.history.lines import Lines
from onward.history.request import Request
from onward.store.replies import Replies
from onward.summary.writer import Writer
from onward.wire.base import Reply, Wire

_TRUNCATED_TOKENS = 1_000


class Turns:
    """Every method belongs in a step."""

    def __init__(
        self,
        lines: Lines,
        jobs: Jobs,
        *,
        booter: Booter,
        meter: Meter,
        resets: TimedResets,
        pruner: Pruner,
        compactor: Compactor,
        recaller: Recaller,
        schedule: FlushSchedule,
        writer: Writer,
        warn: Callable[[str], None],
        compacts: bool,
    ) -> None:
        self._lines, self._journal, self._jobs = lines, lines.journal, jobs
        self._booter, self._meter, self._resets, self._pruner = booter, meter, resets, pruner
        self._compactor, self._recaller, self._schedule = compactor, recaller, schedule
        self._writer, self._warn, self._compacts = writer, warn, compacts
        self._loops = LoopGuard()
        self._checked_models: set[str] = set()

    def admit(self, request: Request) -> None:
        """Check whose request this is and, once for each model, whether a summary could be written for it."""
        if admit(self._journal, self._lines.main_line.head, request):
            self._booter.locate()
        if request.access.model.ref not in self._checked_models:
            self._checked_models.add(request.access.model.ref)
            self._writer.check(request.access)

    def place(self, request: Request) -> Line:
        return logged_chat.resume(self._lines, request) if request.sender.uses_log else self._lines.place(request)

    def prepare(self, request: Request, may_wait: bool) -> Turn | Job[Draft]:
        """Return the turn to send, or the summary that it must wait for."""
        self._journal.catch_up()
        self.admit(request)
        reading = self._meter.read(line := self.place(request), request.access)
        may_rewrite = not request.wire.resumes(request.body)
        if may_rewrite:
            reading = self._trimmed(reading)
            if may_wait and (job := self._compactor.needed_job(reading)):
                self._recaller.index_ahead(reading)
                return job
        if may_rewrite or reading.overflows:
            reading = self._compactor.last_resort(reading)
        self._check(request, reading)
        self._booter.freeze(reading.boot, reading.view)
        reading = self._recaller.attach(reading)
        self._schedule.arrive(reading)
        if line.awaits_reply and not reading.limits.one_slot:
            self._look_ahead(reading)  # Its client records no replies, so there will be no better time.
        log = self._journal.log
        line.awaits_reply, line.asked = True, (line.branch.head, log.length)
        last = next(reversed(log.recent_calls(line.branch)), None)
        return Turn.of(request, reading, last=last, born=log.length, at=self._journal.clock())

    def record(self, turn: Turn, wire: Wire, reply: Reply, is_announced: bool) -> list[Message]:
        """Log a reply and its usage, and start whatever summary will soon be needed."""
        usage, line, access = reply.usage, turn.line, turn.request.access
        line.awaits_reply = False
        if is_announced:
            line.notice = ""
        estimated = turn.estimated_tokens
        credible = usage is not None and is_credible(estimated, usage.input_tokens, has_media=turn.media > 0)
        if usage and not credible and 0 < usage.input_tokens < estimated - _TRUNCATED_TOKENS and not turn.media:
            self._warn(
                f"{access.model.ref} reported far less input than was sent, so its server may be truncating. "
                "Set its contextWindow under models.providers."
            )
        access.limits_of(access.model).observe(reply, turn.tokens)
        messages = [wire.read(payload) for payload in reply.payloads]
        self._lines.add_reply(line, wire, messages, turn.born, turn.call(usage, credible=credible))
        if usage and usage.cache_read_tokens + usage.cache_write_tokens > 0:
            line.cached.append(turn.cached(usage, thought=any(message.has("thinking") for message in messages)))
        if line.branch.holds(turn.head):
            self._look_ahead(reading := self._meter.read(line, access))
            self._meter.publish(reading)
        self.end(turn.request, messages, was_accepted=True, line=line)
        return messages

    def record_rejection(self, turn: Turn, input_tokens: int) -> None:
        """Log the size that a provider gave in refusing a request, which corrects the estimate."""
        call = turn.call(Usage(input_tokens=input_tokens), credible=True)
        self._journal.append(replace(call, rejected=True, cost_usd=None))

    def end(self, request: Request, reply: list[Message], was_accepted: bool, line: Line | None = None) -> None:
        """Note how a request ended, so that the next can be traced here. With no reply, its question is the mark."""
        if traces := request.sender.traces:
            line, journal = line or self._lines.line_of(request), self._journal
            marks = traces.answered_by(reply, was_accepted=was_accepted)
            Replies(journal.store).note(journal.id, marks, journal.clock(), is_main=line is None or line.is_main)

    def _trimmed(self, reading: Reading) -> Reading:
        """Make every rewrite that is due and needs no waiting."""
        if self._resets.reset_if_due(reading.line, reading.view, flushes=self._booter.flushes):
            reading = self._meter.again(reading)
        reading = self._pruner.prune(reading)
        if self._compacts:
            reading = self._pruner.excerpt(self._pruner.shed_media(reading))
        recall_tokens, cache_expired = self._recaller.wanted(reading), self._pruner.cache_expired(reading)
        return self._compactor.apply_held(reading, recall_tokens, cache_expired=cache_expired)

    def _check(self, request: Request, reading: Reading) -> None:
        if request.history and not reading.view.payloads:
            raise InputError("A reset has hidden all of this history. Add a new message, or undo the reset.")
        self._loops.check(reading.view)
        if reading.overflows:
            remedy = "" if self._compacts else "Automatic compaction is off: compact, or turn it on."
            raise reading.too_large(remedy=remedy)
        if reading.spare_bytes < 0 and reading.limits.body_bytes_known:
            raise reading.too_heavy()

    def _look_ahead(self, reading: Reading) -> None:
        self._compactor.look_ahead(reading)
        if self._jobs.running(SUMMARY):
            self._recaller.index_ahead(reading)
        self._schedule.catch_up(reading)
