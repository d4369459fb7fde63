"""What a client gets when Onward itself has a bug."""

import openai
import pytest

import onward
from onward.core.view import View
from onward.history.lines import Lines
from onward.history.reply_digests import Traces
from onward.summary.writer import Writer
from onward.wire.sse import EventDecoder
from tests.gateway.chatting import Chat
from tests.support import APIS, Clock, picture, prose, settings

NAMED = {"x-session-key": "work"}
SITES = {"view": (View, "refresh"), "finding the session": (Traces, "__init__")}


def broken(*arguments):
    raise ZeroDivisionError("a private detail")


@pytest.fixture
def gateway(serve, provider):
    return serve(upstream=provider.url)


@pytest.mark.parametrize("site", SITES)
@pytest.mark.parametrize("api", APIS)
def test_a_request_that_fits_goes_as_it_came_and_the_bug_is_reported(gateway, provider, monkeypatch, caplog, api, site):
    chat = Chat(gateway, api, headers=NAMED)
    chat.say("Hello")
    chat.history.append({"role": "user", "content": "Still there?"})
    request = chat.request()
    with monkeypatch.context() as bug:
        bug.setattr(*SITES[site], broken)
        chat.step()

    assert (chat.action, chat.text, provider.calls[-1].body) == ("bypassed", "Understood.", request)
    status = chat.ask("/status")
    for report in (status, caplog.text):
        assert "forwarded unchanged" in report and "ZeroDivisionError" in report and "private" not in report


@pytest.mark.parametrize("site", SITES)
@pytest.mark.parametrize(
    ("earlier", "newest", "reason"),
    [
        ("Hello", "/new", "send a chat command"),
        ("/status", "Go on", "send a chat command"),
        ("/new", "Go on", "undo a reset"),
        ("Hello", "word " * 3_000, "does not fit"),
    ],
    ids=["command", "earlier command", "reset", "too large"],
)
def test_it_is_refused_if_that_is_not_safe(gateway, provider, monkeypatch, site, earlier, newest, reason):
    chat = Chat(gateway, headers=NAMED)
    chat.say("A secret")
    chat.say(earlier)
    if earlier == "/new":
        del chat.history[-2:]  # Only the log knows of it now.
    provider.window, provider.calls[:] = 2_000, []
    monkeypatch.setattr(*SITES[site], broken)

    with pytest.raises(openai.InternalServerError, match=f"{reason}.*ZeroDivisionError"):
        chat.say(newest)
    assert [call for call in provider.calls if call.status == 200] == []


def test_it_is_refused_if_its_session_cannot_be_found(gateway, monkeypatch):
    chat = Chat(gateway)
    chat.say("Hello")
    monkeypatch.setattr(Traces, "__init__", broken)

    with pytest.raises(openai.InternalServerError, match="could not be found"):
        chat.say("Go on")


@pytest.mark.parametrize(
    ("site", "streamed"),
    [((Lines, "add_reply"), False), ((Lines, "add_reply"), True), ((EventDecoder, "feed"), True)],
)
def test_a_bug_in_logging_a_reply_does_not_lose_it(gateway, provider, monkeypatch, site, streamed):
    chat = Chat(gateway, headers=NAMED, streamed=streamed)
    with monkeypatch.context() as bug:
        bug.setattr(*site, broken)
        assert chat.ask("Hello") == "Understood."

    assert len(provider.calls) == 1
    assert "A reply could not be logged" in chat.ask("/status")


def test_a_bug_in_a_summary_job_is_reported_without_its_message(serve, provider, monkeypatch, caplog):
    history = [{"role": role, "content": prose(400, seed)} for seed, role in enumerate(["user", "assistant"] * 10)]
    chat = Chat(serve({"agents": {"defaults": {"contextTokens": 5_000}}}, provider.url), history=history)
    monkeypatch.setattr(Writer, "write", broken)
    chat.say("Go on.")

    for report in (chat.ask("/status"), caplog.text):
        assert "ZeroDivisionError" in report and "private" not in report


def test_a_wrapped_client_goes_on_unless_a_pin_would_be_left_out(provider, monkeypatch):
    inner = openai.OpenAI(base_url=f"{provider.url}/v1", api_key="key", max_retries=0)
    request = {"model": "gpt-4.1", "messages": [{"role": "user", "content": "Hello"}]}
    with onward.wrap(inner, "work") as client:
        with monkeypatch.context() as bug:
            bug.setattr(Lines, "place", broken)
            response = client.chat.completions.with_raw_response.create(**request)
        assert (response.headers["x-onward-action"], provider.calls[-1].body) == ("bypassed", request)

        onward.session_of(client).pin("Be brief.")
        monkeypatch.setattr(Lines, "place", broken)
        with pytest.raises(openai.InternalServerError, match="leave out a pin"):
            client.chat.completions.create(**request)


@pytest.mark.parametrize("site", SITES)
def test_it_is_refused_if_it_exceeds_context_tokens(serve, provider, monkeypatch, site):
    chat = Chat(serve(settings(contextTokens=3_000), provider.url), headers=NAMED)
    chat.say("Hello")
    monkeypatch.setattr(*SITES[site], broken)
    chat.say([{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{picture(200, 200)}"}}])
    assert chat.action == "bypassed"

    with pytest.raises(openai.InternalServerError, match=r"exceeds contextTokens \(3,000\)"):
        chat.say(prose(3_000))
    assert len(provider.calls) == 2


@pytest.mark.parametrize("site", [(Lines, "place"), (View, "refresh")], ids=["before logging", "after"])
@pytest.mark.parametrize("reset", [{"idleMinutes": 30}, {"mode": "daily"}], ids=["idle", "daily"])
def test_a_timed_reset_that_is_due_is_neither_skipped_nor_lost(provider, monkeypatch, reset, site):
    clock, messages = Clock(), []
    inner = openai.OpenAI(base_url=f"{provider.url}/v1", api_key="key", max_retries=0)

    def send():
        onward.wrap(inner, session).chat.completions.create(model="gpt-4.1", messages=messages)
        messages.append({"role": "assistant", "content": "Understood."})

    with onward.Session(config={"session": {"reset": reset}}, clock=clock) as session:
        messages.append({"role": "user", "content": "A secret"})
        send()
        with monkeypatch.context() as bug:
            bug.setattr(*site, broken)
            messages.append({"role": "user", "content": "Nothing is due yet."})
            send()
        messages.append({"role": "user", "content": "Good night."})
        send()

        clock.now += 86_400
        messages.append({"role": "user", "content": "Good morning."})
        with monkeypatch.context() as bug, pytest.raises(openai.InternalServerError, match="skip a timed reset"):
            bug.setattr(*site, broken)
            send()
        send()

    assert ["A secret" in call.text for call in provider.calls] == [True, True, True, False]
