"""The fake provider, as the official SDKs see it."""

import base64
import io
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx2
import openai
import pytest
from PIL import Image

from tests.fake import Fail, FakeProvider, Rejected, Say, count_tokens, validate

MESSAGES, CHAT, RESPONSES = APIS = ("anthropic-messages", "openai-completions", "openai-responses")
BOUND = "claude-opus-5-5"
API_ERRORS = (anthropic.APIStatusError, openai.APIStatusError)
LONG = "word " * 2000
MARK = {"cache_control": {"type": "ephemeral"}}
TOOL_ROUND = Say("Looking.", [("read", {"path": "a"}), ("read", {"path": "b"})], thinking="Two files.")


@pytest.fixture
def fake():
    with FakeProvider() as provider:
        yield provider


def user(*content):
    return {"role": "user", "content": content[0] if isinstance(content[0], str) else list(content)}


def assistant(*content):
    return user(*content) | {"role": "assistant"}


def text(words, **fields):
    return {"type": "text", "text": words, **fields}


def use(call_id="a"):
    return {"type": "tool_use", "id": call_id, "name": "read", "input": {}}


def result(call_id="a"):
    return {"type": "tool_result", "tool_use_id": call_id, "content": "ok"}


HI = user("Hi")
SYSTEM = {"role": "system", "content": "Be brief."}
FUNCTION = {"name": "read", "arguments": "{}"}
CHAT_CALL = {"role": "assistant", "tool_calls": [{"id": "a", "type": "function", "function": FUNCTION}]}
CHAT_RESULT = {"role": "tool", "tool_call_id": "a", "content": "ok"}
ITEM_CALL = {"type": "function_call", "call_id": "a", **FUNCTION}
ITEM_RESULT = {"type": "function_call_output", "call_id": "a", "output": "ok"}


def request(api, history=(HI,), **fields):
    if api == MESSAGES:
        return {"model": BOUND, "max_tokens": 2000, "messages": list(history), **fields}
    return {"model": "gpt-5.4", "messages" if api == CHAT else "input": list(history), **fields}


def send(fake, api, history=(HI,), stream=False, **fields):
    sdk, url = (anthropic.Anthropic, fake.url) if api == MESSAGES else (openai.OpenAI, f"{fake.url}/v1")
    body = request(api, history, **fields)
    http = (anthropic if api == MESSAGES else openai).DefaultHttpxClient(verify=False, trust_env=False)
    with sdk(base_url=url, api_key="key", max_retries=0, http_client=http, _strict_response_validation=True) as client:
        endpoint = client.messages if api == MESSAGES else client.chat.completions if api == CHAT else client.responses
        if not stream:
            return endpoint.create(**body)
        with endpoint.stream(**body) as events:
            final = {MESSAGES: "message", CHAT: "completion", RESPONSES: "response"}[api]
            return getattr(events, f"get_final_{final}")()


def echoed(api, reply):
    """The reply as history, with a result for each of its calls."""
    reply = reply.model_dump(exclude_none=True, warnings=False)
    if api == MESSAGES:
        results = [result(block["id"]) for block in reply["content"] if block["type"] == "tool_use"]
        return [assistant(*reply["content"]), user(*results) if results else HI]
    if api == CHAT:
        message = reply["choices"][0]["message"]
        return [message, *(CHAT_RESULT | {"tool_call_id": call["id"]} for call in message["tool_calls"])]
    calls = [item for item in reply["output"] if "call_id" in item]
    return [*reply["output"], *(ITEM_RESULT | {"call_id": call["call_id"]} for call in calls)]


def verdict(api, history, **fields):
    try:
        validate(api, request(api, history, **fields))
    except Rejected as rejected:
        return rejected.message
    return "accepted"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", APIS)
def test_tool_rounds_with_thinking_go_through(fake, api, stream):
    fake.respond = lambda call: TOOL_ROUND
    history = [HI]
    for _ in range(3):
        history += echoed(api, send(fake, api, history, stream))
    last = fake.calls[-1]
    assert (last.status, last.last_text[:2], last.input_tokens) == (200, "ok", count_tokens(api, last.body))
    assert [last.text.count(said) for said in ("Looking.", "Two files.", '{"path": "b"}')] == [2, 2, 2]


