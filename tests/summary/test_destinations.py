"""Text and keys go to the conversation's own server and to those that the settings name, and nowhere else."""

import asyncio
import json
import socket

import anthropic
import httpx2
import openai
import pytest
from aiohttp import web

import onward
from tests.cli.test_cli import onward as run
from tests.cli.test_sessions_cli import configure
from tests.fake import FakeProvider
from tests.fake.server import ThreadedServer
from tests.support import (
    APIS,
    CHAT,
    MESSAGES,
    MODELS,
    SUMMARY,
    Talk,
    answer,
    prose,
    settings,
    summarising,
    summary_calls,
)

SMALL = {"agents": {"defaults": {"contextTokens": 6_000}}}


class Witness(FakeProvider):
    """A provider that notes every request, be it only a probe."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, respond=answer, **options)
        self.requests = []

    async def _route(self, request):
        self.requests.append(request)
        return await super()._route(request)


@pytest.fixture
def vendor(monkeypatch):
    """Stands in for both hosted APIs, whose keys happen to be in the environment."""
    with Witness() as fake:
        for name, path in (("OPENAI", "/v1"), ("ANTHROPIC", "")):
            monkeypatch.setenv(f"{name}_BASE_URL", fake.url + path)
            monkeypatch.setenv(f"{name}_API_KEY", "vendor-key")
        yield fake


def sdk(provider, api=CHAT, *, is_async=False, **options):
    if api == MESSAGES:
        kind = anthropic.AsyncAnthropic if is_async else anthropic.Anthropic
        return kind(base_url=provider.url, api_key="own-key", **options)
    kind = openai.AsyncOpenAI if is_async else openai.OpenAI
    return kind(base_url=f"{provider.url}/v1", api_key="own-key", **options)


@pytest.mark.parametrize("api", APIS)
def test_a_session_with_no_client_calls_nobody_and_warns_once(provider, vendor, api, caplog, tmp_path):
    config = {"agents": {"defaults": {"contextTokens": 6_000, "workspace": str(tmp_path / "notes")}}}
    with onward.Session(config=config, store=":memory:") as session:
        Talk(provider, session, api).chat(40, words=200)
        with pytest.raises(onward.SummaryError, match="client="):
            session.compact("the tide")
        assert "client=" in session.status().degraded

    assert vendor.requests == []
    assert ["client=" in each.message for each in caplog.records if each.levelname == "WARNING"] == [True]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("api", APIS)
def test_summaries_go_warm_through_the_client(provider, vendor, api, is_async):
    client = sdk(provider, api, is_async=is_async, default_headers={"x-team": "harbour"})
    with onward.Session(client=client, config=SMALL, store=":memory:") as session:
        Talk(provider, session, api).chat(30, words=200)
        status = session.status()

    assert (SUMMARY in status.checkpoint, status.summary_route, status.warnings) == (True, "warm", ())
    for call in summary_calls(provider):
        assert "own-key" in call.headers.get("x-api-key", "") + call.headers.get("authorization", "")
        assert call.headers["x-team"] == "harbour"
    assert vendor.requests == []


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("api", APIS)
def test_a_reopened_session_compacts_and_flushes_through_the_client(provider, vendor, api, is_async, tmp_path):
    config = {"agents": {"defaults": {"workspace": str(tmp_path / "notes")}}}
    with onward.Session(config=config) as session:
        Talk(provider, session, api).chat(12, words=200)
    turns = len(provider.calls)
    provider.respond = summarising(f"<summary>{SUMMARY}</summary><memory></memory>")

    async def reopen():
        async with onward.AsyncSession(client=sdk(provider, api, is_async=is_async), config=config) as session:
            await session.flush()
            assert len(provider.calls) == turns + 1
            return await session.compact()

    report = asyncio.run(reopen())

    assert (SUMMARY in report.checkpoint, report.model.endswith(MODELS[api]), vendor.requests) == (True, True, [])


def long_request(model="gpt-4.1"):
    roles = [*["user", "assistant"] * 8, "user"]
    messages = [{"role": role, "content": prose(300, seed)} for seed, role in enumerate(roles)]
    return {"model": model, "max_tokens": 300, "messages": messages}


def compact(**arguments):
    with onward.Session(store=":memory:", **arguments) as session:
        session.prepare(long_request())
        return session.compact()


def test_the_window_is_asked_for_through_the_client():
    with Witness(9_000, server="llama.cpp", api_key="own-key") as local, onward.Session(client=sdk(local)) as session:
        session.prepare({"model": "local", "messages": [{"role": "user", "content": "Hello"}]})
        assert session.status().window_tokens == 9_000


def test_a_wrapped_client_lends_its_connection_and_not_its_session(provider):
    with onward.wrap(sdk(provider), session="other", store=":memory:") as wrapped:
        assert SUMMARY in compact(client=wrapped).checkpoint
        assert onward.session_of(wrapped).status().messages == 0


def test_anything_but_an_sdk_client_is_refused():
    with httpx2.Client() as http, pytest.raises(onward.InputError, match="Anthropic or OpenAI client, not Client"):
        onward.Session(client=http)


def test_a_refusal_of_the_clients_key_is_named(provider):
    provider.api_key = "another"
    with pytest.raises(onward.SummaryError, match=r"authentication \(HTTP 401\)"):
        compact(client=sdk(provider))


def test_an_async_client_stays_usable_on_its_own_loop_beside_a_blocking_session(provider):
    async def talk():
        async with sdk(provider, is_async=True) as client:
            await client.chat.completions.create(**long_request())
            report = await asyncio.to_thread(compact, client=client)
            return report, await client.chat.completions.create(**long_request())

    report, reply = asyncio.run(talk())

    assert (SUMMARY in report.checkpoint, reply.choices[0].message.content) == (True, "Understood.")


CLOUDS = {
    "azure": (
        lambda url: openai.AzureOpenAI(azure_endpoint=url, api_key="own-key", api_version="2025-01-01"),
        "gpt-4.1",
        "/openai/deployments/gpt-4.1/chat/completions?api-version=2025-01-01",
    ),
    "bedrock": (
        lambda url: anthropic.AnthropicBedrock(base_url=url, api_key="own-key", aws_region="eu-west-1"),
        "anthropic.claude-opus-4-6",
        "/model/anthropic.claude-opus-4-6/invoke",
    ),
    "vertex": (
        lambda url: anthropic.AnthropicVertex(base_url=url, access_token="own-key", region="eu", project_id="pier"),
        "claude-opus-4-6",
        "/projects/pier/locations/eu/publishers/anthropic/models/claude-opus-4-6:rawPredict",
    ),
}


@pytest.mark.parametrize("cloud", CLOUDS)
def test_a_clouds_client_shapes_and_authorises_the_summary_itself(provider, vendor, cloud):
    make, model, path = CLOUDS[cloud]
    api, posts = CHAT if cloud == "azure" else MESSAGES, []

    async def translate(request):
        if request.method != "POST":
            return web.Response(status=404)
        posts.append((request.path_qs, "own-key" in str(request.headers)))
        body = {name: value for name, value in (await request.json()).items() if name != "anthropic_version"}
        reply = Talk(provider, None, api)._post(body | {"model": MODELS[api]})
        return web.json_response(reply.json(), status=reply.status_code)

    server = ThreadedServer(translate)
    try:
        with onward.Session(client=make(server.url)) as session:
            session.prepare(long_request(model))
            assert SUMMARY in session.compact().checkpoint
    finally:
        server.stop()

    assert (posts, vendor.requests) == ([(path, True)], [])


@pytest.mark.parametrize("named", [{"model": "openai/gpt-4.1"}, {"compaction": {"model": "gpt-4o-mini"}}])
def test_a_hosted_model_that_the_settings_name_is_called(vendor, named):
    assert SUMMARY in compact(config=settings(**named)).checkpoint


def test_a_summary_model_that_fails_is_not_replaced_by_a_guess(provider, vendor):
    provider.api_key = "another"
    with pytest.raises(onward.SummaryError, match="fake/small: authentication"):
        compact(config=settings(provider, models=["small"], compaction={"model": "fake/small"}))
    assert vendor.requests == []


def test_a_summary_model_of_the_same_vendor_stays_on_the_clients_server(provider, vendor):
    report = compact(client=sdk(provider), config=settings(compaction={"model": "openai/gpt-4o-mini"}))
    assert (report.model, vendor.requests) == ("openai/gpt-4o-mini", [])


@pytest.mark.parametrize("action", ["compact", "reset"])
@pytest.mark.parametrize("source", ["library", "client", "import"])
def test_the_command_line_does_not_guess_a_stored_sessions_server(provider, vendor, home, tmp_path, source, action):
    configure(home, settings(workspace=str(tmp_path / "notes")))
    if source == "import":
        (tmp_path / "talk.json").write_text(json.dumps(long_request()))
        assert run("sessions", "import", tmp_path / "talk.json", "--key", "main").returncode == 0
    else:
        with onward.Session(client=sdk(provider) if source == "client" else None) as session:
            session.prepare(long_request())

    status = run("sessions", action, "main").returncode

    assert (status != 0, vendor.requests, provider.calls) == (action == "compact", [], [])


@pytest.fixture
def proxy(monkeypatch):
    """A proxy that answers for whichever server is asked for."""
    with Witness() as fake:
        monkeypatch.setenv("HTTP_PROXY", fake.url)
        yield fake


@pytest.fixture
def any_name_is_loopback(monkeypatch):
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *rest, **options: resolve("127.0.0.1", *rest, **options))


def at(provider, host):
    config = settings(provider)
    config["models"]["providers"]["fake"]["baseUrl"] = provider.url.replace("127.0.0.1", host) + "/v1"
    return config


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "model.localhost"])
def test_a_summary_for_this_machine_does_not_go_to_the_proxy(provider, proxy, any_name_is_loopback, host):
    assert SUMMARY in compact(config=at(provider, host)).checkpoint
    assert proxy.requests == []


def test_doctor_does_not_send_a_local_key_to_the_proxy(provider, proxy, home):
    configure(home, settings(provider))
    assert ("accepts the key" in run("doctor").stdout, proxy.requests) == (True, [])


@pytest.mark.parametrize("exempt", ["other.test", "model.test", "model.test:PORT"])
def test_another_host_is_reached_through_the_proxy_unless_it_is_exempt(
    provider, proxy, any_name_is_loopback, monkeypatch, exempt
):
    monkeypatch.setenv("NO_PROXY", exempt.replace("PORT", provider.url.rpartition(":")[2]))
    compact(config=at(provider, "model.test"))
    assert (len(proxy.calls), len(provider.calls)) == ((1, 0) if exempt == "other.test" else (0, 1))


def test_no_login_is_taken_from_netrc(provider, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("default login ada password made-up\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    config = settings(provider)
    del config["models"]["providers"]["fake"]["apiKey"]
    compact(config=config)
    assert "authorization" not in provider.calls[0].headers


def test_one_servers_window_does_not_refuse_a_request_to_another():
    request = long_request("local")
    request["messages"][-1]["content"] = prose(9_000)
    with (
        Witness(4_000, server="llama.cpp") as small,
        Witness(64_000, server="llama.cpp") as large,
        onward.Session() as session,
    ):
        with pytest.raises(openai.BadRequestError, match="4,000-token window"):
            onward.wrap(sdk(small), session).chat.completions.create(**request)
        onward.wrap(sdk(large), session).chat.completions.create(**request)

        assert (large.calls[-1].body, session.status().window_tokens) == (request, 64_000)
