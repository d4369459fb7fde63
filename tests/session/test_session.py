"""The Session's own surface, and its store."""

import copy
import sqlite3

import anthropic
import pytest

import onward
from tests.fake import validate
from tests.support import APIS, CHAT, MESSAGES, SUMMARY, Talk, history_of, prose, settings, text_of


def test_an_own_loop_with_sdk_objects_recovers_from_the_sdks_exception(provider):
    provider.window = 4_000
    client = anthropic.Anthropic(base_url=provider.url, api_key="key")
    messages = []
    with onward.Session(config=settings(provider, MESSAGES), store=":memory:") as session:
        for turn in range(60):
            messages.append({"role": "user", "content": prose(100, turn)})
            request = session.prepare(
                {"model": "claude-opus-4-6", "max_tokens": 100, "messages": messages, "timeout": 9}
            )
            try:
                response = client.messages.create(**request)
            except anthropic.BadRequestError as error:
                response = client.messages.create(**session.recover(error))
            session.record(response)
            messages.append({"role": "assistant", "content": response.content})
        assert (session.status().messages, session.status().window_tokens) == (120, 4_000)
    assert SUMMARY in text_of(request)


async def test_the_async_session_runs_on_the_callers_loop(provider):
    history = [{"role": role, "content": prose(400)} for role in ["user", "assistant"] * 3 + ["user"]]
    async with onward.AsyncSession(config=settings(provider)) as session:
        await session.prepare({"model": "gpt-4.1", "messages": history})
        assert (await session.compact()).model == "fake/gpt-4.1"
        assert SUMMARY in text_of(await session.prepare({"model": "gpt-4.1", "messages": history}))


def test_the_request_is_not_changed_and_an_edit_in_place_is_noticed(provider):
    talk = Talk.start(provider)
    talk.chat(20)
    talk.session.compact()
    before = copy.deepcopy(talk.history)
    assert SUMMARY in text_of(talk.view())
    assert talk.history == before
    talk.history[0]["content"] = "Redacted."
    assert talk.view() == talk.history


@pytest.mark.parametrize("api", APIS)
def test_a_loop_that_keeps_the_prepared_history_loses_nothing(provider, api):
    talk = Talk.start(provider, api, window=4_000, session={"store": None})
    talk.session.pin("Berth B-17.")
    for turn in range(90):
        talk.history.append({"role": "user", "content": f"Turn {turn}. {prose(80, turn)}"})
        reply = talk.send(talk.request())
        talk.history = list(history_of(talk.sent))
        talk.take(reply)
        if turn == 60:
            talk.session.close()
            talk.session = Talk.start(provider, api, window=4_000, session={"store": None}).session
    assert talk.session.status().messages == 180
    assert talk.session.expand("m1")["content"].startswith("Turn 0.")
    assert (text_of(talk.sent).count("<onward-checkpoint"), text_of(talk.sent).count("Berth B-17.")) == (1, 1)


def test_moving_cache_marks_keep_the_checkpoint_and_are_passed_on(provider):
    talk = Talk.start(provider, MESSAGES, window=4_000, cache_control=None)
    for turn in range(60):
        text = prose(80, turn)
        talk.say([{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}])
        assert text_of(talk.sent).count("ephemeral") == 1
        talk.history[-2] = {"role": "user", "content": text}
    assert talk.session.status().compactions >= 2


@pytest.mark.parametrize("api", APIS)
def test_a_pin_joins_the_next_message_and_leaves_the_prefix_alone(provider, api):
    talk = Talk.start(provider, api)
    talk.chat(20)
    before = history_of(talk.sent)
    talk.session.pin("Berth B-17.")
    talk.chat(1)
    assert history_of(talk.sent)[: len(before)] == before
    assert "Berth B-17." in provider.calls[-1].last_text
    assert "Berth B-17." in talk.session.compact().checkpoint

    assert talk.session.unpin() == "Berth B-17."
    talk.chat(1)
    assert "unpinned" in provider.calls[-1].last_text
    talk.chat(20)
    assert "Berth B-17." not in talk.session.compact().checkpoint


