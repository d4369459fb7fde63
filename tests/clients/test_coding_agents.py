"""Requests in the shapes that Claude Code and Codex send. checks/clients runs the programs themselves."""

import pytest

from tests.fake import Say
from tests.gateway.chatting import Chat
from tests.gateway.conftest import serve  # noqa: F401
from tests.support import (
    BOUND_MODEL,
    MESSAGES,
    PATHS,
    RESPONSES,
    SUMMARY,
    Talk,
    answer,
    is_summary,
    text_of,
    turn_calls,
)

TITLE_FORMAT = {"type": "json_schema", "schema": {"type": "object"}}
BRIEFINGS = {
    MESSAGES: ("text", "<system-reminder>\nCodebase and user instructions are shown below.\n{}\n</system-reminder>"),
    RESPONSES: ("input_text", "# AGENTS.md instructions for /harbour\n\n<INSTRUCTIONS>\n{}\n</INSTRUCTIONS>"),
}


@pytest.mark.parametrize("api", BRIEFINGS)
def test_project_instructions_in_a_user_message_outlast_every_cut_and_are_sent_once(provider, tmp_path, api):
    (tmp_path / "AGENTS.md").write_text("Paint it teal.")
    talk = Talk.start(provider, api, window=4_000, agent={"workspace": str(tmp_path)})
    kind, briefing = BRIEFINGS[api]
    for colour in ("teal", "ochre", "mauve"):
        talk.say([{"type": kind, "text": text} for text in (briefing.format(f"Paint it {colour}."), "Hello")])
        talk.chat(30)

    assert {call.text.count("Paint it teal.") for call in turn_calls(provider)} == {1}
    assert [each in text_of(talk.sent) for each in (SUMMARY, "it ochre", "it mauve")] == [True, False, True]


def test_a_round_that_is_carried_as_text_keeps_its_cache_mark(provider):
    read = Say(calls=[("read", {"path": "log"})], thinking="Next.")
    provider.respond = lambda call: answer(call) if is_summary(call) else read
    talk = Talk.start(provider, MESSAGES, window=8_000, model=BOUND_MODEL, result_words=400, cache_control=None)
    talk.history.append({"role": "user", "content": [{"type": "text", "text": "Read on."}]})
    while "<onward-tool-result" not in text_of(talk.sent or {"messages": []}):
        (last := talk.history[-1]["content"][-1])["cache_control"] = {"type": "ephemeral"}
        talk.step()
        del last["cache_control"]

    assert turn_calls(provider)[-1].body["messages"][-1]["content"][-1]["cache_control"] == {"type": "ephemeral"}


def test_the_workspace_follows_instructions_that_are_messages(provider, tmp_path):
    (tmp_path / "SOUL.md").write_text("Be salty.")
    talk = Talk.start(provider, RESPONSES, agent={"workspace": str(tmp_path)}, instructions=None)
    talk.history.append({"role": "developer", "content": [{"type": "input_text", "text": "You are Codex."}]})
    talk.say("Hello")

    assert provider.calls[0].text.startswith("You are Codex.\n<onward-workspace>")


def test_a_system_message_that_names_the_mcp_server_brings_the_handle(provider, serve):  # noqa: F811
    chat = Chat(serve(upstream=provider.url))
    chat.say("Hello")
    chat.history.append({"role": "developer", "content": "Added deferred tool namespaces:\n- mcp__onward"})
    chat.say("Look it up.")

    assert ["session handle" in call.text for call in provider.calls] == [False, True]


@pytest.mark.parametrize(
    ("api", "headers", "options"),
    [
        (MESSAGES, {"x-claude-code-session-id": "s"}, {"tools": [], "output_config": {"format": TITLE_FORMAT}}),
        (RESPONSES, {"thread-id": "t", "x-codex-turn-metadata": '{"thread_source":"thread_title"}'}, {}),
    ],
)
def test_a_call_for_a_title_is_no_conversation(provider, serve, api, headers, options):  # noqa: F811
    request = Talk(provider, None, api, **options)
    request.history.append({"role": "user", "content": "Name this session."})
    url = serve(upstream=provider.url).url + PATHS[api]

    assert Talk.http.post(url, json=request.request(), headers=headers).headers["x-onward-action"] == "passed"


def test_a_call_for_a_title_that_brings_the_conversation_does_not_skip_its_reset(provider, serve):  # noqa: F811
    gateway = serve(upstream=provider.url)
    chat = Chat(gateway, RESPONSES, headers={"thread-id": "t"})
    chat.say("A secret")
    chat.say("/new")
    marked = {"thread-id": "t", "x-codex-turn-metadata": '{"thread_source":"thread_title"}'}
    titling = Chat(gateway, RESPONSES, headers=marked)
    titling.history += chat.history

    titling.say("Name this session.")

    assert "Name this session." in provider.calls[-1].text and "A secret" not in provider.calls[-1].text
