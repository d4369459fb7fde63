"""Routes, models and instructions of summary calls."""

import itertools
import threading

import pytest

import onward
from tests.fake import Fail, FakeProvider, Say
from tests.support import (
    APIS,
    CHAT,
    MESSAGES,
    RESPONSES,
    SUMMARY,
    SYSTEM,
    Clock,
    Forgetful,
    Talk,
    answer,
    history_of,
    is_audit,
    is_summary,
    prose,
    settings,
    summarising,
    summary_calls,
    text_of,
    turn_calls,
)

PROSE = "Write warm prose in the second person."


def with_small_summariser(provider, **compaction):
    provider.windows = {"small": 3_000}
    models = ["gpt-4.1", {"id": "small", "contextWindow": 3_000}]
    config = settings(provider, models=models, compaction={"model": "fake/small", **compaction})
    talk = Talk(provider, onward.Session(config=config, store=":memory:"))
    talk.chat(40, words=300)
    return talk


@pytest.mark.parametrize("api", APIS)
def test_a_warm_call_repeats_the_last_request_and_reads_its_cache(provider, api):
    talk = Talk.start(provider, api)
    talk.chat(30, words=400)
    report = talk.session.compact()
    last, warm = provider.calls[-2:]
    assert (report.route, report.calls, report.model) == ("warm", 1, f"fake/{talk.model}")
    assert history_of(warm.body)[:-2] == history_of(last.body)
    assert warm.body["tools"] == last.body["tools"]
    assert warm.cache_read_tokens > 0.97 * last.input_tokens
    assert talk.session.status().housekeeping_usd == report.cost_usd > 0


@pytest.mark.parametrize("obstacle", ["expired", "no cache", "forced tool", "thinking level", "tool call"])
def test_the_route_is_cold_when_warm_cannot_serve(provider, obstacle):
    clock = Clock()
    agent = {"compaction": {"thinkingLevel": "high"}} if obstacle == "thinking level" else {}
    options = {"no cache": {"cache_control": None}, "forced tool": {"tool_choice": {"type": "any"}}}.get(obstacle, {})
    talk = Talk.start(provider, MESSAGES, agent=agent, session={"clock": clock}, **options)
    talk.chat(30, words=400)
    clock.now += 301 * (obstacle == "expired")
    if obstacle == "tool call":
        provider.respond = summarising(lambda call: Say(calls=[("read", {})]) if "tools" in call.body else SUMMARY)
    assert talk.session.compact().route == "cold"
    cold = provider.calls[-1]
    assert (SYSTEM in cold.text, "tools" in cold.body, cold.cache_write_tokens) == (False, False, 0)
    assert cold.body.get("output_config") == ({"effort": "high"} if agent else None)


def test_warm_gives_way_once_its_thinking_has_cost_more_than_a_cold_call(provider):
    provider.respond = summarising(lambda call: Say(SUMMARY, thinking=prose(7_000) if "tools" in call.body else None))
    talk = Talk.start(provider, MESSAGES, thinking={"type": "adaptive"})
    routes = []
    for _ in range(2):
        talk.chat(30, words=400)
        routes.append(talk.session.compact().route)
    assert routes == ["warm", "cold"]


@pytest.mark.parametrize(("mode", "whole"), [("default", False), ("safeguard", True)])
def test_only_safeguard_mode_reads_long_tool_results_whole(provider, mode, whole):
    talk = Talk.start(provider, agent={"compaction": {"mode": mode, "thinkingLevel": "off"}}, result_words=3_000)
    talk.say(f"READ {prose(3_000, 1)}")
    talk.chat(3)
    assert talk.session.compact().route == ("safeguard" if whole else "cold")
    (call,) = summary_calls(provider)
    assert talk.history[0]["content"] in call.text
    assert (talk.history[2]["content"] in call.text, "see m3" in call.text) == (whole, not whole)
    assert any(map(is_audit, provider.calls)) == whole


@pytest.mark.parametrize(("verdict", "accepted"), [("REVISE", True), ("UNUSABLE", False)])
def test_safeguard_mode_corrects_once_and_refuses_what_stays_unusable(provider, verdict, accepted):
    def respond(call):
        if is_audit(call):
            return f"{verdict}\nThe berth is missing."
        return ("With the berth." if "berth is missing" in call.text else "Without.") if is_summary(call) else "Yes."

    provider.respond = respond
    talk = Talk.start(provider, agent={"compaction": {"mode": "safeguard"}})
    talk.chat(20)
    if accepted:
        assert "With the berth." in talk.session.compact().checkpoint
    else:
        with pytest.raises(onward.SummaryError, match="audit"):
            talk.session.compact()
    assert len(summary_calls(provider)) == 2


