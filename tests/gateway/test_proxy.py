import asyncio
import gzip
import json
import logging
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

import anthropic
import brotli
import httpx2
import openai
import pytest
from aiohttp import web

from onward.config import load_config
from onward.core.errors import ConfigError, OnwardError
from onward.engine.compaction import Compaction
from onward.gateway.callers import Call, caller_of
from onward.gateway.control_client import running_gateway
from onward.gateway.errors import RefusedError
from onward.gateway.guard import identify
from onward.gateway.routing import Router
from onward.gateway.visit import Visit
from onward.wire.detect import WIRES
from tests.fake import Fail, Say
from tests.support import APIS, CHAT, MESSAGES, MODELS, PATHS, RESPONSES, SUMMARY, prose

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

HELLO = [{"role": "user", "content": "Hello."}]
FIRST_EVENT = b'data: {"choices": [{"index": 0, "delta": {"role": "assistant", "content": "Under"}}]}\n\n'
http = httpx2.Client(trust_env=False, headers={"authorization": "Bearer key"}, timeout=10)


def hello(api=CHAT, **fields):
    history = {"input": HELLO} if api == RESPONSES else {"messages": HELLO, "max_tokens": 100}
    return {"model": MODELS[api], **history, **fields}


def ask(url, api, stream):
    if api == MESSAGES:
        with anthropic.Anthropic(base_url=url, api_key="key", max_retries=0) as client:
            if not stream:
                return client.messages.create(**hello(api)).content[0].text
            with client.messages.stream(**hello(api)) as events:
                return events.get_final_text()
    with openai.OpenAI(base_url=f"{url}/v1", api_key="key", max_retries=0) as client:
        if api == RESPONSES:
            reply = client.responses.create(**hello(api), stream=stream)
            return (list(reply)[-1].response if stream else reply).output_text
        reply = client.chat.completions.create(**hello(api), stream=stream)
        if stream:
            return "".join(choice.delta.content or "" for chunk in reply for choice in chunk.choices)
        return reply.choices[0].message.content


async def echo(request):
    headers = {name.lower(): value for name, value in request.headers.items()}
    seen = {"method": request.method, "path": request.path_qs, "headers": headers, "body": await request.text()}
    return web.json_response(seen, headers={"x-request-id": "7"})


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", APIS)
def test_the_official_clients_work_with_only_their_base_url_changed(serve, provider, api, stream):
    provider.api_key = "key"
    assert ask(serve(upstream=provider.url).url, api, stream) == "Understood."


def test_a_request_reaches_the_provider_byte_for_byte_and_without_onwards_headers(serve, provider):
    gateway = serve(upstream=f"{provider.url}/v1/")
    content = json.dumps(hello(), indent=3).encode()
    headers = {"x-session-key": "notes", "x-custom": "kept", "connection": "x-hop", "x-hop": "1"}
    reply = http.post(f"{gateway.url}/agents/work/v1/chat/completions?beta=true", content=content, headers=headers)
    (call,) = provider.calls
    assert (call.raw, call.headers["x-custom"]) == (content, "kept")
    assert not {"x-session-key", "x-hop"} & call.headers.keys()
    assert reply.headers["x-onward-session"].startswith("agent:work:notes")


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("POST", "/v1/messages/count_tokens?beta=true", '{"model": "any"}'),
        ("POST", "/v1/responses/compact", '{"model": "any"}'),
        ("POST", "/v1/files", "not JSON"),
        ("GET", "/v1/models/a%2Fb?limit=2", ""),
        ("GET", "/v1/chat/completions", ""),
        ("DELETE", "/v1/responses/resp_1", ""),
        ("GET", "/props", ""),
    ],
)
def test_other_paths_pass_through(serve, server, method, path, body):
    reply = http.request(method, serve(upstream=server(echo)).url + "/agents/main" + path, content=body)
    seen = reply.json()
    assert (seen["method"], seen["path"], seen["body"], reply.headers["x-request-id"]) == (method, path, body, "7")


def test_a_redirect_is_left_to_the_client(serve, server):
    async def redirect(request):
        return web.Response(status=307, headers={"location": "/elsewhere"})

    reply = http.get(serve(upstream=server(redirect)).url + "/v1/models")
    assert (reply.status_code, reply.headers["location"]) == (307, "/elsewhere")


