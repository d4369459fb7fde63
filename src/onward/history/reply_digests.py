"""The marks by which a history can be traced to the session that relayed its replies."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import count, groupby

from onward.core.commands import read_answer
from onward.core.jsontext import Json
from onward.core.matching.likeness import bare_id, gist
from onward.core.matching.proof import Exchange, spoken
from onward.core.message import Message
from onward.history.incoming import read_message
from onward.store.replies import BROKEN_OFF, NO_REPLY, Trace
from onward.wire.base import Wire

_REPLY_CHARACTERS = 48
_SHORTEST_ENDING_CHARACTERS, _ENDING_CHARACTERS = 12, 24


class Traces:
    """A history, read from its ends as far as needed, so that finding its session takes no longer as it grows."""

    def __init__(self, wire: Wire, history: Sequence[Json], digest: Callable[[str], bytes]) -> None:
        self._read = cache(lambda index: read_message(wire, history[index], index))
        self._length = len(history)
        self._digest = digest
        asked = (turn for is_reply, turn in self._turns(range(len(history))) if not is_reply)
        self._opening = self._of(next(asked, []))
        self._backwards = self._turns(range(len(history) - 1, -1, -1))
        self._exchanges: list[Exchange] = []
        is_reply, turn = next(self._backwards, (False, []))
        self.unanswered = [] if is_reply else turn[::-1]
        self._last_reply = turn if is_reply else []

    def exchanges(self, start: int = 0) -> Iterator[Exchange]:
        """Yield the newest first, leaving out `start` of them."""
        for number in count(start):
            while number >= len(self._exchanges):
                if not (reply := self._last_reply or next(self._backwards, (True, []))[1]):
                    return
                self._last_reply = []
                self._exchanges.append(Exchange(next(self._backwards, (False, []))[1][::-1], reply[::-1]))
            yield self._exchanges[number]

    @property
    def is_first_turn(self) -> bool:
        """Whether the model has done nothing yet but call tools."""
        return all(any(message.has("call") for message in each.reply) for each in self.exchanges())

    def messages(self) -> list[Message]:
        return list(map(self._read, range(self._length)))

    def fingerprints(self) -> set[bytes]:
        return {message.fingerprint for message in self.messages()}

    def of(self, exchange: Exchange) -> list[Trace]:
        """Return an exchange's traces, the most exact last.

        The end of a question still serves if an app drops the text that it put in front, or the reply is broken off.
        The whole of a reply serves if its start is stock. The ids of calls tell apart agents that act alike.
        """
        question = _gist(exchange.question)
        whole = Trace(self._of_reply(exchange.reply), self._opening, self._digest(question))
        ids = " ".join(bare_id(call.call_id) for message in exchange.reply for call in message.all("call"))
        if ids:
            return [whole, whole._replace(reply=self._digest(f"{whole.reply.hex()} {ids}"))]
        marks = []
        if len(ending := question.rpartition(": ")[2][-_ENDING_CHARACTERS:]) >= _SHORTEST_ENDING_CHARACTERS:
            marks.append(f"\0{ending}")
        if len(said := spoken(exchange.reply)) > _REPLY_CHARACTERS:
            marks.append(said)
        return [*(whole._replace(reply=self._digest(mark)) for mark in marks), whole]

    def broken_off(self, question: list[Message]) -> list[Trace]:
        *marks, whole = self.of(Exchange(question, []))
        return [*marks, whole._replace(reply=BROKEN_OFF)]

    def answered_by(self, reply: list[Message], *, was_accepted: bool) -> list[Trace]:
        """Return the traces of the exchange that a reply completes."""
        question = self.unanswered or next((each.question for each in self.exchanges()), [])
        return self.broken_off(question) if was_accepted and not reply else self.of(Exchange(question, reply))

    def _turns(self, indexes: Iterable[int]) -> Iterator[tuple[bool, list[Message]]]:
        said = (message for message in map(self._read, indexes) if message.role != "system")
        return ((is_reply, list(turn)) for is_reply, turn in groupby(said, lambda each: each.role == "assistant"))

    def _of(self, turn: Sequence[Message]) -> bytes:
        return self._digest(_gist(turn))

    def _of_reply(self, turn: Sequence[Message]) -> bytes:
        """Use the start of its words, since clients trim its end."""
        if not turn:
            return NO_REPLY
        if any(message.has("call") or read_answer(message) for message in turn):
            return self._of(turn)
        return self._digest(spoken(turn)[:_REPLY_CHARACTERS])


def _gist(turn: Sequence[Message]) -> str:
    return " ".join(filter(None, map(gist, turn)))