def test_pins_that_would_crowd_out_the_conversation_are_refused(provider):
    talk = Talk.start(provider, window=4_000)
    talk.chat(1)
    with pytest.raises(onward.InputError, match="Shorten this one"):
        talk.session.pin(prose(2_000))


def test_reset_hides_messages_checkpoint_and_pins_until_undone(provider):
    talk = Talk.start(provider)
    talk.session.pin("Berth B-17.")
    talk.chat(20)
    talk.session.compact()
    talk.session.reset()
    talk.say("A fresh start.")
    assert history_of(talk.sent) == [{"role": "user", "content": "A fresh start."}]
    talk.chat(20)
    assert "Note 0:" not in talk.session.compact().checkpoint
    assert [talk.session.undo(), talk.session.undo()] == ["compaction", "reset"]
    talk.say("And now?")
    assert "Berth B-17." in text_of(talk.sent)


@pytest.mark.parametrize("api", APIS)
def test_broken_tool_rounds_are_repaired(provider, api):
    talk = Talk.start(provider, api, model="local")
    talk.say("READ")
    question, call, result, reply = talk.history
    talk.history = [question, result, reply, question, call, {"role": "user", "content": "Stop."}]
    sent = talk.session.prepare(talk.request())
    validate(api, sent)
    assert "Output 2" in text_of(sent)
    assert "outcome is unknown" in text_of(sent)


def test_odd_text_is_stored_and_read_back_exactly(home):
    message = {"role": "user", "content": "cut \ud83d nul \x00 end", "x-extra": [1.5, None]}
    with onward.Session("odd") as session:
        session.prepare({"model": "local", "messages": [message]})
    with onward.Session("agent:main:odd") as session:
        assert (session.expand("m1"), session.status().model) == (message, "local")


def test_a_second_writer_is_seen_on_the_next_turn(provider):
    talk = Talk.start(provider, session={"store": None})
    talk.chat(20)
    with Talk.start(provider, session={"store": None}).session as other:
        assert other.compact().compacted
    talk.chat(1)
    assert SUMMARY in text_of(talk.sent)


def test_sessions_in_one_store_are_apart(provider):
    store = onward.Store(":memory:")
    first, second = (Talk(provider, onward.Session(key, config=settings(provider), store=store), CHAT) for key in "ab")
    first.chat(20)
    first.session.compact()
    second.history = first.history
    assert second.view() == second.history


@pytest.mark.parametrize(
    ("statement", "hint"),
    [("PRAGMA user_version = 99", "Upgrade Onward"), ("PRAGMA application_id = 1", "another program")],
)
def test_a_database_that_is_newer_or_foreign_is_refused(tmp_path, statement, hint):
    onward.Store(tmp_path / "log.db").close()
    with sqlite3.connect(tmp_path / "log.db") as connection:
        connection.execute(statement)
    with pytest.raises(onward.StoreError, match=hint):
        onward.Session(store=tmp_path / "log.db")


@pytest.mark.parametrize(
    ("misuse", "hint"),
    [
        (lambda session: session.prepare([{"role": "user", "content": "Hi"}]), "whole request"),
        (lambda session: session.prepare({"messages": ["Hi"]}), "Message 1"),
        (lambda session: session.prepare({"messages": [{"role": "user", "content": b"Hi"}]}), "not JSON"),
        (lambda session: session.record({}), "Call prepare first"),
        (lambda session: session.expand("m7"), "no message"),
        (lambda session: session.unpin(), "no such pin"),
        (lambda session: (session.close(), session.status()), "closed"),
    ],
)
def test_misuse_is_explained(misuse, hint):
    with pytest.raises(onward.InputError, match=hint):
        misuse(onward.Session(store=":memory:"))


def test_later_results_of_a_call_that_is_still_running_are_left_as_they_are():
    def result(status):
        return {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t1", "status": status}]}

    call = {"role": "assistant", "content": [{"type": "tool_use", "id": "t1", "name": "build", "input": {}}]}
    waiting = {"role": "assistant", "content": "Waiting."}
    history = [{"role": "user", "content": "Build."}, call, result("running"), waiting, result("completed")]
    request = {"model": "claude-opus-5-5", "max_tokens": 100, "messages": history}
    assert onward.Session(store=":memory:").prepare(request) is request