@pytest.mark.parametrize(
    ("api", "history", "fields", "complaint"),
    [
        (MESSAGES, [HI, assistant(use()), HI], {}, "without `tool_result`"),
        (MESSAGES, [HI, assistant(use()), user(text("x"), result())], {}, "without `tool_result`"),
        (MESSAGES, [user(result())], {}, "unexpected `tool_use_id`"),
        (MESSAGES, [HI, *[assistant(use()), user(result())] * 2], {}, "unique"),
        (MESSAGES, [HI, assistant(use("a|b")), user(result("a|b"))], {}, "pattern"),
        (MESSAGES, [user(text(""))], {}, "non-empty"),
        (MESSAGES, [assistant("x"), HI], {}, "first message"),
        (MESSAGES, [HI, assistant("x")], {}, "prefill"),
        (MESSAGES, [HI, SYSTEM, HI], {}, "must follow"),
        (MESSAGES, [HI, SYSTEM], {"model": "claude-sonnet-5"}, "not supported"),
        (MESSAGES, [user(*[text("x", **MARK)] * 5)], {}, "maximum of 4"),
        (MESSAGES, [HI], {"max_tokens": None, "timeout": 10}, "max_tokens"),
        (MESSAGES, [HI], {"thinking": {"type": "disabled"}}, "not supported"),
        (MESSAGES, [HI], {"model": "claude-haiku-4-5", "thinking": {"type": "adaptive"}}, "not supported"),
        (MESSAGES, [HI], {"model": "claude-haiku-4-5", "thinking": {"type": "enabled", "budget_tokens": 9}}, "1024"),
        (MESSAGES, [HI], {"extra_body": {"temperature": 0}}, "temperature"),
        (MESSAGES, [HI], {"extra_body": {"reasoning_effort": "low"}}, "Extra inputs"),
        (CHAT, [HI, CHAT_CALL, HI, CHAT_RESULT], {}, "must be followed by tool messages"),
        (CHAT, [HI, CHAT_RESULT], {"model": "local"}, "preceeding"),
        (CHAT, [HI, {"role": "assistant"}, HI], {}, "expected a string"),
        (CHAT, [HI], {"max_tokens": 50}, "max_completion_tokens"),
        (CHAT, [HI], {"model": "gpt-4.1", "reasoning_effort": "low"}, "Unsupported parameter"),
        (CHAT, [HI], {"model": "gpt-5-mini", "reasoning_effort": "none"}, "Unsupported value"),
        (RESPONSES, [HI, ITEM_CALL], {}, "No tool output"),
        (RESPONSES, [HI, ITEM_RESULT], {}, "No tool call"),
        (RESPONSES, [user(text("x"))], {}, "input_text"),
        (RESPONSES, [HI], {"extra_body": {"max_tokens": 50}}, "Unknown parameter"),
    ],
)
def test_wrong_requests_are_rejected(fake, api, history, fields, complaint):
    with pytest.raises(API_ERRORS, match=complaint):
        send(fake, api, history, **fields)
    assert [call.status for call in fake.rejected] == [400]


def test_other_models_get_only_the_structural_rules():
    assert verdict(CHAT, [user("\ud800")], model="local", max_tokens=9, top_k=1, reasoning_effort="none") == "accepted"
    assert verdict(MESSAGES, [HI, assistant("x")], model="local", temperature=0) == "accepted"


def test_reasoning_and_its_follower_stay_together(fake):
    fake.respond = lambda call: Say("Yes.", thinking="Hm.")
    reasoning, message = echoed(RESPONSES, send(fake, RESPONSES))
    assert "required following item" in verdict(RESPONSES, [HI, reasoning, HI])
    assert "required 'reasoning' item" in verdict(RESPONSES, [HI, message, HI])
    assert "verified" in verdict(RESPONSES, [HI, reasoning | {"encrypted_content": "x"}, message, HI])


def without_thinking(history, *indexes):
    return [assistant(*each["content"][1:]) if index in indexes else each for index, each in enumerate(history)]


