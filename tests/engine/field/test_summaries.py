"""Ways in which a summary goes wrong: its text, its size, and the model that is asked for it."""

import itertools
import re
import threading

import pytest

import onward
from tests.engine.test_pipeline import until_compacted
from tests.fake import Fail, Say
from tests.fake.errors import openai_error
from tests.gateway.chatting import Chat
from tests.summary.test_summaries import with_small_summariser
from tests.support import (
    APIS,
    CHAT,
    MODELS,
    RESPONSES,
    SUMMARY,
    Clock,
    Talk,
    answer,
    is_summary,
    prose,
    settings,
    summarising,
    summary_calls,
    text_of,
)

HEADINGS = ("Decisions", "Open tasks", "Constraints", "Pending asks", "Identifiers")
COLD = {"compaction": {"thinkingLevel": "off"}}


def cap_of(call):
    return next(
        call.body[key] for key in ("max_tokens", "max_completion_tokens", "max_output_tokens") if key in call.body
    )


def obedient(call):
    """Write as many words as were asked for."""
    return prose(int(re.search(r"at most (\d+) words", call.last_text)[1]))


def with_chain(provider, first, *, window=6_000, **session):
    chain = {"model": {"primary": f"fake/{first['id']}", "fallbacks": ["fake/spare"]}}
    config = settings(provider, models=[{"id": "gpt-4.1", "contextWindow": window}, first, "spare"], compaction=chain)
    return Talk(provider, onward.Session(config=config, store=":memory:", **session))


def test_with_no_way_to_reach_a_summariser_nothing_is_committed_and_the_cause_is_given(provider):
    talk = Talk(provider, onward.Session(store=":memory:"))
    talk.chat(30)
    with pytest.raises(onward.SummaryError, match="client="):
        talk.session.compact()
    assert talk.view() == talk.history


NOT_SUMMARIES = {
    "throttled": Fail.throttled(0),
    "server error": Fail(500, openai_error("Something broke.", "server_error"), {"retry-after": "0"}),
    "an error with status 200": Fail(200, {"error": "Model unloaded."}),
    "empty headings": "\n\n".join(f"## {heading}\nNone." for heading in HEADINGS),
    "empty labels": "\n".join(f"- **{heading}:** (none)" for heading in HEADINGS),
    "thinking that the template opened": "The user wants a summary, so I should\n</think>\n",
    "the input less a word": lambda call: call.text.rpartition(" ")[0],
}


@pytest.mark.parametrize("bad", NOT_SUMMARIES.values(), ids=NOT_SUMMARIES)
def test_what_is_not_a_summary_leaves_the_earlier_one_in_place(provider, bad):
    talk = Talk.start(provider, agent=COLD)
    talk.chat(4, words=400)
    earlier = talk.session.compact().checkpoint
    talk.chat(4, words=400)
    before = talk.view()
    provider.respond = summarising(bad)
    with pytest.raises(onward.SummaryError):
        talk.session.compact()
    assert (talk.view(), talk.session.status().checkpoint) == (before, earlier)


@pytest.mark.parametrize(
    ("written", "kept"),
    [
        ("Hm, I could write <summary>a draft</summary>.\n</think>\nRope was bought.", "Rope was bought."),
        ("<summary>The parser drops </think>\nat line ends.</summary>", "The parser drops </think>\nat line ends."),
        ("## Decisions\nBuy rope.\n## Open\nNone.", "## Decisions\nBuy rope.\n## Open\nNone."),
        ("You and Mira talked until the tide turned.", "You and Mira talked until the tide turned."),
    ],
)
@pytest.mark.parametrize("mode", ["default", "safeguard"])
def test_only_the_answer_is_kept_and_it_may_take_any_form(provider, mode, written, kept):
    provider.respond = summarising(written)
    talk = Talk.start(provider, agent={"compaction": {"mode": mode}})
    talk.chat(4, words=400)
    assert f"<onward-summary>\n{kept}\n</onward-summary>" in talk.session.compact().checkpoint


@pytest.mark.parametrize("agent", [{}, COLD], ids=["warm", "cold"])
def test_a_summary_that_overran_is_asked_for_again_with_room_to_spare_and_is_never_clipped(provider, agent):
    provider.respond = summarising(lambda call: f"{obedient(call) * 3} Never dock at night.")
    talk = Talk.start(provider, agent=agent)
    talk.chat(10, words=400)
    assert "Never dock at night.\n</onward-summary>" in talk.session.compact().checkpoint
    first, second = summary_calls(provider)
    assert cap_of(second) >= cap_of(first)


def test_reasoning_is_turned_down_and_gets_more_room_if_it_used_the_whole_allowance(provider):
    provider.respond = summarising(Say(SUMMARY, thinking=prose(5_000)))
    config = settings(provider, models=["gpt-4.1", "o4-mini"], compaction={"model": "fake/o4-mini"})
    talk = Talk(provider, onward.Session(config=config, store=":memory:"))
    talk.chat(6, words=400)
    report = talk.session.compact()
    assert (report.model, SUMMARY in report.checkpoint) == ("fake/o4-mini", True)
    assert [call.body["reasoning_effort"] for call in summary_calls(provider)] == ["low", "low"]


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("agent", [{}, COLD], ids=["warm", "cold"])
def test_no_more_is_asked_for_than_the_models_output_limit_allows(provider, tmp_path, api, agent):
    def respond(call):
        notes = int(re.search(r"at most (\d+) memory notes", call.last_text)[1])
        return f"<memory>{prose(15 * notes)}</memory><summary>{obedient(call)}</summary>"

    provider.respond = summarising(respond)
    config = settings(provider, api, [{"id": MODELS[api], "maxTokens": 400}], workspace=str(tmp_path), **agent)
    talk = Talk(provider, onward.Session(config=config, store=":memory:"), api)
    talk.chat(16, words=600)
    report = talk.session.compact()
    assert (report.route, report.calls) == ("cold" if agent else "warm", 1)
    assert cap_of(summary_calls(provider)[0]) <= 400


