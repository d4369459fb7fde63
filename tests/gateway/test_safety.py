import json
import logging
import socket

import httpx2
import pytest
from aiohttp import web

from onward.config import load_config
from onward.core.errors import ConfigError
from onward.gateway import server as gateway_server
from onward.gateway.control_client import running_gateway
from onward.gateway.errors import RefusedError
from onward.gateway.guard import identify
from onward.gateway.routing import Router
from onward.wire.detect import WIRES
from tests.gateway.test_proxy import echo, hello
from tests.support import APIS, CHAT, MESSAGES, MODELS, PATHS, settings

TOKEN = "a-token-of-some-length"
http = httpx2.Client(trust_env=False, headers={"anthropic-version": "2023-06-01"}, timeout=10)


def test_the_token_is_generated_once_and_kept_private(serve, home):
    first = serve()
    modes = {path.name: path.stat().st_mode & 0o077 for path in (home, *home.iterdir())}
    first.stop()
    assert serve().token == first.token == (home / "gateway.token").read_text().strip()
    assert set(modes.values()) == {0}, modes


def test_an_emptied_token_file_opens_nothing(serve, home):
    serve().stop()
    (home / "gateway.token").write_text("\n")
    with pytest.raises(ConfigError, match="Delete it"):
        serve()


@pytest.mark.parametrize("header", ["x-api-key", "authorization", "api-key", "x-onward-token"])
@pytest.mark.parametrize("api", APIS)
def test_a_key_that_the_gateway_holds_needs_the_token(serve, provider, api, header):
    provider.api_key = "key"
    gateway = serve(settings(provider, api))
    url, scheme = gateway.url + PATHS[api], "Bearer " * (header == "authorization")

    assert http.post(url, json=hello(api), headers={header: scheme + "wrong"}).status_code == 401
    assert http.get(f"{gateway.url}/v1/models").status_code == 401
    assert provider.calls == []
    assert http.post(url, json=hello(api), headers={header: scheme + gateway.token}).status_code == 200
    assert gateway.token not in str(provider.calls[0].headers)


@pytest.mark.parametrize(("name", "status"), [("cf-access-client-secret", 401), ("X-Title", 200)])
def test_a_configured_header_counts_as_a_key_unless_it_is_known_to_be_public(serve, server, name, status):
    gateway = serve({"models": {"providers": {"own": {"baseUrl": server(echo), "headers": {name: "value"}}}}})
    assert http.get(f"{gateway.url}/v1/models").status_code == status


def test_a_login_in_the_url_counts_as_a_key(serve, server):
    gateway = serve(upstream=server(echo).replace("//", "//ann:secret@"))
    assert http.get(f"{gateway.url}/v1/models").status_code == 401
    seen = http.get(f"{gateway.url}/v1/models", headers={"x-api-key": gateway.token}).json()
    assert seen["headers"]["authorization"].startswith("Basic ")


def test_only_the_clients_own_key_travels_on(serve, server):
    gateway = serve({"gateway": {"auth": {"token": TOKEN}}}, server(echo))
    headers = [("x-api-key", "own"), ("x-onward-token", TOKEN), *[("authorization", f"Bearer {TOKEN}")] * 2]
    reply = http.get(f"{gateway.url}/v1/models", headers=headers)
    assert reply.json()["headers"]["x-api-key"] == "own"
    assert TOKEN not in reply.text


def test_a_vendors_key_in_the_environment_serves_only_the_token_and_only_that_vendor():
    wire, environment = WIRES[MESSAGES], {"ANTHROPIC_API_KEY": "held"}

    def sent(headers, environment, upstream=None):
        destination = Router(load_config({}), upstream).route(wire, MODELS[MESSAGES]).destination
        return destination.headers(wire, identify(headers, TOKEN), environment)

    assert sent({"authorization": f"Bearer {TOKEN}"}, environment) == {"x-api-key": "held"}
    assert sent({"x-api-key": "own", "x-onward-token": TOKEN}, environment) == {"x-api-key": "own"}
    assert sent({}, environment) == {}
    assert sent({"x-api-key": TOKEN}, environment, "http://127.0.0.1:1") == {}
    with pytest.raises(RefusedError, match="ANTHROPIC_API_KEY set"):
        sent({"x-api-key": TOKEN}, {})
    with pytest.raises(RefusedError, match="names another server"):
        sent({"x-api-key": TOKEN}, environment | {"ANTHROPIC_BASE_URL": "http://127.0.0.1:1"})


