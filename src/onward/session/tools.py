"""The tools by which an agent reaches its own past and memory. Every door offers these same ones."""

import json
from collections.abc import Awaitable, Callable
from functools import cache
from importlib.resources import files
from typing import Any

from onward.core.errors import InputError, OnwardError
from onward.core.frames import handle, position_of
from onward.core.jsontext import Json
from onward.core.notes import LONGEST_NOTE_CHARACTERS, one_line, vetted
from onward.core.provenance import Claim
from onward.core.tokens import estimate_tokens
from onward.engine import controls
from onward.engine.engine import Engine
from onward.engine.manual import Compaction
from onward.offline.search import passages_of
from onward.session.commands import Outcome
from onward.threads import in_thread
from onward.wire.base import Tool, Wire
from onward.workspace.workspace import Workspace

SEARCH, EXPAND, NOTE, RESET, READ = (f"onward_{name}" for name in ("search", "expand", "note", "reset", "read"))
_PAGE_TOKENS = 8_000
_LONGEST_RANGE = 50


@cache
def descriptions() -> dict[str, Json]:
    """Return each tool's description and JSON schema."""
    return dict(json.loads((files(__package__) / "tools.json").read_bytes()))


class Toolbox:
    def __init__(self, engine: Engine, *, reads_files: bool = False) -> None:
        self._engine = engine
        self._tools: dict[str, Callable[..., Awaitable[str]]] = {
            SEARCH: self._search,
            EXPAND: self._expand,
            NOTE: self._note,
            RESET: self._reset,
        }
        if reads_files:
            self._tools[READ] = self._read

    def definitions(self, wire: Wire) -> list[Json]:
        """Describe the tools that this agent's settings make usable."""
        memory = self._engine.memory
        usable = {NOTE: memory.workspace, READ: memory.workspace, RESET: memory.flushes}
        tools = [Tool(name=name, payload={}, **descriptions()[name]) for name in self._tools if usable.get(name, True)]
        return list(wire.envelope([], tools)["tools"])

    async def call(self, name: str, arguments: object) -> Outcome | None:
        """Run a tool, or return None if it is not one of these. A failure is an answer for the model to read."""
        if name not in self._tools:
            return None
        try:
            return Outcome(await self._tools[name](**_checked(name, arguments)))
        except OnwardError as error:
            return Outcome(f"Error: {error}", succeeded=False)

    async def _search(self, query: str) -> str:
        return (
            await controls.recall(self._engine, query) or "Nothing that has left the context matches. Try other words."
        )

    async def _expand(self, handle: str, offset: int = 0) -> str:
        return self._page(self._originals(handle), offset)

    def _originals(self, span: str) -> str:
        conversation = self._engine.conversation
        view = controls.current(self._engine).view
        ends = [position_of(each) for each in span.strip(" []").split("-", 1)]
        first, last = ends[0], ends[-1]
        if first is None or last is None or not view.state.recall_floor <= first <= last < len(view.branch):
            raise InputError(f'This conversation has no message "{span[:40]}". Give a handle such as m12, or m12-m15.')
        if last - first >= _LONGEST_RANGE:
            raise InputError(f"Ask for at most {_LONGEST_RANGE} messages at a time.")
        return "\n\n".join(
            f"[{handle(position)}, {passage.speaker}]\n{passage.text}"
            for position in range(first, last + 1)
            for passage in passages_of(conversation.stored(view.branch.ids[position]))
            if passage.speaker != "thinking"
        )

    async def _note(self, text: str, source: str = "") -> str:
        self._workspace()
        if len(text) > LONGEST_NOTE_CHARACTERS:
            raise InputError(f"A note may have {LONGEST_NOTE_CHARACTERS} characters. Save several shorter ones.")
        if not (notes := await self._vetted([Claim(text, source)])):
            raise InputError("The note is empty. State a fact, as a sentence.")
        added = await self._engine.flusher.note(notes)
        if not added:
            return "That was saved already."
        return "Saved." if notes == [one_line(text)] else f"Saved as: {notes[0]}"

    async def _reset(self, handover: str = "") -> str:
        controls.require_flush(self._engine)
        focus = "\n".join(await self._vetted([Claim(line, "") for line in handover.splitlines()]))
        report = await controls.compact(self._engine, Compaction(focus=focus, resets=True))
        if not report.compacted:
            raise InputError(f"The session was not reset: {report.reason}.")
        return "Notes were saved, and the context has restarted. Carry on with the user's request."

    async def _read(self, path: str = ".", offset: int = 0) -> str:
        return self._page(await in_thread(self._workspace().read_or_list, path), offset) or "It is empty."

    async def _vetted(self, notes: list[Claim]) -> list[str]:
        view = controls.current(self._engine).view
        return await in_thread(vetted, notes, view.gleaner, view.branch.snapshot(), len(view.branch))

    def _workspace(self) -> Workspace:
        if not (workspace := self._engine.memory.workspace):
            raise InputError("This agent has no workspace. Its owner can name one in agents.defaults.workspace.")
        return workspace

    def _page(self, text: str, offset: int) -> str:
        """Return as much as leaves room in the context, and say where the rest starts."""
        if not 0 <= offset <= len(text):
            raise InputError(f"The offset must be from 0 to {len(text):,}.")
        most = max(min(_PAGE_TOKENS, self._engine.meter.read().budget.room_tokens // 4), 50)
        page = text[offset : offset + 6 * most]
        while (tokens := estimate_tokens(page)) > most:
            page = page[: len(page) * most * 19 // (tokens * 20)]
        end = offset + len(page)
        return (
            page if end == len(text) else f"{page}\n[{len(text) - end:,} more characters: call again with offset {end}]"
        )


def _checked(name: str, arguments: object) -> dict[str, Any]:
    schema = descriptions()[name]["schema"]
    try:
        given = json.loads(arguments or "{}") if isinstance(arguments, str) else arguments or {}
    except (ValueError, RecursionError):
        given = None
    if not isinstance(given, dict):
        raise InputError("The arguments must be a JSON object.")
    known = {key: given[key] for key in schema["properties"] if given.get(key) is not None}
    for key, rule in schema["properties"].items():
        is_right = type(known.get(key)) is (str if rule["type"] == "string" else int)
        if not is_right and (key in known or key in schema["required"]):
            raise InputError(f'{name} takes "{key}" as {"text" if rule["type"] == "string" else "a whole number"}.')
    return known
