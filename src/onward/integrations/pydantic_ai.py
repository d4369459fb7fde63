"""Onward as a Pydantic AI capability."""

from copy import copy
from dataclasses import dataclass, replace
from typing import Any

from pydantic_ai import CallToolsNode, FunctionToolset, RunContext, Tool, ToolReturn
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.models import Model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel
from pydantic_ai.models.wrapper import WrapperModel

from onward.core.jsontext import Json
from onward.core.ledger.voice import TOOL_CONTENT_END, TOOL_CONTENT_START
from onward.integrations.host import Conversation, Host, routed, unsupported
from onward.models.sdk_client import private


class OnwardCapability(Host, AbstractCapability[Any]):
    """Keeps each conversation within the model's window, and gives the agent Onward's tools."""

    async def for_run(self, ctx: RunContext[Any]) -> AbstractCapability[Any]:
        return _Run(self._route(ctx.conversation_id or ctx.run_id, ctx), self._usable_tools)


@dataclass
class _Run(AbstractCapability[Any]):
    route: Conversation
    usable_tools: dict[str, tuple[str, Json]]

    def get_toolset(self) -> FunctionToolset[Any]:
        return FunctionToolset([self._tool(name, *definition) for name, definition in self.usable_tools.items()])

    def get_wrapper_model(self, model: Model) -> Model:
        if isinstance(model, TestModel | FunctionModel):
            return model  # These send nothing, and an agent's own tests should go on working.
        twin: Any = copy(model)
        if isinstance(model, FallbackModel):
            twin.models = [self.get_wrapper_model(each) for each in model.models]
        elif isinstance(model, WrapperModel):
            twin.wrapped = self.get_wrapper_model(model.wrapped)
        else:
            client = routed(model, getattr(model.provider, "client", None), lambda: self.route)
            twin._provider = provider = copy(private(model, "_provider"))
            # The copy is entered and left with each request, and must not close what the original owns.
            provider._client, provider._own_http_client = client, None
            if getattr(twin, "client", None) is not client:
                raise unsupported(model)
        return twin  # type: ignore[no-any-return]

    async def wrap_tool_execute(self, ctx: RunContext[Any], *, args: Any, handler: Any, **_: Any) -> Any:
        return _framed(await handler(args))

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        """The results of deferred calls come from the application, and pass through no tool hook."""
        if isinstance(node, CallToolsNode) and node.tool_call_results:
            node.tool_call_results = {call: _framed(result) for call, result in node.tool_call_results.items()}
        return node

    def _tool(self, name: str, description: str, schema: Json) -> Tool[Any]:
        async def call(**arguments: Any) -> str:
            return await self.route.call_tool(name, arguments)

        return Tool.from_schema(call, name, description, schema)


def _framed(result: Any) -> Any:
    """Mark a tool's `content`. It is sent in the user's role, where nothing else tells it from the user's words."""
    if not (isinstance(result, ToolReturn) and result.content):
        return result
    if isinstance(result.content, str):
        return replace(result, content=f"{TOOL_CONTENT_START}\n{result.content}\n{TOOL_CONTENT_END}")
    # A subclass of list records which capability each item came from.
    items = copy(result.content) if isinstance(result.content, list) else list(result.content)
    items[:] = [TOOL_CONTENT_START, *items, TOOL_CONTENT_END]
    return replace(result, content=items)
