"""The tools by which an agent reaches its own past and memory. Every door offers these same ones."""

import json
from collections.abc import Awaitable, Callable
from functools import cache
from importlib.resources import files
from typing import Any

import msgspec
from msgspec import Struct

from onward.config import AgentSettings
from onward.core.errors import InputError, OnwardError
from onward.core.frames import handle, position_of
from onward.core.jsontext import Json
from onward.core.notes import LONGEST_NOTE_CHARACTERS, one_line
from onward.core.provenance import Claim
from onward.core.script import pieces_of
from onward.core.tokens import estimate_tokens
from onward.engine.compaction import Compaction
from onward.engine.engine import Engine
from onward.engine.scope import History, Scope
from onward.session.commands import Outcome
from onward.threads import in_thread
from onward.wire.base import Tool, Wire
from onward.wire.values import parse, without_nulls
from onward.workspace.location import has_workspace
from onward.workspace.workspace import Workspace

SEARCH, EXPAND, NOTE, RESET, READ = (f"onward_{name}" for name in ("search", "expand", "note", "reset", "read"))
_PAGE_TOKENS = 8_000
_LONGEST_RANGE = 50


@cache
def descriptions() -> dict[str, Json]:
    """Return each tool's description and JSON schema."""
    return dict(json.loads((files(__package__) / "tools.json").read_bytes()))


class _Search(Struct):
    query: str


class _Expand(Struct):
    handle: str
    offset: int = 0


class _Note(Struct):
    text: str
    source: str = ""


class _Reset(Struct):
    handover: str = ""


class _Read(Struct):
    path: str = "."
    offset: int = 0


def usable_tools(settings: AgentSettings, *, is_local: bool = False) -> list[str]:
    """Name the tools that an agent's settings make usable. Only the local user's agent may read files."""
    names = [SEARCH, EXPAND]
    if has_workspace(settings, is_local=is_local):
        names += [NOTE, RESET] if settings.compaction.memory_flush.enabled else [NOTE]
    return [*names, READ] if is_local else names


def definitions(names: list[str], wire: Wire) -> list[Json]:
    return list(wire.envelope([], [Tool(name=name, payload={}, **descriptions()[name]) for name in names])["tools"])


class Toolbox:
    def __init__(self, engine: Engine, scope: Scope, *, reads_files: bool = False) -> None:
        self._engine = engine
        self._scope = scope
        self._tools: dict[str, tuple[type[Struct], Callable[[Any], Awaitable[str]]]] = {
            SEARCH: (_Search, self._search),
            EXPAND: (_Expand, self._expand),
            NOTE: (_Note, self._note),
            RESET: (_Reset, self._reset),
        }
        if reads_files:
            self._tools[READ] = (_Read, self._read)

    async def call(self, name: str, arguments: object) -> Outcome | None:
        """Run a tool, or return None if it is not one of these. A failure is an answer for the model to read."""
        if name not in self._tools:
            return None
        shape, tool = self._tools[name]
        try:
            return Outcome(await tool(_read_arguments(name, arguments, shape)))
        except OnwardError as error:
            return Outcome(f"Error: {error}", succeeded=False)

    async def _search(self, given: _Search) -> str:
        found = await self._engine.recall(given.query, self._scope)
        return found or "Nothing that has left the context matches. Try other words."

    async def _expand(self, given: _Expand) -> str:
        return await self._engine.history(
            lambda each: _page(each, _originals(each, given.handle), given.offset), self._scope
        )

    async def _note(self, given: _Note) -> str:
        await self._workspace()
        if len(given.text) > LONGEST_NOTE_CHARACTERS:
            raise InputError(f"A note may have {LONGEST_NOTE_CHARACTERS} characters. Save several shorter ones.")
        if not (notes := await self._engine.vet([Claim(given.text, given.source)], self._scope)):
            raise InputError("The note is empty. State a fact, as a sentence.")
        if not await self._engine.note(notes):
            return "That was saved already."
        return "Saved." if notes == [one_line(given.text)] else f"Saved as: {notes[0]}"

    async def _reset(self, given: _Reset) -> str:
        self._engine.require_flush()
        lines = await self._engine.vet([Claim(line, "") for line in given.handover.splitlines()], self._scope)
        report = await self._engine.compact(Compaction(focus="\n".join(lines), resets=True), self._scope)
        if not report.compacted:
            raise InputError(f"The session was not reset: {report.reason}.")
        return "Notes were saved, and the context has restarted. Carry on with the user's request."

    async def _read(self, given: _Read) -> str:
        text = await in_thread((await self._workspace()).read_or_list, given.path)
        return await self._engine.history(lambda each: _page(each, text, given.offset), self._scope) or "It is empty."

    async def _workspace(self) -> Workspace:
        await self._engine.open()
        if not (workspace := self._engine.overview.workspace):
            raise InputError("This agent has no workspace. Its owner can name one in agents.defaults.workspace.")
        return workspace


def _originals(history: History, span: str) -> str:
    view = history.reading.view
    ends = [position_of(each) for each in span.strip(" []").split("-", 1)]
    first, last = ends[0], ends[-1]
    if first is None or last is None or not view.state.recall_floor <= first <= last < len(view.branch):
        raise InputError(f'This conversation has no message "{span[:40]}". Give a handle such as m12, or m12-m15.')
    if last - first >= _LONGEST_RANGE:
        raise InputError(f"Ask for at most {_LONGEST_RANGE} messages at a time.")
    return "\n\n".join(
        f"[{handle(position)}, {piece.speaker}]\n{piece.text}"
        for position in range(first, last + 1)
        for piece in pieces_of(history.stored(view.branch.ids[position]))
        if piece.speaker != "thinking"
    )


def _page(history: History, text: str, offset: int) -> str:
    """Return as much as leaves room in the context, and say where the rest starts."""
    if not 0 <= offset <= len(text):
        raise InputError(f"The offset must be from 0 to {len(text):,}.")
    most = max(min(_PAGE_TOKENS, history.reading.budget.room_tokens // 4), 50)
    page = text[offset : offset + 6 * most]
    while (tokens := estimate_tokens(page)) > most:
        page = page[: len(page) * most * 19 // (tokens * 20)]
    if (end := offset + len(page)) == len(text):
        return page
    return f"{page}\n[{len(text) - end:,} more characters: call again with offset {end}]"


def _read_arguments(name: str, arguments: object, shape: type[Struct]) -> Struct:
    """A model may write null for an argument that it leaves out."""
    given = parse(arguments or "{}") if isinstance(arguments, str) else arguments or {}
    if not isinstance(given, dict):
        raise InputError("The arguments must be a JSON object.")
    try:
        return msgspec.convert(without_nulls(given), shape)
    except (msgspec.ValidationError, UnicodeEncodeError) as error:
        raise InputError(f"{name} cannot use these arguments: {error}.") from None
