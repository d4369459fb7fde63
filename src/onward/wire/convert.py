"""Rewrites a conversation from one provider's format in another's."""

import re
from collections import Counter
from collections.abc import Iterable
from hashlib import blake2b

from msgspec import Struct
from msgspec.structs import replace

from onward.core.jsontext import Json, to_text
from onward.core.message import Media, Message, Part, Role, text_part
from onward.wire.base import Tool, Wire
from onward.wire.media import placeholder
from onward.wire.values import arguments_object, parse

_ILLEGAL = re.compile(r"[^A-Za-z0-9_-]")
_MAX_ID_CHARS = 40
_MAX_NAME_CHARS = 64
_OPENING = "[The conversation starts with the assistant.]"
_NO_RESULT = "No result was recorded for this call."
# Each note's wording, with the noun that it counts.
_THINKING = ("Dropped {}.", "thinking block")
_OPAQUE = ("Dropped {} that only the source format has.", "block")
_PROVIDER_TOOLS = ("Dropped {} that only the source provider understands.", "tool definition")
_MEDIA = ("Replaced {} that the target cannot carry with a note.", "attachment")
_ORPHANS = ("Dropped {} that answered no call.", "tool result")
_UNANSWERED = ("Closed {} that had no result.", "tool call")
_HOISTED = ("Moved {} from the history into the instructions.", "system message")


class _Turn(Struct):
    """One speaker's parts, and the results of the calls among them, by call id."""

    role: Role
    parts: list[Part] = []
    results: dict[str, Part] = {}


def convert(body: Json, source: Wire, target: Wire) -> tuple[Json, list[str]]:
    """Return the instructions, tools and history in the target format, and notes on what could not be carried."""
    if source.api == target.api:
        return body, []
    envelope, history = source.split(body)
    conversion = _Conversion(source, target, source.instructions(envelope))
    tools = conversion.carry_tools(source.tools(envelope))
    for payload in history:
        conversion.add(source.read(payload))
    written = conversion.history()
    return target.join(target.envelope(conversion.instructions, tools), written), conversion.notes()


class _Conversion:
    def __init__(self, source: Wire, target: Wire, instructions: list[str]) -> None:
        self.instructions = instructions
        self._target = target
        self._shares_files = source.vendor == target.vendor
        self._turns: list[_Turn] = []
        self._call_ids: set[str] = set()
        # For each id in the source: the latest turn that used it, and the new ids of its calls that await a result.
        self._waiting: dict[str, tuple[_Turn, list[str]]] = {}
        self._losses: Counter[tuple[str, str]] = Counter()

    def carry_tools(self, tools: list[Tool]) -> list[Tool]:
        kept = [replace(tool, name=_legal(tool.name, _MAX_NAME_CHARS)) for tool in tools if tool.schema is not None]
        self._losses[_PROVIDER_TOOLS] += len(tools) - len(kept)
        return kept

    def add(self, message: Message) -> None:
        spoken: list[Part] = []
        for part in message.parts:
            if part.kind in ("thinking", "opaque"):
                self._losses[_THINKING if part.kind == "thinking" else _OPAQUE] += 1
            elif part.kind == "result":
                self._add_result(part)
            elif part.kind == "media":
                kept, notes = self._carry_media(part.media, allowed=message.role == "user")
                spoken += [replace(part, media=kept), *map(text_part, notes)]
            elif part.kind == "call" or part.text.strip():
                spoken.append(part)
        if not spoken:
            return
        if message.role == "system" and not self._target.instruction_roles:
            self.instructions += [part.text for part in spoken if part.kind == "text"]
            self._losses[_HOISTED] += 1
            return
        turn = self._turn_for(message.role)
        turn.parts += [self._renamed_call(part, turn) if part.kind == "call" else part for part in spoken]

    def history(self) -> list[Json]:
        turns = self._turns
        if self._target.starts_with_user and turns and turns[0].role != "user":
            turns = [_Turn("user", [text_part(_OPENING)]), *turns]
        history: list[Json] = []
        for turn in turns:
            results = [self._result(turn, part.call_id) for part in turn.parts if part.kind == "call"]
            history += self._target.write(turn.role, turn.parts) + self._target.write("user", results)
        return history

    def notes(self) -> list[str]:
        return [
            wording.format(f"{count:,} {noun}{'' if count == 1 else 's'}")
            for (wording, noun), count in self._losses.items()
            if count
        ]

    def _turn_for(self, role: Role) -> _Turn:
        last = self._turns[-1] if self._turns else None
        if last is None or role != "assistant" or last.role != "assistant" or last.results:
            last = _Turn(role)
            self._turns.append(last)
        return last

    def _renamed_call(self, call: Part, turn: _Turn) -> Part:
        call_id = _legal(call.call_id, _MAX_ID_CHARS)
        while call_id in self._call_ids:
            call_id = _tagged(call_id, str(len(self._call_ids)), _MAX_ID_CHARS)
        self._call_ids.add(call_id)
        if call.call_id not in self._waiting or self._waiting[call.call_id][0] is not turn:
            self._waiting[call.call_id] = (turn, [])
        self._waiting[call.call_id][1].append(call_id)
        # Free text and built-in calls become function calls, whose arguments many servers parse.
        arguments = call.text if isinstance(parse(call.text), dict) else to_text(arguments_object(call.text))
        return Part(kind="call", text=arguments, call_id=call_id, tool=_legal(call.tool, _MAX_NAME_CHARS))

    def _add_result(self, result: Part) -> None:
        turn, call_ids = self._waiting.get(result.call_id, (None, []))
        if turn is None or not call_ids:
            self._losses[_ORPHANS] += 1
            return
        call_id = call_ids.pop(0)
        kept, notes = self._carry_media(result.media, allowed=True)
        text = "\n".join(filter(None, [result.text, *notes]))
        turn.results[call_id] = Part(kind="result", text=text, call_id=call_id, is_error=result.is_error, media=kept)

    def _result(self, turn: _Turn, call_id: str) -> Part:
        if call_id in turn.results:
            return turn.results[call_id]
        self._losses[_UNANSWERED] += 1
        return Part(kind="result", text=_NO_RESULT, call_id=call_id, is_error=True)

    def _carry_media(self, attachments: Iterable[Media], *, allowed: bool) -> tuple[tuple[Media, ...], list[str]]:
        """Return what the target can carry, and a note in place of each of the others."""
        kept, notes = [], []
        for attachment in attachments:
            is_reachable = attachment.origin != "file_id" or self._shares_files
            if allowed and is_reachable and self._target.media_block(attachment):
                kept.append(attachment)
            else:
                notes.append(placeholder(attachment))
        self._losses[_MEDIA] += len(notes)
        return tuple(kept), notes


def _legal(name: str, max_chars: int) -> str:
    """Keep a name that every provider accepts. Derive one from any other, so that different names stay different."""
    cleaned = _ILLEGAL.sub("_", name)
    return name if cleaned == name and 0 < len(name) <= max_chars else _tagged(cleaned, name, max_chars)


def _tagged(name: str, seed: str, max_chars: int) -> str:
    tag = blake2b(f"{name}{seed}".encode(errors="surrogatepass"), digest_size=4).hexdigest()
    return f"{name[: max_chars - len(tag) - 1]}_{tag}"
