"""Flush-then-reset, timed resets and the agent's own tools."""

import re
import sys
import time
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from mcp import Client, StdioServerParameters

import onward
from tests.cli.test_sessions_cli import configure
from tests.engine.memory.noting import noting, owned, start, wants_notes
from tests.engine.memory.test_flush import failing_notes, tell
from tests.fake import Fail, Say
from tests.gateway.chatting import Chat
from tests.support import APIS, BOUND_MODEL, MESSAGES, SUMMARY, Clock, Talk, prose, settings, summary_calls, turn_calls

RESETS = {"resetAfterFlush": True}


@pytest.mark.parametrize("api", APIS)
def test_reset_after_flush_restarts_from_the_workspace_with_the_pending_request(provider, folder, api):
    talk = start(provider, folder, api, window=9_000, flush=RESETS)
    talk.session.pin("Prices are in euros.")
    for number in range(200):
        tell(talk, number, number + 1)
        if talk.session.status().compactions:
            break

    sent = provider.calls[-1]
    assert talk.session.status().is_handover
    assert len(summary_calls(provider)) == 1
    assert len(talk.sent.get("messages") or talk.sent["input"]) <= 6
    assert all(each in sent.text for each in ("The user owns f0.", "Prices are in euros.", SUMMARY))
    assert f"FACT f{number} " in sent.last_text

    tell(talk, 500, 510)
    talk.session.compact()
    assert not talk.session.status().is_handover


def test_a_tool_loop_goes_on_through_resets(provider, folder):
    talk = start(
        provider, folder, MESSAGES, window=9_000, flush=RESETS, model=BOUND_MODEL, result_words=400, pauses=False
    )
    rounds = iter(range(60))

    def working(call):
        if "Answer in this form" in call.last_text or (number := next(rounds, None)) is None:
            return noting(call)
        return Say(thinking="Next.", calls=[("read", {"path": f"src/part{number}.py"})])

    provider.respond = working
    talk.say("Port every part to Rust.")

    assert talk.session.status().compactions >= 3
    assert all("Port every part to Rust." in call.text for call in turn_calls(provider))
    assert all("Output " in call.last_text for call in turn_calls(provider)[1:])


@pytest.mark.parametrize("failure", [Fail.billing(), "<summary>No memory section.</summary>"])
def test_a_failed_flush_means_a_summary_and_no_reset(provider, folder, failure):
    talk = start(provider, folder, flush=RESETS)
    provider.respond = lambda call: failure if "handover" in call.last_text else noting(call)
    tell(talk, 0, 40)

    status = talk.session.status()
    assert (status.compactions > 0, status.is_handover, status.degraded) == (True, False, "")
    assert "summarised instead of reset" in status.warnings[0]


def timed(provider, reset, clock, **agent):
    provider.respond = noting
    config = settings(provider, **agent) | {"session": {"reset": reset}}
    return Talk(provider, onward.Session(config=config, store=":memory:", clock=clock))


@pytest.fixture
def new_york(monkeypatch):
    with monkeypatch.context() as patched:
        patched.setenv("TZ", "America/New_York")
        time.tzset()
        yield lambda *parts, fold=0: datetime(2027, *parts, fold=fold, tzinfo=ZoneInfo("America/New_York")).timestamp()
    time.tzset()


@pytest.mark.parametrize(
    ("hour", "began", "before", "after"),
    [
        (4, (3, 13, 4, 1), (3, 14, 3, 59), (3, 14, 4, 0)),
        (4, (11, 6, 4, 1), (11, 7, 3, 59), (11, 7, 4, 0)),
        (2, (3, 13, 12, 0), (3, 14, 1, 59), (3, 14, 3, 0)),
        (1, (11, 6, 12, 0), (11, 7, 0, 59), (11, 7, 1, 0)),
    ],
)
def test_a_daily_reset_comes_once_at_the_local_hour(provider, new_york, hour, began, before, after):
    clock = Clock()
    talk = timed(provider, {"mode": "daily"} | ({} if hour == 4 else {"atHour": hour}), clock)
    lengths = []
    for clock.now in (new_york(*began), new_york(*before), new_york(*after), new_york(*after) + 3_700):
        talk.chat(1)
        lengths.append(len(talk.sent["messages"]) - 1)

    assert lengths == [1, 3, 1, 3]


def test_an_idle_reset_keeps_pins_and_recall_and_can_be_undone(provider):
    clock = Clock()
    talk = timed(provider, {"idleMinutes": 30}, clock)
    talk.say("My ticket is BILL-4821.")
    talk.session.pin("Prices are in euros.")
    clock.now += 29 * 60
    talk.chat(1)
    clock.now += 30 * 60
    talk.say("Good morning.")

    assert "BILL-4821" not in provider.calls[-1].text
    assert "Prices are in euros." in provider.calls[-1].text
    assert "BILL-4821" in talk.session.recall("ticket")
    assert talk.session.undo() == "timed reset"
    talk.chat(1)
    assert "BILL-4821" in provider.calls[-1].text


