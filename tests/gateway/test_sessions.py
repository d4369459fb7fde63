"""Which session a request continues, and what it may inherit."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.cli.test_cli import onward
from tests.fake import FakeProvider
from tests.gateway.chatting import Chat
from tests.support import APIS, MESSAGES, SUMMARY, answer, is_summary, prose, settings, summary_calls, turn_calls


@pytest.fixture
def gateway(serve, provider):
    numbers = itertools.count()
    provider.respond = lambda call: f"Reply {next(numbers)}." if answer(call) == "Understood." else answer(call)
    return serve(upstream=provider.url)


def compacted(gateway, **options):
    chat = Chat(gateway, **options)
    chat.chat(12, words=200)
    chat.say("/pin The safe opens with 4471.")
    chat.say("Next.")
    assert "Compacted from" in chat.ask("/compact")
    chat.say("And then?")
    return chat


def inherits(provider):
    return SUMMARY in provider.calls[-1].text, "4471" in provider.calls[-1].text


@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("api", APIS)
def test_an_official_sdk_holds_a_tool_using_conversation_of_ten_windows(serve, provider, api, streamed):
    provider.window, provider.overflow_in_stream = 5_000, True
    chat = Chat(serve(upstream=provider.url), api, streamed=streamed, result_words=900, pauses=False)
    for turn in range(52):
        chat.say(f"READ part {turn}. {prose(60, turn)}")
    assert len(str(chat.history)) > 10 * 5_000 * 4.5
    assert all(told in provider.calls[-1].text or is_summary(provider.calls[-1]) for told in (SUMMARY, "READ part 0."))
    assert "Degraded" not in chat.ask("/status")
    assert len([call for call in turn_calls(provider) if call.error]) <= 3


def test_a_conversation_is_recognised_with_no_header_also_after_a_restart(serve, gateway, provider):
    chat = compacted(gateway)
    key, before = chat.key_used, provider.calls[-1].body["messages"]
    gateway.stop()
    chat.connect(serve(upstream=provider.url))
    chat.say("Still there?")
    assert (chat.key_used, chat.action) == (key, "rewritten")
    assert provider.calls[-1].body["messages"][: len(before)] == before


def test_a_sliding_history_with_no_header_stays_in_its_session(gateway):
    chat, keys = Chat(gateway), set()
    for turn in range(20):
        chat.history = chat.history[-10:]
        chat.say(f"Turn {turn}")
        keys.add(chat.key_used)
    assert len(keys) == 1


def test_regenerating_and_rewinding_reuse_only_the_checkpoint_that_is_still_valid(gateway, provider):
    chat = compacted(gateway)
    chat.history.pop()
    chat.step()
    assert inherits(provider) == (True, True)
    del chat.history[10:]
    chat.say("Back to the start.")
    assert (inherits(provider), chat.action) == ((False, False), "unchanged")


@pytest.mark.parametrize("same_replies", [False, True])
def test_two_chats_with_the_same_opening_stay_apart(gateway, provider, same_replies):
    if same_replies:
        provider.respond = answer
    first, second = Chat(gateway), Chat(gateway)
    first.say("Hello")
    first.say("/pin The safe opens with 4471.")
    second.say("Hello")
    for chat in (second, first, second, first, second):
        chat.say("Go on.")
        assert inherits(provider)[1] == (chat is first)
    assert first.key_used != second.key_used
    assert "4471" not in second.ask("/status")


def test_two_branches_of_one_chat_do_not_share_a_pin(gateway, provider):
    first = Chat(gateway)
    first.chat(3)
    second = Chat(gateway, history=first.history)
    first.say("/pin The safe opens with 4471.")
    for chat in (second, first, second):
        chat.say(f"Go on, {id(chat)}.")
        assert inherits(provider)[1] == (chat is first)


@pytest.mark.parametrize("other", [{"key": "another"}, {"user": "someone"}])
def test_a_session_key_opens_nothing_for_another_credential_or_end_user(gateway, provider, other):
    named = {"headers": {"X-Session-Key": "work"}}
    owner = compacted(gateway, **named)
    stranger = Chat(gateway, history=owner.history[:24], **named, **other)
    stranger.say("What was pinned?")
    assert (owner.key_used, stranger.key_used) == ("agent:main:work", "agent:main:work~2")
    assert inherits(provider) == (False, False)


@pytest.mark.parametrize("headers", [{}, {"X-Session-Key": "work"}])
@pytest.mark.parametrize("missing", ["nothing", "latest reply", "two exchanges", "a change"])
def test_a_new_credential_keeps_the_conversation_only_with_its_end_and_no_difference(
    gateway, provider, headers, missing
):
    old = compacted(gateway, headers=headers)
    end = {"latest reply": -2, "two exchanges": -8}.get(missing)
    new = Chat(gateway, key="rotated", headers=headers, history=old.history[:end])
    if missing == "a change":
        new.history[4] = {"role": "user", "content": "A guess."}
    new.say("Still there?")
    assert (new.key_used == old.key_used, inherits(provider)[0]) == (missing in ("nothing", "latest reply"),) * 2


def test_a_fork_under_a_new_id_copies_what_derives_from_the_messages_it_presents(gateway, provider):
    parent = compacted(gateway, api=MESSAGES, headers={"x-claude-code-session-id": "one"})
    for name, length, expected in (("two", None, (True, True)), ("three", 10, (False, False))):
        fork = Chat(gateway, MESSAGES, headers={"x-claude-code-session-id": name}, history=parent.history[:length])
        fork.say("Another way.")
        assert (fork.key_used, inherits(provider)) == (f"agent:main:claude-code:{name}", expected)
    assert len(summary_calls(provider)) == 1


def test_side_calls_and_sub_agents_that_share_a_key_do_not_disturb_it(gateway, provider):
    named = {"api": MESSAGES, "headers": {"X-Session-Key": "work"}}
    chat = compacted(gateway, **named)
    before = provider.calls[-1].body["messages"]
    for system in ("Write a title.", "You are a helper that searches files."):
        side = Chat(gateway, system=system, model="claude-haiku-4-5", **named)
        side.chat(3)
        assert inherits(provider) == (False, False)
    assert "claude-opus-4-6" in Chat(gateway, **named).ask("/status")
    chat.say("Back.")
    assert provider.calls[-1].body["messages"][: len(before)] == before


def test_joining_a_conversation_that_is_already_many_windows_long(gateway, provider):
    provider.window = 5_000
    history = [{"role": role, "content": prose(100, seed)} for seed, role in enumerate(["user", "assistant"] * 200)]
    chat = Chat(gateway, history=history)
    chat.say("Where were we?")
    assert (chat.action, inherits(provider)[0]) == ("compacted, retried", True)
    key = chat.key_used
    chat.say("Go on.")
    assert (chat.key_used, chat.action) == (key, "rewritten")


@pytest.mark.parametrize("key", ["right", "wrong"])
def test_the_gateways_own_key_is_spent_only_for_a_credential_that_the_provider_accepts(serve, provider, key):
    provider.api_key = "right"
    history = [{"role": role, "content": prose(400, seed)} for seed, role in enumerate(["user", "assistant"] * 10)]
    with FakeProvider(respond=answer, api_key="key") as summaries:
        config = settings(summaries, models=["cheap"], contextTokens=5_000, compaction={"model": "fake/cheap"})
        chat = Chat(serve(config, provider.url), key=key, history=history)
        if key == "right":
            chat.say("Go on.")
        else:
            with pytest.raises(openai.AuthenticationError):
                chat.say("Go on.")
    assert len(summaries.calls) == (key == "right")


def test_nor_is_it_spent_on_a_command_that_leaves_no_credential_to_check(serve, provider):
    provider.api_key, named = "right", {"x-session-key": "work"}
    history = [{"role": role, "content": prose(400, seed)} for seed, role in enumerate(["user", "assistant"] * 10)]
    with FakeProvider(respond=answer, api_key="key") as summaries:
        config = settings(summaries, models=["cheap"], compaction={"model": "fake/cheap"})
        chat = Chat(serve(config, provider.url), key="wrong", headers=named, history=history)
        with pytest.raises(openai.AuthenticationError):
            chat.say("Go on.")
        chat.gateway.stop()
        text = Chat(serve(config, provider.url), key="wrong", headers=named, model="another").ask("/compact")
    assert (summaries.calls, "Send a turn first" in text) == ([], True)


def test_nor_on_a_flush_after_the_owner_has_previewed_a_compaction(serve, provider, tmp_path):
    provider.api_key = "right"
    history = [{"role": role, "content": prose(400, seed)} for seed, role in enumerate(["user", "assistant"] * 10)]
    with FakeProvider(respond=answer, api_key="key") as summaries:
        config = settings(summaries, models=["cheap"], workspace=str(tmp_path), compaction={"model": "fake/cheap"})
        gateway = serve(config, provider.url, grace_seconds=5)
        with pytest.raises(openai.AuthenticationError):
            Chat(gateway, key="wrong", headers={"x-session-key": "work"}, history=history).say("Go on.")
        page, owner = f"{gateway.url}/onward/web/api", {"x-onward-token": gateway.token}
        (session,) = Chat.http.post(f"{page}/sessions", json={}, headers=owner).json()["sessions"]
        assert Chat.http.post(f"{page}/preview", json={"key": session["key"]}, headers=owner).json()["dry_run"]
        gateway.stop()
    assert summaries.calls == []


def test_an_imported_session_passes_to_the_client_that_presents_all_of_it(
    serve, gateway, provider, tmp_path, monkeypatch
):
    chat = compacted(gateway)
    assert onward("sessions", "export", chat.key_used, "-o", tmp_path / "chat.jsonl").returncode == 0
    monkeypatch.setenv("ONWARD_HOME", str(tmp_path / "elsewhere"))
    assert onward("sessions", "import", tmp_path / "chat.jsonl", "--key", "moved").returncode == 0
    chat.connect(serve(upstream=provider.url))
    chat.say("Still there?")
    assert (chat.key_used, inherits(provider)) == ("agent:main:moved", (True, True))


@pytest.mark.parametrize(
    "touch_up",
    [lambda text: f"Mira: {text}", lambda text: text[:-9], lambda text: text.partition("</think>")[2] or text],
)
def test_a_client_that_touches_up_replies_stays_in_its_session(gateway, provider, touch_up):
    provider.respond = lambda call: f"<think>Hm.</think>{prose(30, call.input_tokens)}"
    chat, keys = Chat(gateway), set()
    for turn in range(5):
        reply = chat.ask(f"Turn {turn}")
        chat.history[-1]["content"] = touch_up(reply.removeprefix("<think>Hm.</think>"))
        keys.add(chat.key_used)
    assert len(keys) == 1


def test_twins_that_go_on_at_the_same_moment_keep_a_session_each(gateway, provider):
    provider.respond = answer
    chats = [Chat(gateway) for _ in range(3)]
    for chat in chats:
        chat.say("Hello")
    together = threading.Barrier(3)
    provider.respond = lambda call: str(together.wait(20))
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda chat: chat.say(f"I am {id(chat)}."), chats))
    assert len({chat.key_used for chat in chats}) == 3


def test_a_guessable_command_exchange_does_not_hand_a_session_to_another_credential(gateway):
    named = {"headers": {"X-Session-Key": "main"}}
    compacted(gateway, **named)
    bare = Chat(gateway, **named)
    bare.say("/new")
    stranger = Chat(gateway, key="another", history=bare.history, **named)
    assert "nothing to undo" in stranger.ask("/undo")
    assert stranger.key_used == "agent:main:main~2"


def test_a_side_call_with_no_instructions_takes_neither_the_main_line_nor_its_provider(serve, provider):
    with FakeProvider(respond=answer) as cloud:
        config = {"models": {"providers": {"cloud": {"baseUrl": f"{cloud.url}/v1"}}}}
        gateway, named = serve(config, provider.url), {"headers": {"X-OpenWebUI-Chat-Id": "c1"}}
        chat = Chat(gateway, **named)
        chat.chat(12, words=200)
        task = [{"role": "user", "content": "### Task: write a title."}]
        Chat(gateway, model="cloud/small", messages=task, **named).step()
        assert onward("sessions", "compact", chat.key_used).returncode == 0
    assert (len(summary_calls(provider)), len(cloud.calls)) == (1, 1)


def test_with_no_gateway_a_conversation_is_not_sent_to_a_vendor_that_it_never_used(gateway, monkeypatch):
    chat = Chat(gateway)
    chat.chat(12, words=200)
    gateway.stop()
    with FakeProvider(respond=answer) as vendor:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{vendor.url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "key")
        result = onward("sessions", "compact", chat.key_used)
    assert (result.returncode, "Send a turn first" in result.stderr, vendor.calls) == (1, True, [])


def test_a_command_that_slides_off_or_has_a_note_after_it_still_holds(gateway, provider):
    chat = Chat(gateway)
    chat.chat(2)
    chat.history += [
        {"role": "user", "content": "/pin The safe opens with 4471."},
        {"role": "system", "content": "Be brief."},
    ]
    chat.step()
    for turn in range(10):
        chat.history = chat.history[-7:]
        chat.say(f"Turn {turn}")
        assert ("4471" in provider.calls[-1].text, "Onward ·" in provider.calls[-1].text) == (True, False)


def test_doctor_checks_the_running_gateways_upstream(serve):
    with FakeProvider(4_096, server="llama.cpp") as upstream:
        serve(upstream=upstream.url)
        assert "upstream/local: The window is 4,096 tokens" in onward("doctor").stdout
