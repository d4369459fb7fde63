import pytest
from hypothesis import given
from hypothesis import strategies as st

from onward.wire.sse import EventDecoder
from tests.wire import samples as s
from tests.wire.samples import ANTHROPIC, CHAT, RESPONSES, fed

START = {"type": "message_start", "message": {"model": "m", "content": [], "usage": {"input_tokens": 9}}}
CREATED = {"type": "response.created", "response": {"id": "resp_1", "output": []}}


def block(index, start, *deltas, **stop):
    return [
        {"type": "content_block_start", "index": index, "content_block": start},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index, **stop},
    ]


def chunk(reason=None, index=0, **delta):
    return {"model": "m", "choices": [{"index": index, "delta": delta, "finish_reason": reason}]}


def item(stage, fields, **place):
    return {"type": f"response.output_item.{stage}", "item": fields, **place}


def test_an_anthropic_stream_rebuilds_its_message():
    citation = {"type": "char_location", "cited_text": "x"}
    thinking = [{"type": "thinking_delta", "thinking": "Hm."}, {"type": "signature_delta", "signature": "c2ln"}]
    words = [
        s.text("Hi ", "text_delta"),
        {"type": "citations_delta", "citation": citation},
        s.text("you", "text_delta"),
    ]
    arguments = [{"type": "input_json_delta", "partial_json": piece} for piece in ("", '{"pa', 'th":"a"}')]
    events = [
        START,
        *block(0, {"type": "thinking", "thinking": "", "signature": ""}, *thinking),
        *block(1, s.text("") | {"citations": None}, *words),
        *block(2, s.tool_use("a"), *arguments),
        *block(3, s.tool_use("b"), arguments[0]),
        *block(4, s.tool_use("c"), arguments[1], incomplete=True),
        {
            "type": "message_delta",
            "delta": {"stop_reason": "tool_use"},
            "usage": {"input_tokens": None, "output_tokens": 7},
        },
        {"type": "message_stop"},
    ]

    reader = fed(ANTHROPIC, events)

    content = [
        {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"},
        s.text("Hi you") | {"citations": [citation]},
        s.tool_use("a", {"path": "a"}),
        s.tool_use("b"),
    ]
    usage = {"input_tokens": 9, "output_tokens": 7}
    assert reader.body() == s.assistant(content, type="message", model="m", stop_reason="tool_use", usage=usage)
    assert (reader.started, reader.finished, reader.error) == (True, True, None)


def test_a_chat_stream_rebuilds_its_first_choice():
    signed = {"extra_content": {"google": {"thought_signature": "c2ln"}}}
    thought = {"type": "reasoning.text", "index": 0}
    events = [
        chunk(role="assistant", reasoning_content="H", reasoning_details=[thought | {"text": "H"}]),
        chunk(reasoning_content="m.", reasoning_details=[thought | {"text": "m.", "signature": "c2ln"}]),
        chunk(content="Hi", reasoning_content=None),
        chunk("length", index=1, content="Another choice"),
        chunk(tool_calls=[s.tool_call("a", '{"x"') | signed | {"index": 0}, s.tool_call("b", "") | {"index": 1}]),
        chunk(tool_calls=[{"index": 1, "function": {"arguments": "{}"}}]),
        chunk(tool_calls=[{"index": 0, "id": "", "function": {"name": "", "arguments": ":1}"}}]),
        chunk("tool_calls"),
        {"choices": [], "usage": {"prompt_tokens": 9}},
    ]

    message = s.assistant(
        "Hi",
        reasoning_content="Hm.",
        reasoning_details=[thought | {"text": "Hm.", "signature": "c2ln"}],
        tool_calls=[s.tool_call("a", '{"x":1}') | signed, s.tool_call("b")],
    )
    assert fed(CHAT, events).body() == {
        "object": "chat.completion",
        "model": "m",
        "usage": {"prompt_tokens": 9},
        "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}],
    }


def test_parallel_chat_calls_without_an_index_stay_apart():
    calls = [s.tool_call("a"), s.tool_call("b")]

    body = fed(CHAT, [chunk(tool_calls=[call]) for call in calls]).body()

    assert CHAT.reply(body).payloads == (s.assistant(None, tool_calls=calls),)


@pytest.mark.parametrize("repeats_output", [True, False])
def test_encrypted_reasoning_comes_from_the_finished_item(repeats_output):
    reasoning, answer = {"type": "reasoning", "id": "rs_1", "summary": []}, s.output_message("Hi")
    events = [
        CREATED,
        item("added", reasoning | {"encrypted_content": "early"}, output_index=0),
        item("done", reasoning | {"encrypted_content": "whole"}, output_index=0),
        item("added", answer | {"content": []}, output_index=1),
        {"type": "response.output_text.delta", "output_index": 1, "delta": "Hi"},
        item("done", answer, output_index=1),
        {"type": "response.completed", "response": {"output": [reasoning, answer] if repeats_output else []}},
    ]

    assert fed(RESPONSES, events).body() == {
        "object": "response",
        "id": "resp_1",
        "status": "completed",
        "output": [reasoning | {"encrypted_content": "whole"}, answer],
    }


def test_a_sparse_responses_stream_is_rebuilt_from_its_deltas():
    events = [
        *({"type": "response.output_text.delta", "item_id": "msg_1", "delta": piece} for piece in "Hi"),
        item("added", s.function_call("a", "")),
        *({"type": "response.function_call_arguments.delta", "item_id": "fc_a", "delta": piece} for piece in "{}"),
    ]

    reader = fed(RESPONSES, events)

    assert reader.body()["output"] == [s.assistant([s.text("Hi", "output_text")], type="message"), s.function_call("a")]
    assert (reader.started, reader.finished, RESPONSES.reply(reader.body()).stop) == (True, False, "other")


@pytest.mark.parametrize(
    ("wire", "opening", "error"),
    [
        (ANTHROPIC, [START, {"type": "ping"}], {"type": "error", "error": {"type": "overloaded_error"}}),
        (CHAT, [chunk(role="assistant", content="")], chunk("error") | {"error": {"code": 502}}),
        (CHAT, [{"choices": []}], {"error": "Too long."}),
        (RESPONSES, [CREATED, {"type": "response.in_progress"}], {"type": "error", "code": "server_error"}),
        (RESPONSES, [CREATED, {"type": "keepalive"}], {"type": "response.failed", "response": {"error": {}}}),
    ],
)
def test_an_error_after_lifecycle_events_can_be_retried_unseen(wire, opening, error):
    reader = fed(wire, [*opening, error])

    assert (reader.started, reader.error) == (False, error)


@given(newline=st.sampled_from(["\n", "\r\n", "\r"]), cuts=st.lists(st.integers(0, 140)))
def test_events_are_decoded_wherever_the_chunks_end(newline, cuts):
    lines = ['\ufeffdata: {"a":"é\u2028"}', "", ": ping", "", "event: x", 'data:{"b":', "data: 2}", ""]
    lines += ["data: oops", "", "data: [1]", "", "data: [DONE]", "", ""]
    stream, decoder = newline.join(lines).encode(), EventDecoder()
    edges = [0, *sorted(cuts), len(stream)]

    events = [event for index, end in enumerate(edges[1:]) for event in decoder.feed(stream[edges[index] : end])]

    assert events == [{"a": "é\u2028"}, {"b": 2}]
