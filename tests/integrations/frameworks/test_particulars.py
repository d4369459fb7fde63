"""What only one of the frameworks has."""

import asyncio

import agents
import httpx2
import openai
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import HumanMessage, SystemMessage
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.instrumented import InstrumentedModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import onward
from onward.integrations.langchain import OnwardMiddleware
from onward.integrations.openai_agents import OnwardRunner
from onward.integrations.pydantic_ai import OnwardCapability
from tests.cli.test_cli import onward as run
from tests.fake import Fail, Say
from tests.integrations.frameworks.drivers import KEY, LangChain, OpenAIAgents, PydanticAI, read
from tests.support import CHAT, MESSAGES, RESPONSES, prose, settings, summary_calls


def original(conversation, handle):
    with onward.Session(conversation) as session:
        return str(session.expand(handle))


def test_langchain_without_a_thread_follows_the_messages_that_are_passed_back(provider):
    with OnwardMiddleware() as middleware:
        agent = create_agent(LangChain.model_for(provider, CHAT), middleware=[middleware])
        mine = agent.invoke({"messages": ["I keep a quokka."]})["messages"]
        agent.invoke({"messages": ["I keep a wombat."]})
        agent.invoke({"messages": [*mine, "USE onward_expand handle m1"]})

    assert "quokka" in provider.calls[-1].last_text


@pytest.mark.parametrize("chosen_id", [None, "1"])
def test_langchain_callers_who_share_a_system_message_or_an_id_share_nothing_else(provider, chosen_id):
    system = SystemMessage("You help at a harbour.")
    with OnwardMiddleware() as middleware:
        agent = create_agent(LangChain.model_for(provider, CHAT), middleware=[middleware])
        for text in ("I keep a quokka.", "I keep a wombat.", "What do I keep?"):
            agent.invoke({"messages": [system, HumanMessage(text, id=chosen_id)]})

    assert [each["content"] for each in provider.calls[-1].body["messages"][1:]] == ["What do I keep?"]
    assert run("sessions", "--json").stdout.count('"key"') == 3


def test_a_nested_langchain_agent_has_a_session_of_its_own(provider):
    def delegate(task: str) -> str:
        """Hand a task to a helper."""
        return helper.invoke({"messages": [task, "USE onward_expand handle m1"]})["messages"][-2].text

    with OnwardMiddleware() as middleware:
        model = LangChain.model_for(provider, CHAT)
        helper = create_agent(model, middleware=[middleware])
        agent = create_agent(model, [delegate], middleware=[middleware])
        agent.invoke({"messages": ["USE delegate task Count the crates."]}, {"configurable": {"thread_id": 7}})

    assert "Count the crates." in provider.calls[-1].last_text
    assert "USE delegate" not in provider.calls[-1].last_text
    assert "USE delegate" in original("7", "m1")


def test_a_model_that_cannot_be_reached_is_refused_with_a_remedy():
    with OnwardMiddleware() as middleware, pytest.raises(onward.InputError, match=r"FakeListChatModel.*compatible URL"):
        create_agent(FakeListChatModel(responses=["Hi."]), middleware=[middleware]).invoke({"messages": ["Hello."]})


def test_a_pydantic_ai_fallback_continues_the_same_session(provider, loop):
    provider.respond = lambda call: Fail.billing() if call.api == MESSAGES else "Understood."
    models = FallbackModel(*(InstrumentedModel(PydanticAI.model_for(provider, api)) for api in (MESSAGES, CHAT)))
    with OnwardCapability() as capability:
        loop.run(pydantic_ai.Agent(models, capabilities=[capability]).run("Hello.", conversation_id="harbour"))

    assert "Understood." in original("harbour", "m2")


