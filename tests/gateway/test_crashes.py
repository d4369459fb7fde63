"""A gateway that is killed or stopped, and a database that is full, locked or damaged."""

import itertools
import json
import os
import random
import re
import resource
import signal
import socket
import sqlite3
import threading
from collections import Counter
from contextlib import closing, suppress

import httpx2
import pytest
from aiohttp import web

import onward
from onward.core.entries import Checkpoint, Flush
from onward.store import Store
from tests.fake.server import ThreadedServer, in_daemon_thread
from tests.simulation.marks import NOTE, QUESTION, REPLY, mark, marks_in
from tests.simulation.promises import Logbook
from tests.simulation.victim import Victim
from tests.support import CHAT, MODELS, PATHS, Forgetful, Talk, is_summary, prose, settings, turn_calls

KILLS = int(os.environ.get("ONWARD_TEST_KILLS", "12"))
KEY = "agent:main:main"
_MOST_BEFORE_DEATH = {"write": 60, "commit": 15, "sync": 2}


class Client:
    """Sends a request again until it is answered, as a client does whose gateway has gone away."""

    def __init__(self):
        self.history = []
        self.acknowledged = []

    def post(self, gateway, text=None):
        number = len(self.history)
        question = {"role": "user", "content": text or f"Question {mark(QUESTION, 0, number)}: {prose(250, number)}"}
        body = {"model": MODELS[CHAT], "messages": [*self.history, question], "max_completion_tokens": 100}
        response = Talk.http.post(gateway.url + PATHS[CHAT], json=body, headers={"x-session-key": KEY}, timeout=120)
        if response.status_code == 200:
            self.history += [question, response.json()["choices"][0]["message"]]
            self.acknowledged += marks_in(json.dumps(self.history[-2:]))
        return response


@pytest.fixture
def configured(home, provider):
    """A small window and a workspace, with a model that takes one note on each question outside the checkpoint."""
    serials = itertools.count()

    def respond(call):
        if not is_summary(call):
            return f"Reply {mark(REPLY, 0, next(serials))}."
        shown = re.sub(r"<onward-(checkpoint|workspace).*</onward-\1>", "", call.text, flags=re.DOTALL)
        notes = "".join(f"- Fact {each.replace(QUESTION, NOTE)}\n" for each in marks_in(shown, QUESTION))
        return f"<memory>\n{notes}</memory><summary>They discussed the harbour.</summary>"

    provider.respond, provider.window = respond, 4_000
    listed = {"id": MODELS[CHAT], "contextWindow": provider.window}
    config = settings(provider, CHAT, [listed], workspace=str(home / "workspace"), recall={"enabled": False})
    del config["models"]["providers"]["fake"]["apiKey"]
    config["store"] = {"leaseSeconds": 1}  # The next process waits this long for a dead one's summary.
    home.mkdir()
    (home / "onward.json").write_text(json.dumps(config))


