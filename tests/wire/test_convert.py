import re
from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from onward.wire.convert import convert
from tests.wire import samples as s
from tests.wire.samples import ANTHROPIC, CHAT, RESPONSES

READ = {"name": "read", "description": "Read a file."}
SAME_CONVERSATION = {
    ANTHROPIC: {
        "system": "Be brief.",
        "tools": [READ | {"input_schema": s.SCHEMA}],
        "messages": [
            s.user("Hi"),
            s.assistant([s.text("Looking."), s.tool_use("a", {"path": "x"}), s.tool_use("b")]),
            s.user([s.tool_result("a", "one"), s.tool_result("b", "two")]),
            s.assistant("Done."),
        ],
    },
    CHAT: {
        "tools": [{"type": "function", "function": READ | {"parameters": s.SCHEMA}}],
        "messages": [
            {"role": "system", "content": "Be brief."},
            s.user("Hi"),
            s.assistant("Looking.", tool_calls=[s.tool_call("a", '{"path":"x"}'), s.tool_call("b")]),
            s.tool_message("a", "one"),
            s.tool_message("b", "two"),
            s.assistant("Done."),
        ],
    },
    RESPONSES: {
        "instructions": "Be brief.",
        "tools": [READ | {"type": "function", "parameters": s.SCHEMA, "strict": False}],
        "input": [
            s.user("Hi"),
            s.assistant("Looking.", type="message"),
            s.function_call("a", '{"path":"x"}'),
            s.function_call("b"),
            s.function_output("a", "one"),
            s.function_output("b", "two"),
            s.assistant("Done.", type="message"),
        ],
    },
}


@pytest.mark.parametrize(("source", "target"), [*permutations(SAME_CONVERSATION, 2), (CHAT, CHAT)])
def test_a_tool_conversation_converts_without_loss(source, target):
    assert convert(SAME_CONVERSATION[source], source, target) == (SAME_CONVERSATION[target], [])


def test_whatever_cannot_be_carried_is_counted():
    history = [
        {"type": "reasoning", "summary": []},
        {"type": "web_search_call"},
        {"type": "web_search_call"},
        {"type": "custom_tool_call", "call_id": "a", "name": "read", "input": "x"},
        {"role": "developer", "content": "Use SI."},
        s.function_output("lost", "ok"),
        s.user([{"type": "input_image", "file_id": "file_1"}]),
    ]

    body, notes = convert({"tools": [{"type": "web_search"}], "input": history}, RESPONSES, ANTHROPIC)

    assert body == {
        "system": "Use SI.",
        "messages": [
            s.user("[The conversation starts with the assistant.]"),
            s.assistant([s.tool_use("a", {"input": "x"})]),
            s.user([s.tool_result("a", "No result was recorded for this call.", is_error=True)]),
            s.user("[An attachment (image) was left out: this format cannot carry it.]"),
        ],
    }
    assert notes == [
        "Dropped 1 tool definition that only the source provider understands.",
        "Dropped 1 thinking block.",
        "Dropped 2 blocks that only the source format has.",
        "Moved 1 system message from the history into the instructions.",
        "Dropped 1 tool result that answered no call.",
        "Replaced 1 attachment that the target cannot carry with a note.",
        "Closed 1 tool call that had no result.",
    ]


def test_a_late_result_moves_to_its_call():
    history = [s.function_call("a"), s.user("Still there?"), s.function_output("a", "ok")]

    assert convert({"input": history}, RESPONSES, CHAT)[0]["messages"] == [
        s.assistant(None, tool_calls=[s.tool_call("a")]),
        s.tool_message("a", "ok"),
        s.user("Still there?"),
    ]


@given(st.lists(st.lists(st.sampled_from(["", "a", "a.b:0", "a_b_0", "x" * 80]), min_size=1, max_size=3), max_size=6))
def test_call_ids_become_legal_and_unique_and_keep_their_results(rounds):
    history = [s.user("Hi")]
    for number, ids in enumerate(rounds):
        arguments = [f'{{"n":"{number}.{place}"}}' for place in range(len(ids))]
        history += [s.assistant(None, tool_calls=list(map(s.tool_call, ids, arguments)))]
        history += map(s.tool_message, ids, arguments)

    body, notes = convert({"messages": history}, CHAT, ANTHROPIC)

    messages = [ANTHROPIC.read(payload) for payload in body["messages"]]
    calls, results = ({p.call_id: p.text for m in messages for p in m.all(kind)} for kind in ("call", "result"))
    assert (results, len(calls), notes) == (calls, sum(map(len, rounds)), [])
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,40}", call_id) for call_id in calls)
