"""Nothing that Onward derives from one conversation reaches another."""

import itertools
import re

import pytest

from onward.gateway.control_client import running_gateway
from tests.engine.memory.noting import noting
from tests.gateway.chatting import Chat
from tests.support import SUMMARY, prose, settings, turn_calls

TOOLS = [{"type": "function", "function": {"name": "mcp__onward__onward_search", "parameters": {}}}]
NAMED = {"x-session-key": "work"}
PAIRS = {
    "credentials": ({"key": "ann"}, {"key": "bob"}),
    "credentials with one key": ({"key": "ann", "headers": NAMED}, {"key": "bob", "headers": NAMED}),
    "end users": ({"user": "ann", "headers": NAMED}, {"user": "bob", "headers": NAMED}),
    "one unnamed end user": ({"user": "ann"}, {}),
    "end users in a header": tuple({"headers": {"x-openwebui-user-id": name}} for name in ("ann", "bob")),
    "chats": ({}, {}),
    "branches": ({}, {}),
    "branches with one key": ({"headers": NAMED}, {"headers": NAMED}),
}


@pytest.fixture
def start(serve, provider):
    numbers = itertools.count()

    def respond(call):
        reply = noting(call)
        if reply == "Understood.":
            return f"Reply {next(numbers)}."
        return reply.replace(SUMMARY, " ".join([SUMMARY, *re.findall(r"FACT \w+", call.text)]))

    provider.respond = respond
    return lambda **agent: serve(settings(**agent), provider.url)


def handle_in(provider):
    return re.search(r"session handle: (\S+)", turn_calls(provider)[-1].text)[1]


def search(handle):
    return running_gateway().call_tool(handle, "onward_search", {"query": "What is my locker code?"})[0]


@pytest.mark.parametrize("pair", PAIRS)
def test_two_callers_see_only_their_own_summaries_pins_recall_notes_and_status(start, provider, pair):
    has_notes = not pair.startswith("branches")  # The notes are the session's.
    gateway = start(compaction={"keepRecentTokens": 100} | ({"memoryFlush": {}} if has_notes else {}))
    chats = dict(zip(("otter", "heron"), (Chat(gateway, tools=TOOLS, **each) for each in PAIRS[pair]), strict=True))
    for chat in chats.values():
        chat.say(prose(600))  # Long enough for the parsed body to be remembered.
    if pair.startswith("branches"):
        chats["heron"].history = list(chats["otter"].history)
    for step in ("My locker code is FACT {}.", "/pin Call me {}.", *[prose(900)] * 4, "/compact"):
        for secret, chat in chats.items():
            chat.say(step.format(secret))
    for (secret, chat), other in zip(chats.items(), reversed(chats), strict=True):
        chat.say("What is my locker code?")
        sent, found = turn_calls(provider)[-1].text, search(handle_in(provider))
        answers = [chat.ask(each) for each in ("/recall locker code", "/context summary", "/status", "/context detail")]
        assert all(secret in each for each in (sent, found, *answers[:2]))
        assert SUMMARY in sent
        assert other not in "".join([sent, found, *answers])
    assert not any("otter" in call.text and "heron" in call.text for call in provider.calls)


def test_another_end_user_cannot_take_a_session_by_presenting_all_of_it(start):
    gateway = start()
    owner = Chat(gateway, user="ann")
    owner.chat(3)
    for key in ("key", "another"):
        copy = Chat(gateway, key=key, user="bob", history=owner.history)
        copy.say("Go on.")
        assert copy.key_used != owner.key_used
