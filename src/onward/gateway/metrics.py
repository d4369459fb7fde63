"""Prometheus metrics. Every label's value comes from a fixed list, so none can hold a key or text."""

import asyncio
import time
from contextvars import ContextVar

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client import generate_latest as exposition

from onward.core.entries import Call, Checkpoint, Failure, Housekeeping, Prune
from onward.engine.events import Event, Waiting
from onward.models.http import HttpReply, HttpRequest, Send
from onward.session.pool import SessionPool
from onward.store import Store

METRICS_PATH = "/metrics"

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 20, 60, 180)
_TOKEN_KINDS = ("input", "output", "cache_read", "cache_write")

_arrival: ContextVar[tuple[object, float] | None] = ContextVar("arrival", default=None)
"""The task that serves a conversation's request, and when it began."""


class Metrics:
    def __init__(self, store: Store, pool: SessionPool) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, namespace="onward", registry=registry)

        self._requests = counter("requests", "Requests, by what Onward did and the status.", "action", "status")
        self._cuts = counter("cuts", "Checkpoints committed.", "trigger")
        self._degraded = counter("degraded_cuts", "Checkpoints committed without a summary.")
        self._prunings = counter("prunings", "Batches of tool results pruned.")
        self._calls = counter("housekeeping_calls", "Summary and flush calls that were answered.", "route")
        self._failures = counter("housekeeping_failures", "Jobs for which every model failed.", "job")
        self._cost = counter("cost_usd", "The cost of calls whose price is known.", "purpose")
        self._tokens = counter("tokens", "Tokens that providers reported.", "purpose", "kind")
        self.expired = counter("sessions_expired", "Sessions deleted by store.retentionDays.")
        meaning = "From a request's arrival until it is sent to the provider."
        self._added = Histogram("onward_added_seconds", meaning, buckets=_SECONDS, registry=registry)
        Gauge("onward_open_sessions", "Sessions in memory.", registry=registry).set_function(lambda: len(pool.engines))
        self.store_errors = counter("store_errors", "Failed attempts to use the database.")
        self._waits = counter("waits", "Times that a turn waited for a summary.")
        store.db.on_error = self.store_errors.inc
        pool.listeners.append(self._count)

    def reply(self) -> HttpReply:
        return HttpReply.whole(200, {"content-type": CONTENT_TYPE_LATEST}, exposition(self._registry))

    def arrive(self, *, is_conversation: bool) -> None:
        _arrival.set((asyncio.current_task(), time.monotonic()) if is_conversation else None)

    def leave(self, action: str, status: int | None) -> None:
        self._requests.labels(action or "none", str(status or "abandoned")).inc()

    def timing(self, send: Send) -> Send:
        async def timed(request: HttpRequest) -> HttpReply:
            # A summary job inherits the context, but is another task.
            if (arrival := _arrival.get()) and arrival[0] is asyncio.current_task() and request.method == "POST":
                self._added.observe(time.monotonic() - arrival[1])
                _arrival.set(None)
            return await send(request)

        return timed

    def _count(self, entry: Event) -> None:
        match entry:
            case Waiting():
                self._waits.inc()
            case Call(rejected=False):
                self._spend("conversation", entry)
            case Housekeeping():
                self._calls.labels(entry.route).inc()
                self._spend("housekeeping", entry)
            case Checkpoint():
                self._cuts.labels(entry.trigger).inc()
                self._degraded.inc(bool(entry.degraded))
            case Prune():
                self._prunings.inc()
            case Failure():
                self._failures.labels("flush" if entry.of_flush else "summary").inc()

    def _spend(self, purpose: str, call: Call | Housekeeping) -> None:
        self._cost.labels(purpose).inc(max(call.cost_usd or 0, 0))
        for kind in _TOKEN_KINDS if call.usage else ():
            self._tokens.labels(purpose, kind).inc(max(getattr(call.usage, f"{kind}_tokens"), 0))
