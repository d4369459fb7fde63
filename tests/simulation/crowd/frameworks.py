"""The three framework classes, each with the framework's own agent and model class."""

import agents
import pydantic_ai
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from pydantic_ai.messages import ModelRequest, ModelResponse, TextPart, UserPromptPart
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from onward.integrations.langchain import OnwardMiddleware
from onward.integrations.openai_agents import OnwardRunner
from onward.integrations.pydantic_ai import OnwardCapability
from tests.simulation.crowd.doors import REFUSALS, Door
from tests.simulation.crowd.formats import MODELS, REPLY_TOKENS, URL, messages_of
from tests.support import CHAT, MESSAGES, RESPONSES


class Framework(Door):
    """The app keeps the history, and passes it to each run. It learns the end user from the run's context."""

    takes_commands = False
    gives_tools = True
    requests = 15

    def close(self):
        self._onward.close()

    async def _carry(self, exchange):
        exchange.answer, exchange.status = await self._run(exchange), 200


class LangChain(Framework):
    def open(self):
        self._onward = OnwardMiddleware(user=lambda config: config["configurable"]["user"], **self.options)
        model = ChatOpenAI(
            model=MODELS[CHAT],
            base_url=f"{URL}/v1",
            api_key="key",
            max_retries=0,
            max_tokens=REPLY_TOKENS,
            use_responses_api=self.app.api == RESPONSES,
            http_client=self.model.http_client(is_blocking=True),
            http_async_client=self.model.http_client(is_blocking=False),
        )
        self._agent = create_agent(model, middleware=[self._onward])

    async def _run(self, exchange):
        system = [("system", exchange.instructions)] if exchange.instructions else []
        config = {"configurable": {"thread_id": exchange.name, "user": exchange.person.user}}
        state = await self._agent.ainvoke({"messages": system + exchange.messages}, config)
        return str(state["messages"][-1].text)


class PydanticAI(Framework):
    def open(self):
        self._onward, api = OnwardCapability(user=lambda context: context.deps, **self.options), self.app.api
        if api == MESSAGES:
            model = AnthropicModel(MODELS[api], provider=AnthropicProvider(anthropic_client=self.client))
        else:
            kind = OpenAIChatModel if api == CHAT else OpenAIResponsesModel
            model = kind(MODELS[api], provider=OpenAIProvider(openai_client=self.client))
        settings = {"max_tokens": REPLY_TOKENS}
        self._agent = pydantic_ai.Agent(model, name="desk", model_settings=settings, capabilities=[self._onward])

    async def _run(self, exchange):
        history = [
            ModelRequest([UserPromptPart(text)]) if role == "user" else ModelResponse([TextPart(text)])
            for role, text in exchange.messages[:-1]
        ]
        try:
            result = await self._agent.run(
                exchange.newest,
                message_history=history,
                instructions=exchange.instructions,
                conversation_id=exchange.name,
                deps=exchange.person.user,
            )
        except pydantic_ai.ModelHTTPError as error:
            raise (error.__cause__ if isinstance(error.__cause__, REFUSALS) else error) from None
        return result.output


class OpenAIAgents(Framework):
    def open(self):
        self._onward = OnwardRunner(user=lambda context: context["user"], **self.options)
        kind = agents.OpenAIResponsesModel if self.app.api == RESPONSES else agents.OpenAIChatCompletionsModel
        model = kind(MODELS[CHAT], self.model.sdk_client(CHAT, is_blocking=False))
        self._agent = agents.Agent("Desk", model=model, model_settings=agents.ModelSettings(max_tokens=REPLY_TOKENS))

    async def _run(self, exchange):
        result = await self._onward.run(
            self._agent.clone(instructions=exchange.instructions),
            messages_of(exchange),
            session_id=exchange.name,
            context={"user": exchange.person.user},
            run_config=agents.RunConfig(tracing_disabled=True),
        )
        return result.final_output
