"""Onward as a LangChain middleware."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from hashlib import blake2b
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain.tools import ToolRuntime
from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.config import get_config

from onward import threads
from onward.core.jsontext import Json, to_bytes
from onward.core.keys import is_random
from onward.integrations.host import Conversation, Host, routed
from onward.models.sdk_client import private


class OnwardMiddleware(Host, AgentMiddleware[Any, Any]):
    """Keeps each thread within the model's window, and gives the agent Onward's tools. List it last."""

    @property
    def tools(self) -> list[BaseTool]:  # type: ignore[override]
        return [self._tool(name, *definition) for name, definition in self._usable_tools.items()]

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        return handler(self._routed(request, ""))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        return await handler(self._routed(request, "async_"))

    def _routed(self, request: ModelRequest[Any], prefix: str) -> ModelRequest[Any]:
        """`prefix` is what sets the names of the model's async clients apart."""
        model, route = request.model, self._route_of(get_config(), request.state)
        if root := getattr(model, f"root_{prefix}client", None):
            client = routed(model, root, lambda: route)
            clients = {f"root_{prefix}client": client, f"{prefix}client": client.chat.completions}
        else:
            name = f"_{prefix}client"
            is_anthropics = any(each.__name__ == "ChatAnthropic" for each in type(model).__mro__)
            client = private(model, name) if is_anthropics else getattr(model, name, None)
            clients = {name: routed(model, client, lambda: route)}
        return request.override(model=model.model_copy(update=clients))

    def _route_of(self, config: RunnableConfig, state: Any) -> Conversation:
        """A nested agent inherits the thread's id, so its first message tells it apart, as it does with no thread."""
        given = config.get("configurable", {})
        thread, is_nested = given.get("thread_id"), "|" in given.get("checkpoint_ns", "")
        if thread is not None and not is_nested:
            return self._route(thread, config)
        first = next((message for message in state["messages"] if message.type != "system"), None)
        opening = _name_of(first) if first else given.get("checkpoint_ns")
        return replace(self._route(opening if thread is None else f"{thread}:{opening}", config), is_named=False)

    def _tool(self, name: str, description: str, schema: Json) -> BaseTool:
        async def call(runtime: ToolRuntime[Any, Any], **arguments: Any) -> str:
            return await self._route_of(runtime.config, runtime.state).call_tool(name, arguments)

        def call_blocking(runtime: ToolRuntime[Any, Any], **arguments: Any) -> str:
            return threads.run(call(runtime, **arguments))

        return StructuredTool(
            name=name, description=description, args_schema=schema, func=call_blocking, coroutine=call
        )


def _name_of(message: BaseMessage) -> str:
    """An id that the app has chosen, such as "1", may be everyone's."""
    name = message.id or ""
    return name if is_random(name) else f"{name}-{blake2b(to_bytes(message.text), digest_size=8).hexdigest()}"
