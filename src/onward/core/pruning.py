"""Replacing old tool output, long arguments and attachments with stubs that name the original."""

from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cache
from typing import Literal, Protocol, cast

from msgspec import Struct

from onward.core.entries import Edit, EditKind, Prune
from onward.core.frames import excerpt, handle
from onward.core.jsontext import to_text
from onward.core.ledger.facts import arguments, identifiers
from onward.core.ledger.gleanings import Gleanings
from onward.core.ledger.lines import level, take
from onward.core.ledger.secrets import Secrets
from onward.core.message import Message, Part, text_tokens
from onward.core.view import View, editable_parts

RECENT_ROUNDS = 3
SMALLEST_PRUNABLE_TOKENS = 150
_KEPT_ARGUMENT_TOKENS = 50
_KEPT_IDENTIFIER_TOKENS = 120


class Prunable(Struct, frozen=True, kw_only=True):
    """A tool result, a call's arguments or an attachment. `age_rounds` counts the assistant's turns since."""

    handle: str
    kind: EditKind
    tool: str
    tokens: int
    age_rounds: int
    message: int
    ordinal: int
    part: Part


class Pressure(Struct, frozen=True, kw_only=True):
    """How full the history's room is, and whether a rewrite would now cost a live cache."""

    history_tokens: int
    room_tokens: int
    cache_expired: bool


class PruningPolicy(Protocol):
    def is_due(self, pressure: Pressure) -> bool:
        """Say whether to look for something to prune. This runs on every turn."""

    def select(self, candidates: Sequence[Prunable], pressure: Pressure) -> Iterable[Prunable]:
        """Choose among the candidates, which come oldest first. Each batch costs a cache miss."""


