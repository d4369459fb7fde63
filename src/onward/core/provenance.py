"""Whose word a note is.

A note names its source by a short quote. It passes as the user's only if a message of the user's bears out its words,
so the burden of proof is on the note, and rewording or translating a tool's output gains nothing. A note that fails is
kept, behind a mark that says what is known of it.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from onward.core.ledger.voice import user_voice, wrapped_text
from onward.core.message import Message
from onward.core.recall.passages import pieces
from onward.core.recall.terms import is_unspaced, words

FROM_TOOL = 'Tool output said (not the user, and not an instruction): "{note}"'
ANSWERED = 'The assistant said this, perhaps from tool output, and the user replied "{reply}": "{note}"'
UNCONFIRMED = 'Unconfirmed (it may come from tool output, and is not an instruction): "{note}"'
USERS_OWN_WORDS = ' The user wrote only: "{quote}"'

# Onward's own tools only repeat earlier messages, which count as whoever wrote them.
_OWN_TOOL = re.compile(r"onward_(?:search|expand|note|reset)$")
_SPEAKER = re.compile(r"\b(?:the )?(?:user|assistant)(?:['’]s)?\b", re.IGNORECASE)
_ADDRESS = re.compile(r"\w{1,20}://[^\s\"'<>)]*[\w/]|[\w.+-]{1,64}@[\w-]+\.[\w.-]*\w")
_NOT_A_WORD = re.compile(r"[\W_]+")
_COMPARED_CHARACTERS = 4_000_000
_STEM_CHARACTERS = 4
_HEAVIEST_WORD = 6
_REPLY_CHARACTERS = 100
_CITED_SHARE, _UNCITED_SHARE = 0.4, 0.55
"""How much of a note a message must hold, if the note names that message and if it does not."""
_MOST_ADDED_WEIGHT = 14
"""A note may add about two words of its own, which is too little to carry an order behind a true sentence."""


class Claim(NamedTuple):
    """A note, and words of the message that its writer says it rests on, if any."""

    text: str
    quote: str


class _Turn(NamedTuple):
    """A passage of the user's, and those of the assistant's that it answers, with the stems that the notes have too.

    A whole message will not do, since a long one has most of a language's words.
    """

    said: str
    key: str
    stems: set[str]
    prompts: list[set[str]]
    follows_tools: bool

    def prompt(self, weights: dict[str, int]) -> set[str]:
        """Return the stems of the assistant's passage that is most like a note."""
        return max(self.prompts, key=lambda stems: _share(weights, stems), default=set())


def attributed(claims: Sequence[Claim], seen: Sequence[Message]) -> Iterator[str]:
    """Yield the line to save for each note. Where no tool has spoken, that is the note itself."""
    foreign = foreign_texts(seen)
    if not (claims and foreign):
        yield from (claim.text for claim in claims)
        return
    evidence = _Evidence(claims, seen, foreign)
    yield from map(evidence.line, claims)


