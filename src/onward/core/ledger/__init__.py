"""The ledger: the part of a checkpoint that code writes, from the original messages, anew at every cut."""

from collections.abc import Iterable, Sequence

from onward.core.entries import Rule
from onward.core.frames import frame, handle
from onward.core.ledger.facts import files, identifiers, open_jobs
from onward.core.ledger.inherited import inherited, inherited_lines
from onward.core.ledger.lines import cost, take
from onward.core.ledger.words import user_words
from onward.core.log import Branch

MAX_IDENTIFIER_TOKENS = 4_000
_SECTION_TOKENS = 28


def write_ledger(
    branch: Branch, start: int, end: int, *, pins: Sequence[str], rules: Sequence[Rule], max_tokens: int
) -> list[str]:
    """Return the framed sections for the messages from `start` to `end`. Only pins may exceed `max_tokens`."""
    messages = branch.messages[start:end]
    sections: list[str] = []

    def left() -> int:
        return max_tokens - sum(map(cost, sections)) - _SECTION_TOKENS

    def add(name: str, about: str, lines: Iterable[str], separator: str = "\n") -> None:
        if text := separator.join(lines):
            sections.append(frame(name, text, about=about))

    add("pins", "pinned by the user", filter(None, [inherited(messages[0], "pins"), *(f"- {pin}" for pin in pins)]))
    rules = [*(Rule(position=start, text=text) for text in inherited_lines(messages[0], "rules")), *rules]
    add("rules", "standing rules from the user, verbatim", _rule_lines(rules, left() * 3 // 10))
    add("jobs", "started, with no end seen", take(open_jobs(branch, start, end), left() // 6))

    changed, read = files(messages)
    # Facts claim only what they can use, and in a small ledger the user's words come first.
    wanted = sum(map(cost, [*changed, *read, *take(identifiers(messages), left() // 5)]))
    claimed = min(wanted + 2 * _SECTION_TOKENS, left() // 5) if wanted and left() > 400 else 0
    add("user-messages", "verbatim, oldest first", user_words(branch, start, end, left() - claimed))
    listed = [f"changed: {path}" for path in changed] + [f"read: {path}" for path in read]
    add("files", "latest first", take(listed, left() // 2))
    known = {*changed, *read}
    fresh = (found for found in identifiers(messages) if found not in known)
    add("identifiers", "latest first", take(fresh, min(left(), MAX_IDENTIFIER_TOKENS)), " ")
    return sections


def _rule_lines(rules: Sequence[Rule], max_tokens: int) -> list[str]:
    lines = [f"[{handle(rule.position)}]{' (later withdrawn)' * rule.withdrawn} {rule.text}" for rule in rules]
    if sum(map(cost, lines)) <= max_tokens:
        return lines
    earliest = take(lines, max_tokens // 2)
    return earliest + take(reversed(lines), max_tokens - sum(map(cost, earliest)))[::-1]
