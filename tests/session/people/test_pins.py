"""A pin holds, and a reset hides, whatever a client does to its history."""

import pytest

import onward
from tests.cli.test_cli import onward as run
from tests.session.people.support import (
    NAMED,
    Instructed,
    InstructedWrapped,
    Owner,
    Visitor,
    Wrapped,
    client_of,
    last_sent,
    on_page,
)
from tests.support import APIS, MESSAGES, SUMMARY, history_of, prose, settings, summary_calls, turn_calls

PIN = "Mind the tide."
PI_SUMMARY = "The conversation history before this point was compacted into the following summary:\n\nBoats."


@pytest.fixture
def gateway(serve, provider):
    return serve(upstream=provider.url)


def pinned(provider):
    sent = last_sent(provider)
    return PIN in sent and f'"unpinned by the user">\n{PIN}' not in sent


def title_requests(talk):
    asked = {"role": "user", "content": "Write a title."}
    yield [{"role": "system", "content": "You name chats."}, asked]
    yield [{"role": "system", "content": "You name chats."}, *talk.history, asked]
    yield [*talk.request()["messages"], asked]
    yield [talk.request()["messages"][0], {"role": "user", "content": f"Write a title: {talk.history[0]['content']}"}]


@pytest.mark.parametrize("kind", range(4))
@pytest.mark.parametrize("name", ["work", None])
def test_the_owners_actions_follow_the_conversation_and_not_a_title_request(provider, name, kind):
    with onward.wrap(client_of(provider), name) as client:
        session, talk = onward.session_of(client), Wrapped(client)

        def ask_for_title():
            client.chat.completions.create(model="gpt-4.1", messages=list(title_requests(talk))[kind])

        talk.chat(12, words=200)
        ask_for_title()
        session.pin(PIN)
        assert session.status().messages >= 24
        talk.chat(1)
        assert pinned(provider)

        ask_for_title()
        assert session.compact().compacted
        ask_for_title()
        session.reset()
        talk.say("Afresh.")
        assert history_of(turn_calls(provider)[-1].body) == [{"role": "user", "content": "Afresh."}]


def test_a_reset_also_hides_a_conversation_that_a_lone_request_has_just_displaced(provider):
    with onward.wrap(client_of(provider), "work") as client:
        talk = Wrapped(client)
        talk.small_talk(3)
        Wrapped(client).say("Suggest a greeting.")
        onward.session_of(client).reset()
        talk.say("Afresh.")
    assert "remark" not in last_sent(provider)


def test_a_title_request_after_the_first_turn_leaves_the_session_to_its_client(gateway, provider):
    chat = Visitor(gateway)
    chat.small_talk(1)
    Instructed(gateway, history=chat.history).saying("You name chats.").say("Write a title.")
    on_page(gateway, "pin", chat.key_used, PIN)
    chat.small_talk(1)
    assert pinned(provider)


@pytest.mark.parametrize("window", [5, 11])
def test_a_pin_holds_when_the_instructions_begin_with_retrieved_text(gateway, provider, window):
    chat = Instructed(gateway, headers=NAMED).sending(window)
    for turn in range(9):
        documents = " ".join(f"word{turn}-{number}" for number in range(60))
        chat.saying(f"{documents} Answer from these documents, and say so if they do not tell.").small_talk(1)
        if turn:
            assert pinned(provider)
        else:
            on_page(gateway, "pin", chat.key_used, PIN)


@pytest.mark.parametrize("user", ["ada", None])
def test_an_unnamed_client_keeps_to_its_conversation_after_a_regeneration_and_a_sub_agent(provider, user):
    with onward.wrap(client_of(provider), user=user) as client:
        talk = Wrapped(client)
        talk.say("Hello")
        talk.history.pop()
        talk.step()
        talk.small_talk(2)
        InstructedWrapped(client).saying("Research what you are asked.").say("READ the log")
        onward.session_of(client).pin(PIN)
        talk.small_talk(1)
    assert pinned(provider)


def test_it_pins_nothing_for_one_end_user_into_anothers_conversation(provider):
    with onward.wrap(client_of(provider)) as client:
        onward.session_of(client).pin(PIN)
        InstructedWrapped(client, user="ada").saying("You tutor Ada in French.").small_talk(1)
        InstructedWrapped(client, user="ben").saying("Coach Ben for his marathon.").small_talk(1)
        assert not pinned(provider)
        with pytest.raises(onward.InputError, match="several conversations"):
            onward.session_of(client).pin("Ben has diabetes.")


