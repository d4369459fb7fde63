"""The commands, run as a user runs them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.fake import Fail, count_tokens, validate
from tests.support import CHAT, MESSAGES, RESPONSES, SUMMARY, answer, prose, settings, summarising, summary_calls

EXAMPLE = Path(__file__).parents[2] / "examples" / "bakery-orders.json"


def onward(*arguments):
    command = [sys.executable, "-m", "onward", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=60)


def written(path, value):
    path.write_text(json.dumps(value))
    return path


@pytest.mark.parametrize(("name", "api"), [("anthropic", MESSAGES), ("openai", CHAT), ("responses", RESPONSES)])
def test_the_example_compacts_model_free_to_a_valid_request_within_its_budget(home, name, api):
    original = EXAMPLE.read_bytes()
    result = onward("compact", EXAMPLE, "--budget", 3_000, "--to", name)
    body = json.loads(result.stdout) | {"model": "local"} | ({"max_tokens": 100} if api == MESSAGES else {})
    validate(api, body)
    assert 1_500 < count_tokens(api, body) <= 3_000
    assert all(fact in result.stdout for fact in ("BAKE-417", "integer cents", "job_7f3a", "read_file"))
    assert all(claim in result.stderr for claim in ("model-free", "12 of the user's 12", "$0.00"))
    assert (EXAMPLE.read_bytes(), home.exists()) == (original, False)


def test_a_transcript_that_fits_comes_out_unchanged():
    result = onward("compact", EXAMPLE, "--budget", 100_000)
    assert json.loads(result.stdout) == json.loads(EXAMPLE.read_text())
    assert "it fits" in result.stderr


def test_unanswered_calls_are_closed_and_a_half_written_line_is_reported(tmp_path):
    call = {"type": "toolCall", "id": "call_1", "name": "read", "arguments": {}}
    entries = [
        {"type": "session", "id": "s"},
        {"type": "message", "message": {"role": "user", "content": "Read it."}},
        {"type": "message", "message": {"role": "assistant", "content": [call]}},
    ]
    (tmp_path / "log").write_text("".join(json.dumps(entry) + "\n" for entry in entries) + '{"type": "mess')
    result = onward("compact", tmp_path / "log")
    validate(MESSAGES, json.loads(result.stdout) | {"model": "claude-opus-4-6", "max_tokens": 100})
    assert "unknown outcome: 1" in result.stderr
    assert "line 4" in result.stderr.lower()


def test_a_failed_summary_writes_nothing_and_the_next_run_resumes(provider, tmp_path, home):
    provider.window = 3_000
    cost = {"input": 10, "output": 10}
    config = written(
        tmp_path / "c.json", settings(provider, models=[{"id": "small", "contextWindow": 3_000, "cost": cost}])
    )
    arguments = ["compact", EXAMPLE, "--budget", 3_000, "--model", "fake/small", "--config", config]
    arguments += ["--instructions", "Dwell on prices.", "-o", tmp_path / "out.json"]
    forecast = onward(*arguments, "--dry-run")
    assert ("Cost:    about $0.0" in forecast.stderr, provider.calls) == (True, [])

    provider.respond = summarising(lambda call: Fail.billing() if "Merge them" in call.text else SUMMARY)
    failed = onward(*arguments)
    assert (failed.returncode, "billing" in failed.stderr, (tmp_path / "out.json").exists()) == (1, True, False)

    provider.respond, paid = answer, len(provider.calls)
    result = onward(*arguments)
    assert (result.returncode, len(provider.calls) - paid) == (0, 1)
    assert all(claim in result.stderr for claim in ("Summarised 2 of", "fake/small (cold)", "Cost:    $0.00"))
    assert SUMMARY in (tmp_path / "out.json").read_text()
    assert all("Dwell on prices." in call.text for call in summary_calls(provider))
    assert list(home.iterdir()) == []


def test_a_configured_model_that_is_unusable_is_reported(tmp_path):
    config = written(tmp_path / "c.json", settings(compaction={"model": "openai/gpt-4o-mini"}))
    result = onward("compact", EXAMPLE, "--config", config)
    assert (result.returncode, "OPENAI_API_KEY" in result.stderr, "model-free" in result.stderr) == (0, True, True)


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["--budget", 300], "too large for the budget of 300 tokens"),
        (["--model", "anthropic/claude-haiku-4-5"], "ANTHROPIC_API_KEY"),
        (["-o", EXAMPLE], "is the input file"),
    ],
)
def test_a_refusal_names_its_cause_and_prints_no_body(arguments, hint):
    result = onward("compact", EXAMPLE, *arguments)
    assert (result.returncode, result.stdout, hint in result.stderr) == (1, "", True)


def test_context_accounts_for_every_token():
    figures = json.loads(onward("context", EXAMPLE, "--json").stdout)
    assert sum(kind["tokens"] for kind in figures["kinds"]) == figures["tokens"]
    assert figures["tokens"] == pytest.approx(
        count_tokens(CHAT, json.loads(EXAMPLE.read_text()) | {"model": "local"}), rel=0.2
    )
    assert figures["kinds"][0]["name"] == "tool results"


def test_a_transcript_cannot_control_the_terminal(tmp_path):
    call = {"id": "c1", "type": "function", "function": {"name": "\x1b[2Jread", "arguments": "{}"}}
    messages = [{"role": "user", "content": prose(9)}, {"role": "assistant", "tool_calls": [call]}]
    result = onward("context", written(tmp_path / "t.json", messages))
    assert ("\x1b" in result.stdout, r"\x1b[2Jread" in result.stdout) == (False, True)


@pytest.mark.parametrize(
    ("compaction", "code", "hint"),
    [
        ({"customInstruction": "Prose."}, 1, "customInstructions"),
        ({"model": "openai/gtp-4o-mini"}, 1, 'Did you mean "gpt-4o-mini"'),
        ({"model": "openai/gpt-4o-mini"}, 0, "OPENAI_API_KEY"),
    ],
)
def test_config_validate_names_the_key_and_the_likely_fix(tmp_path, compaction, code, hint):
    result = onward("config", "validate", "--config", written(tmp_path / "c.json", settings(compaction=compaction)))
    assert (result.returncode, hint in result.stderr, "agents.defaults.compaction." in result.stderr) == (
        code,
        True,
        True,
    )


def test_compacting_a_compacted_file_keeps_the_users_words(tmp_path):
    onward("compact", EXAMPLE, "--budget", 4_000, "-o", tmp_path / "once.json")
    result = onward("compact", tmp_path / "once.json", "--budget", 2_400)
    assert ("integer cents" in result.stdout, "12 of the user's 12" in result.stderr) == (True, True)
