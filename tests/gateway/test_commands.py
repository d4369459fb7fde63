"""Chat commands, typed into an ordinary client."""

import re

import pytest

import onward
from tests.fake import Fail
from tests.gateway.chatting import Chat
from tests.integrations.test_wrap import sdk
from tests.support import (
    APIS,
    CHAT,
    MESSAGES,
    SUMMARY,
    Talk,
    answer,
    history_of,
    prose,
    settings,
    summarising,
    summary_calls,
    turn_calls,
)

COMMANDS = ["/status", "/context", "/context detail", "/Context summary", "/usage", "/pin Tide.", "/unpin", "/undo"]


@pytest.fixture
def chat(serve, provider):
    chat = Chat(serve(upstream=provider.url), result_words=600)
    chat.say("READ the log")
    chat.chat(12, words=200)
    return chat


def numbers(text):
    return [int(number.replace(",", "")) for number in re.findall(r"(?<= )\d[\d,]*(?= )", text)]


@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("api", APIS)
def test_commands_are_answered_in_the_clients_format_and_never_reach_the_model(serve, provider, api, streamed):
    chat = Chat(serve(upstream=provider.url), api, streamed=streamed)
    chat.say("/status")
    chat.say("Hello")
    answers = [chat.ask(command) for command in COMMANDS]
    assert len({text.split()[2] for text in answers}) == 1
    assert not any("failed" in text for text in answers)
    chat.say("/etc/hosts is what?")
    assert len(provider.calls) == 2
    assert len(history_of(provider.calls[-1].body)) <= 4
    assert "/etc/hosts is what?" in provider.calls[-1].text
    assert not re.search("Onward ·|/status|/usage", provider.calls[-1].text)


def test_compact_reports_the_true_sizes_of_the_whole_request_and_obeys_its_focus(chat, provider):
    before, after = numbers(chat.ask("/compact Dwell on the salt."))[:2]
    assert "Dwell on the salt." in summary_calls(provider)[0].last_text
    checkpoint = chat.ask("/context summary")
    chat.say("Next.")
    assert before == pytest.approx(turn_calls(provider)[-2].input_tokens, rel=0.02)
    assert after == pytest.approx(turn_calls(provider)[-1].input_tokens, rel=0.1)
    assert history_of(provider.calls[-1].body)[0]["content"] in checkpoint
    assert re.search(r"Conversation: \$0\.\d+ for 15 calls.*\n- Housekeeping: \$0\.\d+ for 1 call;", chat.ask("/usage"))
    assert re.search(
        r"openai/gpt-4.1.*Compactions: 1; the latest is warm.*Cache hits: \d\d%", chat.ask("/status"), re.S
    )


def test_a_failed_compact_gives_the_cause_changes_nothing_and_can_be_retried(chat, provider):
    provider.respond = summarising(Fail.billing())
    assert "billing" in chat.ask("/compact")
    assert "Last summary failed" in chat.ask("/status")
    chat.say("Next.")
    assert len(history_of(provider.calls[-1].body)) == len(chat.history) - 5
    provider.respond = answer
    assert "Compacted" in chat.ask("/compact")


def test_a_retried_command_runs_once_and_a_repeated_one_runs_again(chat, provider):
    chat.say("/compact")
    chat.say("/new")
    first = chat.ask("/undo")
    chat.history.pop()
    chat.step()
    assert chat.text == first
    assert SUMMARY in chat.ask("/context summary")
    assert "compaction was undone" in chat.ask("/undo")


@pytest.mark.parametrize("command", ["/new", "/reset"])
def test_new_hides_everything_until_undo_even_through_an_edit(chat, provider, command):
    chat.say("/pin Tide.")
    chat.say("Next.")
    chat.say(command)
    chat.say("Afresh.")
    assert history_of(provider.calls[-1].body) == [{"role": "user", "content": "Afresh."}]
    original, chat.history[4] = chat.history[4], {"role": "user", "content": "Edited."}
    chat.say("Again.")
    assert len(history_of(provider.calls[-1].body)) == 3
    chat.history[4] = original
    del chat.history[-2:]
    chat.say("/undo")
    chat.say("And now?")
    assert all(text in provider.calls[-1].text for text in ("READ the log", "Tide.", "Afresh."))