def test_thinking_is_bound_to_what_came_before(fake):
    fake.respond = lambda call: Say("Yes.", thinking="Hm.")
    history = [HI]
    for _ in range(3):
        history += echoed(MESSAGES, send(fake, MESSAGES, history))
    for removed in [(), (1,), (1, 3), (5,), (1, 3, 5)]:
        assert verdict(MESSAGES, without_thinking(history, *removed)) == "accepted"
    assert verdict(MESSAGES, [user(text(" Hi\n", **MARK)), *history[1:]]) == "accepted"

    edited = [user("Summary"), *history[1:]]
    made_without_first = echoed(MESSAGES, send(fake, MESSAGES, without_thinking(history, 1)))
    for broken in (edited, without_thinking(history, 3), history + made_without_first):
        assert "different conversation" in verdict(MESSAGES, broken)
    for fields in ({"system": "New."}, {"tools": [{"name": "read", "input_schema": {}}]}):
        assert "different conversation" in verdict(MESSAGES, history, **fields)
    assert verdict(MESSAGES, edited, model="claude-opus-4-6") == "accepted"
    reworded = assistant(history[1]["content"][0] | {"thinking": "No."}, text("Yes."))
    assert "cannot be modified" in verdict(MESSAGES, [HI, reworded, HI], model="claude-opus-4-6")

    thinking = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    beta = {"anthropic-beta": "thinking-binding-controls-2026-08-01"}
    assert len(send(fake, MESSAGES, edited, thinking=thinking, extra_headers=beta).input_transformations) == 3


def test_a_pending_tool_round_needs_its_thinking(fake):
    fake.respond = lambda call: TOOL_ROUND
    stripped = without_thinking([HI, *echoed(MESSAGES, send(fake, MESSAGES))], 1)
    assert "Expected `thinking`" in verdict(MESSAGES, stripped)
    assert verdict(MESSAGES, [*stripped, assistant("Done."), HI]) == "accepted"


@pytest.mark.parametrize(
    ("api", "settings", "status", "complaint"),
    [
        (MESSAGES, {"window": 1000}, 400, r"too long: \d+ tokens > 1000"),
        (CHAT, {"windows": {"gpt-5.4": 1000}}, 400, r"resulted in \d+ tokens"),
        (RESPONSES, {"window": 3000, "token_factor": 2}, 400, "exceeds the context window"),
        (CHAT, {"window": 2200, "server": "vllm"}, 400, "500 in the completion"),
        (CHAT, {"window": 1000, "server": "llama.cpp"}, 400, "available context size"),
        (CHAT, {"window": 1000, "server": "lmstudio"}, 400, "only 1000 tokens"),
        (MESSAGES, {"max_body_bytes": 1000}, 413, "request_too_large"),
        (CHAT, {"tokens_per_minute": 1000}, 429, "Request too large"),
        (MESSAGES, {"api_key": "other"}, 401, "x-api-key"),
        (CHAT, {"respond": lambda call: Fail.throttled(2)}, 429, "Rate limit reached"),
        (MESSAGES, {"respond": lambda call: Fail.billing()}, 400, "credit balance"),
        (MESSAGES, {"respond": lambda call: Fail.outage()}, 529, "Overloaded"),
    ],
)
def test_limits_and_failures(api, settings, status, complaint):
    with FakeProvider(**settings) as fake, pytest.raises(API_ERRORS) as raised:
        send(fake, api, [user(LONG)], **({"max_completion_tokens": 500} if api == CHAT else {}))
    assert re.search(complaint, raised.value.response.text)
    assert (raised.value.status_code, fake.calls[0].status, fake.rejected) == (status, status, [])


def test_overflow_inside_a_stream():
    with FakeProvider(100, overflow_in_stream=True) as fake:
        reply = httpx2.post(f"{fake.url}/v1/responses", json=request(RESPONSES, [user(LONG)], stream=True))
    names = [line.removeprefix("event: ") for line in reply.text.splitlines() if line.startswith("event: ")]
    assert (reply.status_code, names) == (200, ["response.created", "response.in_progress", "error", "response.failed"])


