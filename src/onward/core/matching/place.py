"""Where a presented history stands in a session's message tree.

A history that begins with a first message of the tree is walked from there. Any other has lost its beginning, or is
another conversation. What the main line's last request held tells which.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain, dropwhile, groupby, islice, pairwise
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from onward.core.commands import read_answer
from onward.core.entries import Call
from onward.core.held import Load
from onward.core.ledger.voice import is_own_summary
from onward.core.log import Branch, Log
from onward.core.matching.align import Aligner, Match
from onward.core.matching.likeness import words
from onward.core.matching.runs import Run
from onward.core.message import Message

_LONGEST_HEAD_MESSAGES = 4
_UNSEEN_EXCHANGES = 10
"""How many exchanges at the end of a history its client may have answered itself."""
_REWOUND_EXCHANGES = 2
_TELLING_RUNS = 4
_QUOTED_CHARACTERS = 120
_QUOTABLE_CALLS = 3


class Place(Struct, frozen=True):
    """The history's `runs` follow the stored message `parent`, and `matches` are those that the tree holds.

    `head` is what the client put in place of everything up to `parent`, such as a summary. `replaced` are stored
    messages after `parent` that it has edited. If it `is_restored`, the model is sent what it left out.
    """

    parent: int
    runs: list[Run]
    matches: list[Match] = []
    head: list[Message] = []
    replaced: list[int] = []
    has_slid: bool = False
    is_restored: bool = False


class Past(NamedTuple):
    """The main line's newest message, the latest call on it, and whether that is known to have begun as this does."""

    head: int
    call: Call | None
    has_same_start: bool = False

    @property
    def was_restored(self) -> bool:
        return self.call is not None and self.call.was_restored


def is_one_turn(messages: Sequence[Message]) -> bool:
    """Whether a history holds no finished exchange: only the newest turn, and perhaps the reply before it."""
    said = dropwhile(lambda each: each.role != "user", (each for each in messages if each.role != "system"))
    for message, following in pairwise(chain(said, [None])):
        is_waiting = following is not None and (following.role == "assistant" or following.has("result"))
        if message and message.role == "assistant" and not (is_waiting or message.has("call")):
            return False
    return True