@pytest.mark.parametrize("user", ["ada", None])
def test_a_reset_and_a_pin_before_a_clients_first_request_reach_the_conversation(provider, user):
    with onward.wrap(client_of(provider), user=user) as client:
        talk = Wrapped(client)
        talk.small_talk(3)
    with onward.wrap(client_of(provider), user=user) as talk.client:
        onward.session_of(talk.client).reset()
        onward.session_of(talk.client).pin(PIN)
        talk.say("Afresh.")
    assert (pinned(provider), "remark" in last_sent(provider)) == (True, False)


def test_an_end_users_session_goes_on_after_a_summary_that_the_app_acknowledges(gateway, provider):
    chat = Visitor(gateway, user="ada")
    chat.small_talk(6)
    on_page(gateway, "pin", chat.key_used, PIN)
    chat.history[:-2] = [{"role": "user", "content": "So far: boats."}, {"role": "assistant", "content": "Very well."}]
    chat.small_talk(1)
    assert pinned(provider)


@pytest.mark.parametrize("window", [1, 2, 3, 11, None])
@pytest.mark.parametrize("by", ["page", "chat"])
def test_a_pin_and_its_removal_hold_when_the_app_keeps_only_the_question(gateway, provider, by, window):
    chat = Visitor(gateway, headers=NAMED).sending(window, context=True)
    chat.small_talk(3)
    if by == "page":
        on_page(gateway, "pin", chat.key_used, PIN)
    else:
        chat.sending(window).say(f"/pin {PIN}")
    for _ in range(7):
        chat.sending(window, context=True).small_talk(1)
        assert pinned(provider)
    on_page(gateway, "unpin", chat.key_used, PIN)
    for _ in range(3):
        chat.small_talk(1)
        assert not pinned(provider)


def test_a_pin_from_the_page_holds_through_an_edit_a_regeneration_and_a_rewind(gateway, provider):
    chat = Visitor(gateway)
    chat.small_talk(8)
    on_page(gateway, "pin", chat.key_used, PIN)
    for dropped in (1, 2, 6):
        del chat.history[-dropped:]
        chat.step() if dropped == 1 else chat.say(f"Another way, {dropped}.")
        assert pinned(provider)
        before = turn_calls(provider)[-1].body["messages"]
        chat.small_talk(1)
        assert turn_calls(provider)[-1].body["messages"][: len(before)] == before


def test_a_chat_pin_that_the_owner_has_removed_stays_removed_until_it_is_typed_again(gateway, provider):
    chat = Visitor(gateway, headers=NAMED)
    chat.small_talk(2)
    chat.say(f"/pin {PIN}")
    chat.small_talk(2)
    on_page(gateway, "unpin", chat.key_used, PIN)
    chat.history[2] = {"role": "user", "content": "An edit from before the pin."}
    chat.small_talk(1)
    assert not pinned(provider)
    chat.say(f"/pin {PIN}")
    chat.small_talk(1)
    assert PIN in chat.ask("/status")


@pytest.mark.parametrize("turns", [1, 4])
def test_a_pin_made_after_a_reset_outlasts_the_apps_reworking_of_what_was_hidden(provider, turns):
    with onward.Session("work") as session:
        talk = Owner(provider, session).sending(context=True)
        talk.small_talk(turns)
        session.pin("An earlier pin.")
        session.reset()
        session.pin(PIN)
        talk.say("Afresh.")
        assert (session.status().pins, "remark" in last_sent(provider)) == ((PIN,), False)
        assert session.undo() == "reset"
        assert session.status().pins == ("An earlier pin.", PIN)


def compacted_by_client(history, form):
    summary = {"role": "user", "content": PI_SUMMARY if "known" in form else "So far we spoke of boats."}
    if form != "ack":
        summary["content"] += f" The last words were: {history[-1]['content']}"
    tails = {
        "tail": history[-10:],
        "split turn": history[-11:],
        "ack": [{"role": "assistant", "content": "Ok."}, *history[-10:]],
    }
    return [summary, *tails.get(form.removeprefix("known "), [])]


