"""Text and keys go to the conversation's own server and to those that the settings name, and nowhere else."""

import asyncio

import anthropic
import openai
import pytest

import onward
from tests.fake import FakeProvider
from tests.support import APIS, CHAT, MESSAGES, MODELS, SUMMARY, Talk, answer, summarising, summary_calls

SMALL = {"agents": {"defaults": {"contextTokens": 6_000}}}


class Witness(FakeProvider):
    """A provider that notes every request, be it only a probe."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, respond=answer, **options)
        self.requests = []

    async def _route(self, request):
        self.requests.append(request)
        return await super()._route(request)


@pytest.fixture
def vendor(monkeypatch):
    """Stands in for both hosted APIs, whose keys happen to be in the environment."""
    with Witness() as fake:
        for name, path in (("OPENAI", "/v1"), ("ANTHROPIC", "")):
            monkeypatch.setenv(f"{name}_BASE_URL", fake.url + path)
            monkeypatch.setenv(f"{name}_API_KEY", "vendor-key")
        yield fake


def sdk(provider, api=CHAT, *, is_async=False, **options):
    if api == MESSAGES:
        kind = anthropic.AsyncAnthropic if is_async else anthropic.Anthropic
        return kind(base_url=provider.url, api_key="own-key", **options)
    kind = openai.AsyncOpenAI if is_async else openai.OpenAI
    return kind(base_url=f"{provider.url}/v1", api_key="own-key", **options)


@pytest.mark.parametrize("api", APIS)
def test_a_session_with_no_client_calls_nobody_and_warns_once(provider, vendor, api, caplog, tmp_path):
    config = {"agents": {"defaults": {"contextTokens": 6_000, "workspace": str(tmp_path / "notes")}}}
    with onward.Session(config=config, store=":memory:") as session:
        Talk(provider, session, api).chat(40, words=200)
        with pytest.raises(onward.SummaryError, match="client="):
            session.compact("the tide")
        assert "client=" in session.status().degraded

    assert vendor.requests == []
    assert ["client=" in each.message for each in caplog.records if each.levelname == "WARNING"] == [True]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("api", APIS)
def test_summaries_go_warm_through_the_client(provider, vendor, api, is_async):
    client = sdk(provider, api, is_async=is_async, default_headers={"x-team": "harbour"})
    with onward.Session(client=client, config=SMALL, store=":memory:") as session:
        Talk(provider, session, api).chat(30, words=200)
        status = session.status()

    assert (SUMMARY in status.checkpoint, status.summary_route, status.warnings) == (True, "warm", ())
    for call in summary_calls(provider):
        assert "own-key" in call.headers.get("x-api-key", "") + call.headers.get("authorization", "")
        assert call.headers["x-team"] == "harbour"
    assert vendor.requests == []


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("api", APIS)
def test_a_reopened_session_compacts_and_flushes_through_the_client(provider, vendor, api, is_async, tmp_path):
    config = {"agents": {"defaults": {"workspace": str(tmp_path / "notes")}}}
    with onward.Session(config=config) as session:
        Talk(provider, session, api).chat(12, words=200)
    turns = len(provider.calls)
    provider.respond = summarising(f"<summary>{SUMMARY}</summary><memory></memory>")

    async def reopen():
        async with onward.AsyncSession(client=sdk(provider, api, is_async=is_async), config=config) as session:
            await session.flush()
            assert len(provider.calls) == turns + 1
            return await session.compact()

    report = asyncio.run(reopen())

    assert (SUMMARY in report.checkpoint, report.model.endswith(MODELS[api]), vendor.requests) == (True, True, [])
