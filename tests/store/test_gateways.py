"""Several gateways on one database."""

import os
import re
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import closing
from itertools import cycle, pairwise

import pytest
from prometheus_client.parser import text_string_to_metric_families

import onward
from onward.core.entries import Checkpoint, Draft, Node
from onward.store.sessions import list_sessions
from tests.engine.memory.noting import wants_notes
from tests.gateway.chatting import Chat
from tests.support import APIS, SUMMARY, Clock, Talk, answer, history_of, is_summary, summary_calls, turn_calls

TOKEN = "a-token-for-the-whole-team"


def team(url, store=None, **defaults):
    agents = {"defaults": {"contextTokens": 4_000} | defaults}
    return {"agents": agents, "store": {"url": url} | (store or {}), "gateway": {"auth": {"token": TOKEN}}}


def control(gateway, action, **arguments):
    return Talk.http.post(f"{gateway.url}/onward/{action}", json=arguments, headers={"x-onward-token": TOKEN}).json()


def metrics(gateway):
    text = Talk.http.get(f"{gateway.url}/metrics", headers={"authorization": f"Bearer {TOKEN}"}).text
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return Counter({(sample.name, *sample.labels.values()): sample.value for sample in samples})


def prefix_changes(provider):
    sent = [call.body for call in turn_calls(provider) if not wants_notes(call)]
    lines = [[body.get("system"), body.get("instructions"), *(body.get("messages") or body["input"])] for body in sent]
    return sum(after[: len(before)] != before for before, after in pairwise(lines))


class Process:
    """A gateway in a process and a home folder of its own."""

    def __init__(self, home, upstream):
        command = [sys.executable, "-m", "onward", "gateway", "--port", "0", "--upstream", upstream]
        self.process = subprocess.Popen(command, env=os.environ | {"ONWARD_HOME": str(home)}, stdout=subprocess.PIPE)
        self.url = re.search(r"http://[\d.]+:\d+", self.process.stdout.readline().decode())[0]

    def kill(self):
        self.process.kill()
        self.process.communicate()


@pytest.fixture
def process(machine, provider):
    started = []

    def start(name, config):
        started.append(Process(machine(name, config), provider.url))
        return started[-1]

    yield start
    for each in started:
        if each.process.poll() is None:
            each.kill()


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_gateway_killed_mid_compaction_and_a_database_crash_lose_nothing(provider, process, cluster, url):
    config, killed = team(url, {"leaseSeconds": 3}), threading.Event()
    one, two = process("one", config), process("two", config)

    def respond(call):
        if is_summary(call) and len(summary_calls(provider)) == 2:
            killed.wait(60)
        return answer(call)

    def holds_lease():
        return cluster.query(url, "SELECT count(*) FROM leases") == [(1,)]

    provider.respond = respond
    chat = Chat(one, pauses=False)
    for gateway in cycle([one, two]):
        chat.connect(gateway)
        chat.chat(1, words=150)
        if len(cluster.query(url, "SELECT 1 FROM entries WHERE type = 'draft'")) == 0:
            until(lambda: not holds_lease())
            continue
        time.sleep(0.2)
        if holds_lease():
            break
    until(lambda: len(summary_calls(provider)) == 2)
    gateway.kill()
    killed.set()
    cluster.crash()
    cluster.start()
    survivor = two if gateway is one else one
    for turn, gateway in zip(range(30), cycle([survivor, process("three", config)])):
        chat.connect(gateway)
        chat.chat(1, words=150)
        if turn == 15:
            cluster.crash()
            cluster.start()
    time.sleep(0.2)
    until(lambda: not holds_lease())

    with closing(onward.Store(url)) as store:
        [session] = list_sessions(store)
        entries = list(store.entries(session.id, 0))
        stored = [store.payload(session.id, entry.id) for entry in entries if isinstance(entry, Node)]
    drafts, cuts = ([entry for entry in entries if isinstance(entry, kind)] for kind in (Draft, Checkpoint))
    assert [each["content"] for each in stored] == [each["content"] for each in chat.history]
    assert len(summary_calls(provider)) == len(drafts) + 1  # The one whose owner died.
    assert len({draft.basis for draft in drafts}) == len(drafts) > 2
    assert prefix_changes(provider) == len(cuts)
    assert not any(cut.degraded for cut in cuts)


def test_gateways_with_their_own_homes_send_the_same_workspace(provider, process, machine, url):
    config = team(url, workspace="notes", contextTokens=100_000)
    for name in ("one", "two"):
        (folder := machine(name, config) / "notes").mkdir()
        (folder / "AGENTS.md").write_text(f"Read on {name}.")
    gateways = [process(name, config) for name in ("one", "two")]
    chat = Chat(gateways[0], pauses=False)
    for gateway in gateways * 2:
        chat.connect(gateway)
        chat.chat(1)

    assert "Read on one." in provider.calls[-1].text
    assert prefix_changes(provider) == 0


