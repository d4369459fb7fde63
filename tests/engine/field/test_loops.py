"""Counting that is off, and compaction that gains nothing."""

import itertools
from pathlib import Path

import httpx2
import pytest

import onward
from tests.core.test_ledger import round_of, section
from tests.fake import Fail, Say
from tests.fake.errors import openai_error
from tests.support import APIS, MESSAGES, Forgetful, Talk, prose, summary_calls, turn_calls


def work(talk, rounds, step):
    """Go on with one task, in which `step` gives each round's tool, path and output."""
    for number in range(rounds):
        tool, path, output = step(number)
        call, result = round_of(tool, f'{{"path": "{path}"}}', output)
        call["tool_calls"][0]["id"] = result["tool_call_id"] = f"call_{len(talk.history)}"
        talk.history += [call, result]
        talk.send(talk.request())


def rereading(number):
    return "read", f"src/part{number % 4}.py", prose(700, number % 4)


@pytest.fixture
def task(provider):
    talk = Talk.start(provider, window=4_000, session={"summariser": Forgetful()})
    talk.history.append({"role": "user", "content": "Rename the berth class."})
    return talk


def test_an_agent_that_reads_the_same_files_after_every_cut_is_stopped_until_the_user_speaks(task):
    with pytest.raises(onward.InputError, match=r"in a loop.*src/part\d\.py.*Send a message to go on"):
        work(task, 60, rereading)
    status = task.session.status()
    assert status.compactions <= 7
    assert "read: src/part0.py" in section(status.checkpoint, "files")
    task.say("Change only the first file.")
    work(task, 4, rereading)


@pytest.mark.parametrize(
    "step",
    [
        lambda number: ("read", f"src/part{number}.py", prose(700, number)),
        lambda number: ("read", f"logs/{number % 4}.txt", prose(700, number)),
        lambda number: ("edit", "src/berth.py", "Done.") if number % 7 == 0 else rereading(number),
        lambda number: ("read", "status.txt", prose(700)),
    ],
    ids=["new files", "new content", "edits", "polling"],
)
def test_an_agent_that_gets_on_or_waits_for_something_is_left_alone(task, step):
    work(task, 36, step)
    assert task.session.status().compactions > 7


def test_a_cut_frees_half_of_the_room_even_if_told_to_keep_most_of_the_window(provider):
    talk = Talk.start(provider, window=20_000, agent={"compaction": {"keepRecentTokens": 17_000}})
    talk.chat(120, words=400)
    sizes = [call.input_tokens for call in turn_calls(provider)]
    after_cuts = [after for before, after in itertools.pairwise(sizes) if after < before]
    assert 2 <= len(summary_calls(provider)) <= 6
    assert max(after_cuts) < 12_000


def test_a_provider_that_always_reports_overflow_gets_few_retries_and_each_is_smaller(provider):
    talk = Talk.start(provider, session={"summariser": Forgetful()})
    talk.chat(2, words=600)
    provider.respond = lambda call: Fail(400, openai_error("Too long.", code="context_length_exceeded"))
    with pytest.raises(httpx2.HTTPStatusError):
        talk.chat(1, words=600)
    sizes = [call.input_tokens for call in provider.calls[2:]]
    assert len(sizes) <= 4
    assert sizes == sorted(set(sizes), reverse=True)


@pytest.mark.parametrize("api", APIS)
def test_the_context_is_the_last_calls_size_while_the_bill_adds_up_every_call(provider, api):
    rounds = itertools.count()
    provider.respond = lambda call: Say(calls=[("read", {})]) if next(rounds) < 5 else "Done."
    talk = Talk.start(provider, api, window=40_000)
    talk.say(prose(15_000))
    status = talk.session.status()
    assert sum(call.cache_read_tokens for call in provider.calls) > 40_000
    assert (status.context_tokens, status.compactions) == (pytest.approx(provider.calls[-1].input_tokens, rel=0.02), 0)
    assert status.cache_hit_rate > 0.7


@pytest.mark.parametrize("language", ["english", "japanese", "chinese", "korean"])
def test_no_script_overflows_the_window(provider, language):
    text = (Path(__file__).parents[2] / "samples" / f"{language}.txt").read_text(encoding="utf-8")
    talk = Talk.start(provider, window=6_000, session={"summariser": Forgetful()})
    while talk.session.status().compactions < 2:
        talk.say(f"{len(talk.history)} {text}")
    assert {call.status for call in provider.calls} == {200}
    assert max(call.input_tokens for call in provider.calls) > 4_500


def test_instructions_tools_and_the_reply_count_towards_the_trigger(provider):
    tools = [{"name": "manual", "description": prose(3_500), "input_schema": {"type": "object"}}]
    talk = Talk.start(provider, MESSAGES, window=10_000, tools=tools, system=prose(1_000), max_tokens=1_000)
    talk.chat(40, words=200)
    assert {call.status for call in provider.calls} == {200}
    assert max(call.input_tokens for call in turn_calls(provider)) <= 9_000
