"""What holds on SQLite and on PostgreSQL alike."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import date

import pytest

import onward
from onward.core.entries import Checkpoint, Draft
from onward.store.directory import Directory, Owner
from onward.store.retention import delete_idle
from onward.store.sessions import find_session, list_sessions
from onward.store.spending import daily_spending
from tests.engine.memory.noting import wants_notes
from tests.support import SUMMARY, Clock, Talk, answer, is_summary, summary_calls, text_of

DAY = 86_400


def start(provider, location, key="main", *, agent=None, **session):
    return Talk.start(provider, window=6_000, agent=agent, session={"key": key, "store": location} | session)


def logged(location, kind):
    with closing(onward.Store(location)) as store:
        return [each for each in store.entries(find_session(store, "main").id, 0) if isinstance(each, kind)]


class Held:
    """A summariser that answers when it is let go."""

    def __init__(self, text):
        self.text, self.calls, self.began, self.go = text, 0, threading.Event(), threading.Event()

    def summarise(self, request):
        self.calls += 1
        self.began.set()
        assert self.go.wait(60)
        return self.text


def test_odd_text_is_compacted_recalled_and_sent_the_same_after_reopening(provider, location):
    talk = start(provider, location)
    odd = "The locker code is BILL-4821 \0 \ud83d 100% :name ? 'quoted'."
    talk.history += [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": odd}]
    talk.chat(45, words=120)
    view = talk.view()
    talk.session.close()

    with start(provider, location).session as talk.session:
        assert talk.view() == view
        assert SUMMARY in text_of(view)
        assert talk.session.expand("m2")["content"] == odd
        assert "BILL-4821" in talk.session.recall("locker code")
    with start(provider, location, "other").session as other:
        assert "BILL-4821" not in other.recall("locker code")


def test_first_starts_at_the_same_moment_share_one_schema_and_one_salt(location):
    together = threading.Barrier(6)

    def first_start(_):
        together.wait()
        with closing(onward.Store(location)) as store:
            directory = Directory(store)
            return directory.digest("key"), directory.create(Owner(b"a", b"b"), "agent:main:x", "x", 0)

    with ThreadPoolExecutor(6) as pool:
        assert len(set(pool.map(first_start, range(6)))) == 1


def test_a_second_process_waits_for_a_slow_summary_instead_of_paying_again(provider, location):
    slow, spare, stores = Held("The first one's summary."), Held(""), [onward.Store(location) for _ in range(2)]
    stores[0].lease_seconds = stores[1].lease_seconds = 2
    one, two = start(provider, stores[0], summariser=slow), start(provider, stores[1], summariser=spare)
    one.pauses = False
    while not one.session.status().preparing:
        one.chat(1, words=200)
    assert slow.began.wait(60)
    two.history = list(one.history)

    with ThreadPoolExecutor(1) as pool:
        too_large = pool.submit(two.chat, 1, 1_500)
        time.sleep(3)  # Past the lease's term, so that only its renewal holds the second back.
        slow.go.set()
        spare.go.set()
        too_large.result()

    assert "The first one's summary." in text_of(two.sent)
    assert (slow.calls, spare.calls, len(logged(location, Checkpoint))) == (1, 0, 1)
    one.session.close()
    two.session.close()


def test_an_owner_that_lost_its_lease_cannot_commit(provider, location):
    stale, fresh, store = Held("Stale."), Held("Fresh."), onward.Store(location)
    store.lease_seconds = 3_600
    one, two = start(provider, store, summariser=stale), start(provider, location, summariser=fresh)
    one.pauses = False
    while not one.session.status().preparing:
        one.chat(1, words=200)
    assert stale.began.wait(60)
    store.db.query("DELETE FROM leases")
    two.history, two.pauses = list(one.history), False
    two.chat(1, words=5)
    assert fresh.began.wait(60)

    stale.go.set()
    time.sleep(0.5)
    fresh.go.set()
    one.session.close()
    two.session.close()

    assert [draft.summary.text for draft in logged(location, Draft)] == ["Fresh."]
    assert stale.calls == 1


def test_two_processes_asked_to_flush_pay_for_one_flush(provider, location, tmp_path):
    def respond(call):
        if not wants_notes(call):
            return answer(call)
        time.sleep(0.5)
        return "<memory>\n- The crews load rope.\n</memory>"

    provider.respond = respond
    agent = {"workspace": str(tmp_path / "notes")}
    one = start(provider, location, agent=agent)
    one.chat(3)
    two = start(provider, location, agent=agent)

    with ThreadPoolExecutor(2) as pool, one.session, two.session:
        assert sorted(pool.map(lambda talk: talk.session.flush(), (one, two))) == [0, 1]
    assert sum(map(wants_notes, provider.calls)) == 1


def test_usage_counts_each_call_once(provider, location):
    talk = start(provider, location)
    talk.chat(30, words=150)
    talk.session.close()

    with closing(onward.Store(location)) as store:
        days = daily_spending(store, "main", date.min)
        assert daily_spending(store, "other", date.min) == []
    assert sum(day.conversation.calls for day in days) == 30
    assert sum(day.housekeeping.calls for day in days) == len(summary_calls(provider)) > 0
    paid = sum(call.input_tokens for call in provider.calls if is_summary(call))
    assert sum(day.housekeeping.input_tokens for day in days) == paid


def test_retention_takes_only_idle_sessions_and_finishes_what_was_interrupted(provider, location):
    clock, store = Clock(), onward.Store(location)
    old, asking = (start(provider, store, key, clock=clock) for key in ("old", "asking"))
    old.chat(30, words=150)
    asking.chat(1)
    clock.now += 40 * DAY
    asking.history.append({"role": "user", "content": "This one has no reply yet."})
    asking.view()
    start(provider, store, "new", clock=clock).chat(1)

    assert next(delete_idle(store, clock.now - 30 * DAY)) is False
    assert {each.key for each in list_sessions(store)} == {"agent:main:asking", "agent:main:new"}
    assert sum(delete_idle(store, 0)) == 1

    for table in ("entries", "passages", "indexed"):
        assert store.db.query(f"SELECT count(*) FROM {table} WHERE session = 1") == [(0,)]
    with pytest.raises(onward.StoreError, match="deleted"):
        old.chat(1)
    asking.step()
    store.close()
