"""A request that names no session continues one only on proof."""

import httpx2
import pytest

import onward
from tests.cli.test_cli import onward as run
from tests.fake import Say
from tests.session.people.support import (
    FREQUENT,
    FREQUENT_REPLY,
    NAMED,
    TOOLS,
    Owner,
    Visitor,
    Wrapped,
    client_of,
    expand,
    handle_in,
    last_sent,
    on_page,
)
from tests.support import settings


@pytest.fixture
def gateway(serve, provider):
    return serve(upstream=provider.url)


@pytest.fixture(params=["gateway", "wrap"])
def person(request, provider):
    """Make people who share a key, and name neither themselves nor a session."""
    if request.param == "gateway":
        gateway = request.getfixturevalue("gateway")
        yield lambda **options: Visitor(gateway, **options)
    else:
        with onward.wrap(client_of(provider)) as client:
            yield lambda **options: Wrapped(client, **options)


@pytest.mark.parametrize("window", [2, 3, 5, 11, 21, None])
def test_a_stock_reply_opens_nobodys_session(person, provider, window):
    ada, ben = person().sending(window), person().sending(window)
    ada.say("My door code is 4471.")
    for _ in range(12):
        ada.say("thanks")
    for _ in range(12):
        ben.say("thanks")
        assert "4471" not in last_sent(provider)
    ben.say("What is my door code?")
    assert "4471" not in last_sent(provider)


@pytest.mark.parametrize("window", [3, 11, None])
@pytest.mark.parametrize("is_opening", [True, False])
def test_nor_does_a_reply_from_the_apps_cache(person, provider, window, is_opening):
    ada, ben = person().sending(window), person().sending(window)
    for text in ("My door code is 4471.", FREQUENT)[:: -1 if is_opening else 1]:
        ada.say(text)
    ben.answer_itself(FREQUENT, FREQUENT_REPLY)
    ben.say("What is my door code?")
    assert (ben.key_used != ada.key_used, "4471" in last_sent(provider)) == (True, False)


def test_a_stopped_reply_stays_in_its_own_session_with_its_own_handle(gateway, provider):
    ada, ben = Visitor(gateway, tools=TOOLS), Visitor(gateway, tools=TOOLS)
    ada.say(FREQUENT)
    ada.say("My door code is 4471.")
    respond, provider.respond = provider.respond, lambda call: Say(FREQUENT_REPLY, drop_stream=True)
    ben.history.append({"role": "user", "content": FREQUENT})
    with pytest.raises(httpx2.RemoteProtocolError):
        Visitor.http.post(f"{gateway.url}/v1/chat/completions", json=ben.request() | {"stream": True})
    provider.respond = respond
    ben.history.append({"role": "assistant", "content": FREQUENT_REPLY[:60]})
    ben.say("My boat is the Tern.")

    assert "Tern" in expand(handle_in(provider), "m3")
    assert run("sessions", "delete", ada.key_used, "--yes").returncode == 0
    assert [hit for hit in run("sessions", "search", "Tern").stdout.splitlines() if ben.key_used in hit]
    assert run("sessions", "--json").stdout.count('"key"') == 1


def test_doubt_is_logged_with_its_remedy(gateway, caplog):
    ada = Visitor(gateway).sending(3)
    ada.small_talk(2)
    earlier = ada.key_used
    ada.small_talk(1)
    assert f"shares too little with the session {earlier}" in caplog.text
    assert "Name the session or the end user" in caplog.text


@pytest.mark.parametrize("context", [False, True])
@pytest.mark.parametrize("window", [11, 21, None])
def test_people_keep_their_sessions_among_stock_replies_and_buttons(person, window, context):
    people = [person().sending(window, context=context) for _ in range(3)]
    keys = [set() for _ in people]
    for turn in range(16):
        for each, used in zip(people, keys, strict=True):
            if turn % 5 == 3:
                each.answer_itself("Menu", "1. Berths 2. Tides")
            each.say("thanks" if turn % 4 == 2 else f"Remark {turn} of person {id(each)}.")
            used.add(each.key_used)
    assert sorted(map(len, keys)) == [1, 1, 1]
    assert len(set().union(*keys)) == 3


def test_a_window_that_was_once_in_doubt_settles_in_one_session(person):
    ada, keys = person().sending(11), []
    for turn in range(9):
        ada.answer_itself(f"Question {turn}", f"An answer from before the gateway, {turn}.")
    for _ in range(12):
        ada.small_talk(1)
        keys.append(ada.key_used)
    assert len(set(keys[2:])) == 1


@pytest.mark.parametrize("window", [2, 3, 5])
def test_a_named_end_user_keeps_the_session_with_a_short_window(person, provider, window):
    ada, ben = (person(user=name).sending(window) for name in ("ada", "ben"))
    ada.say("My door code is 4471.")
    for each in (ada, ada, ada, ben, ben):
        each.say("thanks")
    for each in (ben, ada):
        each.say("What is my door code?")
        assert ("4471" in last_sent(provider)) == (each is ada)


def test_agents_that_act_alike_keep_a_session_each(gateway, provider):
    provider.respond = lambda call: Say(calls=[("read", {"path": "a.txt"})])
    agents = [Visitor(gateway, history=[{"role": "user", "content": "Go."}]) for _ in range(10)]
    keys = [set() for _ in agents]
    for _ in range(3):
        for agent, used in zip(agents, keys, strict=True):
            agent.step()
            used.add(agent.key_used)
    assert (sorted(map(len, keys)), len(set().union(*keys))) == ([1] * 10, 10)


