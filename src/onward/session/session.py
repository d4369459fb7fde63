"""`Session` and `AsyncSession`: Onward inside one's own loop."""

import time
from collections.abc import Callable, Mapping
from typing import Any, Self

from onward import threads
from onward.config import ConfigSource, load_config
from onward.core.commands import parse_command, write_answer
from onward.core.errors import InputError
from onward.core.jsontext import Json
from onward.core.keys import full_key
from onward.core.pruning import PruningPolicy
from onward.engine.compaction import Compaction
from onward.engine.engine import Engine
from onward.engine.reports import Breakdown, Report, Status
from onward.engine.scope import Scope
from onward.engine.turn import Turn
from onward.history.incoming import plain
from onward.history.request import Sender
from onward.models.sdk_client import SdkClient
from onward.session import commands
from onward.session.people import checked_user, open_named
from onward.session.pool import SessionPool, StoreSource
from onward.session.tools import Toolbox, definitions, usable_tools
from onward.summary.custom import SummariserSource
from onward.wire.base import Api, Wire
from onward.wire.detect import WIRES, detect_reply, detect_request
from onward.wire.errors import classify

_DEFAULT_KEY = "main"


class AsyncSession:
    """One conversation. Use it on one event loop.

    `key` is a name, or a full key such as `agent:main:main`. `api` is needed only if requests do not show their format.
    `user` names the end user, who has sessions and notes of their own.
    `client` is the Anthropic or OpenAI client, sync or async, through which summaries and flushes go.
    """

    def __init__(
        self,
        key: str = "main",
        *,
        user: str | None = None,
        client: object = None,
        agent: str | None = None,
        config: ConfigSource = None,
        store: StoreSource = None,
        summariser: SummariserSource | None = None,
        pruning: PruningPolicy | None = None,
        api: Api | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        _, agent = full_key(key, agent)
        user = checked_user(user)
        self.sender = Sender(user, may_be_partial=key != _DEFAULT_KEY)
        self._scope = Scope(user=user)
        self._wire = _wire_of(api)
        check_hooks(summariser, pruning)
        self._client = _sdk_client(client, shares_loop=True)
        self._pool = pool = SessionPool(
            load_config(config), store, clock=clock, summariser=summariser, pruning=pruning, client=self._client
        )

        def open_engine() -> Engine:
            engine = pool.get(open_named(pool.store_now(), key, agent, user, clock()))
            engine.history_now(lambda _: None)
            return engine

        self._opening = threads.Opening(open_engine)
        self._turn: Turn | None = None
        self._passes_through = False
        self._closed = False

    @property
    def key(self) -> str:
        return self.engine_now().key

    def engine_now(self) -> Engine:
        """Return the engine, blocking if the session is still being opened."""
        return self._opening.future().result()

    async def engine(self) -> Engine:
        self._check_open()
        return await threads.result_of(self._opening.future())

    def _check_open(self) -> None:
        if self._closed:
            raise InputError(f"The session {self.key} is closed. Open it again with the same key to go on.")

    async def prepare(self, request: Mapping[str, Any]) -> Json:
        """Return the request to send in place of this one, which is not changed. Treat the result as read-only."""
        if not isinstance(request, Mapping):
            raise InputError('prepare takes a whole request, such as {"model": ..., "messages": [...]}.')
        body = request if isinstance(request, dict) else dict(request)
        engine, likely = await self.engine(), self._client.wire if self._client else None
        wire = self._wire or detect_request(body, likely if engine.overview.is_new else engine.overview.envelope.wire)
        self._turn, self._passes_through = None, wire.is_server_managed(body)
        if self._passes_through:
            return body
        self._turn = await engine.prepare(engine.request(body, wire, sender=self.sender))
        return self._turn.body

    async def record(self, response: object) -> None:
        """Log the provider's answer to the last prepared request: a dict, or the SDK's (final) response object."""
        if self._passes_through:
            return
        if self._turn is None:
            raise InputError("There is no request to record a response for. Call prepare first, and record once.")
        body = plain(response)
        wire = detect_reply(body)
        await threads.result_of((await self.engine()).record(self._turn, wire, wire.reply(body)))
        self._turn = None

    async def recover(self, error: object, status: int = 400) -> Json | None:
        """Return a request to try after this rejection, or None if compaction cannot help.

        `error` is an SDK's or an HTTP client's exception, or else the body that came with `status`.
        """
        if self._turn is None:
            return None
        response = getattr(error, "response", None)
        status = getattr(error, "status_code", None) or getattr(response, "status_code", status)
        body = getattr(error, "body", None) or getattr(response, "text", error)
        fault = classify(status, str(body) if isinstance(body, BaseException) else body)
        retry = await (await self.engine()).recover(self._turn, fault)
        self._turn = retry or self._turn
        return retry.body if retry else None

    async def compact(self, focus: str | None = None, *, dry_run: bool = False, model_free: bool = False) -> Report:
        """Compact now. Raises SummaryError, with the conversation unchanged, if no summary can be had."""
        ask = Compaction(focus=focus or "", dry_run=dry_run, model_free=model_free)
        return await (await self.engine()).compact(ask, self._scope)

    async def command(self, text: str) -> str | None:
        """Run a chat command such as `/status` and return its answer, or None if the text is not one."""
        if (command := parse_command(text)) is None:
            return None
        outcome = await commands.run(await self._admitting(), command, self._scope)
        return write_answer(self.key, outcome.effect, outcome.text)

    async def status(self) -> Status:
        return await (await self.engine()).status(self._scope)

    async def context(self) -> Breakdown:
        return await (await self.engine()).context(self._scope)

    async def pin(self, text: str) -> None:
        """Keep this text in the context, word for word, until it is unpinned."""
        await (await self.engine()).pin(text, self._scope)

    async def unpin(self, text: str | None = None) -> str:
        """Remove the pin with this text, or the latest one, and return its text."""
        return await (await self.engine()).unpin(text, self._scope)

    async def undo(self) -> str | None:
        """Take back the latest compaction, pruning or reset and say which it was, or return None."""
        return await (await self.engine()).undo(self._scope)

    async def reset(self) -> None:
        """Hide all messages and pins so far from the model, and flush them if there is a workspace."""
        await (await self.engine()).reset(self._scope)

    async def flush(self) -> int:
        """Save notes on the messages that no flush has covered, and return how many were new."""
        return await (await self.engine()).flush(self._scope)

    async def recall(self, query: str) -> str:
        """Return the passages that match best, of what has left the context and of the workspace's memory."""
        return await (await self.engine()).recall(query, self._scope)

    def tools(self, api: Api | None = None) -> list[Json]:
        """Return the definitions of the agent's recall and memory tools, to add to a request's `tools`."""
        self._check_open()
        engine = self.engine_now()
        wire = _wire_of(api) or self._wire or (None if engine.overview.is_new else engine.overview.envelope.wire)
        if wire is None:
            raise InputError(f"No request has shown the format yet. Call tools with one of: {', '.join(WIRES)}.")
        return definitions(usable_tools(engine.settings), wire)

    async def call_tool(self, name: str, arguments: Mapping[str, Any] | str) -> str | None:
        """Run one of `tools` and return its result for the model, or None if the name is another tool's."""
        toolbox = Toolbox(await self._admitting(), self._scope)
        outcome = await toolbox.call(name, arguments if isinstance(arguments, str) else plain(arguments))
        return outcome.text if outcome else None

    async def expand(self, handle: str) -> Json:
        """Return the original of a message by its handle, such as `m12`."""
        return await (await self.engine()).history(lambda history: history.original(handle), self._scope)

    async def wait(self) -> None:
        """Return when no summary or flush is being written."""
        await self._pool.wait()

    async def close(self, *, wait: bool = True) -> None:
        """Finish and save background work. With `wait=False`, stop it and keep only its finished chunks."""
        if self._closed:
            return
        self._closed = True
        await threads.end_of(self._opening.latest)
        await self._pool.close(wait=wait)

    async def _admitting(self) -> Engine:
        """Return the engine, after raising what a command or a tool would turn into an answer."""
        await (engine := await self.engine()).history(lambda history: history.reading.tokens, self._scope)
        return engine

    async def __aenter__(self) -> Self:
        await self.engine()
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        await self.close(wait=kind is None or issubclass(kind, Exception))


class Session:
    """`AsyncSession` for blocking code, with the same arguments and methods. Background work runs on a thread."""

    def __init__(
        self,
        key: str = "main",
        *,
        user: str | None = None,
        client: object = None,
        agent: str | None = None,
        config: ConfigSource = None,
        store: StoreSource = None,
        summariser: SummariserSource | None = None,
        pruning: PruningPolicy | None = None,
        api: Api | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.inner = AsyncSession(
            key,
            user=user,
            client=_sdk_client(client, shares_loop=False),
            agent=agent,
            config=config,
            store=store,
            summariser=summariser,
            pruning=pruning,
            api=api,
            clock=clock,
        )
        self.inner.engine_now()

    @classmethod
    def over(cls, inner: AsyncSession) -> Self:
        """Return the blocking form of a session whose work runs on Onward's own loop."""
        session = cls.__new__(cls)
        session.inner = inner
        return session

    @property
    def key(self) -> str:
        return self.inner.key

    def prepare(self, request: Mapping[str, Any]) -> Json:
        return threads.run_here(self.inner.prepare(request))

    def record(self, response: object) -> None:
        threads.run_here(self.inner.record(response))

    def recover(self, error: object, status: int = 400) -> Json | None:
        return threads.run(self.inner.recover(error, status))

    def compact(self, focus: str | None = None, *, dry_run: bool = False, model_free: bool = False) -> Report:
        return threads.run(self.inner.compact(focus, dry_run=dry_run, model_free=model_free))

    def command(self, text: str) -> str | None:
        return threads.run(self.inner.command(text))

    def status(self) -> Status:
        return threads.run(self.inner.status())

    def context(self) -> Breakdown:
        return threads.run(self.inner.context())

    def pin(self, text: str) -> None:
        threads.run(self.inner.pin(text))

    def unpin(self, text: str | None = None) -> str:
        return threads.run(self.inner.unpin(text))

    def undo(self) -> str | None:
        return threads.run(self.inner.undo())

    def reset(self) -> None:
        threads.run(self.inner.reset())

    def flush(self) -> int:
        return threads.run(self.inner.flush())

    def recall(self, query: str) -> str:
        return threads.run(self.inner.recall(query))

    def tools(self, api: Api | None = None) -> list[Json]:
        return self.inner.tools(api)

    def call_tool(self, name: str, arguments: Mapping[str, Any] | str) -> str | None:
        return threads.run(self.inner.call_tool(name, arguments))

    def expand(self, handle: str) -> Json:
        return threads.run(self.inner.expand(handle))

    def wait(self) -> None:
        threads.run(self.inner.wait())

    def close(self, *, wait: bool = True) -> None:
        threads.run(self.inner.close(wait=wait))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        threads.run(self.inner.__aexit__(*exception))


def check_hooks(summariser: object, pruning: object) -> None:
    if summariser and not (callable(summariser) or hasattr(summariser, "summarise")):
        raise InputError("summariser must be a function or have a summarise method. To name a model, use config.")
    if pruning and not (hasattr(pruning, "is_due") and hasattr(pruning, "select")):
        raise InputError("pruning must have is_due and select methods. To choose a mode, use config.")


def _sdk_client(client: object, *, shares_loop: bool) -> SdkClient | None:
    if client is None or isinstance(client, SdkClient):
        return client
    return SdkClient(client, threads.in_thread, shares_loop=shares_loop)


def _wire_of(api: Api | None) -> Wire | None:
    if api is not None and api not in WIRES:
        raise InputError(f'Unknown api "{api}". Use one of: {", ".join(WIRES)}.')
    return WIRES[api] if api else None
