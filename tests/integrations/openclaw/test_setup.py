"""`onward setup openclaw`, on both generations of OpenClaw's configuration."""

import json
import os

import httpx2
import pyjson5
import pytest

from onward.config import load_config
from tests.cli.test_cli import onward, written
from tests.fake import FakeProvider
from tests.gateway.conftest import serve  # noqa: F401
from tests.support import answer, is_summary, prose

SECRETS = ("sk-literal-secret", "header-secret", "url-secret", "from-the-environment")
PROVIDERS = {
    "router": {
        "baseUrl": "https://router.example/v1",
        "apiKey": "${ROUTER_KEY}",
        "models": [{"id": "small", "name": "Small", "contextWindow": 128_000, "contextTokens": 96_000}],
    },
    "office": {
        "baseUrl": "${OFFICE_URL}",
        "api": "anthropic-messages",
        "apiKey": "sk-literal-secret",
        "headers": {"x-team": "header-secret"},
        "models": [{"id": "large", "name": "Large"}],
    },
    "google": {"baseUrl": "https://google.example", "api": "google-generative-ai", "models": []},
    "private": {"baseUrl": "https://me:url-secret@private.example/v1", "models": []},
}
AGENTS = {
    "defaults": {
        "workspace": "/srv/claw",
        "model": {"primary": "anthropic/claude-opus-4-6", "fallbacks": ["google/gemini", "office/large"]},
        "models": {"router/small": {"alias": "cheap", "params": {"temperature": 0}}},
        "compaction": {"model": "cheap", "keepRecentTokens": 9_000, "qualityGuard": {"enabled": True}},
    },
    "entries": {"main": {"workspace": "~/claw"}, "coder": {"model": "office/large"}},
}


@pytest.fixture
def state(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("OPENCLAW_")]:
        monkeypatch.delenv(name)
    (folder := tmp_path / "openclaw").mkdir()
    monkeypatch.setenv("OPENCLAW_STATE_DIR", str(folder))
    monkeypatch.setenv("ROUTER_KEY", "from-the-environment")
    monkeypatch.setenv("OFFICE_URL", "https://office.example")
    written(folder / "providers.json5", PROVIDERS)
    root = {"models": {"providers": {"$include": "./providers.json5"}}, "agents": AGENTS}
    (folder / "openclaw.json").write_text(f"// Mine.\n{json.dumps(root)}")
    return folder