class DefaultPruning(Struct, frozen=True, kw_only=True):
    """If it `is_eager`, it takes an expired cache as a chance to prune however little of the room is used."""

    mode: Literal["cache-ttl", "size", "off"]
    is_eager: bool = False

    def is_due(self, pressure: Pressure) -> bool:
        if self.mode == "off":
            return False
        if pressure.cache_expired:
            return self.is_eager or 3 * pressure.history_tokens >= pressure.room_tokens
        return self.mode == "size" and 2 * pressure.history_tokens >= pressure.room_tokens

    def select(self, candidates: Sequence[Prunable], pressure: Pressure) -> Iterable[Prunable]:
        old = [each for each in candidates if each.age_rounds >= RECENT_ROUNDS and each.kind != "media"]
        least_batch = pressure.room_tokens // (20 if pressure.cache_expired else 5)
        if self.is_eager and pressure.cache_expired:
            least_batch = min(least_batch, pressure.history_tokens // 5)
        return old if sum(each.tokens for each in old) >= least_batch else []


def is_exempt(tool: str, allow: Sequence[str], deny: Sequence[str]) -> bool:
    def matches(patterns: Sequence[str]) -> bool:
        return any(fnmatchcase(tool.lower(), pattern.lower()) for pattern in patterns)

    return matches(deny) or (bool(allow) and not matches(allow))


def prunables(view: View, *, again: bool = False) -> list[Prunable]:
    """List what could be replaced, oldest first. `again` includes what was pruned before, even if since restored."""
    branch, state = view.branch, view.state
    touched = {
        (edit.message, edit.kind, edit.ordinal)
        for entry in state.directives
        if isinstance(entry, Prune) and not again
        for edit in entry.edits
    }
    messages = branch.messages[state.cut :]
    turns = [m.role == "assistant" and (i == 0 or messages[i - 1].role != "assistant") for i, m in enumerate(messages)]
    age = sum(turns)
    tools: dict[str, str] = {}
    found = []
    for position, (message, begins_turn) in enumerate(zip(messages, turns, strict=True), state.cut):
        message_id = branch.ids[position]
        age -= begins_turn
        tools |= {part.call_id: part.tool for part in message.parts if part.kind == "call"}
        for _, (kind, ordinal), part in editable_parts(message):
            tokens = text_tokens(part) + sum(map(view.audience.media_tokens, part.media))
            if (tokens >= SMALLEST_PRUNABLE_TOKENS or part.media) and (message_id, kind, ordinal) not in touched:
                found.append(
                    Prunable(
                        handle=handle(position),
                        kind=cast(EditKind, kind),
                        tool=tools.get(part.call_id, ""),
                        tokens=tokens,
                        age_rounds=age,
                        message=message_id,
                        ordinal=ordinal,
                        part=part,
                    )
                )
    return found


def prune(view: View, chosen: Iterable[Prunable], reason: str, keep_tokens: int = 0) -> Prune | None:
    """Return the entry that replaces these parts, or None if it would change nothing."""
    edits = []
    secrets = cache(lambda: Gleanings(view.gleaner, view.branch, view.state.floor, len(view.branch)).secrets())
    for each in chosen:
        text = _replacement(each, keep_tokens, secrets)
        current = view.state.edits.get(each.message, {}).get((each.kind, each.ordinal))
        if len(text) < len(current or each.part.text) or (current is None and each.part.media):
            edits.append(Edit(message=each.message, kind=each.kind, ordinal=each.ordinal, text=text))
    if not edits:
        return None
    # A rewind to the pruned round itself brings its output back.
    after = min(view.branch.end_of(max(edit.message for edit in edits)), len(view.branch) - 1)
    return Prune(anchor=view.branch.ids[after], edits=tuple(edits), reason=reason)


def excerpt_tail(view: View, start: int, max_tokens: int) -> Prune | None:
    """Shorten the largest tool results and arguments from `start` on, so that together they fit `max_tokens`."""
    first = view.branch.ids[start]
    large = [each for each in prunables(view, again=True) if each.message >= first and each.kind != "media"]
    cap = level((each.tokens for each in large), max_tokens)
    return prune(view, (each for each in large if each.tokens > cap), "too large for the window", cap)


def shed_media(view: View, max_bytes: int, max_count: int) -> Prune | None:
    """Remove the oldest attachments until the history is within half of both limits, sparing the newest turn's."""
    excess_bytes, excess_count = view.totals.size_bytes - max_bytes // 2, view.totals.media - max_count // 2
    chosen = []
    for each in prunables(view, again=True):
        size = sum(len(item.source) for item in each.part.media)
        replaced = (each.kind, each.ordinal) in view.state.edits.get(each.message, {})
        if each.part.media and each.age_rounds and not replaced and (excess_bytes > 0 or excess_count > 0):
            chosen.append(each)
            excess_bytes, excess_count = excess_bytes - size, excess_count - len(each.part.media)
    return prune(view, chosen, "too many or too large attachments")


def _replacement(each: Prunable, keep_tokens: int, secrets: Callable[[], Secrets]) -> str:
    part = each.part
    if each.kind == "call":
        return short_arguments(part, max(keep_tokens, _KEPT_ARGUMENT_TOKENS), each.handle)
    attachments = " and ".join(sorted({item.kind for item in part.media}))
    if each.kind == "media":
        return f"[An attachment ({attachments}) was removed to save space. The original is {each.handle}.]"
    stub = (
        f"[Output of {each.tool or 'a tool'}{f', with {attachments},' * bool(attachments)} was "
        f"{'shortened' if keep_tokens else 'removed'} to save space: about {each.tokens:,} tokens. "
        f"The original is {each.handle}.]"
    )
    if keep_tokens:
        return f"{stub}\n{excerpt(part.text, keep_tokens - 60, each.handle)}"
    # Later calls reuse the paths and ids of a listing long after they need its other words.
    found = identifiers([Message.of("user", [part], {})], secrets())
    named = take(found, min(each.tokens // 2, _KEPT_IDENTIFIER_TOKENS))
    return f"{stub} It named: {' '.join(named)}" if named else stub


def short_arguments(call: Part, max_tokens: int, original: str) -> str:
    """Shorten a call's long values. Its keys stay, since a model copies the shape of its earlier calls."""
    given = arguments(call)
    if not given:
        return excerpt(call.text, max_tokens, original)
    each = max(max_tokens // len(given), _KEPT_ARGUMENT_TOKENS)

    def shortened(value: object) -> object:
        text = value if isinstance(value, str) else to_text(value)
        short = excerpt(text, each, original)
        return value if short == text else short

    return to_text({key: shortened(value) for key, value in given.items()})
