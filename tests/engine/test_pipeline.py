"""Budgets, background work, overflow and failure, through Session."""

import base64
import io
import random
import threading

import httpx2
import pypdf
import pytest

import onward
from tests.fake import Fail, FakeProvider, Say
from tests.support import (
    APIS,
    BOUND_MODEL,
    CHAT,
    MESSAGES,
    SUMMARY,
    SYSTEM,
    Clock,
    Forgetful,
    Talk,
    answer,
    is_summary,
    picture,
    prose,
    settings,
    summarising,
    summary_calls,
    text_of,
    turn_calls,
)


def until_compacted(talk, words=60):
    done = talk.session.status().compactions
    for _ in range(400):
        talk.chat(1, words)
        if talk.session.status().compactions > done:
            return
    pytest.fail("No compaction happened.")


@pytest.mark.parametrize("api", APIS)
def test_a_request_that_needs_no_rewrite_is_returned_itself(provider, api):
    talk = Talk.start(provider, api)
    talk.say("READ the log")
    talk.history.append({"role": "user", "content": "More.", "x-unknown": {"kept": True}})
    request = talk.request()
    assert talk.session.prepare(request) is request


@pytest.mark.parametrize("api", APIS)
def test_ten_windows_pass_with_no_failed_turn_and_the_instructions_intact(provider, api):
    talk = Talk.start(provider, api, window=5_000, result_words=400)
    for turn in range(100):
        talk.say(f"READ part {turn}. {prose(60)}")
    assert {call.status for call in provider.calls} == {200}
    assert all(SYSTEM in call.text for call in turn_calls(provider))
    status = talk.session.status()
    assert (status.degraded, status.warnings) == ("", ())
    assert 10 <= status.compactions <= 40


def test_no_turn_waits_for_a_summary_and_what_arrives_meanwhile_is_kept(provider):
    started, release = threading.Event(), threading.Event()

    def slow(call):
        started.set()
        assert release.wait(20)
        return SUMMARY

    provider.respond = summarising(slow)
    talk = Talk.start(provider, window=12_000, pauses=False)
    while not talk.session.status().preparing:
        talk.chat(1)
    assert started.wait(20)
    meanwhile = [f"Meanwhile {turn}: {prose(55)}" for turn in range(8)]
    for text in meanwhile:
        talk.say(text)
    assert talk.session.status().preparing
    release.set()
    talk.session.wait()
    assert talk.session.status().compactions == 0, "the summary is held until it is needed"

    until_compacted(talk)
    assert len(summary_calls(provider)) == 1
    assert all({"role": "user", "content": text} in talk.sent["messages"] for text in meanwhile)


def test_a_held_summary_and_the_prefix_survive_a_restart(provider, home):
    talk = Talk.start(provider, window=6_000, session={"store": None})
    until_compacted(talk)
    while len(summary_calls(provider)) < 2:
        talk.chat(1)
    before, history = talk.sent["messages"], talk.history
    talk.session.close()

    talk = Talk.start(provider, window=6_000, session={"store": None})
    talk.history = history
    talk.chat(1)
    assert talk.sent["messages"][: len(before)] == before
    until_compacted(talk)
    assert len(summary_calls(provider)) == 2
    assert [path.stat().st_mode & 0o077 for path in (home, *home.iterdir())] == [0] * 4


def test_the_size_is_anchored_on_reported_usage(provider):
    provider.token_factor = 1.9
    talk = Talk.start(provider, window=10_000)
    talk.chat(120)
    assert {call.status for call in provider.calls} == {200}
    assert talk.session.status().context_tokens == pytest.approx(turn_calls(provider)[-1].input_tokens, rel=0.03)


def test_an_image_counts_as_media_and_not_as_its_text():
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": picture(560, 280)}}
    with onward.Session(store=":memory:") as session:
        session.prepare({"model": "claude-opus-4-6", "messages": [{"role": "user", "content": [image]}]})
        assert session.status().context_tokens == pytest.approx(20 * 10, abs=10)


@pytest.mark.parametrize("api", APIS)
def test_an_overflow_teaches_the_real_window_and_is_retried(provider, api):
    talk = Talk.start(provider, api)
    provider.window = 5_000
    talk.chat(200)
    overflows = [call for call in turn_calls(provider) if call.status != 200]
    assert 1 <= len(overflows) <= 2
    assert SUMMARY in text_of(talk.sent)


