"""`onward chat`, run as a user runs it: in a terminal, and through a pipe."""

import asyncio
import json
import re
import stat
import subprocess
import sys
import threading

import pytest
from aiohttp import web

from tests.engine.memory.noting import noting, owned
from tests.fake import Fail, Say
from tests.support import APIS, CHAT, MESSAGES, MODELS, RESPONSES, SUMMARY, history_of, prose, turn_calls
from tests.terminal import Terminal

COMMAND = [sys.executable, "-m", "onward", "chat"]
REFS = {api: f"{api}/{MODELS[api]}" for api in APIS}
ENTER, CTRL_C, CTRL_D = "\r", "\x03", "\x04"


def configure(home, provider, api=CHAT, *, agents=(), **defaults):
    """Offer one provider for each format, and a script that takes notes and does what a message in `replies` asks."""
    replies = {}
    provider.respond = lambda call: replies.get(call.last_text) or noting(call)
    providers = {
        each: {"baseUrl": f"{provider.url}/v1", "apiKey": "key", "api": each, "models": [{"id": MODELS[each]}]}
        for each in APIS
    }
    agents = {"defaults": {"model": REFS[api], **defaults}, "list": list(agents)}
    home.mkdir(exist_ok=True)
    (home / "onward.json").write_text(json.dumps({"models": {"providers": providers}, "agents": agents}))
    return replies


def piped(lines, *options):
    text = "".join(f"{line}\n" for line in lines)
    return subprocess.run([*COMMAND, *options], input=text, capture_output=True, encoding="utf-8", timeout=60)


def said(call):
    return [(message["role"], message["content"]) for message in history_of(call.body)]


@pytest.mark.parametrize("api", APIS)
def test_a_chat_outlasts_an_unknown_window_with_tools_notes_and_the_cache(home, provider, api):
    provider.window = 6_000
    replies = configure(home, provider, api)
    calls = [("onward_note", {"text": "The user owns a boat."}), ("onward_read", {"path": "absent.md"})]
    replies["Note it."] = Say(calls=calls, thinking="Let me see.")

    result = piped(["Note it.", *(prose(400, seed) for seed in range(20)), "FACT kayak"])

    assert (result.returncode, result.stdout) == (0, "Understood.\n" * 22)
    assert "The context was compacted" in result.stderr
    assert owned(home / "workspaces" / "main") == ["a boat", "kayak"]
    assert SUMMARY in turn_calls(provider)[-1].text
    assert any(call.cache_read_tokens for call in turn_calls(provider))


def test_the_model_can_reset_its_own_context_in_the_middle_of_a_turn(home, provider):
    configure(home, provider, MESSAGES)["Start over."] = Say(calls=[("onward_reset", {})], thinking="Done here.")

    result = piped(["FACT kayak", *(prose(400, seed) for seed in range(5)), "Start over."])

    assert (result.returncode, result.stdout) == (0, "Understood.\n" * 7)
    assert "the context was reset" in result.stderr
    assert "The user owns kayak" in turn_calls(provider)[-1].body["system"]


def test_a_switch_of_format_keeps_the_checkpoint_and_tool_rounds_and_lasts(home, provider):
    replies = configure(home, provider, MESSAGES)
    for number in range(3):
        calls = [("onward_read", {"path": f"{name}{number}.md"}) for name in ("left", "right")]
        replies[f"Look {number}."] = Say("Looking.", calls=calls, thinking="Two files.")
    opening = [*(prose(300, seed) for seed in range(6)), "Look 0.", "/compact"]

    piped([*opening, f"/model {REFS[RESPONSES]}", "Look 1.", f"/model {REFS[CHAT]}", "Look 2."])
    resumed = piped(["Still there?", "/model default", "And now?"])

    assert resumed.returncode == 0
    for call, api in zip(turn_calls(provider)[-2:], (CHAT, MESSAGES), strict=True):
        assert call.api == api
        assert SUMMARY in call.text
        assert all(f"Cannot read {name}{number}.md" in call.text for name in ("left", "right") for number in (1, 2))


def test_an_agent_has_its_own_workspace_and_falls_back_when_its_model_is_unusable_or_down(home, provider, tmp_path):
    (tmp_path / "SOUL.md").write_text("You are a lighthouse keeper.")
    model = {"primary": "anthropic/claude-opus-4-6", "fallbacks": [REFS[RESPONSES], REFS[MESSAGES]]}
    configure(home, provider, agents=[{"id": "keeper", "model": model, "workspace": str(tmp_path)}])
    provider.respond = lambda call: Fail.outage() if call.api == RESPONSES else noting(call)

    result = piped(["Hello."], "--agent", "keeper")

    assert (result.returncode, result.stdout) == (0, "Understood.\n")
    assert result.stderr.count("Set ANTHROPIC_API_KEY") == 1
    assert f"Falling back to {REFS[MESSAGES]}" in result.stderr
    assert "lighthouse keeper" in turn_calls(provider)[-1].text


