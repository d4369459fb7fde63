"""Histories long enough to be taken in, and cut, off the event loop."""

import json
from concurrent.futures import ThreadPoolExecutor

from tests.engine.test_long_sessions import history
from tests.gateway.chatting import Chat
from tests.support import CHAT, PATHS, SUMMARY, Talk, settings, turn_calls


def test_an_unseen_history_sent_twice_at_once_is_logged_once_and_survives_a_restart(serve, provider):
    config = settings(contextTokens=20_000)
    gateway = serve(config, provider.url)
    chats = [Chat(gateway, history=history(700), headers={"x-session-key": "long"}) for _ in range(2)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda chat: chat.say("Go on."), chats))
    before = turn_calls(provider)[-1]
    assert all(text in before.text for text in (SUMMARY, "Step 0.", "Step 699."))
    gateway.stop()
    chats[0].connect(serve(config, provider.url))
    chats[0].say("Still there?")
    assert turn_calls(provider)[-1].body["messages"][: len(before.body["messages"])] == before.body["messages"]


def test_a_lone_surrogate_in_a_long_history_goes_upstream_before_and_after_a_cut(serve, provider):
    gateway = serve(upstream=provider.url)
    messages = [*history(100), {"role": "user", "content": "Cut off \ud83d"}]
    for text in ("Go on.", "/compact", "And then?"):
        messages.append({"role": "user", "content": text})
        reply = Talk.http.post(
            gateway.url + PATHS[CHAT], content=json.dumps({"model": "gpt-4.1", "messages": messages})
        )
        messages.append(reply.json()["choices"][0]["message"])
        assert messages[400] in turn_calls(provider)[-1].body["messages"]
    assert SUMMARY in turn_calls(provider)[-1].text