def test_an_output_limit_named_in_an_error_shrinks_what_is_asked_for(provider):
    refusal = Fail(400, openai_error("max_tokens is too large. This model supports at most 300 completion tokens."))
    provider.respond = summarising(lambda call: refusal if cap_of(call) > 300 else obedient(call))
    talk = Talk.start(provider, agent=COLD)
    talk.chat(16, words=600)
    assert talk.session.compact().compacted
    assert [call.status for call in summary_calls(provider)] == [400, 200]


def test_a_summary_call_that_overflows_with_status_200_is_split(provider):
    failed = {"object": "response", "status": "failed", "output": []}
    failed |= openai_error("Your input exceeds the context window of this model.", code="context_length_exceeded")
    provider.respond = summarising(lambda call: Fail(200, failed) if call.input_tokens > 4_000 else SUMMARY)
    talk = Talk.start(provider, RESPONSES, agent=COLD)
    talk.chat(16, words=400)
    assert talk.session.compact().calls > 2


def test_what_fits_the_summarisers_window_takes_one_call(provider):
    talk = Talk.start(provider, agent=COLD)
    talk.chat(8, words=6_000)
    assert talk.session.compact().calls == 1
    assert summary_calls(provider)[0].input_tokens > 40_000


def test_a_model_out_of_quota_is_passed_over_until_it_has_rested(provider):
    clock = Clock()
    provider.respond = summarising(lambda call: Fail.billing() if call.model == "spent" else SUMMARY)
    talk = with_chain(provider, {"id": "spent"}, clock=clock)
    for _ in range(3):
        until_compacted(talk, words=200)
    assert [call.model for call in summary_calls(provider)] == ["spent", "spare", "spare", "spare"]

    provider.respond, clock.now = answer, clock.now + 1_000
    until_compacted(talk, words=200)
    assert talk.session.status().summary_model == "fake/spent"


def test_a_model_whose_window_is_too_small_is_passed_over_without_a_call(provider):
    talk = with_chain(provider, {"id": "tiny", "contextWindow": 512})
    until_compacted(talk, words=200)
    assert [call.model for call in summary_calls(provider)] == ["spare"]
    assert "window of 512 tokens" in talk.session.status().warnings[0]


def test_a_long_job_that_times_out_says_so_and_resumes_from_its_finished_parts(provider):
    talk = with_small_summariser(provider, timeoutSeconds=1)
    release, arrivals, finished = threading.Event(), itertools.count(), []

    def three_then_hang(call):
        if call.model != "small":
            return Fail.billing()
        finished.append(call.text) if next(arrivals) < 3 else release.wait(20)
        return SUMMARY

    provider.respond = summarising(three_then_hang)
    with pytest.raises(onward.SummaryError, match=r"no answer within 1 s \(compaction\.timeoutSeconds\)"):
        talk.session.compact()
    release.set()
    provider.respond = answer
    assert talk.session.compact().model == "fake/small"
    assert sum(call.text in finished for call in summary_calls(provider)) == 3


def test_a_hung_summariser_holds_up_neither_its_own_session_nor_another(provider, serve):
    started, release = threading.Event(), threading.Event()

    def hang(call):
        started.set()
        release.wait(30)
        return SUMMARY

    provider.respond = summarising(hang)
    gateway = serve(settings(provider, models=[{"id": "gpt-4.1", "contextWindow": 30_000}]))
    busy, other = (
        Chat(gateway, key=gateway.token, headers={"x-session-key": key}, pauses=False) for key in ("busy", "other")
    )
    while not started.is_set():
        busy.chat(1, words=400)
    assert (busy.ask("Still there?"), other.ask("Hello?")) == ("Understood.", "Understood.")
    assert [call.status for call in summary_calls(provider)] == [None]
    release.set()


def test_a_summariser_that_never_passes_its_audit_costs_one_attempt_and_blocks_no_turn(provider):
    provider.respond = lambda call: "UNUSABLE" if "UNUSABLE" in call.last_text else answer(call)
    talk = Talk.start(provider, window=8_000, agent={"compaction": {"mode": "safeguard"}}, session={"clock": Clock()})
    talk.chat(60, words=200)
    assert "audit" in talk.session.status().degraded
    assert len(provider.calls) - 60 <= 8


def test_the_summary_is_asked_for_in_the_conversations_language_and_no_headings_are_added(provider):
    written = "Falaram do porto e das marés."
    provider.respond = lambda call: written if is_summary(call) else "Pois é."
    talk = Talk.start(provider, CHAT)
    said = [f"Dia {day}: " + "a maré subiu devagar no cais enquanto carregávamos o sal. " * 6 for day in range(20)]
    for text in said:
        talk.say(text)
    checkpoint = talk.session.compact().checkpoint
    assert "in the language and register of the conversation" in summary_calls(provider)[0].last_text
    assert f"<onward-summary>\n{written}\n</onward-summary>" in checkpoint
    assert said[0].strip() in text_of(talk.view())