@pytest.mark.parametrize("api", APIS)
def test_round_robin_changes_the_prefix_only_at_a_cut_and_summarises_warm(provider, gateway, url, api):
    gateways = [gateway(name, team(url, contextTokens=8_000)) for name in ("one", "two")]
    chat, actions = Chat(gateways[0], api), []
    for each in gateways * 20:
        chat.connect(each)
        chat.chat(1, words=400)
        actions.append(chat.action)

    cuts = actions.count("compacted")
    assert prefix_changes(provider) == cuts > 1
    assert len(summary_calls(provider)) in (cuts, cuts + 1)
    assert all(call.cache_read_tokens for call in summary_calls(provider))


def test_a_command_reaches_what_another_gateway_has_served_since(provider, gateway, url):
    one, two = (gateway(name, team(url, contextTokens=100_000)) for name in ("one", "two"))
    chat = Chat(one)
    chat.chat(1)
    chat.connect(two)
    chat.say("The locker code is BILL-4821.")
    chat.chat(3)

    control(one, "reset", key=chat.key_used)
    chat.say("And now?")

    assert [each["content"] for each in history_of(provider.calls[-1].body)] == ["And now?"]


def test_a_rotated_credential_keeps_its_session_on_every_gateway(provider, gateway, url):
    one, two = (gateway(name, team(url, contextTokens=100_000)) for name in ("one", "two"))
    chat = Chat(one, key="old")
    chat.chat(10, words=200)
    key, chat.key = chat.key_used, "new"
    for each in (two, one):
        chat.connect(each)
        chat.chat(1)
        assert chat.key_used == key
    assert control(one, "compact", key=key)["compacted"]
    assert summary_calls(provider)[-1].headers["authorization"] == "Bearer new"


def test_a_session_that_is_busy_elsewhere_is_not_flushed_as_idle(provider, gateway, url):
    provider.respond = lambda call: "<memory>\n- The crews load rope.\n</memory>" if wants_notes(call) else answer(call)
    flushing = {"contextTokens": 100_000, "compaction": {"memoryFlush": {"idleMinutes": 2 / 60}}}
    one = gateway("one", team(url, **flushing))
    two = gateway("two", team(url, contextTokens=100_000))
    chat = Chat(one)
    chat.chat(1)
    chat.connect(two)
    for _ in range(10):
        chat.chat(1)
        time.sleep(0.25)
    chat.say("The last word.")
    assert not any(map(wants_notes, provider.calls))

    until(lambda: any(map(wants_notes, provider.calls)))
    assert "The last word." in provider.calls[-1].text


def test_a_gateway_deletes_idle_sessions_only_if_told_to(provider, gateway, url):
    clock = Clock()
    clock.now = time.time() - 40 * 86_400
    with Talk.start(provider, session={"store": url, "clock": clock}).session as session:
        Talk(provider, session).chat(1)
    Chat(gateway("one", team(url))).chat(1)
    with closing(onward.Store(url)) as store:
        assert len(list_sessions(store)) == 2
        two = gateway("two", team(url, {"retentionDays": 30}))
        until(lambda: metrics(two)["onward_sessions_expired_total",] == 1)
        assert [each.key.startswith("agent:main:chat-") for each in list_sessions(store)] == [True]


def test_metrics_need_the_token_and_count_what_happened_without_naming_it(provider, gateway):
    served = gateway("one", team(None))
    chat = Chat(served, headers={"x-session-key": "private-name"})
    chat.chat(5, words=100)
    chat.chat(1, words=2_000)
    chat.chat(1, words=1_500)
    assert SUMMARY in turn_calls(provider)[-1].text

    assert Talk.http.get(f"{served.url}/metrics").status_code == 401
    found = metrics(served)
    assert found["onward_requests_total", "unchanged", "200"] >= 5
    assert found["onward_requests_total", "refused", "401"] == 1
    assert found["onward_added_seconds_count",] == 7
    assert found["onward_open_sessions",] == 1
    assert found["onward_waits_total",] >= 1
    assert found["onward_cuts_total", "threshold"] == found["onward_requests_total", "compacted", "200"] > 0
    calls = sum(count for (name, *_), count in found.items() if name == "onward_housekeeping_calls_total")
    assert calls == len(summary_calls(provider))
    assert found["onward_tokens_total", "input", "conversation"] == sum(c.input_tokens for c in turn_calls(provider))
    assert found["onward_cost_usd_total", "housekeeping"] > 0
    assert "private-name" not in str(found)
