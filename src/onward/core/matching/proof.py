"""Whether a history that names no session proves that it continues a stored one.

Two people can present the same exchange. A model gives stock replies, and an app answers some questions itself or
replays one person's reply for the next. So one exchange is never proof. The history is laid against the stored branch
from its newest known reply backwards, and each exchange adds to a weight by how unlikely it is in that place.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import filterfalse, groupby, islice, takewhile
from typing import Literal, NamedTuple, Protocol

from msgspec import Struct

from onward.core.commands import read_answer
from onward.core.held import Load
from onward.core.ledger.voice import is_own_summary, user_voice
from onward.core.log import Log
from onward.core.matching.likeness import gist, is_alike, same_tools, words
from onward.core.message import Message

PROOF = 24
_CERTAIN = 40
"""A weight at which older exchanges need not be read."""
_RARE = 6
"""For an exchange that was relayed in this session, and nowhere else."""
_STOCK, _ALL_STOCK = 4, 12
"""For any other exchange that the session holds, and the most for all of them."""
_QUESTION_BYTES, _LONGEST_QUESTION = 40, 6
"""A long question is less likely to be a button's or a frequent one. It adds 1 for so many bytes, up to a limit."""
_OTHER_QUESTION, _OTHER_REPLY, _ALL_DIFFERENCES = 4, 12, 24
_WHOLE = 6
"""For a history that starts where the session does and reaches its last exchange, and again if it has all of that."""
_LATEST, _FAR_BACK = 2, 6
"""For a window that ends where the main line does, and against one that ends long before."""

RECENT_EXCHANGES = 24
"""How many of a history's last exchanges can lead to its session."""
_TRIMMED_SHARE = 0.8
"""Some clients trim an unfinished last sentence, or a tag at the start."""
_LONGEST_TURN_MESSAGES = 400
_SPEAKERS = re.compile(r"\A(?:[^:.,]{1,30}: )+")

IsRare = Callable[[int, bool], bool]
"""Says whether the exchange of a number, whose reply may be cut off, was relayed in the session and nowhere else."""
_Likeness = Literal["same", "part", "other"]


class Exchange(NamedTuple):
    """A reply, and all that came between it and the reply before."""

    question: list[Message]
    reply: list[Message]


class Exchanges(Protocol):
    @property
    def unanswered(self) -> list[Message]: ...
    def exchanges(self, start: int = 0) -> Iterator[Exchange]:
        """Yield the newest first, leaving out `start` of them."""


class Evidence(Struct, kw_only=True):
    """What a history shares with one branch. `rare` has the weight of each rare exchange, numbered from the newest.

    It `is_whole` if it starts where the branch does, and `is_summarised` if it starts with its client's summary.
    It `is_latest` if it holds the main line's end, and `is_recent` if it lacks no more than the last turn, as an edit
    or a regeneration of that does.
    """

    rare: dict[int, int] = {}
    ending_weight: int = 0
    """For a next question that is the main line's too."""
    stock_weight: int = 0
    differences: int = 0
    later_differences: int = 0
    """Those after the history's first exchange, which may be a summary and the app's own answer to it."""
    is_whole: bool = False
    is_summarised: bool = False
    is_latest: bool = False
    is_recent: bool = False

    @property
    def weight(self) -> int:
        weight = sum(self.rare.values()) + self.ending_weight + min(self.stock_weight, _ALL_STOCK)
        weight -= min(self.differences, _ALL_DIFFERENCES)
        has_start = self.is_whole or self.is_summarised
        if has_start and self.is_recent:
            weight += _WHOLE
        if self.is_latest:
            weight += _WHOLE if has_start else _LATEST
        if not (has_start or self.is_recent):
            weight -= _FAR_BACK
        return weight

    @property
    def is_proof(self) -> bool:
        return bool(self.rare) and self.weight >= PROOF

    @property
    def is_twin(self) -> bool:
        """Whether the history ends as the main line does, and differs nowhere."""
        return self.is_latest and not self.differences

    @property
    def is_entire(self) -> bool:
        """Whether the history is the main line from end to end, which is enough if any of it is rare."""
        return bool(self.rare) and self.is_whole and self.is_twin


