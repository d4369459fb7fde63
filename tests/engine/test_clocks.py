"""What was set off while the clock was ahead holds nothing back once it has been put right."""

import pytest

import onward
from tests.engine.memory.noting import noting, owned, start, wants_notes
from tests.fake import Fail, FakeProvider
from tests.support import SUMMARY, Clock, Talk, answer, settings, summarising, summary_calls

DAY = 86_400
YEAR = 365 * DAY


@pytest.fixture
def clock():
    ahead = Clock()
    ahead.now += YEAR
    return ahead


def test_summaries_resume(provider, clock):
    provider.respond = summarising(Fail.billing())
    talk = Talk.start(provider, window=6_000, session={"clock": clock})
    talk.chat(35, words=200)
    assert talk.session.status().degraded and len(summary_calls(provider)) == 1

    provider.respond, clock.now = answer, clock.now - YEAR
    talk.chat(2)

    status = talk.session.status()
    assert (status.degraded, SUMMARY in status.checkpoint) == ("", True)


def test_flushes_resume(provider, clock, tmp_path):
    talk = start(provider, tmp_path, session={"clock": clock})
    talk.say("FACT otter")
    talk.chat(8, words=200)
    talk.session.compact(model_free=True)
    provider.respond = lambda call: Fail.billing() if wants_notes(call) else noting(call)
    talk.chat(2)
    assert talk.session.status().flush_failure

    provider.respond, clock.now = noting, clock.now - YEAR
    talk.chat(1)

    assert owned(tmp_path) == ["otter"]


def test_a_model_that_failed_is_asked_first_again(provider, clock):
    with FakeProvider(respond=lambda call: Fail.billing()) as cheap:
        config = settings(provider, contextTokens=6_000, compaction={"model": "cheap/small"})
        config["models"]["providers"]["cheap"] = {"baseUrl": f"{cheap.url}/v1"}
        talk = Talk(provider, onward.Session(config=config, store=":memory:", clock=clock))
        talk.chat(40, words=200)
        assert (len(cheap.calls), len(summary_calls(provider)) > 1) == (1, True)

        cheap.respond, clock.now = answer, clock.now - YEAR
        talk.chat(25, words=200)

    assert talk.session.status().summary_model == "cheap/small"


@pytest.mark.parametrize("began_ahead", [True, False])
@pytest.mark.parametrize("reset", [{"mode": "daily"}, {"idleMinutes": 30}], ids=["daily", "idle"])
def test_timed_resets_resume(provider, reset, began_ahead):
    clock, sizes = Clock(), []
    today = clock.now
    config = settings(provider) | {"session": {"reset": reset}}
    talk = Talk(provider, onward.Session(config=config, store=":memory:", clock=clock))
    if not began_ahead:
        talk.chat(1)
    for clock.now in (today + YEAR, today, today + DAY, today + DAY, today + 2 * DAY):
        talk.chat(1)
        sizes.append(len(talk.sent["messages"]) - 1)

    assert sizes == [1, 3, 1, 3, 1]