class Placer:
    """Places one history. A client that `may_be_partial` has named its session, and may send only its newest turn."""

    def __init__(
        self, log: Log, load: Load, past: Past, messages: Sequence[Message], runs: list[Run], *, may_be_partial: bool
    ) -> None:
        self._log = log
        self._load = load
        self._head, self._call = past.head, past.call
        self._is_unanswered = bool(past.head) and log.nodes[past.head].role != "assistant"
        self._runs = runs
        self._length = len(messages) + (not runs or runs[-1].is_reply)  # A command has been taken off.
        self._is_one_turn = is_one_turn(messages)
        self._may_be_partial = may_be_partial
        self._dropped = past.call.dropped if past.call else 0
        self._was_one_turn = past.call.is_one_turn if past.call else not log.calls
        self._is_full_window = not past.has_same_start and self._length >= self._last_length()
        is_awaited = bool(self._dropped) or log.has_command_after(past.head) or any(map(read_answer, messages[:1]))
        is_awaited |= self._is_full_window and not self._was_one_turn
        opens_with_command = any(map(read_answer, messages[:2]))
        self._follows_command = is_awaited and opens_with_command and not any(run.is_reply for run in runs)

    def from_root(self) -> Place:
        return Place(0, self._runs, Aligner(self._log, self._load, self._runs).walk(0))

    def on_main_line(self) -> Place:
        """Place a history that has the main line's instructions, and so may go on from it."""
        whole = self.from_root()
        if not self._head or not (self._runs or self._follows_command):
            return whole
        if not self._runs:
            return Place(self._head, [], has_slid=True)
        if self._dropped and (place := self._at_last_exchange()):
            return whole if place.matches and self._began_apart(place) else self._restored_if_one_turn(place)
        if whole.matches and self._dropped and self._length >= self._last_length() and not self._is_rewound(whole):
            whole = Place(0, self._runs)
        if whole.matches and self._is_canned_after_command(whole):
            return Place(self._head, self._runs, has_slid=True)
        if whole.matches and _is_complete(whole) and not (self._dropped and self._repeats_opening()):
            return whole
        best = whole
        if (slid := self._slid(self._runs)) and self._is_better(slid, whole):
            if self._began_apart(slid):
                return whole
            best = self._restored_if_one_turn(slid)
        if not (best.matches and self._is_settled(best)) and (place := self._behind_head(best)):
            return place
        if best.matches:
            return best
        return self._unmatched() or self.from_root()

    def _at_last_exchange(self) -> Place | None:
        """Place a window that has simply moved on, before any older place that holds the same exchanges is tried."""
        if not (parent := self._parent_by_last_reply):
            return None
        place = Place(parent, self._runs, Aligner(self._log, self._load, self._runs).walk(parent), has_slid=True)
        unmatched = self._runs[len(place.matches) :]
        if sum(run.is_reply for run in unmatched) > 1:
            return None
        if _is_complete(place) or unmatched[0].is_reply:
            return place
        asked = next(islice(self._run_bounds(), 1, None))
        return place if (said := words(unmatched[0].messages[-1])) and said in words(self._load(asked)) else None

    def _is_rewound(self, whole: Place) -> bool:
        """Whether a full window has gone back to the start, and does not just repeat the first exchange."""
        is_near = self._dropped <= 2 * _REWOUND_EXCHANGES
        return self._reaches_head(whole) or self._is_telling(whole, is_near=is_near)

    def _is_canned_after_command(self, whole: Place) -> bool:
        """Whether a window has passed a command, and shares with the opening only what the app answers itself."""
        has_passed = self._is_full_window and self._log.has_command_after(self._head)
        return has_passed and len(whole.matches) > 1 and not (self._reaches_head(whole) or self._has_relayed(whole))

    def _repeats_opening(self) -> bool:
        return len(self._log.with_fingerprint.get(self._runs[0].messages[0].fingerprint, ())) > 1

    def _is_better(self, slid: Place, rival: Place) -> bool:
        if len(slid.matches) == len(rival.matches):
            return self._reaches_head(slid) and not (rival.matches and self._reaches_head(rival))
        return len(slid.matches) > len(rival.matches)

    def _began_apart(self, place: Place) -> bool:
        """Whether a lone message that was taken for a next turn proves to have begun a conversation of its own."""
        if self._is_one_turn or place.runs[0].is_reply:
            return False
        first = place.matches[0].ids[-1]
        return any(call.head == first and call.was_restored for call in self._log.latest_calls())

    def _restored_if_one_turn(self, place: Place) -> Place:
        is_summary = self._has_own_summary(place.runs[0].messages)
        if self._is_one_turn and self._may_be_partial and not is_summary:
            return replace(place, has_slid=False, is_restored=True)
        return place

    def _slid(self, runs: list[Run]) -> Place | None:
        """Find the longest match below any message. Of equals, the one that ends where the main line does."""
        aligner = Aligner(self._log, self._load, runs)
        best = Place(0, runs)
        near = list(self._parents_near_head(runs))
        for parent in dict.fromkeys([*near, *aligner.likely_parents()]):
            place = Place(parent, runs, aligner.walk(parent), has_slid=True)
            if place.matches and self._begins_elsewhere(place):
                continue
            if place.matches and self._is_better(place, best) and self._is_credible(place, is_near=parent in near):
                best = place
                if self._is_settled(best):
                    break
        return best if best.matches else None

    def _begins_elsewhere(self, place: Place) -> bool:
        """Whether what looks like a note in front of the first run is really one of the stored messages there."""
        first = place.matches[0]
        nearby = {self._log.nodes[node].fingerprint for node in (place.parent, *first.ids) if node}
        return any(note.fingerprint in nearby for note in first.asides.get(-1, ()))

    def _parents_near_head(self, runs: list[Run]) -> Iterator[int]:
        """Yield where the history would begin if its last reply were the main line's, or one near that."""
        replies = [index for index, run in enumerate(runs) if run.is_reply]
        if not replies:
            return
        matched = replies[-1] + 1
        bounds = list(islice(self._run_bounds(), matched + 2 * _REWOUND_EXCHANGES + 1))
        rewound = range(matched + 2, len(bounds), 2)
        unseen = range(matched - 2, max(matched - 2 * _UNSEEN_EXCHANGES - 1, 0), -2)
        yield from (bounds[count] for count in (matched, *rewound, *unseen) if count < len(bounds))

    def _run_bounds(self) -> Iterator[int]:
        """Yield the last message of each of the main line's runs, backwards from its latest reply."""
        nodes = self._log.nodes
        runs = groupby(self._log.ancestry(self._head), lambda node: nodes[node].role == "assistant")
        for number, (is_reply, run) in enumerate(runs):
            if number or is_reply:
                yield next(run)

    def _is_credible(self, place: Place, *, is_near: bool) -> bool:
        """A client that slides seldom goes back, but often repeats an exchange that it answers itself."""
        if self._reaches_head(place):
            return True
        is_edit = self._dropped == self._log.depths[place.parent] and not self._log.has_command_after(self._head)
        if len(place.matches) > 1 and (is_edit if self._dropped else self._has_relayed(place)):
            return True
        return bool(self._dropped or self._runs[0].is_reply) and self._is_telling(place, is_near=is_near)

    def _is_telling(self, place: Place, *, is_near: bool) -> bool:
        if self._log.has_command_after(self._head):
            is_near = False  # To go back would be to drop that command too.
        if self._is_unanswered and len(place.matches) == 1:
            is_near = False  # A lone reply may be the one that is still missing.
        return self._has_relayed(place) and (is_near or len(place.matches) >= _TELLING_RUNS)

    def _has_relayed(self, place: Place) -> bool:
        replies = (match.ids[-1] for match, run in zip(place.matches, place.runs, strict=False) if run.is_reply)
        return any(map(self._log.was_relayed, replies))

    @cached_property
    def _parent_by_last_reply(self) -> int | None:
        """Return where the history begins if its last reply is the main line's, perhaps cut off or added to."""
        last = next((index for index in reversed(range(len(self._runs))) if self._runs[index].is_reply), -1)
        bounds = list(islice(chain(self._run_bounds(), [0]), last + 2))
        if last < 0 or len(bounds) < last + 2:
            return None
        short, long = sorted((words(self._runs[last].messages[-1]), words(self._load(bounds[0]))), key=len)
        if last == 0 and short != long and self._is_unanswered:
            return None  # Replies often begin alike, and this may be the start of the one that is still missing.
        return bounds[-1] if short and long.startswith(short) else None

    def _reaches_head(self, place: Place) -> bool:
        """The last exchange may differ from its stored form, since an app may keep less or more than was sent."""
        end, bounds = place.matches[-1].ids[-1], list(islice(self._run_bounds(), 3))
        if end in bounds[:1]:
            return True
        replies = [run.messages[-1] for run in place.runs[len(place.matches) :] if run.is_reply]
        if end in bounds and replies and (kept := words(replies[0])) and words(self._load(bounds[0])).startswith(kept):
            return True  # It was cut off, and the app may have answered the next questions itself.
        return len(replies) == 1 and place.runs is self._runs and place.parent == self._parent_by_last_reply

    def _is_settled(self, place: Place) -> bool:
        return _is_complete(place) or self._reaches_head(place)

    def _behind_head(self, rival: Place) -> Place | None:
        """Place a history of which all but the first messages are stored: a summary and a tail, or an edit."""
        opening = [message for run in self._runs for message in run.messages][: _LONGEST_HEAD_MESSAGES + 1]
        for count in range(1, len(opening)):
            head = opening[:count]
            if head[-1].has("call") or head[-1].has("result"):
                return None
            place = self._slid(_without_first(self._runs, count))
            if place and len(place.matches) > len(rival.matches):
                return self._with_head(place, head)
        return None

    def _with_head(self, place: Place, head: list[Message]) -> Place | None:
        log, before = self._log, Branch(self._log.lineage(place.parent))
        is_summary = self._has_own_summary(head)
        told = [each for each in head if self._has_own_summary([each])] if is_summary else head
        if any(before.holds(node) for each in told for node in log.with_fingerprint.get(each.fingerprint, ())):
            return None  # The client has deleted what lay between, or its summary is on the branch itself.
        if not is_summary and (replaced := self._edited_by(head, place.parent)):
            parent = log.nodes[replaced[0]].parent
            return self._restored_if_one_turn(Place(parent, self._runs, replaced=replaced, has_slid=bool(parent)))
        return replace(place, head=head)

    def _edited_by(self, head: list[Message], last: int) -> list[int]:
        """Return the turns up to `last` if the head is an edit of just those, and not a summary of all before."""
        log, sides = self._log, [is_reply for is_reply, _ in groupby(each.role == "assistant" for each in head)]
        turns = groupby(log.ancestry(last), lambda node: log.nodes[node].role == "assistant")
        stored = [(is_reply, list(turn)) for is_reply, turn in islice(turns, len(sides))]
        if [is_reply for is_reply, _ in reversed(stored)] != sides:
            return []
        nodes = [node for _, turn in stored for node in turn][::-1]
        if log.depths[nodes[0]] == 1:
            return nodes
        if self._length < self._last_length():
            return []
        return [node for node in nodes if log.depths[node] > self._dropped]

    def _last_length(self) -> int:
        return self._log.depths.get(self._call.head, 0) - self._dropped if self._call else 0

    def _unmatched(self) -> Place | None:
        """Place a history with no stored reply, if it goes on from the main line all the same."""
        if (parent := self._parent_of_repeat()) is not None:
            return self._restored_if_one_turn(Place(parent, self._runs, has_slid=True)) if parent else None
        if self._parent_by_last_reply == 0 and not self._runs[0].is_reply:
            return None  # It is the whole conversation, with its questions restated and its last reply cut off.
        if self._runs[0].is_reply and (parent := self._parent_by_last_reply):
            return self._restored_if_one_turn(Place(parent, self._runs, has_slid=True))
        following = Place(self._head, self._runs, has_slid=True)
        if self._has_own_summary(self._runs[0].messages):
            return following
        answers_head = self._runs[0].is_reply and self._is_unanswered
        if self._follows_command or (answers_head and self._is_one_turn):
            return self._restored_if_one_turn(following)
        if self._is_one_turn and self._was_one_turn and self._may_be_partial:
            return self._restored_if_one_turn(following)
        if self._dropped:
            is_window = self._length == self._last_length() > 1 or self._runs[0].is_reply
            return following if is_window or not self._is_one_turn else None
        has_begun_to_slide = not self._is_one_turn and (self._is_full_window or self._was_one_turn)
        return following if self._may_be_partial and has_begun_to_slide else None

    def _parent_of_repeat(self) -> int | None:
        """Return the message before this history's first, if that is the last request's first or last."""
        log, fingerprint = self._log, self._runs[0].messages[0].fingerprint
        unanswered = next(self._run_bounds(), 0)
        for node in reversed(log.with_fingerprint.get(fingerprint, ())):
            parent = log.nodes[node].parent
            if node == self._head or (parent == unanswered and self._is_unanswered):
                return parent
            if self._was_one_turn and self._dropped:
                continue  # Such a client says the same thing again in the same way.
            if self._follows_command and log.has_command_after(self._head):
                continue
            is_last_question = self._call is not None and node == self._call.head and len(self._runs) > 1
            if is_last_question or (log.depths[node] == self._dropped + 1 and log.roots[node] == log.roots[self._head]):
                return parent
        return None

    def _has_own_summary(self, messages: Sequence[Message]) -> bool:
        """Whether the client says that one of these is its summary, or it quotes a reply that was just relayed."""
        texts = [part.text for message in messages if message.role == "user" for part in message.all("text")]
        if any(map(is_own_summary, texts)):
            return True
        if not any(len(text) >= _QUOTED_CHARACTERS for text in texts):
            return False
        calls = self._log.latest_calls()[-_QUOTABLE_CALLS:]
        replies = (node for call in calls for node in self._log.side_replies(call))
        quotable = (text for node in replies if len(text := self._load(node).text.strip()) >= _QUOTED_CHARACTERS)
        return any(reply in text for reply in quotable for text in texts)


def _is_complete(place: Place) -> bool:
    return not any(run.is_reply for run in place.runs[len(place.matches) :])


def _without_first(runs: list[Run], count: int) -> list[Run]:
    index = 0
    while count >= len(runs[index].messages):
        count -= len(runs[index].messages)
        index += 1
    run = runs[index]
    reset_at = max((run.reset_at or 0) - count, 0) or None
    return [replace(run, messages=run.messages[count:], reset_at=reset_at), *runs[index + 1 :]]