def test_a_providers_error_is_unchanged(serve, provider):
    failure = Fail.throttled(7)
    provider.respond = lambda call: failure
    reply = http.post(serve(upstream=provider.url).url + PATHS[CHAT], json=hello())
    assert (reply.status_code, reply.json(), reply.headers["retry-after"]) == (429, failure.body, "7")


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [("gzip", gzip.compress), ("deflate", zlib.compress), ("br", brotli.compress), ("zstd", zstd.compress)],
)
def test_a_compressed_body_is_read(serve, provider, encoding, compress):
    content = json.dumps(hello()).encode()
    url = serve(upstream=provider.url).url + PATHS[CHAT]
    reply = http.post(url, content=compress(content), headers={"content-encoding": encoding})
    assert (reply.status_code, provider.calls[0].raw) == (200, content)


@pytest.mark.parametrize(
    ("content", "encoding", "status"),
    [(b"{", "identity", 400), (b"[]", "identity", 400), (b"not gzip at all", "gzip", 400), (b"{}", "lzma", 415)],
)
def test_an_unreadable_body_is_refused(serve, provider, content, encoding, status):
    url = serve(upstream=provider.url).url + PATHS[CHAT]
    reply = http.post(url, content=content, headers={"content-encoding": encoding})
    assert (reply.status_code, provider.calls) == (status, [])


def test_the_body_limit_counts_decompressed_bytes(serve, provider):
    content = zstd.compress(bytes(129 * 2**20))
    url = serve(upstream=provider.url).url + PATHS[CHAT]
    reply = http.post(url, content=content, headers={"content-encoding": "zstd"})
    assert reply.status_code == 413
    assert "128 MB" in reply.json()["error"]["message"]


def test_a_stream_arrives_early_and_leaving_it_ends_the_upstream_call(serve, server):
    dropped = threading.Event()

    async def endless(request):
        if request.path != PATHS[CHAT]:
            raise web.HTTPNotFound
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        await response.write(FIRST_EVENT)
        while request.transport:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        dropped.set()
        return response

    with http.stream("POST", serve(upstream=server(endless)).url + PATHS[CHAT], json=hello(stream=True)) as reply:
        assert next(reply.iter_raw()) == FIRST_EVENT
    assert dropped.wait(5)


async def test_no_request_queues_for_a_connection(serve, server):
    count = 120
    everyone = asyncio.Barrier(count)

    async def gather(request):
        await everyone.wait()
        return web.Response()

    url = serve(upstream=server(gather)).url
    async with httpx2.AsyncClient(trust_env=False, limits=httpx2.Limits(max_connections=None), timeout=20) as client:
        replies = await asyncio.gather(*(client.get(f"{url}/v1/models") for _ in range(count)))
    assert {reply.status_code for reply in replies} == {200}


def test_a_stream_that_breaks_does_not_look_complete(serve, provider):
    provider.respond = lambda call: Say(prose(50), drop_stream=True)
    with pytest.raises(httpx2.RemoteProtocolError):
        http.post(serve(upstream=provider.url).url + PATHS[CHAT], json=hello(stream=True))


@pytest.mark.parametrize("api", APIS)
def test_an_unreachable_provider_is_a_502_in_the_formats_shape(serve, api):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        upstream = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        reply = http.post(serve(upstream=upstream).url + PATHS[api], json=hello(api))
    assert (reply.status_code, reply.json().get("type")) == (502, "error" if api == MESSAGES else None)
    assert f"Cannot reach {upstream}" in reply.json()["error"]["message"]


def test_health_checks_are_answered_and_websockets_refused(serve):
    url = serve().url
    upgrade = http.get(f"{url}/v1/responses", headers={"connection": "upgrade", "upgrade": "websocket"})
    replies = [http.head(f"{url}/api/hello"), http.get(f"{url}/healthz"), upgrade]
    assert [reply.status_code for reply in replies] == [200, 200, 426]


PROVIDERS = {
    "local": {"baseUrl": "http://127.0.0.1:1/v1", "models": [{"id": "qwen"}, {"id": "relay/listed"}]},
    "relay": {"baseUrl": "http://127.0.0.1:2", "api": MESSAGES},
}


