"""A store that is slow or away holds up only its own sessions, and never an event loop."""

import asyncio
import json
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import openai
import pytest
from aiohttp import web

import onward
from onward.store import sqlite
from tests.cli.test_cli import onward as run
from tests.gateway.chatting import Chat
from tests.gateway.conftest import serve, server  # noqa: F401
from tests.support import CHAT, PATHS, Talk, prose

HELLO = {"model": "gpt-4.1", "messages": [{"role": "user", "content": "Hello"}]}


@contextmanager
def locked(path):
    with closing(sqlite3.connect(path, isolation_level=None, check_same_thread=False)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


@pytest.fixture(params=["sqlite", "postgresql"])
def outage(request, home):
    """The settings for a store, and what makes that store stand still."""
    if request.param == "sqlite":
        return {}, lambda: locked(home / "onward.db")
    cluster = request.getfixturevalue("cluster")
    return {"store": {"url": cluster.new_url()}}, cluster.paused


def test_a_locked_file_holds_up_no_other_store_and_its_turn_then_succeeds(tmp_path):
    with onward.Session(store=tmp_path / "a.db") as first, ThreadPoolExecutor() as pool:
        with locked(tmp_path / "a.db"), onward.Session(store=":memory:") as other:
            waiting = pool.submit(first.prepare, HELLO)
            assert other.prepare(HELLO) == HELLO
            assert other.status().messages == 1
            assert not waiting.done()
        assert waiting.result() == HELLO


async def test_the_callers_loop_goes_on_while_its_session_waits(tmp_path):
    async with onward.AsyncSession(store=tmp_path / "a.db") as session:
        with locked(tmp_path / "a.db"):
            waiting = asyncio.create_task(session.prepare(HELLO))
            await asyncio.sleep(0.05)
            assert not waiting.done()
        assert await waiting == HELLO


def test_a_stream_flows_to_its_end_while_the_store_stands_still(serve, server, outage):  # noqa: F811
    config, stand_still = outage
    go_on = threading.Semaphore(0)

    async def slowly(request):
        if request.method != "POST":
            return web.Response(status=404)
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for word, ending in (("One", None), (" two", None), ("", "stop")):
            choice = {"index": 0, "delta": {"content": word}, "finish_reason": ending}
            await response.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())
            await asyncio.to_thread(go_on.acquire, timeout=30)
        await response.write(b"data: [DONE]\n\n")
        return response

    gateway = serve(config, server(slowly))
    client = openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="key", max_retries=0, timeout=20)

    def stream(name):
        return client.chat.completions.create(**HELLO, stream=True, extra_headers={"x-session-key": name})

    next(flowing := stream("ada"))
    with ThreadPoolExecutor() as pool:
        with stand_still():
            waiting = pool.submit(lambda: list(stream("ben")))
            go_on.release(6)
            assert "".join(chunk.choices[0].delta.content for chunk in flowing) == " two"
            assert Talk.http.get(f"{gateway.url}/healthz").status_code == 503
            assert not waiting.done()
        assert len(waiting.result()) == 3
    gateway.wait()
    assert Talk.http.get(f"{gateway.url}/healthz").status_code == 200
    with onward.Session("agent:main:ada", config=config) as session:
        assert session.expand("m2")["content"] == "One two"


def test_an_unnamed_chat_keeps_its_session_if_a_stream_ends_before_it_is_logged(serve, provider, monkeypatch):  # noqa: F811
    save = onward.Store.save_listing
    monkeypatch.setattr(onward.Store, "save_listing", lambda *arguments: time.sleep(0.4) or save(*arguments))
    chat = Chat(serve(upstream=provider.url), streamed=True)
    for text in ("My door code is 4471.", "Thank you."):
        chat.say(text)
    assert len(json.loads(run("sessions", "--json").stdout)["sessions"]) == 1


def test_a_store_that_stays_locked_gives_a_503_that_the_sdk_retries(serve, provider, home, monkeypatch):  # noqa: F811
    monkeypatch.setattr(sqlite, "PATIENCE_SECONDS", 0.05)
    gateway = serve(upstream=provider.url)
    with ThreadPoolExecutor() as pool:
        with locked(home / "onward.db"):
            refused = Talk.http.post(gateway.url + PATHS[CHAT], json=HELLO)
            assert (refused.status_code, "x-should-retry" in refused.headers) == (503, False)
            assert "is locked" in refused.text
            client = openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="key", max_retries=5)
            retrying = pool.submit(client.chat.completions.with_raw_response.create, **HELLO)
            while Talk.http.get(f"{gateway.url}/metrics", headers={"x-onward-token": gateway.token}).text.count(
                'status="503"} 1.0'
            ):
                time.sleep(0.01)
        assert retrying.result().retries_taken > 0


def test_a_blocking_call_from_an_async_summariser_is_an_error_that_names_the_remedy():
    async def summariser(request):
        return str(session.status())

    history = [{"role": role, "content": prose(400, seed)} for seed, role in enumerate(["user", "assistant"] * 6)]
    with onward.Session(store=":memory:", summariser=summariser) as session:
        session.prepare(HELLO | {"messages": [*history, *HELLO["messages"]]})
        with pytest.raises(onward.SummaryError, match=r"async summariser.*plain def"):
            session.compact()
        assert session.status().compactions == 0


async def test_a_blocking_session_works_inside_a_running_loop():
    with onward.Session(store=":memory:") as session:
        assert session.prepare(HELLO) == HELLO


async def test_a_store_that_could_not_be_opened_is_tried_again(tmp_path):
    (tmp_path / "folder").touch()
    session = onward.AsyncSession(store=tmp_path / "folder" / "a.db")
    with pytest.raises(onward.StoreError):
        await session.status()
    (tmp_path / "folder").unlink()
    async with session:
        assert await session.prepare(HELLO) == HELLO


def test_the_lease_setting_applies_to_a_store_that_is_given_as_a_path(tmp_path):
    def summariser(request):
        with closing(sqlite3.connect(tmp_path / "a.db")) as other:
            [(expires_at,)] = other.execute("SELECT expires_at FROM leases")
        return f"The lease has about {round(expires_at - time.time(), -2):.0f} seconds to run, which is a long time."

    history = [{"role": role, "content": prose(400, seed)} for seed, role in enumerate(["user", "assistant"] * 6)]
    config = {"store": {"leaseSeconds": 900}}
    with onward.Session(config=config, store=tmp_path / "a.db", summariser=summariser) as session:
        session.prepare(HELLO | {"messages": [*history, *HELLO["messages"]]})
        assert "about 900 seconds" in session.compact().checkpoint


def test_an_old_sqlite_is_named_as_the_cause(monkeypatch, tmp_path):
    old = "import sqlite3\nsqlite3.sqlite_version_info, sqlite3.sqlite_version = (3, 31, 1), '3.31.1'\n"
    (tmp_path / "sitecustomize.py").write_text(old)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    doctor, gateway = run("doctor"), run("gateway", "--port", "0")
    assert (doctor.returncode, gateway.returncode) == (1, 1)
    assert all("SQLite 3.31.1, and Onward needs 3.35" in each for each in (doctor.stdout, gateway.stderr))
