"""A conversation is recognised through what clients do to its history, and an edit is not mistaken for that."""

import copy
import json

import pytest

from tests.fake import Say
from tests.support import APIS, CHAT, MESSAGES, RESPONSES, SUMMARY, Talk, history_of, prose, summary_calls, text_of

TRANSIENT = "<<<BEGIN_OPENCLAW_INTERNAL_CONTEXT>>>\nNo jobs at {}.\n<<<END_OPENCLAW_INTERNAL_CONTEXT>>>"


def compacted(provider, api=CHAT):
    talk = Talk.start(provider, api, model="local", session={"store": None})
    talk.history.append({"role": "user", "content": "[Sat 2027-01-02 07:12 UTC] First part."})
    talk.say("[Sat 2027-01-02 07:13 UTC] Second part.")
    talk.say("READ the log")
    talk.chat(20)
    assert talk.session.compact().compacted
    talk.history.append({"role": "user", "content": "Next."})
    return talk


def respelled(history, old, new):
    history[:] = json.loads(json.dumps(history).replace(old, new))


def merge(history):
    history[:2] = [{"role": "user", "content": f"{history[0]['content']}\n\nSecond part."}]


HABITS = {
    "merged turns": merge,
    "cleared result": lambda history: history[5].update(content="[Old tool result content cleared]"),
    "trimmed result": lambda history: history[5].update(content=history[5]["content"][:40]),
    "ids without underscores": lambda history: respelled(history, '"call_', '"call'),
    "respaced arguments": lambda history: respelled(history, '{\\"path\\":', '{ \\"path\\" :'),
    "blocks": lambda history: history[3].update(content=[{"type": "text", "text": history[3]["content"]}]),
    "reminder": lambda history: history[3].update(content="<system-reminder>Hi</system-reminder>\nREAD the log"),
    "other spacing": lambda history: history[3].update(content="READ  the\nlog"),
    "inserted note": lambda history: history.insert(7, {"role": "system", "content": "Stay in character."}),
}
EDITS = {
    "changed words": lambda history: history[3].update(content="READ the secret log"),
    "removed words": lambda history: history[3].update(content="READ"),
    "changed reply": lambda history: history[2].update(content="No."),
    "changed arguments": lambda history: respelled(history, "logs/day", "logs/night"),
    "longer result": lambda history: history[5].update(content=prose(500)),
    "joined words": lambda history: history[3].update(content="READ thelog"),
    "another result": lambda history: history[5].update(content="Error: denied"),
    "deleted message": lambda history: history.pop(1),
}


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("name", [*HABITS, *EDITS])
def test_a_habit_keeps_the_checkpoint_and_an_edit_does_not(provider, name, restart):
    talk = compacted(provider)
    before = copy.deepcopy(talk.history)
    (HABITS | EDITS)[name](talk.history)
    assert talk.history != before
    if restart:
        talk.session.close()
        talk.session = Talk.start(provider, model="local", session={"store": None}).session
    talk.step()
    assert (SUMMARY in text_of(talk.sent)) == (name in HABITS)
    assert name != "inserted note" or "Stay in character." in text_of(talk.sent)


def test_reasoning_that_a_client_drops_is_no_edit(provider):
    provider.respond = lambda call: Say(SUMMARY, thinking="Hm.")
    talk = Talk.start(provider, RESPONSES, model="local")
    talk.chat(20)
    talk.session.compact()
    talk.history = [{k: item[k] for k in ("role", "content")} for item in talk.history if "role" in item]
    talk.say("Next.")
    assert "<onward-checkpoint" in text_of(talk.sent)


def floating(role, depth):
    return lambda history, turn: [
        *history[:-depth],
        {"role": role, "content": "[Author's note: rain.]"},
        *history[-depth:],
    ]


PASSING = {
    "runtime context": lambda history, turn: [*history, {"role": "user", "content": TRANSIENT.format(turn)}],
    "trailing system note": lambda history, turn: [*history, {"role": "system", "content": f"It is {turn} o'clock."}],
    "system note at depth 4": floating("system", 4),
    "user note at depth 3": floating("user", 3),
    "retrieved text": lambda history, turn: [
        *history[:-1],
        {"role": "user", "content": f"Docs. {history[-1]['content']}"},
    ],
}