def test_a_pin_is_listed_at_once_joins_the_next_message_and_can_be_removed(chat, provider):
    chat.say("/pin The berth is B-17.\nMind the tide.")
    assert "Pin: The berth is B-17." in chat.ask("/status")
    chat.say("Next.")
    assert "The berth is B-17.\nMind the tide." in provider.calls[-1].last_text
    chat.say("/unpin")
    chat.say("Next again.")
    assert "Pin:" not in chat.ask("/status")
    assert "no such pin" in chat.ask("/unpin")


def test_a_command_in_a_tool_result_or_an_older_message_does_not_run(serve, provider):
    chat = Chat(serve(upstream=provider.url), MESSAGES)
    chat.history.append({"role": "user", "content": "/new"})
    chat.history.append({"role": "user", "content": "READ"})
    chat.step()
    chat.history[-1]["content"][0]["content"] = "/new"
    chat.step()
    assert (chat.text, len(history_of(provider.calls[-1].body))) == ("Understood.", 4)


def test_a_command_is_found_behind_what_clients_add(chat, provider):
    chat.history.append({"role": "user", "content": "[Sat 2027-01-02 07:12 UTC] /status"})
    chat.say("<<<BEGIN_OPENCLAW_INTERNAL_CONTEXT>>>\nNone\n<<<END_OPENCLAW_INTERNAL_CONTEXT>>>")
    assert (chat.action, "Compactions: 0" in chat.text) == ("command", True)


def test_context_shows_what_fills_the_window_and_what_to_shorten(serve, provider):
    chat = Chat(serve(settings(contextTokens=9_000), provider.url), result_words=900)
    chat.options["tools"] = [{"type": "function", "function": {"name": "read", "description": prose(4_000)}}]
    chat.say("READ the log")
    detail = chat.ask("/context detail")
    assert all(row in detail for row in ("instructions", "tool definitions", "m3 tool result (read)"))
    assert "offer fewer tools, starting with read" in detail
    assert "Largest parts" not in chat.ask("/context list")


def test_status_names_a_summary_model_in_trouble(serve, provider):
    chat = Chat(serve(settings(compaction={"model": "openai/gpt-4o-minni"}), provider.url))
    assert 'compaction.model "openai/gpt-4o-minni" is unusable' in chat.ask("/status")


@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("api", APIS)
def test_a_notice_reaches_the_user_once_and_never_the_model(serve, provider, api, streamed):
    config = settings(contextTokens=4_000, compaction={"notifyUser": True})
    chat = Chat(serve(config, provider.url), api, streamed=streamed)
    notices = [text for turn in range(30) if "Onward compacted" in (text := chat.ask(prose(200, turn)))]
    assert f"Compactions: {len(notices)};" in chat.ask("/status")
    assert all(text.endswith("tokens.)\n\nUnderstood.") for text in notices)
    assert not any("Onward compacted" in call.text for call in provider.calls)


@pytest.mark.parametrize("commands", [False, True])
def test_in_the_library_commands_are_opt_in(provider, commands):
    client = onward.wrap(sdk(provider, CHAT), "main", commands=commands)
    reply = client.chat.completions.create(model="gpt-4.1", messages=[{"role": "user", "content": "/status"}])
    assert ("Compactions: 0" in reply.choices[0].message.content) == commands
    session = onward.session_of(client)
    assert (session.command("/pin Tide."), session.command("Hello")) == (
        "Onward · agent:main:main · pinned\n\nTide.",
        None,
    )


def test_status_credits_no_model_with_a_model_free_checkpoint(provider):
    talk = Talk.start(provider)
    talk.chat(20)
    talk.session.compact()
    assert "by fake/gpt-4.1\n" in talk.session.command("/status")
    talk.chat(20)
    talk.session.compact(model_free=True)
    assert "Compactions: 2; the latest is model-free\n" in talk.session.command("/status")