@pytest.mark.parametrize(
    ("api", "model", "upstream", "url", "sent_model"),
    [
        (CHAT, "qwen", "http://127.0.0.1:3", "http://127.0.0.1:1/v1", "qwen"),
        (RESPONSES, "local/org/other", None, "http://127.0.0.1:1/v1", "org/other"),
        (CHAT, "relay/listed", None, "http://127.0.0.1:1/v1", "relay/listed"),
        (MESSAGES, "relay/claude-opus-4-6", None, "http://127.0.0.1:2/v1", "claude-opus-4-6"),
        (MESSAGES, "qwen", "http://127.0.0.1:3/v1", "http://127.0.0.1:3/v1", "qwen"),
        (CHAT, "openai/gpt-4.1", "http://127.0.0.1:3/api", "http://127.0.0.1:3/api/v1", "openai/gpt-4.1"),
        (CHAT, "gpt-4.1", "http://127.0.0.1:3/v1beta/openai/", "http://127.0.0.1:3/v1beta/openai", "gpt-4.1"),
        (MESSAGES, "claude-opus-4-6", None, "https://api.anthropic.com/v1", "claude-opus-4-6"),
        (RESPONSES, "gpt-5.4-mini", None, "https://api.openai.com/v1", "gpt-5.4-mini"),
    ],
)
def test_routing(monkeypatch, api, model, upstream, url, sent_model):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:4")
    route = Router(load_config({"models": {"providers": PROVIDERS}}), upstream).route(WIRES[api], model)
    assert (route.destination.url(WIRES[api], PATHS[api]), route.model) == (url + WIRES[api].path, sent_model)


@pytest.mark.parametrize(
    ("api", "model"),
    [(MESSAGES, "anthropic/claude-opus-4-6"), (CHAT, "claude-opus-4-6"), (CHAT, "gpt-oss-20b"), (MESSAGES, "qwen")],
)
def test_a_provider_is_never_guessed(api, model):
    with pytest.raises(RefusedError, match="--upstream"):
        Router(load_config({"models": {"providers": PROVIDERS}})).route(WIRES[api], model)


def test_a_request_with_no_model_follows_its_credential(serve, provider):
    url = serve({"models": {"providers": PROVIDERS | {"fake": {"baseUrl": f"{provider.url}/v1"}}}}).url
    assert "--upstream" in http.get(f"{url}/v1/files").json()["error"]["message"]

    http.post(url + PATHS[CHAT], json=hello(model="fake/gpt-4.1"))

    assert provider.calls[0].model == "gpt-4.1"
    assert http.get(f"{url}/v1/models").json() == http.get(f"{provider.url}/v1/models").json()
    with openai.OpenAI(base_url=f"{url}/v1", api_key="another") as stranger:
        assert [model.id for model in stranger.models.list()] == ["qwen", "relay/listed"]


UUID = "63a817a1-c620-40ef-a9ef-796ffe83443e"
OPENCLAW = "You are a personal assistant running inside OpenClaw."
RUNTIME = f"\nRuntime: agent=ops | session=agent:ops:main | sessionId={UUID}"
OPENCLAW_CHAT = [{"role": "system", "content": OPENCLAW}, {"role": "user", "content": "Hello." + RUNTIME}]


def early_openclaw(kind):
    chat = {"schema": "openclaw.inbound_meta.v1", "chat_id": "-7", "channel": "telegram", "chat_type": kind}
    return f"{OPENCLAW}\n```json\n{json.dumps(chat, indent=2)}\n```\nRuntime: agent=ops | host=harbour"


def test_a_persons_name_and_address_from_open_webui_stay_out_of_the_providers_request(serve, provider):
    headers = {f"x-openwebui-user-{field}": "ada" for field in ("id", "name", "email")}
    http.post(serve(upstream=provider.url).url + PATHS[CHAT], json=hello(), headers=headers)
    assert [name for name in headers if name in provider.calls[-1].headers] == ["x-openwebui-user-id"]


@pytest.mark.parametrize(
    ("api", "headers", "fields", "expected"),
    [
        (CHAT, {"api-key": "k"}, {"user": "ann", "prompt_cache_key": "app"}, {"credential": "k", "end_user": "ann"}),
        (CHAT, {"x-openwebui-user-id": "u", "x-openwebui-chat-id": "c"}, {}, {"end_user": "u", "hint": "open-webui:c"}),
        (CHAT, {"x-session-key": "agent:ops:a"}, {}, {"key": "agent:ops:a", "agent": "ops"}),
        (CHAT, {"x-session-id": "s" * 300}, {}, {}),
        (RESPONSES, {"session-id": "s", "thread-id": "t"}, {}, {"hint": "codex:t"}),
        (MESSAGES, {"x-claude-code-session-id": "s", "x-claude-code-agent-id": "a"}, {}, {"hint": "claude-code:s:a"}),
        (
            MESSAGES,
            {},
            {"metadata": {"user_id": f"user_1_account__session_{UUID}"}},
            {"end_user": "user_1_account_", "hint": f"claude-code:{UUID}"},
        ),
        (
            MESSAGES,
            {},
            {"metadata": {"user_id": '{"device_id": "d", "session_id": "s", "cc_entrypoint": "cli"}'}},
            {"end_user": '{"device_id":"d"}', "hint": "claude-code:s"},
        ),
        (MESSAGES, {}, {"system": OPENCLAW + RUNTIME}, {"key": "agent:ops:main", "agent": "ops"}),
        (CHAT, {}, {"messages": OPENCLAW_CHAT}, {"key": "agent:ops:main", "agent": "ops"}),
        (CHAT, {}, {"messages": OPENCLAW_CHAT[1:]}, {}),
        (MESSAGES, {}, {"system": early_openclaw("direct")}, {"agent": "ops"}),
        (MESSAGES, {}, {"system": early_openclaw("group")}, {"agent": "ops", "end_user": "telegram:group:-7"}),
    ],
)
def test_the_caller_is_read_from_what_clients_send(api, headers, fields, expected):
    visit = Visit("POST", PATHS[api], headers)
    caller = caller_of(
        identify(headers, "token"), visit, Call(headers, visit.wire, hello(api, **fields)), load_config({})
    )
    names = ("credential", "end_user", "key", "hint", "agent", "trusted")
    assert {name: value for name in names if (value := getattr(caller, name))} == expected


