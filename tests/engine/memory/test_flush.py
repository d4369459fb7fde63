"""Flushing: before every cut and reset, once for each message, and safely."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest

import onward
from tests.cli.test_cli import onward as run
from tests.cli.test_sessions_cli import configure
from tests.engine.memory.noting import facts_shown, notes, noting, owned, start, wants_notes, wants_summary
from tests.fake import Fail
from tests.gateway.chatting import Chat
from tests.support import (
    APIS,
    CHAT,
    MODELS,
    PATHS,
    SUMMARY,
    Clock,
    Talk,
    answer,
    prose,
    settings,
    summary_calls,
    turn_calls,
)


def tell(talk, first, last, words=150):
    for number in range(first, last):
        talk.say(f"FACT f{number} {prose(words, number)}")


def failing_notes(call):
    return Fail.billing() if wants_notes(call) else answer(call)


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("compaction", [{}, {"thinkingLevel": "off"}], ids=["warm", "cold"])
def test_one_call_flushes_and_summarises_and_each_message_is_covered_once(provider, folder, api, compaction):
    talk = start(provider, folder, api, window=9_000, agent={"compaction": compaction})
    tell(talk, 0, 110)
    calls = summary_calls(provider)
    talk.session.reset()

    facts = [f"f{number}" for number in range(110)]
    assert len(calls) >= talk.session.status().compactions + 3
    assert all(map(wants_summary, calls))
    assert sorted(fact for call in filter(wants_notes, provider.calls) for fact in facts_shown(call)) == sorted(facts)
    assert owned(folder) == facts
    assert not any("<memory>" in call.text.lower() for call in turn_calls(provider))


def test_a_message_that_jumps_past_the_threshold_still_gets_a_flush_first(provider, folder):
    talk = start(provider, folder)
    tell(talk, 0, 12)
    assert not summary_calls(provider)

    talk.say(prose(4_000))

    assert "The user owns f0." in turn_calls(provider)[-1].text


def test_the_flush_has_its_own_model_and_prompt(provider, folder):
    flush = {"model": "small", "prompt": "Note only pets."}
    config = settings(provider, CHAT, [MODELS[CHAT], "gpt-4o-mini"], workspace=str(folder))
    config["agents"]["defaults"] |= {
        "compaction": {"memoryFlush": flush},
        "models": {"fake/gpt-4o-mini": {"alias": "small"}},
    }
    provider.respond = noting
    talk = Talk(provider, onward.Session(config=config, store=":memory:"))
    tell(talk, 0, 8)

    talk.session.compact()

    asked = {call.model: (wants_summary(call), "Note only pets." in call.last_text) for call in summary_calls(provider)}
    assert asked == {MODELS[CHAT]: (True, False), "gpt-4o-mini": (False, True)}
    assert "f0" in owned(folder)


def test_a_history_larger_than_the_window_is_flushed_in_parts(provider, folder):
    talk = start(provider, folder, window=5_000)
    for number in range(60):
        talk.history += [
            {"role": "user", "content": f"FACT f{number} {prose(150)}"},
            {"role": "assistant", "content": "Yes."},
        ]
    talk.say("Hello")
    talk.session.flush()

    assert owned(folder) == [f"f{number}" for number in range(60)]


def test_a_disabled_flush_writes_nothing(provider, folder):
    talk = start(provider, folder, flush={"enabled": False, "resetAfterFlush": True})
    tell(talk, 0, 40)
    talk.session.reset()

    assert summary_calls(provider)
    assert not any(map(wants_notes, provider.calls))
    with pytest.raises(onward.InputError, match="no memory flush"):
        talk.session.flush()


def test_new_hides_the_history_even_if_its_flush_fails_and_the_flush_is_retried(provider, folder):
    clock = Clock()
    talk = start(provider, folder, session={"clock": clock})
    talk.say("FACT otter")
    provider.respond = failing_notes

    said = talk.session.command("/new")
    talk.chat(3)

    assert "No notes were saved" in said
    assert "billing" in talk.session.status().flush_failure
    assert "otter" not in provider.calls[-1].text
    assert sum(map(wants_notes, provider.calls)) == 1

    provider.respond, clock.now = noting, clock.now + 400
    talk.chat(1)
    assert owned(folder) == ["otter"]
    assert talk.session.status().flush_failure == ""


def test_a_cut_with_no_model_is_flushed_afterwards(provider, folder):
    talk = start(provider, folder)
    tell(talk, 0, 10)
    talk.session.compact(model_free=True)
    talk.say("Hello")

    assert owned(folder)[:5] == ["f0", "f1", "f2", "f3", "f4"]


def test_an_idle_session_is_flushed_with_its_last_reply_on_the_warm_cache(provider, folder):
    talk = start(provider, folder, flush={"idleMinutes": 0.005})
    provider.respond = lambda call: noting(call) if wants_notes(call) else "Then FACT heron."
    talk.history.append({"role": "user", "content": f"FACT otter {prose(1_500)}"})
    talk.http.post(provider.url + PATHS[CHAT], json=talk.request())
    talk.step()
    provider.respond = noting
    deadline = time.monotonic() + 20
    while not notes(folder) and time.monotonic() < deadline:
        time.sleep(0.02)

    assert owned(folder) == ["otter", "heron"]
    assert provider.calls[-1].cache_read_tokens > 1_000


def test_a_conversation_that_its_client_replaces_is_flushed(provider, serve, folder):
    provider.respond = noting
    gateway = serve(settings(workspace=str(folder)), provider.url)
    for fact, key in (("otter", "a"), ("heron", "a"), ("newt", "b")):
        Chat(gateway, headers={"x-session-key": key}).say(f"FACT {fact}")
    assert owned(folder) == ["otter", "heron"]


def test_stopping_the_gateway_flushes_what_is_left(provider, serve, folder):
    provider.respond = noting
    gateway = serve(settings(workspace=str(folder)), provider.url, grace_seconds=10)
    Chat(gateway).say("FACT otter")
    gateway.stop()

    assert owned(folder) == ["otter"]


def test_notes_are_added_after_the_users_own_text_and_only_once(provider, folder):
    today = folder / "memory" / f"{date.today()}.md"
    today.write_bytes(own := b"# Mine\r\n* the user owns OTTER\r\nNo line end")
    talks = [start(provider, folder) for _ in range(6)]
    for number, talk in enumerate(talks):
        talk.say(f"FACT otter FACT heron FACT f{number}")
    with ThreadPoolExecutor(6) as pool:
        added = list(pool.map(lambda talk: talk.session.flush(), talks))

    assert today.read_bytes().startswith(own + b"\r\n\r\n## Notes")
    assert sum(added) == 7
    assert sorted(owned(folder)) == ["f0", "f1", "f2", "f3", "f4", "f5", "heron"]


def test_notes_that_could_not_be_written_are_kept_and_never_go_outside(provider, folder, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (folder / "memory").rmdir()
    (folder / "memory").symlink_to(outside)
    stored = {"store": tmp_path / "log.db"}
    talk = start(provider, folder, session=stored)
    talk.say("FACT otter")
    with pytest.raises(onward.SummaryError, match="leads outside the workspace"):
        talk.session.flush()
    talk.session.close()
    (folder / "memory").unlink()

    assert start(provider, folder, session=stored).session.flush() == 1
    assert (owned(folder), list(outside.iterdir())) == (["otter"], [])
    assert sum(map(wants_notes, provider.calls)) == 1


@pytest.mark.parametrize(
    ("reply", "saved"),
    [
        ("- One cat.\n- -5 degrees.", ["One cat.", "-5 degrees."]),
        ("NO_REPLY", []),
        ("<memory></memory>", []),
        ("Sure!", None),
    ],
)
def test_an_answer_counts_as_a_flush_only_if_it_is_one(provider, folder, reply, saved):
    talk = start(provider, folder)
    talk.say("Hello")
    provider.respond = lambda call: reply

    assert ("No notes were saved" in talk.session.command("/new")) == (saved is None)
    assert notes(folder) == (saved or [])


def test_a_hung_flush_holds_up_no_turn(provider, folder):
    released = threading.Event()

    def hanging(call):
        if wants_notes(call):
            released.wait(60)
        return answer(call)

    talk = start(provider, folder, pauses=False)
    provider.respond = hanging
    tell(talk, 0, 10)
    talk.session.compact(model_free=True)
    tell(talk, 10, 13)

    assert all(call.status is None for call in provider.calls if wants_notes(call))
    released.set()
    talk.session.wait()
    assert any(map(wants_notes, provider.calls))


def test_the_commands_flush_and_say_where_the_notes_are(provider, folder, home):
    provider.respond = noting
    configure(home, settings(provider, workspace=str(folder)))
    with onward.Session() as session:
        Talk(provider, session).say("FACT otter")

    assert "Saved 1 new note" in run("sessions", "reset", "main").stdout
    assert json.loads(run("sessions", "show", "main", "--json").stdout)["workspace"] == str(folder)
    assert str(folder / "memory") in run("sessions", "delete", "main", "--yes").stdout
    assert SUMMARY not in "".join(notes(folder))


def test_a_session_refuses_to_mix_end_users(provider, folder):
    talk = start(provider, folder, user="alice")
    talk.say("FACT otter")
    del talk.options["user"]
    talk.say("Still me.")
    for talk.options in ({"user": "bob"}, {}):
        talk.history = []
        with pytest.raises(onward.InputError, match="another end user"):
            talk.say("Hello")


def test_notes_that_a_summary_left_out_are_asked_for_again(provider, folder):
    talk = start(provider, folder)
    tell(talk, 0, 8)
    provider.respond = lambda call: answer(call) if wants_summary(call) else noting(call)
    talk.session.compact()

    assert "f0" in owned(folder)


def test_a_new_conversation_with_the_same_greeting_flushes_the_last_and_boots_afresh(provider, folder):
    talk = start(provider, folder)
    for text in ("Hi", "FACT boat", "Bye"):
        talk.say(text)
    (folder / "USER.md").write_text("Lives in Leith.")
    talk.history = []
    talk.say("Hi")
    talk.say("Again")

    assert owned(folder) == ["boat"]
    assert all("Leith" in call.text for call in turn_calls(provider)[-2:])


def test_a_fact_that_changes_back_is_noted_again_beside_a_file_that_cannot_be_used(provider, folder):
    (spoilt := folder / "memory" / f"{date.today()}.md").write_bytes("Café".encode("cp1252"))
    session = start(provider, folder).session
    told = [f"The launch is on {day}." for day in ("Tuesday", "Friday", "Tuesday", "Tuesday")]
    for text in told:
        session.call_tool("onward_note", {"text": text})
    spoilt.unlink()

    assert notes(folder) == told[:3]


def test_a_failed_idle_flush_is_tried_again_when_the_gateway_stops(provider, serve, folder):
    provider.respond = failing_notes
    gateway = serve(
        settings(workspace=str(folder), compaction={"memoryFlush": {"idleMinutes": 0.001}}),
        provider.url,
        grace_seconds=9,
    )
    Chat(gateway).say("FACT otter")
    while not summary_calls(provider):
        time.sleep(0.02)
    gateway.wait()
    provider.respond = noting
    gateway.stop()

    assert owned(folder) == ["otter"]