def assert_nothing_is_lost_or_doubled(home, client):
    """Return the log, which like the notes must hold each thing that the client was answered once."""
    with closing(sqlite3.connect(home / "onward.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    with closing(Store()) as store:
        logged, entries = Logbook(store, KEY).read().marks, list(store.entries(store.open_session(KEY, 0), 0))
    assert {each: logged[each] for each in client.acknowledged if logged[each] != 1} == {}

    lines = [line for path in home.glob("workspace/memory/*.md") for line in path.read_text().splitlines()]
    noted = Counter(line[2:] for line in lines if line and not line.startswith("## Notes"))
    questions = marks_in(" ".join(client.acknowledged), QUESTION)
    assert noted == Counter(f"Fact {each.replace(QUESTION, NOTE)}" for each in questions)
    assert set(noted) == {note for entry in entries if isinstance(entry, Flush) for note in entry.notes}
    return entries


def assert_prefix_changes_only_at_checkpoints(provider, entries):
    logged = ["", *(entry.text for entry in entries if isinstance(entry, Checkpoint))]

    def checkpoint_of(messages):
        return logged.index(next((each["content"] for each in messages[:2] if each["content"] in logged), ""))

    sent = [call.body["messages"] for call in turn_calls(provider) if call.body]
    for earlier, later in itertools.pairwise(sent):
        assert checkpoint_of(later) > checkpoint_of(earlier) or later[: len(earlier)] == earlier
    assert checkpoint_of(sent[-1]) > 0


@pytest.mark.usefixtures("configured")
def test_a_killed_gateway_loses_and_doubles_nothing_and_keeps_the_prefix(home, provider):
    pick, client = random.Random(KILLS), Client()
    for point in itertools.islice(itertools.cycle([None, *_MOST_BEFORE_DEATH]), KILLS):
        with Victim(home, provider.url, point, pick.randint(1, _MOST_BEFORE_DEATH.get(point, 1))) as gateway:
            if point is None:
                threading.Timer(pick.random() / 4, gateway.process.kill).start()
            with suppress(httpx2.TransportError):
                for _ in range(1_000):
                    assert client.post(gateway).status_code == 200
            gateway.process.join(60)
            assert gateway.process.exitcode == -signal.SIGKILL

    with Victim(home, provider.url) as gateway:
        client.post(gateway)
        assert "Saved" in client.post(gateway, "/new").text

    entries = assert_nothing_is_lost_or_doubled(home, client)
    assert_prefix_changes_only_at_checkpoints(provider, entries)
    print(f"{KILLS} kills, {len(client.acknowledged)} messages, {Counter(type(each).__name__ for each in entries)}")


def test_sigterm_lets_a_stream_finish_and_logs_it(home):
    stopping = threading.Event()

    async def slow(request):
        if request.method != "POST":
            return web.Response(status=404)
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for text, finish in (("Reply ", None), (mark(REPLY, 0, 1), "stop")):
            choice = {"index": 0, "delta": {"role": "assistant", "content": text}, "finish_reason": finish}
            await response.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())
            await in_daemon_thread(stopping.wait)
        await response.write(b"data: [DONE]\n\n")
        return response

    upstream = ThreadedServer(slow)
    body = {"model": "local", "stream": True, "messages": [{"role": "user", "content": "Hello"}]}
    with (
        Victim(home, upstream.url) as gateway,
        Talk.http.stream("POST", gateway.url + PATHS[CHAT], json=body, headers={"x-session-key": KEY}) as response,
    ):
        gateway.process.terminate()
        with suppress(ConnectionError):
            while True:
                socket.create_connection(("127.0.0.1", httpx2.URL(gateway.url).port)).close()
                stopping.wait(0.01)
        stopping.set()

        assert response.read().endswith(b"data: [DONE]\n\n")
        gateway.process.join(60)
        assert gateway.process.exitcode == 0
    upstream.stop()
    with closing(Store()) as store:
        assert Logbook(store, KEY).read().marks == {mark(REPLY, 0, 1): 1}


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs a way to limit another process's files")
@pytest.mark.usefixtures("configured")
def test_a_full_disk_is_reported_and_the_conversation_goes_on_once_there_is_room(home, provider):
    pick, client, unlimited = random.Random(0), Client(), resource.RLIM_INFINITY
    with Victim(home, provider.url) as gateway:
        for _ in range(8):
            assert client.post(gateway).status_code == 200
            limit = (home / "onward.db-wal").stat().st_size + pick.randrange(150_000)
            resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (limit, unlimited))
            refused = next(each for each in (client.post(gateway) for _ in range(100)) if each.status_code != 200)
            assert "onward.db" in refused.text and "space" in refused.text
            resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
        client.post(gateway)
        assert "Saved" in client.post(gateway, "/new").text

    assert_prefix_changes_only_at_checkpoints(provider, assert_nothing_is_lost_or_doubled(home, client))


@pytest.mark.usefixtures("configured")
def test_a_locked_database_is_reported_and_sends_nothing(home, provider):
    client = Client()
    with Victim(home, provider.url) as gateway, closing(sqlite3.connect(home / "onward.db")) as other:
        client.post(gateway)
        other.execute("BEGIN IMMEDIATE")
        refused = [client.post(gateway, text) for text in ("Hello", "/new", "Hello again")]
        assert [(each.status_code, "locked" in each.text) for each in refused] == [(503, True)] * 3
        assert len(provider.calls) == 1
        other.rollback()
        client.post(gateway)
        assert "Saved" in client.post(gateway, "/new").text
    assert_nothing_is_lost_or_doubled(home, client)


@pytest.mark.parametrize("damage", ["zeroed", "garbled", "cut off"])
def test_a_damaged_page_gives_an_error_or_the_right_context(provider, tmp_path, damage):
    path, page = tmp_path / "onward.db", 4_096
    options = {"summariser": Forgetful(), "config": {"agents": {"defaults": {"recall": {"enabled": False}}}}}
    talk = Talk(provider, onward.Session(store=path, **options))
    talk.chat(10)
    talk.session.reset()
    talk.chat(20)
    talk.session.compact()
    talk.history.append({"role": "user", "content": "And now?"})
    expected = talk.view()
    talk.session.close()
    whole, errors = path.read_bytes(), 0

    for start in range(page, len(whole), page):
        filling = bytes(page) if damage == "zeroed" else random.Random(start).randbytes(page)
        copy = tmp_path / f"{start}.db"
        copy.write_bytes(whole[:start] + (b"" if damage == "cut off" else filling + whole[start + page :]))
        try:
            with onward.Session(store=copy, **options) as talk.session:
                assert talk.view() == expected
        except onward.StoreError as error:
            assert str(copy) in str(error)
            errors += 1
    assert errors > 5