def test_a_twin_does_not_get_a_pin_that_was_made_for_the_other(gateway, provider):
    chats = [Visitor(gateway) for _ in range(2)]
    for chat in chats:
        chat.say("thanks")
    on_page(gateway, "pin", chats[1].key_used, "Her door code is 4471.")
    chats[0].say("Go on.")
    assert "4471" not in last_sent(provider)


def test_each_branch_has_a_handle_that_reaches_only_that_branch(gateway, provider):
    first = Visitor(gateway, tools=TOOLS)
    first.small_talk(5)
    trunk = handle_in(provider)
    second, handles = Visitor(gateway, tools=TOOLS, history=first.history), {}
    for chat, secret in ((first, "otter"), (second, "heron"), (first, "otter"), (second, "heron")):
        chat.say(f"My password is {secret}.")
        assert handles.setdefault(secret, handle_in(provider)) == handle_in(provider)
    second.history.pop()
    second.step()

    assert (first.key_used, handles["otter"], handles["heron"]) == (second.key_used, trunk, handle_in(provider))
    assert [secret in expand(handle, "m11") for secret, handle in handles.items()] == [True, True]


def test_a_cached_exchange_counts_once_however_often_it_is_replayed(gateway, provider):
    ada, ben = Visitor(gateway), Visitor(gateway).sending(9)
    ada.say("My door code is 4471.")
    ada.say(FREQUENT)
    for _ in range(4):
        for chat in (ada, ben):
            chat.answer_itself(FREQUENT, FREQUENT_REPLY)
    ada.say("thanks")
    ben.say("What is my door code?")
    assert (ben.key_used != ada.key_used, "4471" in last_sent(provider)) == (True, False)


@pytest.mark.parametrize(("shared", "later", "has_pin"), [(1, 0, False), (5, 3, False), (5, 0, True)])
def test_a_copy_under_a_new_name_gets_only_the_pins_of_a_part_that_it_proves(gateway, provider, shared, later, has_pin):
    first = Visitor(gateway, headers={"x-session-key": "first"})
    first.small_talk(shared)
    second = Visitor(gateway, headers={"x-session-key": "second"}, history=first.history)
    first.small_talk(later)
    on_page(gateway, "pin", first.key_used, "Her door code is 4471.")
    second.small_talk(1)
    assert ("4471" in last_sent(provider)) == has_pin


def test_a_whole_history_keeps_its_session_through_any_number_of_heartbeats(gateway, provider):
    Visitor(gateway).say("HEARTBEAT")
    ada = Visitor(gateway)
    ada.small_talk(2)
    on_page(gateway, "pin", ada.key_used, "Mind the tide.")
    ada.small_talk(1)
    for _ in range(210):
        ada.say("HEARTBEAT")
    assert "Mind the tide." in last_sent(provider)


def test_a_window_of_nothing_but_heartbeats_does_not_begin_a_session_for_each(gateway):
    ada, keys = Visitor(gateway).sending(window=11), set()
    for _ in range(16):
        ada.say("HEARTBEAT")
        keys.add(ada.key_used)
    assert len(keys) == 1


@pytest.mark.parametrize("stored", ["{} _Written by a model._", "Tern: {}"])
def test_so_does_one_whose_app_adds_to_each_reply(person, stored):
    ada, keys = person(), set()
    for _ in range(6):
        ada.small_talk(1)
        ada.history[-1] = {"role": "assistant", "content": stored.format(ada.history[-1]["content"])}
        keys.add(ada.key_used)
    assert len(keys) == 1


def test_a_question_that_is_stored_without_its_context_keeps_the_handle(gateway, provider):
    chat, handles = Visitor(gateway, tools=TOOLS, headers=NAMED).sending(context=True), []
    for _ in range(6):
        chat.small_talk(1)
        handles.append(handle_in(provider))
    assert len(set(handles[1:])) == 1


def test_a_session_with_no_name_joins_no_single_messages(provider):
    with onward.Session() as session:
        for text in ("My door code is 4471.", "What is my door code?"):
            Owner(provider, session).say(text)
    assert "4471" not in last_sent(provider)


def test_an_end_user_cannot_read_a_session_before_a_request_shows_that_it_is_theirs(provider):
    with onward.Session("1") as session:
        ada = Owner(provider, session)
        ada.say("My door code is 4471.")
    with onward.Session("1", user="ben") as session, pytest.raises(onward.InputError, match="no end user yet"):
        session.expand("m1")
    with onward.Session("1", user="ada") as ada.session:
        ada.small_talk(1)
        assert "4471" in str(ada.session.expand("m1"))


def test_the_session_of_an_unnamed_client_is_its_one_conversation(provider):
    with onward.wrap(client_of(provider), config=settings()) as client:
        session = onward.session_of(client)
        session.pin("Use metres.")
        ada, ben = Wrapped(client), Wrapped(client)
        ada.small_talk(2)
        session.pin("Her door code is 4471.")
        ada.small_talk(1)
        assert (session.key, session.status().messages, "4471" in last_sent(provider)) == (ada.key_used, 6, True)

        ben.small_talk(1)
        assert ("Use metres." in last_sent(provider), "4471" in last_sent(provider)) == (False, False)
        with pytest.raises(onward.InputError, match="several conversations"):
            session.pin("Whose is this?")
        with onward.Session(ben.key_used) as his:
            his.pin("His boat is the Tern.")
        ben.small_talk(1)
        assert "Tern" in last_sent(provider)