@pytest.mark.parametrize("api", APIS)
def test_joining_a_conversation_of_many_windows(provider, api):
    talk = Talk.start(provider, api)
    for turn in range(300):
        talk.history += [{"role": "user", "content": prose(60, turn)}, {"role": "assistant", "content": "Yes."}]
    provider.window = 5_000
    talk.say("Where were we?")
    assert SUMMARY in text_of(talk.sent)


def test_a_request_above_the_per_minute_limit_is_shrunk(provider):
    talk = Talk.start(provider)
    provider.tokens_per_minute = 5_000
    talk.chat(120)
    assert [call.status for call in turn_calls(provider) if call.status != 200] == [429]


def test_a_body_over_the_size_limit_loses_its_oldest_images(provider):
    provider.max_body_bytes = 400_000
    talk = Talk.start(provider, MESSAGES)
    for seed in range(12):
        source = {"type": "base64", "media_type": "image/png", "data": picture(130, 130, seed)}
        talk.say([{"type": "image", "source": source}, {"type": "text", "text": f"Photo {seed}"}])
    sent = text_of(talk.sent)
    assert source["data"] in sent
    assert "An attachment (image) was removed" in sent
    assert all(f"Photo {seed}" in sent for seed in range(12))
    assert talk.session.expand("m1") == talk.history[0]


@pytest.mark.parametrize("fault", [Fail.billing(), Fail.throttled(), Fail.outage()])
def test_other_errors_cause_no_compaction(provider, fault):
    talk = Talk.start(provider)
    talk.chat(30)
    provider.respond = lambda call: fault
    with pytest.raises(httpx2.HTTPStatusError):
        talk.chat(1)
    assert (len(provider.calls), talk.session.status().compactions) == (31, 0)


def test_a_request_that_cannot_shrink_is_not_retried(provider):
    overflow = {"error": {"message": "Your input exceeds the context window.", "code": "context_length_exceeded"}}
    provider.respond = lambda call: Fail(400, overflow)
    talk = Talk.start(provider)
    with pytest.raises(httpx2.HTTPStatusError):
        talk.say("Hello")
    assert len(provider.calls) == 1


def test_the_output_cap_is_lowered_where_it_counts_against_the_window():
    with FakeProvider(8_000, server="vllm", respond=answer) as provider:
        session = onward.Session(config=settings(provider, models=["local"]), store=":memory:")
        talk = Talk(provider, session, model="local", max_completion_tokens=7_000)
        talk.chat(100)
    assert {call.status for call in provider.calls} == {200}
    assert talk.sent["max_completion_tokens"] < 7_000


@pytest.mark.parametrize("server", ["llama.cpp", "vllm", "lmstudio", "ollama"])
def test_a_local_servers_window_is_discovered_and_a_setting_cannot_raise_it(server):
    with FakeProvider(4_096, server=server, respond=answer) as provider:
        config = settings(provider, models=[{"id": "local", "contextWindow": 100_000}], contextTokens=50_000)
        talk = Talk(provider, onward.Session(config=config, store=":memory:"), model="local")
        talk.chat(100)
    assert talk.session.status().window_tokens == 4_096
    assert {(call.status, call.truncated) for call in provider.calls} == {(200, False)}


def test_context_tokens_lowers_the_window_but_refuses_nothing(provider):
    talk = Talk.start(provider, agent={"contextTokens": 4_000})
    talk.chat(100)
    assert max(call.input_tokens for call in turn_calls(provider)) < 4_000
    talk.say(prose(9_000))
    assert turn_calls(provider)[-1].input_tokens > 9_000


def test_a_large_window_is_cut_by_200k_unless_a_document_is_being_discussed(provider):
    talk = Talk.start(provider, window=1_000_000, session={"summariser": Forgetful()})
    document = f"Ferrymaster's almanac. {prose(250_000)}"
    talk.say(document)
    for _ in range(12):
        talk.say("What else does the almanac say?")
    assert talk.session.status().compactions == 0
    for _ in range(4):
        talk.say("Something different: recommend gardening magazines.")
    assert talk.session.status().context_tokens < 100_000


