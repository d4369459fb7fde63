"""What every framework integration promises."""

import asyncio
import inspect
import subprocess
import sys
import threading

import pytest

import onward
from tests.integrations.frameworks.drivers import LangChain, OpenAIAgents, PydanticAI
from tests.support import (
    CHAT,
    MESSAGES,
    RESPONSES,
    SUMMARY,
    answer,
    history_of,
    is_summary,
    picture,
    prose,
    settings,
    summary_calls,
    turn_calls,
)

SMALL = settings(contextTokens=4_000, recall={"enabled": False}, contextPruning={"mode": "off"})
EACH = [(LangChain, MESSAGES), (PydanticAI, MESSAGES), (OpenAIAgents, RESPONSES)]


@pytest.mark.parametrize(
    ("framework", "api", "way"),
    [
        (LangChain, MESSAGES, "sync"),
        (LangChain, MESSAGES, "stream"),
        (LangChain, CHAT, "sync_stream"),
        (LangChain, RESPONSES, "run"),
        (PydanticAI, MESSAGES, "stream"),
        (PydanticAI, CHAT, "sync"),
        (PydanticAI, RESPONSES, "run"),
        (OpenAIAgents, RESPONSES, "stream"),
        (OpenAIAgents, RESPONSES, "sync"),
        (OpenAIAgents, CHAT, "run"),
    ],
)
def test_an_agent_works_through_several_windows_and_recalls_the_first(provider, framework, api, way):
    provider.window = 5_000
    with framework.integration(config=SMALL) as integration, asyncio.Runner() as loop:
        driver = framework(provider, api, integration)

        def say(text):
            if inspect.iscoroutine(turn := getattr(driver, way)("harbour", text)):
                loop.run(turn)
            integration.wait()

        for day in range(16):
            say(f"USE read path {'quokka' if day == 0 else day}.txt")
        say("USE onward_search query Contents quokka")

    last, stored = provider.calls[-1], driver.stored("harbour")
    assert {call.status for call in provider.calls} == {200}
    assert "Contents of quokka.txt" in turn_calls(provider)[-1].last_text
    assert SUMMARY in last.text
    assert any(call.cache_read_tokens for call in summary_calls(provider))
    assert SUMMARY not in stored
    assert all(f"Contents of {day}.txt" in stored for day in range(1, 16))
    with onward.Session("harbour") as session:
        assert session.status().compactions >= 3


@pytest.mark.parametrize(("framework", "api"), EACH)
def test_kept_messages_arrive_as_the_framework_would_have_sent_them(provider, loop, framework, api):
    def converse(integration):
        driver = framework(provider, api, integration)
        for day in range(6):
            loop.run(driver.run("harbour", f"USE read path {day}.txt"))
            if integration:
                integration.wait()
        loop.run(driver.run("harbour", driver.with_picture("USE read path map.txt", picture(8, 8))))
        return turn_calls(provider)[-1]

    alone = converse(None)
    with framework.integration(config=SMALL) as integration:
        kept = converse(integration)

    assert SUMMARY in kept.text
    assert unnumbered(history_of(kept.body)[-3:]) == unnumbered(history_of(alone.body)[-3:])
    assert all(each in str(history_of(kept.body)[-3:]) for each in [picture(8, 8), *["signature"] * (api == MESSAGES)])


def unnumbered(value):
    """Blank what the provider makes anew in each run. It checks signatures and call ids itself."""
    if isinstance(value, dict):
        fresh = ("id", "call_id", "tool_use_id", "signature")
        return {key: None if key in fresh else unnumbered(each) for key, each in value.items()}
    return [unnumbered(each) for each in value] if isinstance(value, list) else value


@pytest.mark.parametrize(("framework", "api"), EACH)
def test_an_overflow_is_recovered_unseen(provider, loop, framework, api):
    with framework.integration() as integration:
        driver = framework(provider, api, integration)
        for day in range(8):
            if day == 7:
                provider.window = 3_000
            loop.run(driver.stream("harbour", f"USE read path {day}.txt"))

    assert 400 in [call.status for call in provider.calls]
    assert "Contents of 7.txt" in turn_calls(provider)[-1].last_text


@pytest.mark.parametrize(("framework", "api"), EACH)
def test_concurrent_conversations_never_mix(provider, loop, framework, api):
    secrets = {"a": "quokka", "agent:main:a": "wombat"}

    async def converse(name):
        await driver.run(name, "Hello.")
        for day in range(8):
            await driver.run(name, f"USE read path {secrets[name]}-{day}.txt")
        await driver.run(name, "USE onward_expand handle m5")

    async def both():
        await asyncio.gather(*map(converse, secrets))

    provider.window = 5_000
    with framework.integration(config=SMALL) as integration:
        driver = framework(provider, api, integration)
        loop.run(both())

    assert summary_calls(provider)
    assert not [call for call in provider.calls if "quokka" in call.text and "wombat" in call.text]
    assert all(driver.stored(name).count(f"Contents of {word}-0.txt") == 2 for name, word in secrets.items())


@pytest.mark.parametrize(("framework", "api"), EACH[1:])
def test_a_summary_outlives_the_event_loop_of_its_turn(provider, caplog, framework, api):
    asked, may_answer = threading.Event(), threading.Event()

    def respond(call):
        if is_summary(call):
            asked.set()
            may_answer.wait(60)
        return answer(call)

    provider.respond = respond
    with framework.integration(config=SMALL) as integration:
        driver = framework(provider, api, integration)
        asyncio.run(driver.run("harbour", prose(1_500)))
        while not asked.is_set():
            asyncio.run(driver.run("harbour", prose(150, len(provider.calls))))
        may_answer.set()
        integration.wait()
        asyncio.run(driver.run("harbour", prose(1_200)))

    assert [call.status for call in summary_calls(provider)][:1] == [200]
    assert SUMMARY in turn_calls(provider)[-1].text
    assert "Onward" not in caplog.text


@pytest.mark.parametrize(("framework", "api"), EACH)
def test_an_agent_with_a_workspace_saves_notes(provider, loop, tmp_path, framework, api):
    with framework.integration(config=settings(workspace=str(tmp_path / "desk"))) as integration:
        loop.run(framework(provider, api, integration).run("harbour", "USE onward_note text The berth is B-17."))

    assert ["The berth is B-17." in each.read_text() for each in (tmp_path / "desk/memory").glob("*.md")] == [True]


def test_onward_itself_imports_no_framework():
    code = "import sys, onward, onward.cli; onward.wrap; print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"langchain", "langchain_core", "pydantic_ai", "agents"} & set(imported)
