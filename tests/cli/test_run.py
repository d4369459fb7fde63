"""`onward run`, as a real process with a real gateway."""

import json
import os
import signal
import subprocess
import sys
import time

import httpx2
import pytest

from onward.engine.compaction import Compaction
from onward.gateway.control_client import running_gateway
from tests.fake import FakeProvider
from tests.gateway.conftest import serve  # noqa: F401
from tests.support import CHAT, MESSAGES, MODELS, prose, settings

RUN = [sys.executable, "-m", "onward", "run"]
# It reports how it was started, and stays until its input ends.
PROGRAM = f"""#!{sys.executable} -IS
import json, os, sys
print(json.dumps([sys.argv[1:], dict(os.environ)]), flush=True)
sys.stdin.read()
"""


class Program:
    def __init__(self, process):
        self.process = process
        line = process.stdout.readline()
        assert line, process.stderr.read()
        self.arguments, self.environment = json.loads(line)
        self.anthropic, self.openai = (self.environment[f"{each}_BASE_URL"] for each in ("ANTHROPIC", "OPENAI"))

    def end(self):
        return self.process.communicate()[1]


@pytest.fixture(autouse=True)
def user(tmp_path, monkeypatch, home):
    (folder := tmp_path / "user").mkdir()
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("HOME", str(folder))
    for name in [name for name in os.environ if name.startswith(("CLAUDE_", "CODEX_", "DISABLE_"))]:
        monkeypatch.delenv(name)
    yield folder
    wait_for_the_gateway_to_stop(home)


@pytest.fixture
def start(tmp_path, user):
    processes = []

    def started(*options, name="program", arguments=(), **variables):
        if not (path := tmp_path / name).exists():
            path.write_text(PROGRAM)
            path.chmod(0o700)
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [*RUN, *options, "--", path, *arguments]
        processes.append(subprocess.Popen(command, text=True, env=os.environ | variables, **pipes))
        return processes[-1]

    yield started
    for process in processes:
        with process:
            process.kill()


def wait_for_the_gateway_to_stop(home):
    deadline = time.monotonic() + 60
    while (home / "gateway.json").exists():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def ask(base_url, api=CHAT, key="key", history=({"role": "user", "content": "Hello"},)):
    body = {"model": MODELS[api], "max_tokens": 50, "messages": history}
    headers = {"authorization": f"Bearer {key}"} | ({"anthropic-version": "2023-06-01"} if api == MESSAGES else {})
    path = "/v1/messages" if api == MESSAGES else "/chat/completions"
    return httpx2.post(base_url + path, json=body, headers=headers, timeout=60)


def write(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text if isinstance(text, str) else json.dumps(text))


def test_runs_share_a_gateway_that_outlives_the_first_and_stops_after_the_last(start, provider, home):
    with FakeProvider() as other:
        processes = [start("--upstream", provider.url), start(OPENAI_BASE_URL=f"{other.url}/v1")]
        first, second = map(Program, processes)
        assert "x-onward-session" in ask(first.openai).headers
        os.kill(first.process.pid, signal.SIGKILL)
        assert (first.end(), first.process.returncode) == ("", -signal.SIGKILL)

        assert "has ended" in ask(first.openai).text
        assert ask(second.openai).status_code == 200
        assert (len(provider.calls), len(other.calls)) == (1, 1)
    assert (second.end(), second.process.returncode) == ("", 0)
    third = Program(start("--upstream", provider.url))
    assert ask(third.openai).status_code == 200
    third.end()
    wait_for_the_gateway_to_stop(home)
    assert list((home / "runs").iterdir()) == []


@pytest.mark.parametrize(
    ("command", "status"), [(["sh", "-c", "exit 7"], 7), (["sh", "-c", "kill -PIPE $$"], -13), (["no-such"], 127)]
)
def test_the_exit_status_is_the_programs(serve, command, status):  # noqa: F811
    gateway = serve()
    assert subprocess.run([*RUN, "--", *command], capture_output=True).returncode == status
    assert running_gateway().url == gateway.url
    gateway.stop()


@pytest.fixture
def gateway(serve, provider, home, user):  # noqa: F811
    """One that would send these models to `provider`, on the client's key."""
    listed = {"baseUrl": provider.url, "api": MESSAGES, "models": [{"id": MODELS[MESSAGES]}]}
    config = {"models": {"providers": {"listed": listed}}, "agents": {"list": [{"id": "coder"}]}}
    write(home / "onward.json", config)
    yield (served := serve(upstream=provider.url))
    served.stop()