def set_up(*arguments):
    result = onward("setup", "openclaw", *arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def read(path):
    return pyjson5.decode(path.read_text())


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_it_shows_both_changes_and_what_it_leaves_out_and_writes_nothing(state, home):
    before, shown = contents(state), set_up()
    assert (contents(state), home.exists()) == (before, False)
    for expected in (
        "+ agents.openclaw.defaults.compaction.keepRecentTokens: 9000",
        '~ router.baseUrl: "https://router.example/v1" -> "http://127.0.0.1:18790/openclaw/router/v1"',
        "no counterpart in Onward: compaction.qualityGuard.enabled",
        "does not speak google-generative-ai",
        "The provider private stays as it is",
    ):
        assert expected in shown
    assert [secret for secret in SECRETS if secret in shown] == []


def test_it_carries_settings_over_copies_no_secret_and_is_undone_byte_for_byte(state, home):
    before = contents(state)
    set_up("--write")
    config = load_config().for_program("openclaw")
    assert config.agent("coder").workspace == "/srv/claw/coder"
    assert config.agent("main").model == ("anthropic/claude-opus-4-6", "office/large")
    assert config.agent("main").models["router/small"].alias == "cheap"
    assert config.agent("coder").compaction.model == ("router-summaries/small",)
    assert config.models.providers["router"].models[0].context_window == 96_000
    assert onward("config", "validate").returncode == 0
    ours = b"".join(contents(home).values()).decode()
    assert [text for text in (*SECRETS, "office.example") if text in ours] == []

    assert read(state / "openclaw.json")["models"]["providers"] == {"$include": "./providers.json5"}
    included = read(state / "providers.json5")
    assert included["anthropic"]["baseUrl"] == "http://127.0.0.1:18790/openclaw/anthropic"
    assert (included["router"]["apiKey"], included["google"]) == ("${ROUTER_KEY}", PROVIDERS["google"])
    assert (state / "providers.json5.before-onward").stat().st_mode & 0o777 == 0o600
    assert "--undo" in onward("setup", "openclaw", "--write").stderr

    set_up("--undo")
    assert {name: contents(state)[name] for name in before} == before
    assert contents(home) == {}


def test_undo_keeps_what_was_changed_since(state, home):
    home.mkdir()
    own = {"gateway": {"port": 19_000}, "agents": {"defaults": {"compaction": {"keepRecentTokens": 5_000}}}}
    written(home / "onward.json", own)
    set_up("--write")
    root, providers = read(state / "openclaw.json"), read(state / "providers.json5")
    assert providers["office"]["baseUrl"] == "http://127.0.0.1:19000/openclaw/office"
    providers["router"]["models"].insert(0, added := {"id": "new", "name": "New"})
    providers["office"]["baseUrl"] = "https://moved.example"
    written(state / "providers.json5", providers)
    written(state / "openclaw.json", root | {"channels": {}})
    written(home / "onward.json", read(home / "onward.json") | {"store": {}})

    assert "office.baseUrl in" in set_up("--undo")
    expected = {"models": {"providers": {"$include": "./providers.json5"}}, "agents": AGENTS, "channels": {}}
    assert read(state / "openclaw.json") == expected
    assert read(state / "providers.json5") == PROVIDERS | {
        "router": PROVIDERS["router"] | {"models": [added, *PROVIDERS["router"]["models"]]},
        "office": PROVIDERS["office"] | {"baseUrl": "https://moved.example"},
    }
    assert load_config() == load_config(own)


def test_the_addresses_that_openclaw_has_copied_do_not_outlast_either_change(state):
    (folder := state / "agents" / "main" / "agent").mkdir(parents=True)
    copied = {"office": {"baseUrl": "https://office.example", "apiKey": "key"}, "google": PROVIDERS["google"]}
    catalog = written(folder / "models.json", {"providers": copied})
    assert "office.example" not in set_up("--write")
    released = {"providers": copied | {"office": {"apiKey": "key"}}}
    assert read(catalog) == released

    redirected = read(state / "providers.json5")
    copied["office"]["baseUrl"] = redirected["office"]["baseUrl"]
    written(catalog, {"providers": copied | {"anthropic": redirected["anthropic"]}})
    set_up("--undo")
    assert read(catalog) == released


def test_the_early_generation_gets_only_keys_that_it_knows(state):
    compaction = {"reserveTokens": 16_384, "reserveTokensFloor": 24_000, "maxHistoryShare": 0.5}
    defaults = {"model": "openai/gpt-4.1", "workspace": "/srv/claw", "contextTokens": 90_000, "compaction": compaction}
    written(state / "openclaw.json", {"agents": {"defaults": defaults, "list": [{"id": "Home"}, {"id": "work"}]}})
    assert "compaction.maxHistoryShare" in set_up("--write")
    home, work = map(load_config().for_program("openclaw").agent, ("home", "work"))
    assert (home.workspace, work.workspace) == ("/srv/claw", str(state / "workspace-work"))
    assert (work.context_tokens, work.compaction.reserve_tokens) == (90_000, 24_000)
    text = (state / "openclaw.json").read_text()
    assert [key for key in ("contextTokens", "forceFlush") if key in text] == []


@pytest.mark.parametrize(
    ("theirs", "ours", "cause"),
    [
        ({"$include": "openclaw.json"}, {}, "in a circle"),
        ({"$include": "../elsewhere.json"}, {}, "OPENCLAW_INCLUDE_ROOTS"),
        ({"$include": "missing.json"}, {}, "Cannot read"),
        ([], {}, "one object"),
        ({"agents": {"defaults": {"model": "google/gemini"}}}, {}, "no provider that Onward can serve"),
        (None, {"models": {"providers": {"router": {"baseUrl": "https://other.example"}}}}, "already has a provider"),
        (None, {"gateway": {"bind": "lan"}}, "on loopback"),
    ],
)
def test_what_cannot_be_set_up_is_refused_with_its_cause(state, home, theirs, ours, cause):
    home.mkdir()
    written(home / "onward.json", ours)
    if theirs is not None:
        written(state / "openclaw.json", theirs)
    before = contents(state), contents(home)
    result = onward("setup", "openclaw", "--write")
    assert (result.returncode, cause in result.stderr, (contents(state), contents(home))) == (1, True, before)


def test_each_request_reaches_its_own_provider_and_agent(state, provider, serve):  # noqa: F811
    def send(name, runtime, *texts):
        messages = [{"role": "system", "content": runtime and f"You are running inside OpenClaw.\nRuntime: {runtime}"}]
        messages += [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts)]
        url, headers = f"{gateway.url}/openclaw/{name}/v1/chat/completions", {"authorization": f"Bearer {name}-key"}
        return httpx2.post(url, json={"model": "gpt-4.1", "messages": messages}, headers=headers, trust_env=False)

    with FakeProvider(respond=answer) as other:
        row = {"models": [{"id": "gpt-4.1", "name": "The same model"}]}
        providers = {
            "one": row | {"baseUrl": f"{provider.url}/v1"},
            "two": row | {"baseUrl": f"{other.url}/v1", "apiKey": "${ROUTER_KEY}"},
        }
        compaction = {"model": "two/gpt-4.1", "memoryFlush": {"enabled": False}}
        agents = {"defaults": {"compaction": compaction}, "entries": {"main": {}, "coder": {}}}
        written(state / "openclaw.json", {"models": {"providers": providers}, "agents": agents})
        set_up("--write")
        gateway = serve()
        named = "agent=coder | session=agent:coder:main"
        keys = [send("two", each, "Hello").headers["x-onward-session"] for each in (named, "agent=coder | os=x", "")]
        assert [key.partition("-")[0] for key in keys] == ["agent:coder:main", "agent:coder:chat", "agent:openclaw"]
        assert ({call.headers["authorization"] for call in other.calls}, provider.calls) == ({"Bearer two-key"}, [])
        assert send("three", named, "Hello").status_code == 400

        history = [prose(1_000, number) for number in range(20)]
        for label in ("Conversation info: ⟦openclaw:ctx⟧", "Sender (untrusted metadata):"):
            assert "After /onward" in send("one", named, f'{label}\n```json\n{{"id": 7}}\n```\n\n/onward what').text
        assert str(state / "workspace-coder") in send("one", named, "/onward status").text
        (state / "workspace-coder").mkdir(exist_ok=True)
        (state / "workspace-coder" / "MEMORY.md").write_text("The safe's code is zebra-7741.")
        group = "agent=coder | session=agent:coder:telegram:group:7"
        assert ["7741" in send("one", each, "/onward recall safe code").text for each in (named, group)] == [
            True,
            False,
        ]
        assert "failed" not in send("one", named, *history, "[Sat 2027-01-02 07:11 UTC] /onward compact").text
        assert {call.headers["authorization"] for call in other.calls if is_summary(call)} == {
            "Bearer from-the-environment"
        }
        assert {call.headers["authorization"] for call in provider.calls} <= {"Bearer one-key"}
        gateway.stop()
