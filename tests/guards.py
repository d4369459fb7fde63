"""Checks that hold for every test: no store call runs on an event loop, and no task outlives its owner."""

import asyncio
import sys
import traceback

import pytest

from onward import threads
from onward.engine.jobs import Jobs
from onward.store.postgres import Postgres
from onward.store.sqlite import Sqlite

_ONE_JOB_EACH = ("onward.cli.", "onward.offline.")
"""A command that works on a file has its loop to itself."""


@pytest.fixture(autouse=True)
def store_calls_stay_off_the_loop(monkeypatch):
    offences = []

    def guarded(method):
        def call(*arguments):
            if asyncio._get_running_loop() and not threads.simulated_worker.get():
                modules = (frame.f_globals["__name__"] for frame, _ in traceback.walk_stack(sys._getframe(1)))
                caller = next(each for each in modules if not each.startswith(("onward.store.", __name__)))
                if caller.startswith("onward.") and not caller.startswith(_ONE_JOB_EACH):
                    offences.append("".join(traceback.format_stack(limit=8)))
            return method(*arguments)

        return call

    for kind, name in ((Sqlite, "query"), (Sqlite, "once"), (Postgres, "_surviving")):
        monkeypatch.setattr(kind, name, guarded(getattr(kind, name)))
    yield offences
    assert not offences, f"The store was used on an event loop:\n{offences[0]}"


@pytest.fixture(autouse=True)
def no_task_outlives_its_owner(monkeypatch):
    """A session that the test has left open is stopped here, so that its work cannot reach the next test."""
    owners, make = [], Jobs.__init__

    def tracked(jobs, *arguments):
        make(jobs, *arguments)
        if not threads.simulated_worker.get():
            owners.append(jobs)

    async def leftovers():
        outliving = [job.kind for jobs in owners if jobs._is_closed for job in jobs.running()]
        for jobs in owners:
            if jobs._steps.loop is asyncio.get_running_loop():
                await jobs._steps.drained()
                jobs.cancel()
                await jobs.wait()
        return outliving + [each.get_name() for each in asyncio.all_tasks() if each.get_name().startswith("onward")]

    monkeypatch.setattr(Jobs, "__init__", tracked)
    yield
    assert not owners or threads.run(leftovers()) == []