def test_a_key_goes_only_to_the_base_url_that_was_set_even_from_a_run_in_a_run(start, gateway, provider):
    with FakeProvider() as own:
        outer = Program(start("--agent", "coder", ANTHROPIC_BASE_URL=own.url, OPENAI_API_BASE=f"{own.url}/v1"))
        inner = Program(start(ANTHROPIC_BASE_URL=outer.anthropic, OPENAI_BASE_URL=f"{gateway.url}/v1"))

        assert ask(outer.anthropic, MESSAGES).headers["x-onward-session"].startswith("agent:coder:")
        assert [ask(outer.openai).status_code, ask(inner.anthropic, MESSAGES).status_code] == [200, 200]
        assert (len(own.calls), len(provider.calls)) == (3, 0)
        assert ask(inner.openai).status_code == 200
        assert len(provider.calls) == 1
    assert outer.environment["DISABLE_AUTO_COMPACT"] == "1"


def test_a_run_may_use_a_key_that_the_gateway_holds_unless_its_url_is_on_a_command_line(start, provider, tmp_path):
    write(config := tmp_path / "held.json", settings(provider))
    codex = Program(start("--config", config, name="codex"))
    on_command_line = json.loads(codex.arguments[1].removeprefix("openai_base_url="))

    assert [ask(url, key="none").status_code for url in (codex.openai, on_command_line)] == [200, 401]
    assert provider.calls[0].headers["authorization"] == "Bearer key"
    write(config, {})
    assert "was started with other settings" in start("--config", config).communicate()[1]


def test_codex_is_redirected_from_the_provider_that_it_would_have_used(start, gateway, user):
    with FakeProvider() as own:
        write(user / ".codex/config.toml", f'[model_providers.work]\nbase_url = "{own.url}/v1"')
        write(user / ".codex/office.config.toml", 'model_provider = "work"')
        codex = Program(start(name="codex", arguments=["exec", "-p", "office", "-c", "model=o3", "Hello"]))

        assert codex.arguments[:5] + codex.arguments[-1:] == ["exec", "-p", "office", "-c", "model=o3", "Hello"]
        name, url = codex.arguments[6].split("=")
        assert name == "model_providers.work.base_url"
        assert "x-onward-session" in ask(json.loads(url)).headers
        assert len(own.calls) == 1


def test_claude_code_is_redirected_from_the_url_in_its_settings(start, gateway, user):
    with FakeProvider() as own:
        write(user / ".claude/settings.json", {"env": {"ANTHROPIC_BASE_URL": own.url}})
        claude = Program(start(name="claude", arguments=["--settings", '{"model": "opus"}']))

        given = json.loads((user / claude.arguments[-1]).read_text())
        assert given["model"] == "opus"
        assert "x-onward-session" in ask(given["env"]["ANTHROPIC_BASE_URL"], MESSAGES).headers
        assert len(own.calls) == 1


def test_a_gateway_is_not_started_with_a_key_that_belongs_elsewhere(start, provider, home):
    # Its summaries are for OpenAI, which the fake stands in for.
    config = settings(compaction={"model": "openai/gpt-4.1"})
    write(home / "onward.json", config | {"models": {"providers": {"openai": {"baseUrl": f"{provider.url}/v1"}}}})
    with FakeProvider() as own:
        program = Program(start(OPENAI_API_BASE=f"{own.url}/v1", OPENAI_API_KEY="for-own"))
        history = [{"role": ("user", "assistant")[turn % 2], "content": prose(1_500, turn)} for turn in range(31)]
        key = ask(program.openai, key="for-own", history=history).headers["x-onward-session"]
        running_gateway().compact(key, Compaction())

    assert program.environment["OPENAI_API_KEY"] == "for-own"
    assert {call.headers.get("authorization") for call in provider.calls} == {None}


def test_where_a_key_belongs_is_never_guessed(start, gateway, provider, tmp_path):
    write(tmp_path / "project/.claude/settings.json", {"env": {"ANTHROPIC_BASE_URL": provider.url}})
    refusals = {
        "If you trust that URL": start(name="claude"),
        "Codex routes by its config.toml": start(name="codex", OPENAI_BASE_URL=provider.url),
        "OPENAI_BASE_URL must be an http": start(OPENAI_BASE_URL="localhost:1"),
    }
    assert Program(start(name="codex", OPENAI_BASE_URL=f"{gateway.url}/v1")).end() == ""
    for cause, process in refusals.items():
        printed, error = process.communicate()
        assert (printed, process.returncode, cause in error) == ("", 1, True)
