"""`onward.wrap` with the official SDKs, unmodified."""

import asyncio
import inspect
import json
import threading

import anthropic
import httpx2
import openai
import pydantic
import pytest

import onward
from tests.fake import Fail, FakeProvider, Say
from tests.support import (
    APIS,
    CHAT,
    MESSAGES,
    RESPONSES,
    SUMMARY,
    Talk,
    answer,
    prose,
    settings,
    summarising,
    summary_calls,
    turn_calls,
)

SMALL = settings(contextTokens=5_000)


def sdk(provider, api, is_async=False, **options):
    options = {"api_key": "client-key", "max_retries": 0} | options
    if api == MESSAGES:
        return (anthropic.AsyncAnthropic if is_async else anthropic.Anthropic)(base_url=provider.url, **options)
    return (openai.AsyncOpenAI if is_async else openai.OpenAI)(base_url=f"{provider.url}/v1", **options)


def resource(client, api):
    return client.messages if api == MESSAGES else client.chat.completions if api == CHAT else client.responses


async def settled(value):
    return await value if inspect.isawaitable(value) else value


async def ask(client, api, request, streamed):
    if not streamed:
        return await settled(resource(client, api).create(**request))
    final = {MESSAGES: "get_final_message", CHAT: "get_final_completion", RESPONSES: "get_final_response"}[api]
    manager = resource(client, api).stream(**request)
    if hasattr(manager, "__aenter__"):
        async with manager as stream:
            return await getattr(stream, final)()
    with manager as stream:
        return getattr(stream, final)()


async def converse(client, api, turns, streamed=False):
    """Run a tool-using conversation that appends the SDK's own objects to its history, as users do."""
    talk = Talk(None, None, api, result_words=300)
    if api == CHAT:
        schema = {"type": "object", "properties": {}, "additionalProperties": False}
        talk.options["tools"] = [
            {"type": "function", "function": {"name": "read", "parameters": schema, "strict": True}}
        ]
    for turn in range(turns):
        talk.history.append({"role": "user", "content": f"READ part {turn}. {prose(40, turn)}"})
        while True:
            reply = await ask(client, api, talk.request(), streamed)
            if api == MESSAGES:
                talk.history.append({"role": "assistant", "content": reply.content})
                ids = [block.id for block in reply.content if block.type == "tool_use"]
            elif api == CHAT:
                talk.history.append(reply.choices[0].message)
                ids = [call.id for call in reply.choices[0].message.tool_calls or []]
            else:
                talk.history += reply.output
                ids = [item.call_id for item in reply.output if item.type == "function_call"]
            if not talk.answer_calls(ids):
                break
    return talk


@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("api", APIS)
async def test_a_tool_using_conversation_outlasts_its_window(provider, home, api, is_async, streamed):
    provider.window, provider.api_key = 5_000, "client-key"
    client = onward.wrap(sdk(provider, api, is_async), config=SMALL)
    talk = await converse(client, api, 25, streamed)
    status = await settled(onward.session_of(client).status())
    await settled(client.close())

    assert {call.status for call in provider.calls} == {200}
    assert SUMMARY in turn_calls(provider)[-1].text
    assert (status.messages, status.warnings) == (len(talk.history), ())
    assert b"client-key" not in b"".join(path.read_bytes() for path in home.iterdir())


@pytest.mark.parametrize("api", APIS)
def test_a_request_that_needs_no_rewrite_arrives_byte_for_byte(provider, api):
    plain = sdk(provider, api, default_headers={"x-team": "harbour"})
    talk = Talk(None, None, api)
    talk.history.append({"role": "user", "content": "Café ☕"})
    for client in (plain, onward.wrap(plain)):
        resource(client, api).create(**talk.request())
    direct, wrapped = provider.calls
    assert (wrapped.raw, wrapped.headers) == (direct.raw, direct.headers)


@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("api", APIS)
async def test_an_overflow_is_compacted_and_retried_unseen(provider, api, streamed):
    provider.window, provider.overflow_in_stream = 5_000, True
    with onward.wrap(sdk(provider, api)) as client:
        await converse(client, api, 20, streamed)
    assert any(call.error for call in turn_calls(provider))
    assert SUMMARY in turn_calls(provider)[-1].text


def test_what_cannot_fit_is_the_sdks_own_bad_request_error(provider):
    client = onward.wrap(sdk(provider, CHAT, max_retries=2))
    with pytest.raises(openai.BadRequestError, match="largest part is the user message m1") as caught:
        client.chat.completions.create(model="gpt-4o-mini", messages=[{"role": "user", "content": prose(150_000)}])
    assert (caught.value.code, provider.calls) == ("context_length_exceeded", [])


def test_provider_errors_and_other_endpoints_pass_through(provider):
    client = onward.wrap(sdk(provider, MESSAGES))
    messages = [{"role": "user", "content": "Hello"}]
    assert client.messages.count_tokens(model="claude-opus-4-6", messages=messages).input_tokens > 0
    assert onward.wrap(sdk(provider, CHAT), "other").models.list().data[0].id == "local"
    provider.respond = lambda call: Fail.throttled(7)
    with pytest.raises(anthropic.RateLimitError) as caught:
        client.messages.create(model="claude-opus-4-6", max_tokens=50, messages=messages)
    assert caught.value.response.headers["retry-after"] == "7"


