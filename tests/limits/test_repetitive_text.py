"""Legal text that would make a careless pattern or loop run for hours. Processor time is capped, not measured."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest

import onward
from onward.core.answer import read_answer, read_notes
from onward.core.notes import read_claim
from tests.support import CHAT, SUMMARY
from tests.wire.samples import assistant, tool_call, tool_message, user

IS_THOROUGH = "ONWARD_TEST_EXAMPLES" in os.environ
CHARACTERS = 1_000_000 if IS_THOROUGH else 100_000
UNITS = ["a", " ", "<", "\n", ".", "1", "?", '"', "。", "a.", "a: ", "<onward-x>\n", "<summary>", "<system-reminder>\n"]
UNITS += ["key=", "cookie: a=", "eyJ", "a://b:", "aB1/", "-----BEGIN PRIVATE KEY-----", "<tool_content>\n", '[from: "']
if IS_THOROUGH:
    UNITS += [
        "\r",
        "-",
        "`",
        "\\",
        "\0",
        "\ud83d",
        "\u0301",
        "a ",
        "a@",
        "a://",
        "that ",
        "never. ",
        "[m1] ",
        "<think>",
    ]
    UNITS += [
        "<onward-workspace>\n",
        "<onward-pins>\n",
        "<tool_response>\n",
        "</tool_response>\n",
        "- a\n",
        "Runtime: ",
    ]


@contextmanager
def capped(seconds=CHARACTERS / 10_000):
    def give_up(*_):
        pytest.fail(f"This took over {seconds} s of processor time.")

    previous = signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def repeated(unit):
    return "x" + unit * (CHARACTERS // len(unit)) + "é", unit * (CHARACTERS // len(unit)) + "é"


def history(unit):
    inside, leading = repeated(unit)
    call = tool_call("c1", json.dumps({"path": leading}))
    rounds = [user(inside), assistant(leading, tool_calls=[call]), tool_message("c1", leading), assistant(inside)]
    return [user("<onward-checkpoint>\n" + leading), assistant("Yes."), *rounds, user(leading), assistant("Done.")]


@pytest.mark.parametrize("unit", UNITS, ids=ascii)
async def test_it_goes_through_turns_cuts_recall_and_notes(unit, tmp_path):
    inside, leading = repeated(unit)
    (tmp_path / "MEMORY.md").write_text(inside, errors="replace")
    config = {"agents": {"defaults": {"workspace": str(tmp_path), "compaction": {"memoryFlush": {"enabled": False}}}}}
    models = [{"id": "large", "contextWindow": 10 * CHARACTERS}]
    config["models"] = {"providers": {"own": {"baseUrl": "http://127.0.0.1:1", "api": CHAT, "models": models}}}
    messages = [{"role": "system", "content": leading[: CHARACTERS // 2]}, *history(unit)]
    with capped():
        async with onward.AsyncSession(config=config, store=":memory:", summariser=lambda _: SUMMARY) as session:
            await session.prepare({"model": "large", "messages": [*messages, user("Go on.")]})
            for command in ("/context detail", "/compact", f"/recall {inside}", "/context summary", "/status"):
                assert " failed. " not in await session.command(command)
            sent = await session.prepare({"model": "large", "messages": [*messages, user("Go on."), user(inside)]})
            for note in (inside[:600], "The user owns a boat."):
                await session.call_tool("onward_note", {"text": note, "source": leading})
    assert SUMMARY in str(sent)


@pytest.mark.parametrize("unit", UNITS, ids=ascii)
def test_a_summariser_may_answer_with_it(unit):
    with capped():
        for text in repeated(unit):
            for answer in (text, f"<summary>Fine.</summary><rules>{text}</rules><memory>{text}</memory>"):
                with suppress(onward.SummaryError):
                    assert read_answer(answer, 10 * CHARACTERS).summary
                with suppress(onward.SummaryError):
                    assert None not in map(read_claim, read_notes(answer).notes)


@pytest.mark.parametrize("command", ["context", "compact", "replay"])
def test_the_commands_read_it(command, tmp_path):
    units = [*UNITS[:4], "<onward-x>\n"] if IS_THOROUGH else [" ", "<"]
    (path := tmp_path / "long.json").write_text(json.dumps([each for unit in units for each in history(unit)[2:]]))
    cap = f"import resource; resource.setrlimit(resource.RLIMIT_CPU, ({len(units) * CHARACTERS // 10_000},) * 2)"
    program = f"{cap}; from onward.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", program, command, path], capture_output=True)
    assert done.returncode == 0, done.stderr[-500:]
