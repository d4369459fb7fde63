"""Choosing which of the user's words a ledger keeps."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby

from msgspec import Struct

from onward.core.amounts import counted
from onward.core.frames import excerpt, handle
from onward.core.ledger.lines import cost, level
from onward.core.ledger.voice import sentences, user_media
from onward.core.message import Message

OPENING_MESSAGES = 4
LONGEST_RULE_CHARACTERS = 600
_SHORTEST_EXCERPT_TOKENS = 150
_GAP_TOKENS = 14

# A help when no summariser names the rules. The earliest messages are kept in any language without it.
_RULE_CUE = re.compile(
    r"\b(?:always|never|must|don['’]t|do not|from now on|no longer|remember|call me|allergic"
    r"|siempre|nunca|sempre|toujours|jamais|désormais|immer|niemals|ab jetzt|всегда|никогда|запомни|завжди|ніколи)\b"
    r"|总是|永远|始终|不要|必须|记住|从现在|必ず|絶対|常に|항상|절대|دائما|أبدا|हमेशा",
    re.IGNORECASE,
)


class Spoken(Struct, frozen=True, gc=False):
    """A user's message. `cost` is that of its whole line, and `cued` is a line of only what reads as a rule."""

    position: int
    text: str
    attached: str
    cost: int
    cued: str

    @classmethod
    def of(cls, position: int, text: str, message: Message) -> "Spoken":
        attached = _attached(message)
        return cls(position, text, attached, cost(_line(position, attached, text)), _cued(handle(position), text))

    def line(self, cap: int) -> str:
        whole = _line(self.position, self.attached, self.text)
        return whole if self.cost <= cap else excerpt(whole, cap - 1, handle(self.position))


def user_words(spoken: Sequence[Spoken], max_tokens: int) -> list[str]:
    """Return one line for each user message kept, in order, and one for each run that is left out."""
    costs, count = [each.cost for each in spoken], len(spoken)
    cap = level(costs, max_tokens)
    if sum(costs) <= max_tokens or cap >= _SHORTEST_EXCERPT_TOKENS:
        return [each.line(cap) for each in spoken]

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
    keep(((i, spoken[i].line(opening_cap)) for i in range(min(OPENING_MESSAGES, count))), left * 6 // 10)
    cap = max(_SHORTEST_EXCERPT_TOKENS, max_tokens // 10)
    keep(((i, spoken[i].line(cap)) for i in range(len(kept), count)), left - max_tokens * 7 // 10)
    latest_first = range(count - 1, len(kept) - 1, -1)
    keep(((i, spoken[i].line(cap)) for i in latest_first), left // 2)
    cued = ((i, each.cued) for i, each in enumerate(spoken) if each.cued and i not in kept)
    keep(cued, left * 2 // 3, _GAP_TOKENS)
    keep(((i, spoken[i].line(cap)) for i in latest_first if i not in kept), left)

    result: list[str] = []
    for is_kept, group in groupby(range(count), kept.__contains__):
        run = list(group)
        gap = f"(omitted: {len(run)}, {handle(spoken[run[0]].position)}-{handle(spoken[run[-1]].position)})"
        result += [kept[index] for index in run] if is_kept else [gap]
    return result if kept else []


def _line(position: int, attached: str, text: str) -> str:
    return f"[{handle(position)}{attached}] {text}"


def _attached(message: Message) -> str:
    if not message.has("media"):
        return ""
    counts = Counter(item.kind for item in user_media(message))
    return "".join(f", with {counted(count, kind)}" for kind, count in counts.items())


def _cued(name: str, text: str) -> str:
    if not _RULE_CUE.search(text):
        return ""
    rules = [each for each in sentences(text) if len(each) <= LONGEST_RULE_CHARACTERS and _RULE_CUE.search(each)]
    return f"[{name}, in part] {' '.join(rules[:3])}" if rules else ""
