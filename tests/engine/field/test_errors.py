"""Each provider's way of saying no, as a client of the gateway or of a Session meets it."""

import json

import httpx2
import pytest
from aiohttp import web

import onward
from tests.fake import Fail, Say
from tests.fake.answer import sse
from tests.support import (
    APIS,
    CHAT,
    MESSAGES,
    PATHS,
    RESPONSES,
    Forgetful,
    Talk,
    answer,
    prose,
    settings,
    summarising,
    turn_calls,
)
from tests.wire.test_errors import OTHERS, OVERFLOWS

SIZE_KINDS = ("overflow", "rate_ceiling")
SHRINKING = [(400, body, limit) for body, limit, *_ in OVERFLOWS if limit in (None, 8192)]
SHRINKING += [(status, body, limit) for status, body, kind, limit in OTHERS if kind in SIZE_KINDS]
PASSING = [(s, b) for s, b, kind, _ in OTHERS if kind in ("throttling", "billing", "authentication", "outage", "other")]
EVENTS = [body for status, body, kind, _ in OTHERS if (status, kind) == (200, "overflow")]


def history(words):
    turns = [[("user", prose(words, turn)), ("assistant", "Yes.")] for turn in range(10)]
    return [{"role": role, "content": text} for turn in turns for role, text in turn][:-1]


@pytest.mark.parametrize(("status", "body", "limit"), SHRINKING)
def test_every_wording_of_too_large_gets_a_smaller_request_and_teaches_any_limit_it_names(status, body, limit):
    request = {"model": "local", "messages": history(3_000 if limit == 30_000 else 850)}
    with onward.Session(store=":memory:", summariser=Forgetful()) as session:
        assert session.prepare(request) is request
        retry = session.recover(body, status)
        assert len(json.dumps(retry)) < 0.7 * len(json.dumps(request))
        assert retry["messages"][-1] == request["messages"][-1]
        assert session.status().window_tokens == limit


def test_every_error_that_compacting_cannot_cure_reaches_the_client_unchanged(provider, serve):
    gateway = serve(settings(provider))
    request = {"model": "gpt-4.1", "messages": history(850)}
    headers = {"authorization": f"Bearer {gateway.token}", "x-session-key": "errors"}
    for count, (status, body) in enumerate(PASSING, 1):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        fail = Fail(status, content, {"retry-after": "7"})
        provider.respond = lambda call, fail=fail: fail
        response = Talk.http.post(gateway.url + PATHS[CHAT], json=request, headers=headers)
        assert (response.status_code, response.content, response.headers["retry-after"]) == (status, content, "7")
        assert (len(provider.calls), response.headers["x-onward-action"]) == (count, "unchanged")


@pytest.mark.parametrize(("status", "body"), [(s, b) for s, b, kind, _ in OTHERS if kind == "body_size"])
def test_every_wording_of_too_many_bytes_or_images_sheds_old_attachments(status, body):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 40_000}}
    messages = history(5)
    for message in messages[::2]:
        message["content"] = [image, {"type": "text", "text": message["content"]}]
    with onward.Session(store=":memory:", summariser=Forgetful()) as session:
        session.prepare({"model": "local", "messages": messages})
        retry = session.recover(body, status)
    assert 1 <= json.dumps(retry).count("image/png") <= 5


@pytest.mark.parametrize("event", EVENTS)
def test_an_overflow_inside_a_stream_is_retried_before_the_client_sees_anything(serve, server, event):
    sizes = []

    async def upstream(request):
        body = await request.read()
        if request.method == "GET" or not json.loads(body).get("stream"):
            return web.json_response({}, status=404)
        sizes.append(len(body))
        events = [
            {"type": f"response.{kind}", "response": {"id": f"resp_{len(sizes)}"}}
            for kind in ("created", "in_progress")
        ]
        events.append(event if len(sizes) == 1 else {"type": "response.completed", "response": {"output": []}})
        return web.Response(body=b"".join(sse(each, named=False) for each in events), content_type="text/event-stream")

    gateway = serve(upstream=f"{server(upstream)}/v1")
    response = Talk.http.post(
        gateway.url + PATHS[RESPONSES], json={"model": "local", "input": history(850), "stream": True}
    )
    assert ("resp_1" in response.text, "response.completed" in response.text) == (False, True)
    assert sizes[1] < sizes[0]


