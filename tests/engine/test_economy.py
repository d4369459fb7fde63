"""The economy strategy, `/usage` and `onward replay`."""

import json
import socket

import pytest

from onward import Session
from tests.cli.test_cli import EXAMPLE, onward, written
from tests.fake import Say
from tests.support import (
    CHAT,
    MESSAGES,
    MODELS,
    Clock,
    Talk,
    answer,
    prose,
    settings,
    summary_calls,
    text_of,
    turn_calls,
)

ECONOMY = {"compaction": {"strategy": "economy"}}


def work(talk, turns):
    for _ in range(turns):
        talk.say(f"READ part {len(talk.history)}")


def spent(talk):
    status = talk.session.status()
    return status.conversation_usd + status.housekeeping_usd


def test_economy_sends_a_short_session_as_it_is_and_halves_the_bill_of_a_long_one(provider):
    talks = [Talk.start(provider, MESSAGES, window=200_000, agent=agent, result_words=900) for agent in ({}, ECONOMY)]
    for talk in talks:
        provider.expire_cache()
        work(talk, 24)
        assert talk.sent["messages"] == talk.history[:-1]
        work(talk, 110)

    assert spent(talks[1]) < spent(talks[0]) / 2
    assert all(f"] READ part {4 * turn}" in text_of(talks[1].sent) for turn in range(100))
    assert "- Saved: about $" in talks[1].session.command("/usage")


def test_economy_cuts_later_where_reading_the_cache_is_cheaper(provider):
    def peak(read):
        model = {"id": MODELS[MESSAGES], "cost": {"input": 5, "output": 25, "cacheRead": read, "cacheWrite": 6.25}}
        talk = Talk(
            provider, Session(config=settings(provider, MESSAGES, [model], **ECONOMY), store=":memory:"), MESSAGES
        )
        talk.result_words, first = 600, len(provider.calls)
        work(talk, 110)
        return max(call.input_tokens for call in provider.calls[first + 60 :])

    assert peak(0.05) > 1.5 * peak(0.5)


@pytest.mark.parametrize("is_read", [False, True])
def test_economy_leaves_a_document_alone_while_it_is_discussed(provider, is_read):
    talk = Talk.start(provider, MESSAGES, agent=ECONOMY, result_words=25_000)
    talk.chat(50, 5)
    talk.say("READ the contract" if is_read else f"Contract: {prose(25_000)}")
    document = talk.history[-2]["content"][0]["content"] if is_read else talk.history[-2]["content"]
    for number in range(12):
        talk.say(f"And the quiet trip north in part {number}? {prose(300)}")
    assert document in provider.calls[-1].text

    for number in range(12):
        talk.say(f"Something different: question {number} concerning gardening.")
    assert talk.session.status().compactions == 1


def test_a_summary_that_is_ready_is_used_when_the_cache_has_expired(provider):
    clock = Clock()
    talk = Talk.start(provider, MESSAGES, window=30_000, session={"clock": clock})
    while not summary_calls(provider):
        talk.chat(1, 400)
    talk.chat(1, 5)
    assert talk.session.status().compactions == 0

    clock.now += 400
    talk.chat(1, 5)
    assert talk.session.status().compactions == 1


def test_usage_names_each_cause_of_a_cache_miss(provider):
    clock = Clock()
    talk = Talk.start(provider, MESSAGES, session={"clock": clock})
    talk.say(prose(500))
    talk.say(prose(9_000, 1))
    talk.chat(2)
    assert "missed" not in talk.session.command("/usage")

    clock.now += 400
    provider.expire_cache()
    talk.chat(1)
    talk.options["system"] = "Be brief."
    talk.chat(1)
    talk.history[2] = {"role": "user", "content": prose(9_000, 2)}
    talk.chat(2, 3_000)
    talk.session.compact()
    talk.chat(1)

    causes = [
        line.partition(": ")[2] for line in talk.session.command("/usage").splitlines() if "missed on 1 call" in line
    ]
    assert causes == [
        "the cache had expired",
        "the instructions, tools or thinking settings had changed",
        "an earlier message had been edited",
        "Onward had cut or pruned the context",
    ]


@pytest.mark.parametrize(("model", "is_dearer"), [("claude-sonnet-4-6", True), ("gpt-4o-mini", False)])
def test_usage_says_when_the_summary_model_costs_more_than_the_warm_cache(provider, model, is_dearer):
    config = settings(provider, MESSAGES, compaction={"model": f"other/{model}"})
    config["models"]["providers"] |= {
        "other": settings(provider, MESSAGES if is_dearer else CHAT, [model])["models"]["providers"]["fake"]
    }
    talk = Talk(provider, Session(config=config, store=":memory:"), MESSAGES)
    talk.chat(12, 1_000)
    talk.session.compact()

    assert ("on its warm cache would have cost" in talk.session.command("/usage")) == is_dearer


