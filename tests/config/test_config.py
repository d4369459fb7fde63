import re
from pathlib import Path
from typing import Any

import pytest
from hypothesis import given
from hypothesis import strategies as st

from onward.config import Config, config_path, home_folder, load_config
from onward.core.errors import ConfigError

SECRET = "sk-hush"
URL = "http://127.0.0.1:11434/v1"


@pytest.fixture(autouse=True)
def empty_home(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("ONWARD_HOME", str(tmp_path))


def from_file(text: str) -> Config:
    config_path().write_bytes(text.encode())
    return load_config()


def mistakes(source: Any) -> list[str]:
    with pytest.raises(ConfigError) as caught:
        from_file(source) if isinstance(source, str) else load_config(source)
    assert caught.value.__context__ is None
    return [line.strip() for line in str(caught.value).splitlines()[1:]]


def defaults(**settings: Any) -> dict[str, Any]:
    return {"agents": {"defaults": settings}}


def provider(**settings: Any) -> dict[str, Any]:
    return {"models": {"providers": {"local": {"baseUrl": URL, **settings}}}}


def test_no_file_means_defaults_and_creates_nothing(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("ONWARD_HOME", str(tmp_path / "absent"))
    agent = load_config().agent("main")
    assert (agent.model, agent.compaction.enabled, agent.context_pruning.mode) == ((), True, "cache-ttl")
    assert not home_folder().exists()


@pytest.mark.parametrize("text", ["", " \n", "// later\n/* maybe */", "\ufeff{}\r\n"])
def test_an_empty_file_is_an_empty_config(text: str) -> None:
    assert from_file(text) == Config()


def test_unreadable_files_are_named(tmp_path: Path) -> None:
    (tmp_path / "wide.json").write_text("{}", encoding="utf-16")
    for name, cause in [("absent.json", "No such file"), ("wide.json", "not UTF-8")]:
        with pytest.raises(ConfigError, match=f"{name}.*{cause}"):
            load_config(tmp_path / name)


def test_json5_with_variables(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("KEY", SECRET)
    config = from_file("""{ // a comment: with { brackets
      models: { providers: { openai: { apiKey: '${KEY}', headers: { "X-Team": "a ${KEY}" },
        models: [{ id: "m", contextWindow: 2e5, cost: { input: 2, output: 8, cacheRead: .5 } },] } } },
      agents: { defaults: { compaction: { customInstructions: "Keep $${KEY}, ${lower} and {a: 1, a: 2}" } } },
    }""")
    openai = config.models.providers["openai"]
    assert (openai.base_url, openai.api_key, openai.headers) == (None, SECRET, {"X-Team": f"a {SECRET}"})
    assert dict(openai.models[0].cost) == {"input": 2, "output": 8, "cache_read": 0.5, "cache_write": 2}
    assert config.agent("main").compaction.custom_instructions == "Keep ${KEY}, ${lower} and {a: 1, a: 2}"
    assert SECRET not in repr(config)


def test_an_agent_overrides_only_the_keys_that_it_sets() -> None:
    shared = {
        "model": {"primary": "a/big", "fallbacks": ["a/small"]},
        "models": {"a/big": {"alias": "big"}},
        "contextTokens": 9000,
        "compaction": {"mode": "safeguard", "enabled": False, "model": "big"},
    }
    own = {"id": "Pal", "models": {"b/c": {"alias": "c"}}, "contextTokens": None, "compaction": {"enabled": True}}
    config = load_config({"agents": {"defaults": shared, "list": [own]}})
    pal = config.agent("pAL")
    assert (pal.model, list(pal.models), pal.context_tokens) == (("a/big", "a/small"), ["a/big", "b/c"], None)
    assert (pal.compaction.enabled, pal.compaction.mode, pal.compaction.model) == (True, "safeguard", ("big",))
    assert config.agent("other") == config.agents.defaults


@pytest.mark.parametrize(("ttl", "seconds"), [("5m", 300), ("90s", 90), ("1.5h", 5400), (2, 120), ("2", 120)])
def test_ttl(ttl: object, seconds: float) -> None:
    assert load_config(defaults(contextPruning={"ttl": ttl})).agent("main").context_pruning.ttl_seconds == seconds


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ({"compaction": {}}, "Did you mean agents.defaults.compaction?"),
        ({"model": "a/b"}, "Did you mean agents.defaults.model or models?"),
        ({"agents.defaults.contextTokens": 1}, "Did you mean agents.defaults.contextTokens?"),
        ({"agents": {"list": [{"id": "a"}, {"id": "b", "ttl": 1}]}}, "mean agents.list[1].contextPruning.ttl?"),
        (defaults(context_tokens=1), "agents.defaults.context_tokens is not a setting. Did you mean contextTokens?"),
        (defaults(compation={}), "Did you mean compaction?"),
        (
            defaults(model={"primary": "a/b", "fallback": []}),
            "model.fallback is not a setting. Did you mean fallbacks?",
        ),
        (defaults(compaction={"memoryFlush": {"zzz": 1}}), "The keys here are enabled, model, prompt,"),
        (defaults(compaction={"mode": "Safegaurd"}), 'not "Safegaurd". Did you mean "safeguard"?'),
        (defaults(contextTokens="12"), 'must be a whole number without quotes, not "12".'),
        (defaults(contextTokens=True), "not true."),
        (defaults(contextTokens=0), "must be more than 0, not 0."),
        (defaults(compaction={"timeoutSeconds": float("inf")}), "must be a finite number"),
        (defaults(contextPruning={"ttl": True}), "contextPruning.ttl must be a duration"),
        (defaults(contextPruning={"tools": {"deny": "read"}}), "tools.deny must be a list"),
        (defaults(models={"haiku": {}}), 'must be named "provider/model"'),
        (provider(contextWindow=1), "Did you mean models.providers.local.models[0].contextWindow?"),
        (provider(baseUrl="localhost:11434"), "local.baseUrl must be an http or https URL"),
        (provider(baseUrl="${ONWARD_UNSET}"), "local.baseUrl needs the environment variable ONWARD_UNSET"),
        (provider(models=[{"id": "m", "cost": {"output": 1}}]), "models[0].cost.input is required"),
        ("[]", "The top level must be an object"),
        ("{agents: {list: [{id: 'a'}, {id: 'b',\n 'id': 'c'}]}}", "agents.list[1].id is set again at line 2, column 2"),
    ],
)
def test_a_mistake_comes_with_its_path_and_advice(source: Any, advice: str) -> None:
    (mistake,) = mistakes(source)
    assert advice in mistake


def test_every_mistake_is_listed_at_once() -> None:
    agents = {
        "defaults": {"contextTokens": -1, "model": "${ONWARD_UNSET}", "models": {"a/b": {"alias": "x"}}},
        "list": [{"id": "pal"}, {"id": "PAL", "models": {"a/c": {"alias": "X"}}}],
    }
    found = mistakes({"agents": agents, "models": {"providers": {"local": {"api": "openai"}}}})
    assert {mistake.split()[0] for mistake in found} == {
        "agents.defaults.contextTokens",
        "agents.defaults.model",
        "agents.list[1].id",
        "agents.list[1].models.a/c.alias",
        "models.providers.local.api",
        "models.providers.local.baseUrl",
    }


@pytest.mark.parametrize(
    "source",
    [
        provider(apikey=SECRET),
        provider(apiKey=[SECRET]),
        provider(apiKey=SECRET + "\n"),
        provider(api="${KEY}"),
        provider(headers=SECRET),
        provider(baseUrl=f"http://me:{SECRET}/v1"),
        {"models": {"providers": {"openai": SECRET}}},
    ],
)
def test_errors_never_show_secrets(source: Any, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("KEY", SECRET)
    assert SECRET not in "".join(mistakes(source))


@pytest.mark.parametrize(
    ("text", "report"),
    [
        ("{\n  a: 'é'\n  b: 2 }", "line 3, column 3: a comma"),
        (f"{{\n  apiKey: {SECRET} }}", "line 2, column 11: this is not a key or a value"),
        ("{\n  a/b: 1 }", "outside quotes"),
        ("{ agents: {", "line 1, column 11: what opens here is never closed"),
        ("[" * 5000, "nested too deeply"),
    ],
)
def test_syntax_errors_give_line_and_column(text: str, report: str) -> None:
    with pytest.raises(ConfigError, match=re.escape(report)):
        from_file(text)


KEYS = st.sampled_from(["agents", "defaults", "list", "id", "models", "providers", "model", "alias", "a/b", "x"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
)


@given(VALUES)
def test_any_shape_loads_or_is_explained(value: Any) -> None:
    for source in [
        {"agents": value},
        {"agents": {"defaults": value, "list": [value]}},
        {"models": {"providers": value}},
        provider(models=value),
    ]:
        try:
            load_config(source).agent("x")
        except ConfigError as error:
            assert "mistake" in str(error)