def test_beyond_loopback_everything_needs_the_token(serve, provider, monkeypatch):
    monkeypatch.setattr(gateway_server, "is_loopback", lambda host: False)  # A test must not open a real interface.
    gateway = serve(upstream=provider.url)
    for path in ("/healthz", "/v1/models"):
        assert http.get(gateway.url + path, headers={"x-api-key": "own"}).status_code == 401
        assert http.get(gateway.url + path, headers={"x-api-key": gateway.token, "host": "desk"}).status_code == 200
    assert running_gateway().url == gateway.url


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://page.example"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site"},
        {"host": "page.example:18790"},
        {"host": "127.0.0.1.page.example"},
    ],
)
@pytest.mark.parametrize("method", ["POST", "OPTIONS"])
def test_a_web_page_cannot_use_the_gateway(serve, provider, method, headers):
    reply = http.request(method, serve(upstream=provider.url).url + PATHS[CHAT], json=hello(), headers=headers)
    assert (reply.status_code, provider.calls) == (403, [])


@pytest.mark.parametrize("headers", [{"host": "localhost:1"}, {"host": "[::1]:1"}, {"sec-fetch-mode": "cors"}])
def test_local_programs_are_not_taken_for_web_pages(serve, headers):
    assert http.get(f"{serve().url}/healthz", headers=headers).status_code == 200


def test_a_providers_cors_headers_are_removed(serve, server):
    async def permissive(request):
        return web.Response(headers={"access-control-allow-origin": "*"})

    reply = http.get(serve(upstream=server(permissive)).url + "/v1/models")
    assert (reply.status_code, reply.headers.get("access-control-allow-origin")) == (200, None)


def test_a_path_cannot_leave_the_providers_api(serve, server):
    assert http.get(serve(upstream=server(echo)).url + "/v1/%2e%2e/admin").status_code == 400


def test_the_control_api_needs_the_token(serve):
    gateway = serve()
    offers = [{}, {"x-onward-token": "wrong"}, {"authorization": f"Bearer {gateway.token}"}]
    replies = [http.post(f"{gateway.url}/onward/forget", json={"key": "main"}, headers=each) for each in offers]
    assert [reply.status_code for reply in replies] == [401, 401, 200]


def test_a_program_that_took_a_dead_gateways_port_gets_no_token(serve, server, home):
    gateway = serve()
    left_behind = json.loads((home / "gateway.json").read_text())
    gateway.stop()
    seen = []

    async def successor(request):
        seen.append(str(request.headers))
        return web.json_response({"ok": True})

    (home / "gateway.json").write_text(json.dumps(left_behind | {"url": server(successor)}))
    assert running_gateway() is None
    assert gateway.token not in seen[0]
    assert serve().url == running_gateway().url


def test_credentials_reach_neither_the_disk_nor_the_log(serve, provider, home, caplog):
    caplog.set_level(logging.DEBUG, "onward")
    gateway = serve({"gateway": {"auth": {"token": TOKEN}}}, provider.url)
    headers = {"authorization": "Bearer sk-private", "x-onward-token": TOKEN}
    assert http.post(f"{gateway.url}{PATHS[CHAT]}?key=sk-private", json=hello(), headers=headers).status_code == 200
    with socket.create_connection(("127.0.0.1", int(gateway.url.rpartition(":")[2]))) as connection:
        connection.sendall(b"GET / HTTP/1.1\r\nx-api-key : sk-private\r\n\r\n")
        assert b" 400 " in connection.recv(100)
    written = b"".join(path.read_bytes() for path in home.iterdir())
    gateway.stop()
    logged = "\n".join(caplog.handler.format(each) for each in caplog.records if not each.name.startswith("httpx"))
    for secret in ("sk-private", TOKEN):
        assert secret.encode() not in written
        assert secret not in logged
    assert "Hello." not in logged
