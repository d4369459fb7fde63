"""Checking the standing rules that a summariser names against what the user really wrote."""

import re
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from onward.core.entries import Rule
from onward.core.ledger.gleanings import Gleanings
from onward.core.ledger.voice import sentences
from onward.core.ledger.words import LONGEST_RULE_CHARACTERS

_SHORTEST_QUOTE_CHARACTERS = 4


def carry_rules(
    previous: Sequence[Rule], named: Iterable[str], withdrawn: Iterable[str], found: Gleanings
) -> tuple[Rule, ...]:
    """Add the quotes that a user wrote, widened to whole sentences, and mark those taken back. Drop none."""
    rules = {(rule.position, rule.text): rule for rule in previous}
    quotes = [
        quote for line in named for quote in map(_key, sentences(line)) if len(quote) >= _SHORTEST_QUOTE_CHARACTERS
    ]
    for spoken in found.own_words() if quotes else ():
        position, voice = spoken.position, spoken.text
        key = _key(voice)
        for quote in [quote for quote in quotes if quote in key]:
            for text in _sentences_holding(voice, quote):
                quotes = [other for other in quotes if other != quote]
                rules.setdefault((position, text), Rule(position=position, text=text))
    taken_back = [quote for quote in map(_key, withdrawn) if len(quote) >= _SHORTEST_QUOTE_CHARACTERS]
    return tuple(
        replace(rule, withdrawn=True) if any(_same(quote, _key(rule.text)) for quote in taken_back) else rule
        for rule in sorted(rules.values(), key=lambda rule: rule.position)
    )


def _key(text: str) -> str:
    return re.sub(r"[\W_]+", "", re.sub(r"^[\W\d]*\[m\d+\]", "", text).casefold())


def _same(quote: str, rule: str) -> bool:
    return rule in quote or (quote in rule and 2 * len(quote) >= len(rule))


def _sentences_holding(voice: str, quote: str) -> list[str]:
    keyed = [(sentence, _key(sentence)) for sentence in sentences(voice)]
    begin = "".join(key for _, key in keyed).find(quote)
    found, offset = [], 0
    for sentence, key in keyed:
        quoted = min(offset + len(key), begin + len(quote)) - max(offset, begin)
        # A word or a number lifted from a sentence does not make the sentence a rule.
        if begin >= 0 and 2 * quoted >= len(key) > 0 and len(sentence) <= LONGEST_RULE_CHARACTERS:
            found.append(sentence)
        offset += len(key)
    return found