def test_the_control_client_compacts_a_live_session(serve, provider):
    gateway = serve(upstream=provider.url)
    history = [{"role": ("user", "assistant")[turn % 2], "content": prose(1500, turn)} for turn in range(31)]
    key = http.post(gateway.url + PATHS[CHAT], json=hello(messages=history)).headers["x-onward-session"]
    client = running_gateway()

    report = client.compact(key, Compaction(focus="ropes"))

    assert (client.url, report.compacted) == (gateway.url, True)
    assert SUMMARY in report.checkpoint
    client.forget(key)
    with pytest.raises(OnwardError, match="agent:main:absent"):
        client.compact("agent:main:absent", Compaction())
    gateway.stop()
    assert running_gateway() is None


def test_mistakes_at_the_start_name_their_remedy(serve, provider):
    with pytest.raises(ConfigError, match="is in use"):
        serve(port=int(provider.url.rpartition(":")[2]))
    with pytest.raises(ConfigError, match="--upstream must be"):
        serve(upstream="127.0.0.1:11434")
    with pytest.raises(ConfigError, match='"loopback", "lan" or an IP address'):
        serve(bind="everywhere")
    first = serve()
    with pytest.raises(ConfigError, match=f"already running at {first.url}"):
        serve()
    first.stop()
    port = int(first.url.rpartition(":")[2])
    with pytest.raises(ConfigError, match="--upstream is the gateway itself"):
        serve(upstream=f"http://localhost:{port}/v1", port=port)


def test_variables_that_point_at_the_gateway_are_dropped(serve, provider, monkeypatch):
    (first := serve()).stop()
    monkeypatch.setenv("OPENAI_BASE_URL", f"{first.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", first.token)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.url)
    serve(port=int(first.url.rpartition(":")[2]))
    assert [name for name in os.environ if name.startswith(("OPENAI_", "ANTHROPIC_"))] == ["ANTHROPIC_BASE_URL"]


def test_each_request_leaves_one_line(serve, provider, caplog):
    caplog.set_level(logging.INFO, "onward.gateway")
    gateway = serve(upstream=provider.url)
    http.post(gateway.url + PATHS[CHAT] + "?a=1", json=hello())
    gateway.stop()
    (line,) = [record.message for record in caplog.records if record.name == "onward.gateway"]
    assert re.fullmatch(r"POST /v1/chat/completions 200 session=agent:\S+ model=gpt-4\.1 action=\S+ [\d.]+s", line)


def test_the_command_serves_and_finishes_its_answers_before_it_stops(provider):
    command = [sys.executable, "-m", "onward", "gateway", "--port", "0", "--upstream", provider.url]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            directions = "".join(process.stdout.readline() for _ in range(3))
            url = running_gateway().url
            http.post(f"{url}/v1/embeddings", json={"model": "a\n\x1b[2J"})
            asked, stopping = threading.Event(), threading.Event()
            provider.respond = lambda call: asked.set() or (stopping.wait(10) and "Late.")
            with ThreadPoolExecutor() as pool:
                answer = pool.submit(ask, url, CHAT, stream=True)
                assert asked.wait(10)
                process.send_signal(signal.SIGTERM)
                logged, notice = process.stderr.readline(), process.stderr.readline()
                stopping.set()
            assert (answer.result(), process.wait(10), running_gateway()) == ("Late.", 0, None)
        finally:
            process.kill()
    assert f"ANTHROPIC_BASE_URL={url}\n" in directions
    assert f"OPENAI_BASE_URL={url}/v1\n" in directions
    assert "model=a%0A%1B%5B2J" in logged
    assert notice.startswith("Stopping.")