def test_a_private_attribute_that_has_gone_is_named_with_the_remedy(provider, loop):
    model = agents.OpenAIChatCompletionsModel("gpt-4.1", openai.AsyncOpenAI(base_url=provider.url, api_key=KEY))
    del model._client

    with OnwardRunner() as runner, pytest.raises(onward.InputError, match=r"Model\._client.*Upgrade Onward"):
        loop.run(runner.run(agents.Agent("Clerk", model=model), "Hello."))


def test_pydantic_ai_test_models_still_work(loop):
    with OnwardCapability() as capability:
        assert "onward_search" in loop.run(pydantic_ai.Agent("test", capabilities=[capability]).run("Hello.")).output


@pytest.mark.parametrize("has_own_transport", [False, True])
def test_summaries_go_through_the_users_own_http_client(provider, loop, has_own_transport):
    async def mark(request):
        request.headers["x-team"] = "harbour"

    class Marking(httpx2.AsyncBaseTransport):
        inner = httpx2.AsyncHTTPTransport()

        async def handle_async_request(self, request):
            await mark(request)
            return await self.inner.handle_async_request(request)

    http = httpx2.AsyncClient(**{"transport": Marking()} if has_own_transport else {"event_hooks": {"request": [mark]}})
    served = OpenAIProvider(base_url=f"{provider.url}/v1", api_key=KEY, http_client=http)

    async def converse():
        agent, history = pydantic_ai.Agent(OpenAIChatModel("gpt-4.1", provider=served), capabilities=[capability]), []
        for turn in range(8):
            history = (await agent.run(prose(600, turn), message_history=history)).all_messages()

    with OnwardCapability(config=settings(contextTokens=4_000)) as capability:
        loop.run(converse())
        loop.run(asyncio.to_thread(capability.wait))

    assert summary_calls(provider)
    assert {call.headers.get("x-team") for call in provider.calls} == {"harbour"}


def test_an_agent_that_is_handed_off_to_recalls_and_other_runners_see_no_change(provider, loop):
    replies = [Say(calls=[("transfer_to_pilot", {})]), Say(calls=[("onward_expand", {"handle": "m1"})]), "Done.", "Hi."]
    provider.respond = lambda call: replies.pop(0)
    clerk = OpenAIAgents(provider, CHAT, None).agent
    pilot = clerk.clone(name="pilot", instructions="You steer.", handoffs=[clerk])
    clerk.handoffs = [agents.handoff(pilot)]
    with OnwardRunner() as runner:
        assert loop.run(runner.run(clerk, "The berth is B-17.", session_id="harbour")).last_agent is pilot
    assert "B-17" in provider.calls[-1].last_text

    loop.run(agents.Runner.run(pilot, "Hello."))
    assert b"onward" not in provider.calls[-1].raw


def test_an_agent_used_as_a_tool_leaves_the_main_line_alone(provider, loop):
    calls = [[("ask", {"input": "Count the crates."})], [], [("onward_expand", {"handle": "m1"})], []]
    provider.respond = lambda call: Say("Yes.", calls=calls.pop(0))
    with OnwardRunner() as runner:
        driver = OpenAIAgents(provider, RESPONSES, runner)
        driver.agent.tools = [driver.agent.clone(instructions="You count.").as_tool("ask", "Ask a helper.")]
        loop.run(driver.run("harbour", "The berth is B-17."))

    assert "B-17" in provider.calls[-1].last_text


def test_a_run_that_was_saved_for_approval_resumes(provider, loop):
    async def converse():
        paused = await runner.run(driver.agent, "USE read path map.txt", session_id="harbour")
        state = await agents.RunState.from_string(driver.agent, paused.to_state().to_string())
        state.approve(state.get_interruptions()[0])
        await runner.run(driver.agent, state, session_id="harbour")

    with OnwardRunner() as runner:
        driver = OpenAIAgents(provider, CHAT, runner)
        driver.agent.tools = [agents.function_tool(read, needs_approval=True)]
        loop.run(converse())

    assert "Contents of map.txt" in original("harbour", "m3")
