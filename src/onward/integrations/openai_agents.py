"""Onward as a runner for the OpenAI Agents SDK."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from dataclasses import replace
from functools import cache
from typing import Any
from uuid import uuid4
from weakref import WeakSet

from agents import (
    Agent,
    FunctionTool,
    Handoff,
    Model,
    ModelProvider,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    RunConfig,
    Runner,
    RunResult,
    RunResultStreaming,
    RunState,
)
from agents.models.openai_responses import OpenAIResponsesWSModel
from agents.run_context import RunContextWrapper

from onward.integrations.host import Conversation, Host, routed, unsupported
from onward.models.sdk_client import private
from onward.session.tools import descriptions

# Agents are shared between runs, so their tools and models learn the session from the run that they are in.
_route: ContextVar[Conversation | None] = ContextVar("onward_route", default=None)
_routed_models: WeakSet[Model] = WeakSet()


class OnwardRunner(Host):
    """Takes the place of `Runner`. `session_id` names a conversation that has no `session`."""

    async def run(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        with self._running(starting_agent, input, **options) as passed:
            return await Runner.run(starting_agent, input, **passed)

    def run_sync(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        with self._running(starting_agent, input, **options) as passed:
            return Runner.run_sync(starting_agent, input, **passed)

    def run_streamed(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResultStreaming:
        with self._running(starting_agent, input, **options) as passed:
            return Runner.run_streamed(starting_agent, input, **passed)

    @contextmanager
    def _running(
        self,
        agent: Agent[Any],
        input: Any,
        session_id: str | None = None,
        run_config: RunConfig | dict[str, Any] | None = None,
        **options: Any,
    ) -> Iterator[dict[str, Any]]:
        config = run_config if isinstance(run_config, RunConfig) else RunConfig(**run_config or {})
        model = _routed(config.model) if isinstance(config.model, Model) else config.model
        config = replace(config, model=model, model_provider=_Provider(config.model_provider))
        resumed = private(input, "_current_agent") if isinstance(input, RunState) else None
        for each in _reachable([agent, resumed]):
            self._equip(each, uses_own_model=model is None)
        conversation = session_id or getattr(options.get("session"), "session_id", None) or uuid4()
        token = _route.set(self._route(conversation, _context_of(input, options)))
        try:
            yield options | {"run_config": config}
        finally:
            _route.reset(token)

    def _equip(self, agent: Agent[Any], *, uses_own_model: bool) -> None:
        """Change the agent itself, as results and saved runs know it by identity. Other runners see no change."""
        if uses_own_model and isinstance(agent.model, Model):
            agent.model = _routed(agent.model)
        tools = agent.tools
        present = {tool.name for tool in tools}
        if missing := [_tool(name) for name in self._usable_tools if name not in present]:
            agent.tools = [*tools, *missing]


class _Provider(ModelProvider):
    def __init__(self, inner: ModelProvider) -> None:
        self._inner = inner

    def get_model(self, model_name: str | None) -> Model:
        return _routed(self._inner.get_model(model_name))

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_inner"), name)


def _context_of(input: Any, options: dict[str, Any]) -> object:
    """Return the value that was given as a run's `context`, also if the run is resumed."""
    context = options.get("context")
    if context is None and isinstance(input, RunState):
        context = private(input, "_context")
    return context.context if isinstance(context, RunContextWrapper) else context


def _routed(model: Model) -> Model:
    if model in _routed_models:
        return model
    if isinstance(model, OpenAIResponsesWSModel):
        raise unsupported(model)
    twin: Any = copy(model)
    is_openais = isinstance(model, OpenAIChatCompletionsModel | OpenAIResponsesModel)
    client = private(model, "_client") if is_openais else getattr(model, "_client", None)
    twin._client = routed(model, client, _route.get)
    _routed_models.add(twin)
    return twin  # type: ignore[no-any-return]


def _reachable(waiting: list[Any]) -> Iterator[Agent[Any]]:
    """Yield these agents and all that they can hand off to."""
    seen = set()
    while waiting:
        each = waiting.pop()
        agent = target() if isinstance(each, Handoff) and (target := private(each, "_agent_ref")) else each
        if isinstance(agent, Agent) and id(agent) not in seen:
            seen.add(id(agent))
            waiting += agent.handoffs
            yield agent


@cache
def _tool(name: str) -> FunctionTool:
    def is_enabled(*_: object) -> bool:
        return (route := _route.get()) is not None and name in route.host._usable_tools

    async def call(_: object, arguments: str) -> str:
        route = _route.get()
        assert route, "A tool was called that is not enabled"
        return await route.call_tool(name, arguments)

    definition = descriptions()[name]
    return FunctionTool(
        name, definition["description"], definition["schema"], call, strict_json_schema=False, is_enabled=is_enabled
    )