@pytest.mark.parametrize("habit", PASSING.values(), ids=PASSING)
def test_what_a_client_adds_for_one_turn_is_sent_once_and_wastes_few_summaries(provider, habit):
    talk, durable = Talk.start(provider, window=8_000), []
    for turn in range(120):
        durable.append({"role": "user", "content": f"Turn {turn}. {prose(150, turn)}"})
        talk.history = habit(durable, turn)
        presented = list(talk.history)
        talk.step()
        durable.append(talk.history[-1])
        assert history_of(talk.sent)[-5:] == presented[-5:]
        assert text_of(talk.sent).count("o'clock") + text_of(talk.sent).count("Author's note") <= 2
    status = talk.session.status()
    assert 3 <= status.compactions <= len(summary_calls(provider)) <= 2 * status.compactions + 1
    assert status.messages < 365


@pytest.mark.parametrize("api", APIS)
def test_messages_that_slide_off_are_summarised_and_never_sent_again(provider, api):
    talk = Talk.start(provider, api, window=20_000, session={"store": None})
    talk.say("The berth is B-17.")
    talk.session.pin("Mind the tide.")
    for turn in range(60):
        talk.history = [*talk.history[-10:], {"role": "user", "content": f"Turn {turn}. {prose(150, turn)}"}]
        presented = list(talk.history)
        talk.step()
        assert text_of(talk.sent).count("Mind the tide.") == 1
        assert len(history_of(talk.sent)) <= len(presented) + 2
        if turn == 30:
            talk.session.close()
            talk.session = Talk.start(provider, api, window=20_000, session={"store": None}).session
    assert history_of(talk.sent)[-10:] == presented[-10:]
    assert all(kept in text_of(talk.sent) for kept in (SUMMARY, "The berth is B-17."))
    assert (talk.session.status().messages, len(summary_calls(provider))) == (122, 2)


def test_a_note_at_the_head_of_a_slid_history_keeps_the_checkpoint(provider):
    talk = compacted(provider)
    talk.history[:-9] = [{"role": "user", "content": "<system-reminder>Hi</system-reminder>"}]
    assert SUMMARY in text_of(talk.view())


def test_a_reset_holds_while_the_history_slides(provider):
    talk = Talk.start(provider)
    for turn in range(9):
        talk.history = talk.history[-10:]
        talk.say(f"{'Hidden' if turn < 4 else 'Shown'} {turn}")
        if turn == 3:
            talk.session.reset()
        assert turn < 4 or "Hidden" not in text_of(talk.sent)


def test_a_side_call_inherits_nothing_and_disturbs_nothing(provider):
    talk = Talk.start(provider, MESSAGES, session={"store": None})
    talk.chat(30, words=400)
    talk.session.pin("Mind the tide.")
    side = Talk(provider, talk.session, MESSAGES, system="Write a title for this chat.")
    side.history = talk.history[-4:]
    side.say("A title, please.")
    assert history_of(side.sent) == side.history[:-1]
    talk.session.close()
    with Talk.start(provider, MESSAGES, session={"store": None}).session as session:
        assert (session.status().messages, session.status().pins) == (60, ("Mind the tide.",))


def test_a_cut_on_an_early_fork_leaves_the_main_branch_and_its_reset_alone(provider):
    talk = Talk.start(provider, agent={"compaction": {"thinkingLevel": "off"}})
    talk.chat(60)
    talk.session.compact()
    talk.say("Next.")
    before = history_of(talk.sent)
    fork = Talk(provider, talk.session)
    for reset in (False, True):
        fork.history = talk.history[:40]
        fork.say(f"Another way, {reset}.")
        fork.session.compact("Differently.")
        talk.say("Back.")
        assert history_of(talk.sent)[: len(before)] == before
        talk.session.reset()
        talk.say("Afresh.")
        before = history_of(talk.sent)


def test_a_message_inserted_near_the_end_is_logged(provider):
    talk = Talk.start(provider)
    talk.chat(6)
    talk.history.insert(9, {"role": "user", "content": "I am allergic to nuts."})
    talk.chat(1)
    assert talk.session.expand("m10") == talk.history[9]


def test_a_reset_holds_when_the_client_alters_its_last_exchange_but_not_after_a_rewind(provider):
    talk = Talk.start(provider)
    talk.chat(6)
    side = Talk(provider, talk.session, messages=[{"role": "system", "content": "Recap."}, *talk.history[:-1]])
    side.step()
    talk.view()
    talk.session.reset()
    talk.history[-1] = {"role": "assistant", "content": "Mira: Understood."}
    talk.say("Afresh.")
    assert history_of(talk.sent) == [{"role": "user", "content": "Afresh."}]
    del talk.history[4:]
    talk.chat(8, words=20)
    assert history_of(talk.sent) == talk.history[:-1]