def test_what_cannot_fit_is_named_with_its_excess_and_nothing_is_paid_or_lost(provider):
    talk = Talk.start(provider, window=4_000)
    talk.chat(5)
    with pytest.raises(onward.ContextTooLargeError, match="user message m11") as caught:
        talk.say(prose(6_000))
    assert caught.value.excess == pytest.approx(2_300, rel=0.15)
    assert summary_calls(provider) == []
    assert talk.session.expand("m11") == talk.history.pop()
    talk.say("Never mind.")

    talk.options["tools"] = [{"type": "function", "function": {"name": "big", "description": prose(5_000)}}]
    with pytest.raises(onward.ContextTooLargeError, match="tool definitions"):
        talk.say("Hello")


@pytest.mark.parametrize("api", APIS)
def test_a_result_larger_than_the_window_becomes_an_excerpt_with_a_handle(provider, api):
    talk = Talk.start(provider, api, window=4_000, result_words=20_000)
    talk.say("READ it all")
    assert "Output 2: " in provider.calls[-1].text
    assert "The original is m3" in provider.calls[-1].text
    assert talk.session.expand("m3") == talk.history[2]


def test_a_switch_to_a_smaller_model_rewrites_the_checkpoint(provider):
    provider.windows = {"small": 3_000}
    config = settings(provider, models=["gpt-4.1", {"id": "small", "contextWindow": 3_000}], contextTokens=30_000)
    talk = Talk(provider, onward.Session(config=config, store=":memory:"))
    until_compacted(talk, words=300)
    talk.model = "small"
    talk.chat(3)
    assert {call.status for call in provider.calls} == {200}
    assert talk.session.status().degraded == ""


BAD_SUMMARIES = {
    "empty": Say(""),
    "cut off": Say("They discussed the", stop="length"),
    "refused": Say("No.", stop="refusal"),
    "refused in words": "I'm sorry, but I can't help with that.",
    "only thinking": Say("", thinking="Let me think."),
    "unclosed thinking": "<think>The user wants",
    "empty tags": "<summary> </summary><rules>Be kind.</rules>",
    "a tool call": Say(calls=[("read", {})]),
    "oversized": lambda call: prose(3_000),
    "dropped": Say("They", drop_stream=True),
    "billing": Fail.billing(),
    "not a reply": Fail(200, "<html>Gateway</html>"),
}


@pytest.mark.parametrize("bad", BAD_SUMMARIES.values(), ids=BAD_SUMMARIES)
def test_a_bad_summary_is_never_committed(provider, bad):
    provider.respond = summarising(bad)
    talk = Talk.start(provider, window=10_000)
    talk.chat(30)
    with pytest.raises(onward.SummaryError, match=r"conversation is unchanged\. fake/gpt-4\.1: "):
        talk.session.compact()
    assert talk.view() == talk.history
    assert "fake/gpt-4.1" in talk.session.status().failure


def test_a_failing_summariser_backs_off_degrades_and_heals_from_the_originals(provider, caplog):
    clock = Clock()
    provider.respond = summarising(Fail.billing())
    talk = Talk.start(provider, window=5_000, session={"clock": clock}, result_words=20)
    talk.say("READ")
    talk.history[2]["content"] = "The lighthouse is painted green."
    talk.chat(120)
    status = talk.session.status()
    assert status.compactions > 1
    assert "billing" in status.degraded
    assert "No model summarised" in text_of(talk.sent)
    assert "cut without a summary" in caplog.text
    assert len(summary_calls(provider)) == 1

    provider.respond = answer
    clock.now += 600
    talk.chat(2)
    assert (talk.session.status().degraded, talk.session.status().failure) == ("", "")
    assert SUMMARY in text_of(talk.sent)
    assert any("painted green" in call.text for call in summary_calls(provider)[1:])


def test_a_summariser_that_hangs_is_timed_out_by_name(provider):
    release = threading.Event()
    provider.respond = summarising(lambda call: str(release.wait(20)))
    talk = Talk.start(provider, agent={"compaction": {"timeoutSeconds": 0.2}})
    talk.chat(20)
    with pytest.raises(onward.SummaryError, match="timeoutSeconds"):
        talk.session.compact()
    release.set()


def test_with_no_settings_and_no_key_the_conversation_still_goes_on(provider, caplog):
    provider.window = 5_000
    talk = Talk(provider, onward.Session(), MESSAGES)
    talk.chat(100)
    assert "client=" in talk.session.status().degraded
    assert "client=" in caplog.text