def test_chunks_run_in_parallel_read_everything_and_all_carry_the_instructions(provider):
    talk = with_small_summariser(provider, customInstructions=PROSE)
    together, arrivals = threading.Barrier(3), itertools.count()

    def meet(call):
        if next(arrivals) < 3:
            together.wait(20)
        return SUMMARY

    provider.respond = summarising(meet)
    report = talk.session.compact("Dwell on the salt.")
    calls = summary_calls(provider)
    assert (report.model, report.calls, {call.status for call in calls}) == ("fake/small", len(calls), {200})
    assert "Merge them" in calls[-1].text
    assert all(PROSE in call.text and "Dwell on the salt." in call.text and "bullet" not in call.text for call in calls)
    read = "".join(call.text for call in calls)
    assert all(message["content"] in read for message in talk.history[: report.messages_replaced])


def test_finished_chunks_are_not_paid_for_twice(provider):
    talk = with_small_summariser(provider)
    provider.respond = summarising(lambda call: Fail.billing() if "Note 40:" in call.text else SUMMARY)
    with pytest.raises(onward.SummaryError):
        talk.session.compact()
    provider.respond = answer
    assert talk.session.compact().model == "fake/small"
    answered = [call.text for call in summary_calls(provider) if call.status == 200]
    assert len(answered) == len(set(answered)) > 5


@pytest.mark.parametrize("trigger", ["threshold", "overflow", "manual"])
def test_model_and_instructions_apply_on_every_trigger(provider, trigger):
    provider.windows = {"gpt-4.1": 5_000}
    models = [{"id": "gpt-4.1"} | ({"contextWindow": 5_000} if trigger == "threshold" else {}), "cheap"]
    config = settings(provider, models=models, compaction={"model": "Thrifty", "customInstructions": PROSE})
    config["agents"]["defaults"]["models"] = {"fake/cheap": {"alias": "thrifty"}}
    talk = Talk(provider, onward.Session(config=config, store=":memory:"))
    talk.chat(30 if trigger == "manual" else 90)
    if trigger == "manual":
        talk.session.compact()
    assert {(call.model, PROSE in call.text) for call in summary_calls(provider)} == {("cheap", True)}
    assert talk.session.status().summary_model == "fake/cheap"


def test_a_file_with_only_compaction_settings_gives_opus_its_summaries_from_openai(provider, home, monkeypatch):
    home.mkdir()
    (home / "onward.json").write_text(
        f'{{agents: {{defaults: {{compaction: {{customInstructions: "{PROSE}", model: "openai/gpt-4o-mini"}}}}}}}}'
    )
    with FakeProvider(respond=answer, api_key="sk-summaries") as openai:
        monkeypatch.setenv("OPENAI_API_KEY", "sk-summaries")
        monkeypatch.setenv("OPENAI_BASE_URL", f"{openai.url}/v1")
        provider.window = 5_000
        talk = Talk(provider, onward.Session(), MESSAGES)
        talk.chat(90)
    assert summary_calls(provider) == []
    assert {(call.model, call.status, PROSE in call.text) for call in openai.calls} == {("gpt-4o-mini", 200, True)}
    assert SUMMARY in text_of(talk.sent)
    assert b"sk-summaries" not in b"".join(path.read_bytes() for path in home.glob("onward.db*"))


@pytest.mark.parametrize(
    ("model", "hint"),
    [
        ("anthropic/claude-haiku-45x", 'Did you mean "claude-haiku-4-5"'),
        ("opnai/gpt-4o-mini", 'Did you mean "openai"'),
        ("openai/gpt-4o-mini", "OPENAI_API_KEY"),
        ("haiku", "not an alias"),
        ("fake/absent", "no known model"),
    ],
)
def test_an_unusable_model_is_reported_at_once_and_the_sessions_own_is_used(provider, caplog, model, hint):
    talk = Talk.start(provider, agent={"compaction": {"model": model}})
    talk.chat(1)
    assert hint in caplog.text
    assert hint in talk.session.status().warnings[0]
    talk.chat(20)
    assert talk.session.compact().model == "fake/gpt-4.1"


def test_the_list_of_chat_models_does_not_limit_the_summary_model(provider):
    config = settings(provider, models=["gpt-4.1", "cheap"], compaction={"model": "fake/cheap"})
    config["agents"]["defaults"]["models"] = {"fake/gpt-4.1": {"alias": "chat"}}
    talk = Talk(provider, onward.Session(config=config, store=":memory:"))
    talk.chat(20)
    assert talk.session.compact().model == "fake/cheap"


