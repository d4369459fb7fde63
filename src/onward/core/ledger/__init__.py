"""The ledger: the part of a checkpoint that code writes, from the original messages, anew at every cut."""

from collections.abc import Iterable, Sequence
from itertools import chain

from onward.core.entries import Rule
from onward.core.frames import frame, handle
from onward.core.ledger.gleanings import Gleaner, Gleanings
from onward.core.ledger.inherited import inherited, inherited_lines
from onward.core.ledger.lines import cost, take
from onward.core.ledger.secrets import Secrets
from onward.core.ledger.words import user_words
from onward.core.log import Branch

MAX_IDENTIFIER_TOKENS = 4_000
_SECTION_TOKENS = 28


def write_ledger(
    gleaner: Gleaner,
    branch: Branch,
    start: int,
    end: int,
    secrets: Secrets,
    *,
    pins: Sequence[str],
    rules: Sequence[Rule],
    max_tokens: int,
) -> list[str]:
    """Return the framed sections for the messages from `start` to `end`. Only pins may exceed `max_tokens`."""
    opening, found = branch.messages[start], Gleanings(gleaner, branch, start, end)
    sections: list[str] = []

    def left() -> int:
        return max_tokens - sum(map(cost, sections)) - _SECTION_TOKENS

    def add(name: str, about: str, lines: Iterable[str], separator: str = "\n") -> None:
        if text := separator.join(lines):
            sections.append(frame(name, text, about=about))

    add("pins", "pinned by the user", filter(None, [inherited(opening, "pins"), *(f"- {pin}" for pin in pins)]))
    rules = [*(Rule(position=start, text=text) for text in inherited_lines(opening, "rules")), *rules]
    add("rules", "standing rules from the user, verbatim", _rule_lines(rules, left() * 3 // 10))
    add("jobs", "started, with no end seen", take(map(secrets.redacted, found.jobs.open()), left() // 6))

    changed, read = found.files()
    # Facts claim only what they can use, and in a small ledger the user's words come first.
    wanted = sum(map(cost, take(chain(changed, read, take(found.identifiers(secrets), left() // 5)), max_tokens)))
    claimed = min(wanted + 2 * _SECTION_TOKENS, left() // 5) if wanted and left() > 400 else 0
    add("user-messages", "verbatim, oldest first", user_words(found.spoken(), left() - claimed))
    listed = chain((f"changed: {path}" for path in changed), (f"read: {path}" for path in read))
    add("files", "latest first", take(map(secrets.redacted, listed), left() // 2))
    known = {*changed, *read}
    fresh = (each for each in found.identifiers(secrets) if each not in known)
    add("identifiers", "latest first", take(fresh, min(left(), MAX_IDENTIFIER_TOKENS)), " ")
    return sections


def glean_ahead(gleaner: Gleaner, branch: Branch, start: int, end: int, max_tokens: int) -> None:
    """Go through the messages now, so that the turn which commits their checkpoint need not."""
    secrets = Gleanings(gleaner, branch, start, end).secrets()
    write_ledger(gleaner, branch, start, end, secrets, pins=(), rules=(), max_tokens=max_tokens)


def _rule_lines(rules: Sequence[Rule], max_tokens: int) -> list[str]:
    lines = [f"[{handle(rule.position)}]{' (later withdrawn)' * rule.withdrawn} {rule.text}" for rule in rules]
    if sum(map(cost, lines)) <= max_tokens:
        return lines
    earliest = take(lines, max_tokens // 2)
    return earliest + take(reversed(lines), max_tokens - sum(map(cost, earliest)))[::-1]