@pytest.mark.parametrize("api", APIS)
def test_an_output_cap_that_the_model_does_not_allow_is_lowered_once_and_for_all(provider, api):
    name = {MESSAGES: "max_tokens", CHAT: "max_completion_tokens", RESPONSES: "max_output_tokens"}[api]
    talk = Talk.start(provider, api, **{name: 150_000})
    talk.chat(3)
    assert [call.status for call in provider.calls] == [400, 200, 200, 200]
    assert 16_000 < talk.sent[name] < 150_000
    provider.rejected.clear()


def test_a_reply_that_runs_into_the_window_brings_the_next_cut_forward(provider):
    provider.respond = lambda call: Say(prose(900)) if call.last_text.startswith("Note") else answer(call)
    talk = Talk.start(provider, MESSAGES, max_tokens=1_500)
    provider.window = 8_000
    talk.chat(25, words=20)
    assert {call.status for call in provider.calls} == {200}
    assert sum(len(each["content"][0]["text"]) < len(prose(900)) for each in talk.history[1::2]) == 1


def completion(prompt_tokens, text, reason):
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": len(text)}
    return {"choices": [{"message": {"role": "assistant", "content": text}, "finish_reason": reason}], "usage": usage}


@pytest.mark.parametrize(("counted", "is_cut"), [(6_000, True), (9_000, False)])
def test_an_empty_length_stop_means_overflow_only_if_part_of_the_input_went_uncounted(counted, is_cut):
    request = {"model": "local", "messages": history(850)}
    with onward.Session(store=":memory:", summariser=Forgetful()) as session:
        session.prepare(request)
        session.record(completion(counted, "", "length"))
        request["messages"].append({"role": "user", "content": prose(600)})
        assert (session.prepare(request) is not request) == is_cut


def test_a_server_that_drops_input_in_silence_is_reported_and_its_count_is_not_believed():
    with onward.Session(store=":memory:") as session:
        session.prepare({"model": "local", "messages": history(850)})
        session.record(completion(2_048, "Yes.", "stop"))
        status = session.status()
    assert ("may be truncating" in status.warnings[0], status.context_tokens > 8_000) == (True, True)


def test_automatic_truncation_never_comes_into_play(provider):
    talk = Talk.start(provider, RESPONSES, window=5_000, truncation="auto")
    talk.chat(30, words=300)
    assert not any(call.truncated for call in provider.calls)


def stopping(api, reason):
    text = "They discussed the harbour."
    if api == MESSAGES:
        return {"type": "message", "content": [{"type": "text", "text": text}], "stop_reason": reason}
    if api == CHAT:
        return completion(0, text, reason)
    output = [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}]
    status, _, detail = reason.partition(":")
    return {"output": output, "status": status, "incomplete_details": {"reason": detail}}


BAD_STOPS = {
    MESSAGES: "max_tokens model_context_window_exceeded server_timeout refusal tool_use pause_turn compaction "
    "schema_enforcement_failed",
    CHAT: "length model_length content_filter tool_calls function_call error MAX_TOKENS SAFETY MALFORMED_FUNCTION_CALL",
    RESPONSES: "incomplete:max_output_tokens incomplete:max_messages incomplete:steered incomplete:content_filter "
    "incomplete:reasoning_deadline_exceeded failed cancelled",
}


@pytest.mark.parametrize(("api", "good"), [(MESSAGES, "end_turn"), (CHAT, "stop"), (RESPONSES, "completed")])
def test_good_text_is_a_summary_only_with_a_known_good_stop(provider, api, good):
    talk = Talk.start(provider, api)
    talk.chat(3, words=400)
    for reason in [*BAD_STOPS[api].split(), "invented_next_year"]:
        provider.respond = summarising(Fail(200, stopping(api, reason)))
        with pytest.raises(onward.SummaryError, match=reason.rpartition(":")[2]):
            talk.session.compact()
    provider.respond = summarising(Fail(200, stopping(api, good)))
    assert talk.session.compact().compacted


def test_an_error_that_comes_as_an_http_clients_exception_is_understood(provider):
    talk = Talk.start(provider, session={"summariser": Forgetful()})
    talk.history, provider.window = history(850), 6_000
    response = talk.http.post(provider.url + PATHS[CHAT], json=talk.session.prepare(talk.request()))
    with pytest.raises(httpx2.HTTPStatusError) as caught:
        response.raise_for_status()
    talk.http.post(provider.url + PATHS[CHAT], json=talk.session.recover(caught.value))
    assert [call.status for call in turn_calls(provider)] == [400, 200]