def test_a_stream_that_breaks_off_fails_and_is_not_logged_as_a_reply(provider):
    provider.respond = lambda call: Say(prose(50), drop_stream=True)
    client = onward.wrap(sdk(provider, CHAT))
    stream = client.chat.completions.create(model="gpt-4.1", messages=[{"role": "user", "content": "Hi"}], stream=True)
    with pytest.raises((openai.APIConnectionError, httpx2.TransportError)):
        list(stream)
    assert onward.session_of(client).status().messages == 1


def test_history_that_the_server_holds_is_left_alone(provider):
    client = onward.wrap(sdk(provider, RESPONSES))
    client.responses.create(model="gpt-5.4-mini", input="Go on.", previous_response_id="resp_1")
    assert json.loads(provider.calls[0].raw)["input"] == "Go on."
    assert onward.session_of(client).status().messages == 0


def test_the_users_own_http_client_and_structured_output_still_work(provider):
    class Tide(pydantic.BaseModel):
        metres: int

    seen = []
    http = httpx2.Client(event_hooks={"request": [lambda request: seen.append(request.method)]}, headers={"x-own": "1"})
    provider.respond = lambda call: '{"metres": 4}'
    client = onward.wrap(sdk(provider, CHAT, http_client=http)).with_options(timeout=30)
    messages = [{"role": "user", "content": "How high?"}]
    reply = client.chat.completions.parse(model="gpt-4.1", messages=messages, response_format=Tide)
    assert reply.choices[0].message.parsed == Tide(metres=4)
    assert (seen[-1], provider.calls[0].headers["x-own"]) == ("POST", "1")


async def test_a_summary_model_of_the_same_vendor_uses_the_client_and_another_never_gets_its_key(provider):
    config = settings(contextTokens=5_000, compaction={"model": "anthropic/claude-haiku-4-5"})
    with onward.wrap(sdk(provider, MESSAGES), config=config) as client:
        await converse(client, MESSAGES, 15)
    assert {(call.model, call.headers["authorization"]) for call in summary_calls(provider)} == {
        ("claude-haiku-4-5", "Bearer client-key")
    }

    with FakeProvider(respond=answer) as other:
        config["models"] = {"providers": {"other": {"baseUrl": f"{other.url}/v1"}}}
        config["agents"]["defaults"]["compaction"]["model"] = "other/local"
        with onward.wrap(sdk(provider, MESSAGES), "second", config=config) as client:
            await converse(client, MESSAGES, 15)
    assert other.calls
    assert "client-key" not in str([call.headers for call in other.calls])


async def test_two_conversations_at_once_on_one_session_see_only_their_own(provider):
    provider.respond = summarising(lambda call: "About herring." if "herring" in call.text else "About lobster.")
    client = onward.wrap(sdk(provider, CHAT, is_async=True), config=SMALL)

    async def chat(topic):
        messages = []
        for turn in range(40):
            messages.append({"role": "user", "content": f"{topic} {prose(150, turn)}"})
            messages.append(
                (await client.chat.completions.create(model="gpt-4.1", messages=messages)).choices[0].message
            )

    await asyncio.gather(chat("herring"), chat("lobster"))
    await client.close()
    assert [call for call in provider.calls if "herring" in call.text and "lobster" in call.text] == []
    assert all(any(f"About {topic}." in call.text for call in turn_calls(provider)) for topic in ("herring", "lobster"))


async def test_a_caller_that_gives_up_does_not_cancel_the_summary(provider):
    release = threading.Event()
    provider.respond = summarising(lambda call: release.wait(20) and SUMMARY)
    client = onward.wrap(sdk(provider, CHAT, is_async=True), config=SMALL)
    messages = [{"role": role, "content": prose(900)} for role in ["user", "assistant"] * 4 + ["user"]]
    waiting = asyncio.create_task(client.chat.completions.create(model="gpt-4.1", messages=messages))
    while not summary_calls(provider):  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    waiting.cancel()
    await asyncio.wait([waiting])
    release.set()
    await client.chat.completions.create(model="gpt-4.1", messages=messages)
    assert (len(summary_calls(provider)), SUMMARY in provider.calls[-1].text) == (1, True)
    await client.close()


def test_wrapping_the_wrong_thing_says_what_to_do(provider):
    client = sdk(provider, CHAT)
    with pytest.raises(onward.InputError, match="Anthropic or OpenAI client"):
        onward.wrap(object())
    with pytest.raises(onward.InputError, match="already wrapped"):
        onward.wrap(onward.wrap(client))
    with pytest.raises(onward.InputError, match=r"onward\.Session"):
        onward.wrap(client, onward.AsyncSession())
    with pytest.raises(onward.InputError, match=r"not returned by onward\.wrap"):
        onward.session_of(client)