def test_a_timed_reset_waits_for_its_flush(provider, folder):
    clock = Clock()
    talk = timed(provider, {"mode": "idle"}, clock, workspace=str(folder))
    talk.say("FACT otter")
    provider.respond, clock.now = failing_notes, clock.now + 3_600
    talk.say("Good morning.")
    talk.say("Still there?")
    assert "FACT otter" in turn_calls(provider)[-1].text

    provider.respond, clock.now = noting, clock.now + 400
    talk.chat(2)
    sent = turn_calls(provider)[-1].text
    assert ["FACT otter" in sent, "The user owns otter." in sent, "Good morning." in sent] == [False, True, True]


def test_nothing_is_reset_by_default(provider):
    clock = Clock()
    talk = timed(provider, {}, clock)
    talk.say("FACT otter")
    clock.now += 10**7
    talk.chat(1)

    assert "FACT otter" in provider.calls[-1].text


@pytest.mark.parametrize("api", APIS)
def test_an_agent_resets_itself_in_the_middle_of_a_round(provider, folder, api):
    talk = start(provider, folder, api, window=50_000)
    talk.options["tools"] = talk.session.tools(api)
    tell(talk, 0, 6)
    provider.respond = lambda call: (
        Say(calls=[("onward_reset", {})]) if call.last_text == "Start afresh." else noting(call)
    )
    talk.history.append({"role": "user", "content": "Start afresh."})
    calls = talk.take(talk.send(talk.request()))

    result = talk.session.call_tool("onward_reset", "{}")
    talk.answer_calls(calls)
    talk.step()

    assert "restarted" in result
    assert owned(folder) == [f"f{number}" for number in range(6)]
    assert "Start afresh." in provider.calls[-1].text
    assert len(talk.sent.get("messages") or talk.sent["input"]) <= 6


def test_an_agent_is_told_when_its_reset_fails(provider, folder):
    talk = start(provider, folder)
    tell(talk, 0, 6)
    provider.respond = failing_notes

    assert "No notes were saved" in talk.session.call_tool("onward_reset", {})
    assert talk.session.status().compactions == 0


def test_expand_pages_through_the_exact_original_and_stops_at_new(provider):
    talk = Talk.start(provider, window=8_000)
    talk.say("Hidden.")
    talk.session.reset()
    talk.say(original := f"Line one\n\t{prose(3_000)}")
    pages, offset = [], 0
    while offset is not None:
        page = talk.session.call_tool("onward_expand", {"handle": "m3", "offset": offset})
        more = re.search(r"\n\[[\d,]+ more characters: call again with offset (\d+)\]$", page)
        pages.append(page[: more.start()] if more else page)
        offset = int(more[1]) if more else None

    assert len(pages) > 1
    assert "".join(pages) == f"[m3, user]\n{original}"
    for arguments in ({"handle": "m1"}, {"handle": "m99"}, {"handle": 3}, {}, "[", {"handle": "m3", "offset": -1}):
        assert talk.session.call_tool("onward_expand", arguments).startswith("Error: ")
    assert talk.session.call_tool("read", {}) is None
    assert [tool["function"]["name"] for tool in talk.session.tools()] == ["onward_search", "onward_expand"]


@pytest.mark.parametrize("is_running", [True, False])
async def test_mcp_reaches_only_the_session_whose_handle_it_is_given(provider, serve, folder, home, is_running):
    provider.respond = noting
    configure(home, settings(provider, workspace=str(folder)))
    gateway = serve()
    tools = [{"type": "function", "function": {"name": "mcp__onward__onward_search", "parameters": {}}}]
    handles = {}
    for fact in ("BILL-4821", "SHIP-9377"):
        chat = Chat(gateway, key=gateway.token, headers={"x-session-key": fact}, tools=tools)
        chat.say(f"My ticket is {fact}.")
        chat.chat(5)
        handles[fact] = re.search(r"session handle: (\S+)", turn_calls(provider)[-1].text)[1]
    if not is_running:
        gateway.stop()

    command = StdioServerParameters(
        command=sys.executable, args=["-m", "onward", "mcp"], env={"ONWARD_HOME": str(home)}
    )
    async with Client(command) as client:

        async def call(name, session=handles["BILL-4821"], **arguments):
            result = await client.call_tool(f"onward_{name}", {"session": session, **arguments})
            return result.is_error, result.content[0].text

        assert len((await client.list_tools()).tools) == 4
        assert "restarted" in (await call("reset"))[1]
        found = (await call("search", query="my ticket"))[1]
        assert ("BILL-4821" in found, "SHIP" in found) == (True, False)
        assert await call("expand", handle="m1") == (False, "[m1, user]\nMy ticket is BILL-4821.")
        assert await call("note", text="The user owns otter.") == (False, "Saved.")
        for wrong in ("latest", "agent:main:BILL-4821", "2" + handles["BILL-4821"][1:], None):
            assert (await call("expand", wrong, handle="m1"))[0]

    assert owned(folder) == ["otter"]
    assert any(map(wants_notes, provider.calls))