def test_long_replies_are_cut_and_streams_can_drop(fake):
    fake.respond = lambda call: LONG
    reply = send(fake, MESSAGES, max_tokens=20)
    assert (reply.stop_reason, reply.usage.output_tokens) == ("max_tokens", 20)
    fake.respond = lambda call: Say(LONG, drop_stream=True)
    with pytest.raises(httpx2.RemoteProtocolError):
        httpx2.post(f"{fake.url}/v1/chat/completions", json=request(CHAT, stream=True))


def test_anthropic_caches_only_at_marks(fake):
    def read(history, **fields):
        return send(fake, MESSAGES, history, **fields).usage.cache_read_input_tokens

    assert read([user(LONG)]) == read([user(text(LONG, **MARK))]) == 0
    assert read([user(LONG), *[HI] * 20], **MARK) == 0
    assert read([user(LONG), *[HI] * 19], **MARK) == fake.calls[1].cache_write_tokens > 2000
    assert read([user(LONG)], output_config={"effort": "low"}, **MARK) == 0
    fake.expire_cache()
    assert read([user(LONG)], **MARK) == 0


def test_automatic_caches(fake):
    def read(words):
        return send(fake, CHAT, [user(words)]).usage.prompt_tokens_details.cached_tokens

    assert [read(LONG + "a"), read("Hi"), read(LONG + "b")] == [0, 0, 1920]
    fake.server = "llama.cpp"
    assert [read("Hi"), read(LONG), read(LONG) > 2000] == [0, 0, True]


def test_the_count_endpoint_agrees_with_count_tokens(fake):
    with anthropic.Anthropic(base_url=fake.url, api_key="key") as client:
        counted = client.messages.count_tokens(model=BOUND, messages=[user(LONG)])
    assert counted.input_tokens == count_tokens(MESSAGES, request(MESSAGES, [user(LONG)]))


def test_images_cost_by_their_size():
    png = io.BytesIO()
    Image.new("RGB", (560, 280)).save(png, "PNG")
    data = base64.b64encode(png.getvalue()).decode()
    block = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}
    part = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
    assert count_tokens(MESSAGES, request(MESSAGES, [user(block)])) == 4 + 20 * 10
    assert count_tokens(CHAT, request(CHAT, [user(part)], model="gpt-4o")) == 4 + 85 + 2 * 170


@pytest.mark.parametrize(
    ("server", "path"), [("llama.cpp", "/props"), ("vllm", "/v1/models"), ("lmstudio", "/api/v1/models")]
)
def test_only_local_servers_tell_their_window(server, path):
    with FakeProvider(4321, server=server) as fake:
        assert "4321" in httpx2.get(fake.url + path).text
        fake.server = "hosted"
        assert "4321" not in httpx2.get(fake.url + path).text


def test_ollama_loads_on_demand_and_truncates_silently():
    with FakeProvider(1000, server="ollama") as fake:
        assert httpx2.get(f"{fake.url}/api/ps").json() == {"models": []}
        reply = send(fake, CHAT, [SYSTEM, user(LONG), assistant("Yes."), HI], model="local")
        assert httpx2.get(f"{fake.url}/api/ps").json()["models"][0]["context_length"] == 1000
    assert fake.calls[0].truncated
    assert reply.usage.prompt_tokens < 30


def test_a_blocked_call_holds_up_neither_others_nor_the_exit():
    arrived, release = threading.Event(), threading.Event()

    def respond(call):
        if call.last_text == "Wait":
            arrived.set()
            release.wait(30)

    with ThreadPoolExecutor() as pool:
        with FakeProvider(respond=respond) as fake:
            blocked = pool.submit(send, fake, CHAT, [user("Wait")])
            assert arrived.wait(10)
            assert send(fake, CHAT).choices[0].finish_reason == "stop"
            stopping = time.monotonic()
        assert time.monotonic() - stopping < 5
        release.set()
        assert isinstance(blocked.exception(), openai.APIConnectionError)


def test_an_error_in_the_script_fails_the_test():
    with pytest.raises(ZeroDivisionError), FakeProvider(respond=lambda call: 1 / 0) as fake:
        httpx2.post(f"{fake.url}/v1/chat/completions", json=request(CHAT))
