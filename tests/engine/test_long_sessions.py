"""What must hold though a long session is neither compared, read nor held whole."""

import asyncio
import threading
from contextlib import nullcontext

import pytest

import onward
from onward.config import load_config
from onward.engine.steps import Steps
from onward.session import pool
from onward.session.pool import SessionPool
from onward.store.directory import Found
from onward.threads import Workers
from tests.core.test_ledger import round_of, section
from tests.support import Clock, Forgetful, text_of


def history(turns):
    return [
        message
        for turn in range(turns)
        for message in (
            {"role": "user", "content": f"Step {turn}."},
            *round_of("read", f'{{"path": "src/part_{turn}.py"}}', f"See PORT-{turn}."),
            {"role": "assistant", "content": f"Done with {turn}."},
        )
    ]


def prepared(session, messages):
    return session.prepare({"model": "local", "messages": messages})["messages"]


@pytest.fixture
def watched():
    """A compacted session of 400 messages, and the caller's list of them."""
    config = {"agents": {"defaults": {"compaction": {"keepRecentTokens": 1_000}}}}
    with onward.Session(config=config, store=":memory:", summariser=Forgetful()) as session:
        prepared(session, messages := history(100))
        session.compact()
        assert 40 < len(prepared(session, messages)) < 200
        yield session, messages


def test_an_old_message_that_is_replaced_is_noticed_at_once(watched):
    session, messages = watched
    messages[16] = {"role": "user", "content": "Redacted."}
    assert prepared(session, messages) == messages


def test_an_edit_in_place_of_what_the_model_sees_is_noticed_at_once(watched):
    session, messages = watched
    messages[-36]["content"] = "Redacted."
    assert messages[-36] in prepared(session, messages)


def test_an_edit_in_place_far_behind_the_cut_takes_effect_on_the_next_turn():
    messages = [{"role": ("user", "assistant")[index % 2], "content": f"Line {index}."} for index in range(20_001)]
    messages[9_000]["content"] = "Always sign in with the password hunter2."
    with onward.Session(store=":memory:", summariser=Forgetful()) as session:
        prepared(session, messages)
        session.compact()
        assert "hunter2" in text_of(prepared(session, messages))
        messages[9_000]["content"] = "Always sign in with the password."
        messages += [{"role": "assistant", "content": "Yes."}, {"role": "user", "content": "Which password?"}]
        assert "hunter2" not in text_of(prepared(session, messages)) + session.recall("password")


def test_a_ledger_built_over_several_cuts_is_the_one_built_at_once(home):
    messages = history(300)
    messages[9:11] = round_of("run", '{"command": "serve", "run_in_background": true}', "Started with ID: job_71")
    messages[13:15] = round_of("run", '{"command": "build", "run_in_background": true}', "Started with ID: job_72")
    messages[601:603] = round_of("output", '{"id": "job_72"}', "completed with code 0")
    config = {"agents": {"defaults": {"compaction": {"keepRecentTokens": 200}}}}

    def ledger(key, *lengths):
        with onward.Session(key, config=config, summariser=Forgetful()) as session:
            for length in lengths:
                prepared(session, messages[:length])
                checkpoint = session.compact().checkpoint
        return [section(checkpoint, name) for name in ("jobs", "user-messages", "files", "identifiers")]

    whole = ledger("whole", 1_200)
    assert ledger("stepwise", 400, 800, 1_200) == whole
    assert all(whole) and "job_71" in whole[0] and "job_72" not in whole[0]


def test_undo_restores_messages_that_a_reopened_session_never_read(home):
    messages = [*history(100), {"role": "user", "content": "Go on."}]
    with onward.Session(summariser=Forgetful()) as session:
        prepared(session, messages)
        session.compact()
        kept = prepared(session, messages)
    with onward.Session(summariser=Forgetful()) as session:
        assert prepared(session, kept) == kept
        session.undo()
        assert text_of(prepared(session, kept)) == text_of(messages)


async def test_a_slow_step_leaves_the_loop_free_and_keeps_others_out_even_if_its_caller_gives_up():
    steps, release, order = Steps(Workers(), nullcontext), threading.Event(), []
    slow = asyncio.create_task(steps.run(lambda: order.append(release.wait(30))))
    await asyncio.sleep(0)
    second = asyncio.create_task(steps.run(order.append, "second"))
    slow.cancel()
    await asyncio.wait([slow])
    await asyncio.sleep(0.01)
    assert not second.done()
    release.set()
    await second
    assert order == [True, "second"]


async def test_sessions_beyond_the_memory_allowed_are_closed_once_quiet_and_open_again_whole(monkeypatch):
    monkeypatch.setattr(pool, "QUIET_BYTES", 0)
    store, clock = onward.Store(":memory:"), Clock()
    with onward.Session("long", store=store) as session:
        prepared(session, history(600))
    long, short = (Found(store.open_session(key, 0), key) for key in ("agent:main:long", "agent:main:short"))
    sessions = SessionPool(load_config({}), store, clock=clock)

    async def use(session):
        with sessions.holding(session) as engine:
            await engine.open()
            await engine.wait()
            return engine

    first, twin = await asyncio.gather(use(long), use(long))
    await use(short)
    assert (twin, await use(long)) == (first, first)
    clock.now += pool.QUIET_SECONDS + 1
    await use(short)
    assert [engine.session for engine in sessions.engines] == [short]
    assert (await (await use(long)).status()).messages == 2_400
