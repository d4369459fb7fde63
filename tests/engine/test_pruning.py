import json
import re

import pytest

from tests.fake import Say
from tests.support import APIS, Clock, Talk, history_of, prose, text_of, turn_calls


def reading(provider, api="openai-completions", turns=12, pruning=None, **session):
    clock = Clock()
    agent = {"contextPruning": pruning or {}}
    talk = Talk.start(provider, api, window=30_000, agent=agent, session={"clock": clock, **session}, result_words=900)
    for _ in range(turns):
        talk.say("READ the next one")
    return talk, clock


def stubs(talk):
    return re.findall(
        r"\[Output of read was removed to save space: about [\d,]+ tokens\. The original is (m\d+)\.\]",
        text_of(talk.sent),
    )


@pytest.mark.parametrize("api", APIS)
def test_old_results_go_once_the_cache_has_expired_and_stay_gone_in_the_same_bytes(provider, api):
    talk, clock = reading(provider, api, store=None)
    clock.now += 299
    talk.say("Still there?")
    assert stubs(talk) == []

    clock.now += 301
    talk.say("Back again.")
    pruned, history = history_of(talk.sent), talk.history
    assert len(stubs(talk)) == 11
    assert talk.session.expand(stubs(talk)[0]) == history[2]

    talk.session.close()
    talk, _ = reading(provider, api, turns=0, store=None)
    talk.history = history
    talk.say("And again.")
    assert json.dumps(history_of(talk.sent)[: len(pruned)]) == json.dumps(pruned)


@pytest.mark.parametrize(
    ("pruning", "turns"),
    [
        ({"mode": "off"}, 12),
        ({"tools": {"deny": ["RE*"]}}, 12),
        ({"tools": {"allow": ["exec"]}}, 12),
        ({"ttl": "2h"}, 12),
        ({}, 5),
    ],
)
def test_nothing_is_pruned_when_off_exempt_fresh_or_small(provider, pruning, turns):
    talk, clock = reading(provider, turns=turns, pruning=pruning)
    clock.now += 3_600
    talk.say("Back again.")
    assert history_of(talk.sent) == talk.history[:-1]


def test_a_cache_marked_for_an_hour_is_not_taken_for_expired_after_five_minutes(provider):
    talk, clock = reading(provider, "anthropic-messages")
    talk.options["cache_control"] = {"type": "ephemeral", "ttl": "1h"}
    talk.say("Marked.")
    clock.now += 1_000
    talk.say("Back again.")
    assert stubs(talk) == []


def test_pruning_by_size_works_in_a_few_large_batches(provider):
    talk, _ = reading(provider, turns=50, pruning={"mode": "size"})
    batches = {call.text.count("was removed") for call in turn_calls(provider)}
    assert 3 <= len(batches) <= 7
    assert talk.session.status().compactions == 0


def test_long_arguments_are_shortened_and_keep_their_keys(provider):
    talk, clock = reading(provider, turns=0)
    talk.result_words, talk.options = 3, {"max_completion_tokens": 2_000}
    write = Say(calls=[("read", {"path": "a.txt", "content": prose(1_000)})])
    provider.respond = lambda call: write if call.last_text == "Write" else "Done."
    for _ in range(10):
        talk.say("Write")
    clock.now += 301
    talk.say("Back again.")
    arguments = json.loads(history_of(talk.sent)[1]["tool_calls"][0]["function"]["arguments"])
    assert arguments["path"] == "a.txt"
    assert re.fullmatch(r".{10,200} characters omitted, see m2 .{10,100}", arguments["content"])


def test_an_undone_prune_is_not_repeated(provider):
    talk, _ = reading(provider, turns=16, pruning={"mode": "size"})
    assert stubs(talk)
    assert talk.session.undo() == "pruning"
    talk.say("Again.")
    assert stubs(talk) == []


def test_a_policy_of_ones_own_decides(provider):
    class KeepOnlyTheLast:
        def is_due(self, pressure):
            return True

        def select(self, candidates, pressure):
            return [each for each in candidates if each.tool == "read" and each.age_rounds > 0]

    talk = Talk.start(provider, session={"pruning": KeepOnlyTheLast()}, result_words=900)
    for _ in range(3):
        talk.say("READ")
    assert stubs(talk) == ["m3", "m7"]