@pytest.fixture
def logged(provider, tmp_path):
    """A pi log of a real exchange with the test provider, which bills by rules that the simulator does not share."""
    clock, lines = Clock(), [{"type": "session", "version": 3}]
    provider.respond = lambda call: (
        Say(calls=[("read", {"path": "src/app/main.py"})]) if call.last_text.startswith("READ") else answer(call)
    )
    talk = Talk.start(provider, MESSAGES, agent={"contextPruning": {"mode": "off"}}, result_words=700)
    for turn in range(60):
        clock.now += 600 if turn == 40 else 20
        if turn == 40:
            provider.expire_cache()
        work(talk, 1)
        asked, calling, result, reply = talk.history[-4:]
        call = calling["content"][0]
        contents = [
            [{"type": "toolCall", "id": call["id"], "name": "read", "arguments": call["input"]}],
            reply["content"],
        ]
        first, second = (
            {"role": "assistant", "model": talk.model, "content": content, "timestamp": clock.now * 1000}
            | {
                "usage": {
                    "input": each.input_tokens - each.cache_read_tokens - each.cache_write_tokens,
                    "cacheRead": each.cache_read_tokens,
                    "cacheWrite": each.cache_write_tokens,
                    "output": 20,
                }
            }
            for content, each in zip(contents, turn_calls(provider)[-2:], strict=True)
        )
        output = {"role": "toolResult", "toolCallId": call["id"], "content": result["content"][0]["content"]}
        lines += [{"type": "message", "message": message} for message in (asked, first, output, second)]
    (path := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return path


def test_replay_agrees_with_a_provider_and_compares_the_strategies(logged):
    figures = json.loads(onward("replay", logged, "--json").stdout)

    billed, simulated = figures["check"]["billed"], figures["check"]["simulated"]
    shares = [side["cacheWriteTokens"] / side["inputTokens"] for side in (billed, simulated)]
    assert shares[1] == pytest.approx(shares[0], rel=0.1)
    uncut, _, economy = figures["strategies"]
    assert economy["conversationUsd"] + economy["housekeepingUsd"] < uncut["conversationUsd"]
    assert (economy["userMessagesKept"], economy["pathsMissing"]) == ({"count": 60, "of": 60}, {"count": 0, "of": 59})
    assert (economy["cuts"] > 0, economy["waits"], len(economy["series"])) == (True, 0, 120)
    assert [(cycle["model"].partition("/")[2], cycle["route"]) for cycle in figures["cycles"]].count(
        ("claude-haiku-4-5", "cold")
    ) == 2


def test_replay_runs_a_configuration_without_touching_its_server_or_workspace(tmp_path, home):
    (folder := tmp_path / "assistant").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as server:
        local = {
            "baseUrl": f"http://127.0.0.1:{server.getsockname()[1]}",
            "models": [{"id": "small", "cost": {"input": 1, "output": 2}}],
        }
        agent = {
            "workspace": str(folder),
            "compaction": {"model": "local/small", "memoryFlush": {"resetAfterFlush": True}},
        }
        written(
            config := tmp_path / "own.json", {"models": {"providers": {"local": local}}, "agents": {"defaults": agent}}
        )

        result = onward("replay", EXAMPLE, "--window", "4000", "--config", config)

        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert all(
        text in result.stdout
        for text in ("Costs are simulated", "held fixed", "your configuration", "local/small", "█")
    )
    assert (list(folder.iterdir()), home.exists()) == ([], False)


def test_replay_refuses_what_it_cannot_price_or_play(tmp_path):
    written(lone := tmp_path / "lone.json", [{"role": "user", "content": "Hello"}])
    written(config := tmp_path / "own.json", {"models": {"providers": {"local": {"baseUrl": "http://127.0.0.1:1"}}}})

    assert "no call to replay" in onward("replay", lone).stderr
    assert "No price is known" in onward("replay", EXAMPLE, "--model", "local/x", "--config", config).stderr


def test_usage_does_not_call_a_loss_a_saving(provider):
    talks = [Talk.start(provider, MESSAGES), Talk.start(provider, MESSAGES)]
    for talk in talks:
        provider.expire_cache()
        talk.chat(10, 1_000)
        talk.say(prose(30_000))
        if talk is talks[1]:
            talk.session.compact()
        talk.chat(30, 5)

    assert f"Not yet paid back: about ${spent(talks[1]) - spent(talks[0]):.1f}" in talks[1].session.command("/usage")
