"""Choosing which of the user's words a ledger keeps."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import groupby

from onward.core.amounts import counted
from onward.core.frames import excerpt, handle
from onward.core.ledger.inherited import inherited_lines
from onward.core.ledger.lines import cost, level
from onward.core.ledger.rules import LONGEST_RULE_CHARACTERS
from onward.core.ledger.voice import sentences, user_voice
from onward.core.log import Branch
from onward.core.message import Message

OPENING_MESSAGES = 4
_SHORTEST_EXCERPT_TOKENS = 150
_GAP_TOKENS = 14

# A help when no summariser names the rules. The earliest messages are kept in any language without it.
_RULE_CUE = re.compile(
    r"\b(?:always|never|must|don['’]t|do not|from now on|no longer|remember|call me|allergic"
    r"|siempre|nunca|sempre|toujours|jamais|désormais|immer|niemals|ab jetzt|всегда|никогда|запомни|завжди|ніколи)\b"
    r"|总是|永远|始终|不要|必须|记住|从现在|必ず|絶対|常に|항상|절대|دائما|أبدا|हमेशा",
    re.IGNORECASE,
)


def user_messages(branch: Branch, start: int, end: int) -> list[tuple[int, str]]:
    """Return what the user wrote or attached, with the position of each message."""
    spoken = [(start, text) for text in inherited_lines(branch.messages[start], "user-messages")] if start < end else []
    for position, message in enumerate(branch.messages[start:end], start):
        if (text := user_voice(message)) or (message.role == "user" and message.has("media")):
            spoken.append((position, text))
    return spoken


def user_words(branch: Branch, start: int, end: int, max_tokens: int) -> list[str]:
    """Return one line for each user message kept, in order, and one for each run that is left out."""
    spoken = user_messages(branch, start, end)
    said = [(handle(position), text) for position, text in spoken]
    lines = [f"[{handle(position)}{_attached(branch.messages[position])}] {text}" for position, text in spoken]
    costs = [cost(line) for line in lines]

    def shortened(index: int, cap: int) -> str:
        return lines[index] if costs[index] <= cap else excerpt(lines[index], cap - 1, said[index][0])

    cap = level(costs, max_tokens)
    if sum(costs) <= max_tokens or cap >= _SHORTEST_EXCERPT_TOKENS:
        return [shortened(index, cap) for index in range(len(lines))]

    kept: dict[int, str] = {}
    left = max_tokens - _GAP_TOKENS

    def keep(candidates: Iterable[tuple[int, str]], allowance: int, overhead: int = 0) -> None:
        nonlocal left
        floor = left - allowance
        for index, line in candidates:
            if left - cost(line) - overhead < max(floor, 0):
                return
            kept[index] = line
            left -= cost(line) + overhead

    opening_cap = max(level(costs[:OPENING_MESSAGES], left * 6 // 10), 40)
    keep(((i, shortened(i, opening_cap)) for i in range(min(OPENING_MESSAGES, len(lines)))), left * 6 // 10)
    cap = max(_SHORTEST_EXCERPT_TOKENS, max_tokens // 10)
    keep(((i, shortened(i, cap)) for i in range(len(kept), len(lines))), left - max_tokens * 7 // 10)
    latest_first = range(len(lines) - 1, len(kept) - 1, -1)
    keep(((i, shortened(i, cap)) for i in latest_first), left // 2)
    cued = ((i, line) for i in range(len(lines)) if i not in kept and (line := _cued(*said[i])))
    keep(cued, left * 2 // 3, _GAP_TOKENS)
    keep(((i, shortened(i, cap)) for i in latest_first if i not in kept), left)

    result: list[str] = []
    for is_kept, group in groupby(range(len(lines)), kept.__contains__):
        run = list(group)
        gap = f"(omitted: {len(run)}, {said[run[0]][0]}-{said[run[-1]][0]})"
        result += [kept[index] for index in run] if is_kept else [gap]
    return result if kept else []


def _attached(message: Message) -> str:
    counts = Counter(item.kind for part in message.all("media") for item in part.media)
    return "".join(f", with {counted(count, kind)}" for kind, count in counts.items())


def _cued(name: str, text: str) -> str:
    if not _RULE_CUE.search(text):
        return ""
    rules = [each for each in sentences(text) if len(each) <= LONGEST_RULE_CHARACTERS and _RULE_CUE.search(each)]
    return f"[{name}, in part] {' '.join(rules[:3])}" if rules else ""