def spoken(reply: Sequence[Message]) -> str:
    """Return a reply's words, less any name that a client has put before them."""
    return _SPEAKERS.sub("", " ".join(filter(None, map(words, reply))))


class Weigher:
    """Weighs a history against a session whose main line ends at `head`."""

    def __init__(self, log: Log, load: Load, head: int, history: Exchanges, is_rare: IsRare) -> None:
        self._log = log
        self._load = load
        self._head = head
        self._history = history
        self._is_rare = is_rare
        self._counted: dict[bytes, int | None] = {}
        """The number of each exchange that has counted as rare."""

    def weigh(self, *, reads_all: bool = False) -> Evidence:
        """Return the strongest evidence. Unless it `reads_all`, it looks for no difference behind a certain match."""
        best = Evidence()
        for number, reply in self._anchors():
            evidence = self._from(number, reply, reads_all)
            if evidence.is_proof and not (reads_all and evidence.differences):
                return evidence
            best = max(best, evidence, key=lambda each: (each.is_entire, each.is_twin, each.weight))
        return best

    def _anchors(self) -> Iterator[tuple[int, int]]:
        """Pair exchanges of the history with the stored replies that they may be. One side may have none."""
        latest = next((reply[-1] for _, reply in self._stored(self._head) if reply), 0)
        exchanges = list(islice(self._history.exchanges(), RECENT_EXCHANGES))
        if exchanges and (not latest or all(read_answer(each.reply[0]) for each in exchanges)):
            yield len(exchanges), latest
        for number, exchange in enumerate(exchanges):
            if read_answer(exchange.reply[0]):
                continue
            same = self._log.with_fingerprint.get(exchange.reply[-1].fingerprint, ())
            for node in dict.fromkeys(filter(None, (latest, *reversed(same)))):
                if self._reply_likeness(exchange.reply, next(self._stored(node))[1]) != "other":
                    yield number, node

    def _from(self, first: int, anchor: int, reads_all: bool) -> Evidence:
        evidence, stored = Evidence(), self._stored(anchor)
        self._counted.clear()
        self._weigh_ending(evidence, first, anchor)
        for number, exchange in enumerate(self._history.exchanges()):
            earlier = evidence.differences
            if read_answer(exchange.reply[0]):
                # Onward's answer to a command is not in the log, and it names the session.
                self._count(evidence, number, exchange._replace(question=[]), is_rare=self._is_rare(number, False))
            elif number >= first:
                self._compare(evidence, number, exchange, next(stored, ([], [])))
            evidence.later_differences = earlier if number > first else evidence.differences
            is_old = number >= first + RECENT_EXCHANGES
            is_settled = evidence.weight >= _CERTAIN or (is_old and evidence.is_proof)
            if (is_old and evidence.differences >= _ALL_DIFFERENCES) or (is_settled and not reads_all):
                return evidence
        evidence.is_whole = next(stored, None) is None and bool(exchange.question or self._opens_with_reply(anchor))
        if evidence.is_whole and not exchange.question:
            evidence.rare.pop(number, None)  # The reply that a session opens with was not relayed in it.
        return evidence

    def _opens_with_reply(self, node: int) -> bool:
        return bool(node) and self._log.nodes[self._log.roots[node]].role == "assistant"

    def _weigh_ending(self, evidence: Evidence, first: int, anchor: int) -> None:
        """See what the main line holds after the anchor, and whether the history's next question is that one."""
        later = list(islice(self._log.ancestry(self._head), _LONGEST_TURN_MESSAGES))
        if anchor and anchor not in later:
            return
        turns = list(islice(self._stored(self._head, until=anchor), _LONGEST_TURN_MESSAGES))
        if not turns:
            is_shown = any(read_answer(each.reply[0]) for each in islice(self._history.exchanges(), first))
            evidence.is_latest, evidence.is_recent = is_shown or not self._log.has_command_after(self._head), True
            return
        *rounds, (question, reply) = turns
        evidence.is_recent = not any(user_voice(self._load(node)) for asked, _ in rounds for node in asked)
        earlier = islice(self._history.exchanges(), first)
        asked = [(number, each.question) for number, each in enumerate(earlier) if not read_answer(each.reply[0])]
        number, following = asked[-1] if asked else (None, self._history.unanswered)
        if self._question_likeness(following, question) != "other":
            evidence.is_latest = not (rounds or reply)
            evidence.ending_weight = _RARE + _question_weight(following)
            self._counted[_mark(Exchange(following, list(map(self._load, reply))))] = None
            if number is not None and evidence.is_latest and self._is_rare(number, True):
                evidence.rare[number] = 0  # Its reply was broken off, and is only in the client's history.

    def _compare(self, evidence: Evidence, number: int, given: Exchange, stored: tuple[list[int], list[int]]) -> None:
        reply = self._reply_likeness(given.reply, stored[1])
        question = self._question_likeness(given.question, stored[0])
        if question != "same" and len(said := list(filterfalse(_holds_summary, given.question))) < len(given.question):
            evidence.is_summarised = True
            if reply == "other":
                return  # The client's own answer to its summary.
            given, question = given._replace(question=said), self._question_likeness(said, stored[0])
        if reply == "other":
            evidence.differences += _OTHER_REPLY
        elif question == "other":
            evidence.differences += _OTHER_QUESTION
        else:
            self._count(evidence, number, given, is_rare=self._is_rare(number, reply == "part"))

    def _count(self, evidence: Evidence, number: int, given: Exchange, *, is_rare: bool) -> None:
        if is_rare and (mark := _mark(given)) not in self._counted:
            self._counted[mark], evidence.rare[number] = number, _RARE + _question_weight(given.question)
            return
        evidence.stock_weight += _STOCK
        # An exchange that comes twice is a heartbeat or a replay, even if nobody else has sent it yet.
        if is_rare and (earlier := self._counted[mark]) is not None:
            evidence.rare.pop(earlier, None)

    def _stored(self, node: int, until: int = 0) -> Iterator[tuple[list[int], list[int]]]:
        """Yield the ids of each question and its reply, backwards from a message. The first may have no reply."""
        nodes, reply = self._log.nodes, list[int]()
        said = (each for each in takewhile(until.__ne__, self._log.ancestry(node)) if nodes[each].role != "system")
        for is_reply, turn in groupby(said, lambda each: nodes[each].role == "assistant"):
            if is_reply:
                reply = list(turn)[::-1]
            else:
                yield list(turn)[::-1], reply
                reply = []
        if reply:
            yield [], reply

    def _has_fingerprints(self, given: list[Message], stored: list[int]) -> bool:
        return [each.fingerprint for each in given] == [self._log.nodes[node].fingerprint for node in stored]

    def _reply_likeness(self, given: list[Message], ids: list[int]) -> _Likeness:
        if self._has_fingerprints(given, ids):
            return "same"
        stored = list(map(self._load, ids))
        if not (stored and same_tools(*(tuple(p for each in turn for p in each.parts) for turn in (given, stored)))):
            return "other"
        said, known = spoken(given), spoken(stored)
        if said == known or (known and said.startswith(known)):
            return "same"  # An app may add a footer.
        if said in known and len(said) >= _TRIMMED_SHARE * len(known):
            return "same"
        return "part" if said and known.startswith(said) else "other"

    def _question_likeness(self, given: list[Message], ids: list[int]) -> _Likeness:
        """A question is a part if the client has added retrieved text or a note to it, or taken them away."""
        if self._has_fingerprints(given, ids):
            return "same"
        if not given:
            return "part"
        stored = list(map(self._load, ids))
        if len(given) == len(stored) and all(map(is_alike, given, stored)):
            return "same"
        if not same_tools(*(tuple(part for each in turn for part in each.parts) for turn in (given, stored))):
            return "other"
        short, long = sorted((" ".join(filter(None, map(gist, turn))) for turn in (given, stored)), key=len)
        is_regrouped = len(given) != len(stored)
        return "part" if short in long and (is_regrouped or 0 < len(short) < len(long)) else "other"


def _mark(exchange: Exchange) -> bytes:
    return b"".join(message.fingerprint for message in (*exchange.question[-1:], *exchange.reply))


def _holds_summary(message: Message) -> bool:
    return any(is_own_summary(part.text) for part in message.all("text"))


def _question_weight(question: list[Message]) -> int:
    size_bytes = sum(len(words(message).encode(errors="replace")) for message in question)
    return min(size_bytes // _QUESTION_BYTES, _LONGEST_QUESTION)