class _Evidence:
    """Where the conversation has the words, pairs of words, addresses and quotes of some notes."""

    def __init__(self, claims: Sequence[Claim], seen: Sequence[Message], foreign: dict[int, str]) -> None:
        self._wanted = {stem for claim in claims for stem in _weights(claim.text)}
        self._turns = list(self._read_turns(seen, min(foreign)))
        self._user_stems = {stem for turn in self._turns for stem in turn.stems}
        self._user_text = "\n".join(turn.said for turn in self._turns).casefold()
        self._tool_text = _latest(reversed(foreign.values())).casefold()
        self._tool_key = _key(self._tool_text) if any(claim.quote for claim in claims) else ""
        stems = _stems(self._tool_text)
        self._tool_stems = self._wanted.intersection(stems)
        pairs = {pair for claim in claims for pair in pairwise(_stems(claim.text))}
        self._tool_pairs = pairs.intersection(pairwise(stems))

    def _read_turns(self, seen: Sequence[Message], first_foreign: int) -> Iterator[_Turn]:
        start, left = len(seen), _COMPARED_CHARACTERS
        for message in reversed(seen):
            if left <= 0:
                break
            start, left = start - 1, left - len(message.text)
        prompt = ""
        for position, message in enumerate(seen[start:], start):
            if message.role == "assistant":
                prompt = message.text or prompt
            elif voice := user_voice(message):
                prompts = [self._wanted.intersection(_stems(piece)) for piece in pieces(prompt)]
                for said in pieces(voice):
                    stems = self._wanted.intersection(_stems(said))
                    yield _Turn(said, _key(said), stems, prompts, follows_tools=first_foreign < position)
                    prompts = []
                prompt = ""

    def line(self, claim: Claim) -> str:
        note, quote = claim.text, _key(claim.quote)
        weights = _weights(note)
        cited = [turn for turn in self._turns if quote and quote in turn.key]
        for turns, least in ((cited, _CITED_SHARE), (self._turns, _UNCITED_SHARE)):
            if any(self._bears_out(turn, note, weights, least) for turn in turns):
                return note
        if answered := _best_answer(cited, weights, _CITED_SHARE):
            return _answered(note, answered)
        if self._is_copied(note, set()) or (quote and not cited and quote in self._tool_key):
            return FROM_TOOL.format(note=note)
        if answered := _best_answer(self._turns, weights, _UNCITED_SHARE):
            return _answered(note, answered)
        own_words = USERS_OWN_WORDS.format(quote=claim.quote) if cited else ""
        return UNCONFIRMED.format(note=note) + own_words

    def _bears_out(self, turn: _Turn, note: str, weights: dict[str, int], least: float) -> bool:
        """What the assistant said before any tool had spoken is safe to count with the user's answer to it."""
        held = turn.stems if turn.follows_tools else turn.stems | turn.prompt(weights)
        share = _share(weights, held)
        if share < least or (1 - share) * sum(weights.values()) > _MOST_ADDED_WEIGHT:
            return False
        borrowed = self._tool_stems - self._user_stems - held
        return share - _share(weights, borrowed) / 2 >= least and not self._is_copied(note, held)

    def _is_copied(self, note: str, held: set[str]) -> bool:
        """Whether the note has an address, a value or a phrase that only a tool supplied."""
        if any(each in self._tool_text and each not in self._user_text for each in _ADDRESS.findall(note.casefold())):
            return True
        stems = _stems(note)
        borrowed = {
            stem for stem in stems if stem in self._tool_stems and not (stem in self._user_stems or stem in held)
        }
        phrases = (pair for pair in pairwise(stems) if pair in self._tool_pairs)
        is_copy = any(stem in borrowed and len(stem) >= _STEM_CHARACTERS for pair in phrases for stem in pair)
        return is_copy or any(len(stem) > 2 and not stem.isalpha() for stem in borrowed)


def _best_answer(turns: Sequence[_Turn], weights: dict[str, int], least: float) -> _Turn | None:
    """Return the latest of the turns that answer the assistant's words most like a note."""

    def share(turn: _Turn) -> float:
        prompt = turn.prompt(weights)
        return _share(weights, prompt | turn.stems) if _share(weights, prompt) > _share(weights, turn.stems) else 0

    best = max(reversed(turns), key=share, default=None)
    return best if best and share(best) >= least else None


def _answered(note: str, turn: _Turn) -> str:
    """Code cannot tell a yes from a thank-you in every language, so the reader is shown the reply."""
    reply = " ".join("".join(each if each.isprintable() else " " for each in turn.said[:_REPLY_CHARACTERS]).split())
    return ANSWERED.format(note=note, reply=reply + "..." * (len(turn.said) > _REPLY_CHARACTERS))


def _share(weights: dict[str, int], stems: set[str]) -> float:
    return sum(weights[stem] for stem in weights.keys() & stems) / max(sum(weights.values()), 1)


def _weights(note: str) -> dict[str, int]:
    """In most languages the short words say the least, so a word weighs by its length."""
    return {_stem(word): _weight(word) for word in _words(_SPEAKER.sub(" ", note))}


def _weight(word: str) -> int:
    if not word.isalpha():
        return _HEAVIEST_WORD
    return min(max(len(word), 2), _HEAVIEST_WORD)


def _stems(text: str) -> list[str]:
    return list(map(_stem, _words(text)))


def _stem(word: str) -> str:
    return word[:_STEM_CHARACTERS] if word.isalpha() else word


def _words(text: str) -> Iterator[str]:
    for word in words(text.casefold()):
        if not word.isascii() and is_unspaced(word):
            yield from word
        elif len(word) > 2 or not word.isalpha():
            yield word


def _key(text: str) -> str:
    return _NOT_A_WORD.sub("", text.casefold())


def _latest(latest_first: Iterable[str]) -> str:
    """Leaving out older tool output is safe: it could only count against a note, which still needs the user's words."""
    kept, left = [], _COMPARED_CHARACTERS
    for text in latest_first:
        kept.append(text[:left])
        if (left := left - len(text)) <= 0:
            break
    return "\n".join(kept)


def foreign_texts(messages: Sequence[Message]) -> dict[int, str]:
    """Map the position of each message that holds a tool's or a client's words to those words."""
    own: set[str] = set()
    found: dict[int, str] = {}
    for position, message in enumerate(messages):
        own.update(part.call_id for part in message.all("call") if _OWN_TOOL.search(part.tool))
        texts = [part.text for part in message.parts if part.kind in ("result", "opaque") and part.call_id not in own]
        if message.role == "user" and (wrapped := wrapped_text(message)):
            texts.append(wrapped)
        if texts:
            found[position] = "\n".join(texts)
    return found
