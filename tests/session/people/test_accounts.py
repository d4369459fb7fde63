"""An account outlives its token."""

import json

import anthropic
import pytest

from onward.gateway.passes import Pass, issue_pass
from tests.cli.test_cli import onward as run
from tests.session.people.support import FLUSHING, NAMED, Visitor, last_sent, on_page
from tests.support import MESSAGES, history_of, settings, turn_calls


@pytest.fixture
def gateway(serve, provider):
    return serve(settings(compaction=FLUSHING), provider.url)


def rotate(chat, token):
    chat.key = token
    chat.connect(chat.gateway)


def claude_code(gateway, token, session, device="a1" * 32):
    user_id = json.dumps({"device_id": device, "account_uuid": "", "session_id": session})
    return Visitor(gateway, MESSAGES, key=token, metadata={"user_id": user_id})


def leave_a_note(chat):
    chat.say("FACT otter")
    assert "Saved 1 new note" in chat.ask("/new")


@pytest.mark.parametrize("is_moved", [False, True], ids=["rotated", "exported"])
@pytest.mark.parametrize("regenerates", [False, True])
@pytest.mark.parametrize("window", [11, None])
@pytest.mark.parametrize("headers", [{}, NAMED])
def test_a_new_token_that_proves_a_session_keeps_its_pins_and_its_reset(
    serve, gateway, provider, tmp_path, monkeypatch, headers, window, regenerates, is_moved
):
    chat = Visitor(gateway, headers=headers).sending(window)
    chat.small_talk(6)
    chat.say("This is hidden.")
    key = chat.key_used
    assert run("sessions", "reset", key).returncode == 0
    chat.small_talk(1)
    on_page(gateway, "pin", key, "Mind the tide.")
    chat.small_talk(1)
    if is_moved:
        assert run("sessions", "export", key, "-o", tmp_path / "chat.jsonl").returncode == 0
        monkeypatch.setenv("ONWARD_HOME", str(tmp_path / "elsewhere"))
        assert run("sessions", "import", tmp_path / "chat.jsonl").returncode == 0
        chat.gateway = serve(upstream=provider.url)

    rotate(chat, "second")
    if regenerates:
        chat.history.pop()
        chat.step()
    chat.small_talk(1)
    assert (chat.key_used, "Mind the tide." in last_sent(provider), "hidden" in last_sent(provider)) == (
        key,
        True,
        False,
    )
    assert json.loads(run("sessions", "--json").stdout)["totalCount"] == 1


def test_it_also_gains_the_accounts_notes_and_names(gateway, provider):
    leave_a_note(named := Visitor(gateway, user="ada", headers=NAMED))
    chat = Visitor(gateway, user="ada")
    chat.small_talk(4)
    rotate(chat, "second")
    chat.small_talk(1)
    later = Visitor(gateway, key="second", user="ada", headers=NAMED)
    later.say("Hello")
    assert (later.key_used, "owns otter" in last_sent(provider)) == (named.key_used, True)


def test_a_token_that_was_in_use_at_the_same_time_gets_only_the_session(gateway, provider):
    Visitor(gateway, key="other app", user="1").say("Hello")
    leave_a_note(Visitor(gateway, user="1"))
    chat = Visitor(gateway)
    chat.small_talk(4)
    key = chat.key_used
    rotate(chat, "other app")
    chat.small_talk(1)
    Visitor(gateway, key="other app", user="1").say("Do I own an otter?")
    assert (chat.key_used, "owns otter" in last_sent(provider)) == (key, False)


def test_a_clients_own_account_id_counts_once_the_provider_has_accepted_the_token(gateway, provider):
    leave_a_note(claude_code(gateway, "first", "one"))
    provider.api_key = "second"
    with pytest.raises(anthropic.AuthenticationError):
        claude_code(gateway, "wrong", "two").say("Do I own an otter?")
    assert "owns otter" not in last_sent(provider)

    for device, knows in (("a1" * 32, True), ("b2" * 32, False)):
        chat = claude_code(gateway, "second", f"three {device}", device)
        chat.small_talk(2)
        assert ("owns otter" in last_sent(provider)) == knows


def test_so_does_the_owners_run_from_the_first_request(gateway, provider):
    gateway.url += issue_pass(Pass(upstream=None, trusted=True))
    leave_a_note(Visitor(gateway, key="first", user="ada"))
    Visitor(gateway, key="second", user="ada").say("Hello")
    assert "owns otter" in last_sent(provider)


@pytest.mark.parametrize(("token", "name", "shared"), [("ben", "his", 6), ("ben", None, 2), ("", None, 6)])
def test_a_shared_or_cached_chat_does_not_open_the_rest_of_an_account(gateway, provider, token, name, shared):
    Visitor(gateway, key="ada", headers=NAMED).say("My door code is 4471.")
    ada = Visitor(gateway, key="ada", headers={"x-session-key": "hers"} if name else {})
    ada.small_talk(shared)
    headers = {"authorization": f"Bearer {token}" if token else ""}
    for given, history in (({"x-session-key": name} if name else {}, ada.history), (NAMED, [])):
        body = Visitor(gateway, history=[*history, {"role": "user", "content": "And mine?"}]).request()
        Visitor.http.post(f"{gateway.url}/v1/chat/completions", json=body, headers=headers | given)
        assert history_of(turn_calls(provider)[-1].body) == history_of(body)


def test_notes_that_a_token_left_before_it_joined_come_along(gateway, provider):
    chat = Visitor(gateway, user="ada")
    chat.small_talk(4)
    leave_a_note(Visitor(gateway, key="second", user="ada"))
    rotate(chat, "second")
    chat.small_talk(1)
    Visitor(gateway, key="second", user="ada").say("Hello")
    assert "owns otter" in last_sent(provider)


def test_a_session_that_changes_hands_leaves_the_new_holders_name_alone(gateway):
    own, other = Visitor(gateway, key="two", headers=NAMED), Visitor(gateway, key="one", headers=NAMED)
    own.say("Hello")
    other.small_talk(4)
    keys = (own.key_used, other.key_used)
    taker = Visitor(gateway, key="two", history=other.history)
    for chat in (taker, own):
        chat.small_talk(1)
    assert (own.key_used, taker.key_used) == keys