@pytest.mark.parametrize(
    ("headers", "form"),
    [
        *((NAMED, form) for form in ("known", "known tail", "tail", "split turn", "ack")),
        ({"x-claude-code-session-id": "one"}, "known"),
        *(({}, form) for form in ("known tail", "tail", "known split turn", "ack")),
    ],
)
def test_the_session_goes_on_after_the_clients_own_compaction(serve, gateway, provider, headers, form):
    chat = Visitor(gateway, headers=headers)
    chat.say("My door code is 4471.")
    chat.say(f"/pin {PIN}")
    key = chat.key_used
    for cycle in range(3):
        chat.chat(10, words=500)
        chat.history = compacted_by_client(chat.history, form)
        for _ in range(2):
            chat.small_talk(1)
            assert (chat.key_used, pinned(provider), "oats." in last_sent(provider)) == (key, True, True)
        if cycle == 1:
            chat.gateway.stop()
            chat.connect(serve(upstream=provider.url))
    assert all(text in last_sent(provider) for text in (SUMMARY, "My door code is 4471."))
    assert "4471" in chat.ask("/recall door code")


def test_a_summary_that_was_written_through_the_session_is_known_in_any_wording(provider):
    with onward.wrap(client_of(provider), "work") as client:
        talk = Wrapped(client)
        talk.say("My door code is 4471.")
        talk.small_talk(3)
        respond, provider.respond = provider.respond, lambda call: prose(60)
        client.chat.completions.create(model="gpt-4.1", messages=[{"role": "user", "content": "Summarise this."}])
        provider.respond = respond
        talk.history = [{"role": "user", "content": f"Earlier: {prose(60)}"}]
        talk.say("What is my door code?")
        assert "4471" in last_sent(provider)


@pytest.mark.parametrize("window", [7, None])
def test_an_edit_of_the_first_message_is_not_taken_for_a_summary(provider, window):
    with onward.Session("work") as session:
        talk = Owner(provider, session).sending(window)
        talk.small_talk(5 if window else 0)
        talk.say("My password is hunter2.")
        talk.small_talk(2)
        talk.history[-6] = {"role": "user", "content": "[removed]"}
        talk.small_talk(6)
        talk.say("What is my password?")
        assert "hunter2" not in last_sent(provider) + session.recall("password")


@pytest.mark.parametrize("window", [2, 3, 11, 21])
def test_a_fact_among_identical_heartbeats_is_kept(provider, window):
    with onward.Session("work") as session:
        talk = Owner(provider, session).sending(window)
        for text in (*["HEARTBEAT"] * 12, "My door code is 4471.", *["HEARTBEAT"] * 12, "What is my door code?"):
            talk.say(text)
        assert "4471" in last_sent(provider)
    assert run("sessions", "search", "My door code is").stdout.count("4471") == 1


@pytest.mark.parametrize("window", [1, 2])
@pytest.mark.parametrize("api", APIS)
def test_a_named_session_that_is_sent_only_the_newest_messages_gets_its_history_back(provider, api, window):
    provider.window = 6_000
    config = settings(provider, api, contextTokens=6_000)
    talk = Owner(provider, None, api).sending(window)
    for turn, text in enumerate(["My door code is 4471.", "yes", "yes", "READ the log", *map(prose, range(200, 230))]):
        with onward.Session("work", config=config) as talk.session:
            if api == MESSAGES:
                text = [{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}]
            talk.say(text)
        assert "4471" in last_sent(provider)
        assert turn != 4 or len(history_of(talk.sent)) == len(talk.history) - 1
    assert summary_calls(provider)


def test_a_client_that_sends_its_history_starts_afresh_with_a_lone_message(provider):
    with onward.Session("work") as session:
        talk = Owner(provider, session)
        talk.say("My door code is 4471.")
        talk.small_talk(1)
        session.pin(PIN)
        talk.history = []
        talk.say("What is my door code?")
        assert ("4471" in last_sent(provider), pinned(provider)) == (False, True)


def test_programs_that_leave_the_default_key_do_not_continue_each_others_turns(provider):
    for text in ("My door code is 4471.", "What is my door code?"):
        with onward.Session() as session:
            Owner(provider, session).say(text)
    assert "4471" not in last_sent(provider)