def test_fallback_models_are_tried_in_order_and_the_one_that_ran_is_named(provider):
    provider.respond = summarising(lambda call: SUMMARY if call.model == "spare" else Fail.billing())
    chain = {"primary": "fake/gpt-4.1", "fallbacks": ["fake/spare"]}
    config = settings(provider, models=["gpt-4.1", "cheap", "spare"], model=chain, compaction={"model": "fake/cheap"})
    talk = Talk(provider, onward.Session(config=config, store=":memory:"))
    talk.chat(20)
    assert talk.session.compact().model == "fake/spare"
    assert [call.model for call in summary_calls(provider)] == ["cheap", "gpt-4.1", "spare"]
    assert "fake/spare wrote the summary" in talk.session.status().warnings[0]


def test_an_agent_overrides_the_defaults(provider):
    config = settings(provider, compaction={"customInstructions": "Use tables."})
    config["agents"]["list"] = [{"id": "companion", "compaction": {"customInstructions": PROSE}}]
    talk = Talk(provider, onward.Session("agent:companion:main", config=config, store=":memory:"))
    talk.chat(20)
    talk.session.compact()
    assert (PROSE in provider.calls[-1].text, "Use tables." in provider.calls[-1].text) == (True, False)


CLAUDES = ["haiku-4-5", "opus-4-6", "opus-4-8", "opus-5", "sonnet-5-5", "opus-5-5", "haiku-5-5", "fable-5-1"]
GPTS = ["gpt-4o-mini", "gpt-5-mini", "gpt-5.4-mini", "gpt-5.6-luna", "gpt-6.1-sol", "o4-mini"]


@pytest.mark.parametrize(
    ("api", "model"),
    [(MESSAGES, f"claude-{name}") for name in CLAUDES] + list(itertools.product((CHAT, RESPONSES), GPTS)),
)
def test_every_thinking_level_is_written_in_words_that_the_model_accepts(provider, api, model):
    history = [{"role": role, "content": prose(300)} for role in ("user", "assistant", "user", "assistant", "user")]
    for level in (None, "off", "minimal", "low", "medium", "high", "xhigh", "max", "adaptive"):
        config = settings(provider, api, [model], compaction={"model": f"fake/{model}", "thinkingLevel": level})
        with onward.Session(config=config, store=":memory:") as session:
            session.prepare({"model": "local", "messages": history})
            assert session.compact().calls == 1


def test_a_dry_run_forecasts_without_calling_or_changing_anything(provider):
    talk = Talk.start(provider, MESSAGES)
    talk.chat(30, words=400)
    forecast = talk.session.compact(dry_run=True)
    assert (summary_calls(provider), talk.session.status().compactions) == ([], 0)
    report = talk.session.compact()
    assert (forecast.dry_run, forecast.route, forecast.model) == (True, report.route, report.model)
    assert forecast.messages_replaced == report.messages_replaced
    assert forecast.cost_usd > report.cost_usd
    talk.say("Next.")
    assert report.tokens_before == pytest.approx(turn_calls(provider)[-2].input_tokens, rel=0.02)
    assert report.tokens_after == pytest.approx(turn_calls(provider)[-1].input_tokens, rel=0.1)


def test_compacting_twice_keeps_the_first_summary(provider):
    talk = Talk.start(provider)
    talk.chat(3, words=400)
    first, second = talk.session.compact(), talk.session.compact()
    assert (first.compacted, second.compacted, len(summary_calls(provider))) == (True, False, 1)
    assert talk.session.status().checkpoint == first.checkpoint


class AsyncForgetful(Forgetful):
    async def summarise(self, request):
        return super().summarise(request)


@pytest.mark.parametrize("kind", [Forgetful, AsyncForgetful])
def test_a_summariser_of_ones_own_gets_the_messages_and_the_guidance(provider, kind):
    summariser = kind()
    talk = Talk.start(provider, agent={"compaction": {"customInstructions": PROSE}}, session={"summariser": summariser})
    talk.chat(20)
    report = talk.session.compact("Tides.")
    (request,) = summariser.requests
    assert [each["content"] for each in request.messages] == [
        each["content"] for each in talk.history[: report.messages_replaced]
    ]
    assert (request.instructions, request.focus, report.route) == (PROSE, "Tides.", "custom")
    assert "Nothing to report." in report.checkpoint
