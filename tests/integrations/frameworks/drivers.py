"""An agent with a `read` tool in each framework, with the framework's own history and its real model classes."""

import asyncio
import base64

import agents
import openai
import pydantic_ai
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from onward.integrations.langchain import OnwardMiddleware
from onward.integrations.openai_agents import OnwardRunner
from onward.integrations.pydantic_ai import OnwardCapability
from tests.support import CHAT, MESSAGES, RESPONSES, SYSTEM, prose

KEY = "client-key"
MODELS = {MESSAGES: "claude-sonnet-4-6", CHAT: "gpt-4.1", RESPONSES: "gpt-5.4-mini"}  # These cache short prompts.
CACHE = {"type": "ephemeral"}
THINKING = {"type": "adaptive"}

agents.set_tracing_disabled(True)


def read(path: str) -> str:
    """Read a file."""
    return f"Contents of {path}: {prose(500, path)}"


class LangChain:
    integration = OnwardMiddleware

    def __init__(self, provider, api, onward):
        self.model = self.model_for(provider, api)
        middleware = [onward] if onward else []
        self.agent = create_agent(
            self.model, [read], system_prompt=SYSTEM, middleware=middleware, checkpointer=InMemorySaver()
        )

    @staticmethod
    def model_for(provider, api):
        options = {"model": MODELS[api], "api_key": KEY, "max_retries": 0, "max_tokens": 300}
        if api == MESSAGES:
            return ChatAnthropic(
                base_url=provider.url, thinking=THINKING, model_kwargs={"cache_control": CACHE}, **options
            )
        return ChatOpenAI(
            base_url=f"{provider.url}/v1", use_responses_api=api == RESPONSES, stream_usage=True, **options
        )

    @staticmethod
    def with_picture(text, data):
        return [{"type": "text", "text": text}, {"type": "image", "base64": data, "mime_type": "image/png"}]

    @staticmethod
    def _turn(conversation, content):
        return {"messages": [{"role": "user", "content": content}]}, {"configurable": {"thread_id": conversation}}

    def sync(self, conversation, content):
        self.agent.invoke(*self._turn(conversation, content))

    def sync_stream(self, conversation, content):
        assert list(self.agent.stream(*self._turn(conversation, content), stream_mode="messages"))

    async def run(self, conversation, content):
        await self.agent.ainvoke(*self._turn(conversation, content))

    async def stream(self, conversation, content):
        assert [each async for each in self.agent.astream(*self._turn(conversation, content), stream_mode="messages")]

    def stored(self, conversation):
        return str(self.agent.get_state({"configurable": {"thread_id": conversation}}).values["messages"])


class PydanticAI:
    integration = OnwardCapability

    def __init__(self, provider, api, onward):
        self.agent = pydantic_ai.Agent(
            self.model_for(provider, api), instructions=SYSTEM, tools=[read], capabilities=[onward] if onward else []
        )
        self.histories = {}

    @staticmethod
    def model_for(provider, api):
        if api == MESSAGES:
            settings = {"max_tokens": 300, "anthropic_cache_messages": True, "anthropic_thinking": THINKING}
            served = AnthropicProvider(base_url=provider.url, api_key=KEY)
            return AnthropicModel(MODELS[api], provider=served, settings=settings)
        served = OpenAIProvider(base_url=f"{provider.url}/v1", api_key=KEY)
        kind = OpenAIChatModel if api == CHAT else OpenAIResponsesModel
        return kind(MODELS[api], provider=served, settings={"max_tokens": 300})

    @staticmethod
    def with_picture(text, data):
        return [text, pydantic_ai.BinaryContent(base64.b64decode(data), media_type="image/png")]

    def _options(self, conversation):
        history = self.histories.get(conversation)
        return {"message_history": history} if history else {"conversation_id": conversation}

    def sync(self, conversation, content):
        self.histories[conversation] = self.agent.run_sync(content, **self._options(conversation)).all_messages()

    async def run(self, conversation, content):
        self.histories[conversation] = (await self.agent.run(content, **self._options(conversation))).all_messages()

    async def stream(self, conversation, content):
        async with self.agent, self.agent.run_stream(content, **self._options(conversation)) as result:
            assert await result.get_output()
        self.histories[conversation] = result.all_messages()

    def stored(self, conversation):
        return str([part for message in self.histories[conversation] for part in message.parts])


class OpenAIAgents:
    """Names its model for Responses, and holds a model object for Chat Completions."""

    integration = OnwardRunner

    def __init__(self, provider, api, onward):
        # Without kept connections, since each `asyncio.run` would leave some that the next cannot use.
        client = openai.AsyncOpenAI(
            base_url=f"{provider.url}/v1", api_key=KEY, max_retries=0, default_headers={"connection": "close"}
        )
        self.agent = agents.Agent(
            "Clerk",
            instructions=SYSTEM,
            tools=[agents.function_tool(read)],
            model=agents.OpenAIChatCompletionsModel(MODELS[api], client) if api == CHAT else MODELS[api],
            model_settings=agents.ModelSettings(max_tokens=300, include_usage=True),
        )
        self.config = agents.RunConfig(model_provider=agents.OpenAIProvider(openai_client=client))
        self.runner = onward or agents.Runner
        self.sessions = {}

    @staticmethod
    def with_picture(text, data):
        image = {"type": "input_image", "image_url": f"data:image/png;base64,{data}", "detail": "auto"}
        return [{"role": "user", "content": [{"type": "input_text", "text": text}, image]}]

    def _options(self, conversation):
        if conversation not in self.sessions:
            self.sessions[conversation] = agents.SQLiteSession(conversation)
        return {"session": self.sessions[conversation], "run_config": self.config}

    def sync(self, conversation, content):
        self.runner.run_sync(self.agent, content, **self._options(conversation))

    async def run(self, conversation, content):
        await self.runner.run(self.agent, content, **self._options(conversation))

    async def stream(self, conversation, content):
        result = self.runner.run_streamed(self.agent, content, **self._options(conversation))
        assert [event async for event in result.stream_events()]

    def stored(self, conversation):
        return str(asyncio.run(self.sessions[conversation].get_items()))
