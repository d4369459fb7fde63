import json

import anthropic
import httpx2
import openai
import pytest

from onward.core.usage import Usage
from onward.wire.notice import NoticeStream, takes_notice, with_notice
from onward.wire.sse import EventDecoder
from tests.wire.samples import ANTHROPIC, CHAT, RESPONSES

TEXT, NOTICE = 'Déjà "vu"\ndata: 🙂', "[Compacted ✓]\n\n"
every_wire = pytest.mark.parametrize("wire", [ANTHROPIC, CHAT, RESPONSES], ids=lambda wire: wire.api)


def written(wire, text=TEXT, **request):
    return wire.own_reply(request, text, Usage(input_tokens=1234), 1.5)


def relayed(wire, body, size=1):
    stream = NoticeStream(wire, NOTICE)
    output = b"".join(stream.feed(body[at : at + size]) for at in range(0, len(body), size))
    assert stream.flush() == b""
    assert stream.delivered == (output != body)
    return output


def sse(*events):
    return b"".join(b"data: %s\n\n" % json.dumps(event).encode() for event in events)


def read_by_sdk(wire, streamed, noticed):
    def answer(request):
        content_type, body = written(wire, **json.loads(request.content))
        if noticed:
            body = relayed(wire, body) if streamed else json.dumps(with_notice(wire, json.loads(body), NOTICE))
        return httpx2.Response(200, headers={"content-type": content_type}, content=body)

    client = (anthropic.Anthropic if wire is ANTHROPIC else openai.OpenAI)(
        api_key="k", http_client=httpx2.Client(transport=httpx2.MockTransport(answer)), _strict_response_validation=True
    )
    request = {"model": "m", wire.history_key: [{"role": "user", "content": "Hi"}]}
    if wire is ANTHROPIC:
        api, final, options = client.messages, "get_final_message", {"max_tokens": 9}
    elif wire is CHAT:
        api, final, options = (
            client.chat.completions,
            "get_final_completion",
            {"stream_options": {"include_usage": True}},
        )
    else:
        api, final, options = client.responses, "get_final_response", {}
    if not streamed:
        return api.create(**request, **options)
    with api.stream(**request, **options) as stream:
        return getattr(stream, final)()


@every_wire
@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("noticed", [False, True])
def test_the_sdks_accept_a_reply(wire, streamed, noticed):
    body = read_by_sdk(wire, streamed, noticed).model_dump(warnings=False)
    reply = wire.reply(body)
    assert (reply.text, reply.stop, reply.model) == (NOTICE * noticed + TEXT, "complete", "m")
    assert body["usage"]["prompt_tokens" if wire is CHAT else "input_tokens"] == 1234
    assert body["usage"]["completion_tokens" if wire is CHAT else "output_tokens"] == 0


@every_wire
def test_ids_are_unique(wire):
    assert json.loads(written(wire)[1])["id"] != json.loads(written(wire)[1])["id"]


def test_a_chat_stream_has_no_usage_unless_asked():
    assert b"usage" not in written(CHAT, stream=True)[1]


@every_wire
@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("size", [1, 2, 7, 10_000])
def test_only_the_text_changes_however_a_stream_is_cut(wire, newline, size):
    body = (b": ping\n\n" + written(wire, "Hello", stream=True)[1]).replace(b"\n", newline)
    expected = json.dumps(NOTICE + "Hello", ensure_ascii=False).encode()
    assert relayed(wire, body, size) == body.replace(b'"Hello"', expected)


def test_data_may_span_lines_and_a_torn_event_is_flushed():
    stream = NoticeStream(ANTHROPIC, "N ")
    output = stream.feed(b'id: 1\ndata: {"delta":\ndata: {"type":"text_delta","text":"a"}}\n\ndata: {')
    assert output == b'id: 1\ndata: {"delta":{"type":"text_delta","text":"N a"}}\n\n'
    assert stream.flush() == b"data: {"


def test_only_the_first_text_of_a_response_gets_the_notice():
    thought = {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "Hm."}]}

    def events(first):
        items = [{"type": "message", "content": [{"type": "output_text", "text": text}]} for text in (first, "b")]
        yield {"type": "response.output_item.done", "item": thought}
        for item in items:
            yield {"type": "response.output_text.delta", "delta": item["content"][0]["text"]}
            yield {"type": "response.output_item.done", "item": item}
        yield {"type": "response.incomplete", "response": {"output": [thought, *items]}}

    assert EventDecoder().feed(relayed(RESPONSES, sse(*events("a")))) == list(events(NOTICE + "a"))


@pytest.mark.parametrize(
    ("wire", "body", "event"),
    [
        (ANTHROPIC, {"content": [{"type": "tool_use"}]}, {"delta": {"type": "thinking_delta", "thinking": "Hm."}}),
        (CHAT, {"choices": [{"message": {"content": None}}]}, {"choices": [{"index": 1, "delta": {"content": "a"}}]}),
        (
            RESPONSES,
            {"output": [{"type": "function_call"}]},
            {"type": "response.function_call_arguments.delta", "delta": "{"},
        ),
    ],
)
def test_a_reply_without_answer_text_is_left_alone(wire, body, event):
    assert with_notice(wire, body, NOTICE) is None
    assert relayed(wire, sse(event)) == sse(event)


def test_citations_move_with_the_text_in_a_copy():
    def body(text, start):
        annotations = [{"url_citation": {"start_index": start, "end_index": start + 1}}]
        return {"choices": [{"message": {"content": text, "annotations": annotations}}]}

    original = body("a", 0)
    assert with_notice(CHAT, original, "N ") == body("N a", 2)
    assert original == body("a", 0)


@pytest.mark.parametrize(
    ("wire", "options", "expected"),
    [
        (ANTHROPIC, {"output_config": {"effort": "low"}}, True),
        (ANTHROPIC, {"output_config": {"format": {"type": "json_schema"}}}, False),
        (ANTHROPIC, {"output_format": {"type": "json_schema"}}, False),
        (CHAT, {"response_format": {"type": "text"}, "n": 1}, True),
        (CHAT, {"response_format": {"type": "json_object"}}, False),
        (CHAT, {"n": 2}, False),
        (RESPONSES, {"text": {"format": {"type": "text"}}}, True),
        (RESPONSES, {"text": {"format": {"type": "json_schema"}}}, False),
    ],
)
def test_only_one_free_text_takes_a_notice(wire, options, expected):
    assert takes_notice(wire, options) is expected