def test_disabling_compaction_stops_only_what_is_automatic(provider):
    talk = Talk.start(provider, window=4_000, agent={"compaction": {"enabled": False}})
    with pytest.raises(onward.ContextTooLargeError, match="Automatic compaction is off"):
        talk.chat(100)
    assert summary_calls(provider) == []
    assert talk.session.compact().compacted
    assert not talk.step()


def test_a_checkpoint_applies_only_where_all_that_its_summariser_saw_is_present(provider):
    talk = Talk.start(provider, CHAT)
    talk.chat(40)
    report = talk.session.compact()
    assert (report.route, report.messages_kept > 2) == ("warm", True)
    talk.history.pop()
    assert SUMMARY in text_of(talk.view()), "the last reply was not seen, so it may be regenerated"
    talk.history[-1] = {"role": "user", "content": "Something else."}
    assert talk.view() == talk.history


def test_thinking_that_the_provider_refuses_is_stripped_for_good():
    with FakeProvider(respond=lambda call: Say("Yes.", thinking="Hm.")) as provider:
        talk = Talk.start(provider, MESSAGES, model=BOUND_MODEL, thinking={"type": "adaptive"})
        talk.chat(3)
        talk.options["system"] = "Another system prompt."
        talk.chat(3)
    assert len(provider.rejected) == 1
    assert provider.calls[-1].text.count("Hm.") == 2


def test_a_reply_under_way_during_a_compaction_does_not_break_its_thinking(provider):
    provider.respond = lambda call: answer(call) if is_summary(call) else Say("Yes.", thinking="Hm.")
    talk = Talk.start(provider, MESSAGES, model=BOUND_MODEL, thinking={"type": "adaptive"})
    talk.chat(20)
    talk.history.append({"role": "user", "content": "And now?"})
    reply = talk._post(talk.session.prepare(talk.request())).json()
    assert talk.session.compact().compacted
    talk.session.record(reply)
    talk.take(reply)
    talk.chat(2)
    assert provider.calls[-1].text.count("Hm.") == 1


def test_one_inflated_usage_report_does_not_block_the_session(provider):
    talk = Talk.start(provider, window=200_000)
    provider.token_factor = 2_000
    talk.chat(1, words=20)
    provider.token_factor = 1
    talk.chat(2, words=2_000)
    assert talk.session.status().context_tokens < 6_000


def test_text_over_a_stated_byte_limit_is_compacted(provider):
    too_large = Fail(413, {"error": {"message": "Request body too large, limit: 50000 bytes"}})
    provider.respond = lambda call: too_large if len(call.raw) > 50_000 else answer(call)
    talk = Talk.start(provider)
    talk.chat(100, words=200)
    assert [call.status for call in turn_calls(provider)].count(413) == 1


def test_a_manual_compaction_uses_the_summary_that_is_already_held(provider):
    talk = Talk.start(provider, window=10_000)
    while not summary_calls(provider):
        talk.chat(1)
    assert (talk.session.compact().compacted, len(summary_calls(provider))) == (True, 1)


@pytest.mark.parametrize("usual_words", [20, 500])
def test_ollama_never_truncates_though_its_tokenizer_counts_far_more(usual_words):
    with FakeProvider(4_096, server="ollama", respond=answer, token_factor=1.5) as provider:
        session = onward.Session(config=settings(provider, models=["local"]), store=":memory:")
        talk = Talk(provider, session, model="local")
        for _ in range(6):
            talk.chat(5, words=usual_words)
            talk.chat(1, words=1_200)
    assert [call.input_tokens for call in provider.calls if call.truncated] == []


def test_a_pdf_counts_by_its_pages_and_not_as_its_text():
    writer, file = pypdf.PdfWriter(), io.BytesIO()
    for _ in range(3):
        writer.add_blank_page(600, 800)
    writer.add_attachment("filler", random.Random(0).randbytes(300_000))
    writer.write(file)
    source = {"type": "base64", "media_type": "application/pdf", "data": base64.b64encode(file.getvalue()).decode()}
    message = {"role": "user", "content": [{"type": "document", "source": source}]}
    with onward.Session(store=":memory:") as session:
        session.prepare({"model": "claude-opus-4-6", "messages": [message]})
        assert session.status().context_tokens == pytest.approx(3 * 2_500, abs=20)