def test_failures_name_a_remedy_and_lose_nothing(home, provider):
    replies = configure(home, provider)
    replies["One."] = Fail.billing()
    replies["Two."] = Say("Half an answer, and then the line goes dead", drop_stream=True)

    result = piped(["One.", "Two.", "/stats", "Three."])

    assert result.returncode == 1
    assert all(text in result.stderr for text in ("Add credit", "broke off", "There is no command /stats"))
    history = said(turn_calls(provider)[-1])
    assert [role for role, _ in history] == ["user", "assistant"] * 2 + ["user"]
    assert [text for _, text in history[::2]] == ["One.", "Two.", "Three."]
    assert history[3][1].startswith("Half an answer")


def test_a_server_that_refuses_tools_is_usable_and_one_that_never_stops_calling_them_is_stopped(home, provider):
    configure(home, provider)
    refusal = Fail(500, {"error": {"code": 500, "message": "tools param requires --jinja flag"}})
    provider.respond = lambda call: refusal if "tools" in call.body else noting(call)
    assert piped(["Hello.", "Again."]).stdout == "Understood.\n" * 2

    provider.respond = lambda call: '{"name": "onward_note"}' if "tools" in call.body else noting(call)
    assert piped(["Third."]).stdout == "Understood.\n"
    assert "onward_note" not in piped(["Fourth."]).stdout + turn_calls(provider)[-1].text

    provider.respond = lambda call: Say(calls=[("onward_read", {})]) if call.body.get("stream") else noting(call)
    assert "stopped after 12 rounds" in piped(["Look."]).stderr


def test_with_no_model_it_gives_a_configuration_that_works(home, provider):
    result = piped([])
    assert result.returncode == 1
    assert all(text in result.stderr for text in ("ANTHROPIC_API_KEY", "--model", str(home / "onward.json")))

    home.mkdir(exist_ok=True)
    example = result.stderr[result.stderr.index("{") :]
    (home / "onward.json").write_text(example.replace("http://127.0.0.1:11434", provider.url))
    assert piped(["Hello."]).stdout == "Understood.\n"


def test_in_a_terminal_a_tall_reply_is_printed_once_and_cannot_control_the_screen(home, provider, monkeypatch):
    replies = configure(home, provider)
    code = [f"step_{number} = {number}" for number in range(60)]
    hostile = "**[red]Bold[/red]** \x1b]0;title\x07 &#x202e; List<String>"
    replies["One\nTwo\nThree\nFour"] = "\n".join(["```python", *code, "```", "", hostile, "", "The end."])
    monkeypatch.setattr("tests.fake.provider.send_stream", paced(threading.Event()))
    monkeypatch.setattr("tests.fake.chat_replies.pieces", lambda text: re.findall("(?s).{1,7}", text))

    with Terminal(COMMAND) as terminal:
        terminal.wait_for(f" · {REFS[CHAT]} · main")
        terminal.type(f"One\x1b{ENTER}Two\n\x1b[200~Three\nFour\x1b[201~{ENTER}")
        terminal.wait_for("The end.")
        terminal.type("/us\t")
        terminal.wait_for("/usage")
        terminal.type(ENTER + CTRL_D)
        assert terminal.wait_for_exit() == 0

    assert [line for line in terminal.lines if line.startswith("step_")] == code
    assert r"[red]Bold[/red] \x1b]0;title\x07 \u202e List<String>" in terminal.lines
    assert b"\x1b]" not in terminal.output
    assert stat.S_IMODE(next(home.glob("chat/*.history")).stat().st_mode) == 0o600


def test_ctrl_c_keeps_the_partial_reply_and_the_session_resumes_from_it(home, provider, monkeypatch):
    replies = configure(home, provider, MESSAGES)
    replies["Tell a story."] = Say(f"Once upon a time {prose(300)} THE END", thinking="A story.")
    piped(["A secret.", "/new"])
    monkeypatch.setattr("tests.fake.provider.send_stream", paced(stalls := threading.Event()))
    stalls.set()

    with Terminal(COMMAND) as terminal:
        terminal.wait_for("Send a message")
        terminal.type(f"Tell a story.{ENTER}")
        terminal.wait_for("Once upon a time")
        terminal.type(CTRL_C)
        terminal.wait_for("Stopped.")
        terminal.type(f"/exit{ENTER}")
        assert terminal.wait_for_exit() == 0
    stalls.clear()
    replies["Go on."] = Fail.outage()

    with Terminal(COMMAND) as terminal:
        terminal.wait_for("Send a message")
        terminal.type(f"Go on.{ENTER}")
        terminal.wait_for("Enter asks again")
        del replies["Go on."]
        terminal.type(ENTER)
        terminal.wait_for("Understood.")

    shown = "\n".join(terminal.lines)
    assert "Once upon a time" in shown and "A secret." not in shown
    first, partial, last = (text for _, text in said(turn_calls(provider)[-1]))
    assert (first, last) == ("Tell a story.", "Go on.")
    assert partial.startswith("Once upon a time") and "THE END" not in partial


def paced(stalls):
    """Return a way to stream that takes a second, or stops before the last piece of text while `stalls` is set."""

    async def send_stream(request, events, *, drop):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for index, event in enumerate(events):
            await response.write(event)
            await asyncio.sleep(60 if stalls.is_set() and index > len(events) - 6 else 1 / max(len(events), 50))
        return response

    return send_stream
