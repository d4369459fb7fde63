"""Walking the message tree along a presented history."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from msgspec import Struct

from onward.core.log import Log
from onward.core.matching.likeness import is_alike, is_dispensable, same_tools, words
from onward.core.matching.runs import Run
from onward.core.message import Message, absent

_CANDIDATES = 6
_SLIDE_PROBES = 3
_FLOATING_DEPTH = 16
_LONGEST_UNLOGGED_RESULT = 200


class Match(Struct):
    """A run's place in the tree, with a message for each node. `asides` are keyed by the offset that they follow."""

    ids: list[int]
    messages: list[Message]
    asides: dict[int, list[Message]] = {}


class Aligner:
    """`load` reads a stored message, which is needed only where the client has changed something."""

    def __init__(self, log: Log, load: Callable[[int], Message], runs: Sequence[Run]) -> None:
        self._log = log
        self._load = load
        self._runs = runs
        recent = [message for run in runs[-_FLOATING_DEPTH:] for message in run.messages][-_FLOATING_DEPTH:]
        self._recent = [message.fingerprint for message in recent]

    def walk(self, parent: int) -> list[Match]:
        """Match leading runs below `parent`, up to the last reply that the tree knows."""
        matches: list[Match] = []
        confirmed = 0
        for index, run in enumerate(self._runs):
            following = self._runs[index + 1].messages[0] if index + 1 < len(self._runs) else None
            if not (following or run.is_reply) or (match := self._match(parent, run, following)) is None:
                break
            matches.append(match)
            parent = match.ids[-1]
            confirmed = len(matches) if run.is_reply else confirmed
        return matches[:confirmed]

    def likely_parents(self) -> Iterator[int]:
        """Yield the stored messages after which the history may begin, going by its first few."""
        opening = (message for run in self._runs for message in run.messages if message.role != "system")
        for steps, message in enumerate(islice(opening, _SLIDE_PROBES), 1):
            # The messages before this one may be notes that the client has inserted, which the tree lacks.
            nodes = reversed(self._log.with_fingerprint.get(message.fingerprint, ()))
            yield from filter(None, (self._ancestor(node, back) for node in nodes for back in range(steps, 0, -1)))

    def _ancestor(self, node: int, steps: int) -> int:
        while node and steps:
            steps -= self._log.nodes[node].role != "system"
            node = self._log.nodes[node].parent
        return node

    def _match(self, parent: int, run: Run, following: Message | None) -> Match | None:
        def leads_on(node: int) -> bool:
            return following is None or self._log.child(node, following.fingerprint) is not None

        exact = [parent]
        for message in run.messages:
            if (child := self._log.child(exact[-1], message.fingerprint)) is None:
                break
            exact.append(child)
        whole = Match(exact[1:], run.messages) if len(exact) > len(run.messages) else None
        if whole and (leads_on(exact[-1]) or exact[-1] not in self._log.children):
            return whole
        stored = islice(self._stored_runs(parent, run), _CANDIDATES)
        # The command that made a pin may have slid off just before the first run.
        may_have_slid = run is self._runs[0] and (parent or not run.notes)
        candidates = [ids for ids in stored if may_have_slid or self._same_pins(run, ids)]
        candidates.sort(key=lambda ids: not leads_on(ids[-1]))
        return next(filter(None, (self._pair(run, ids) for ids in candidates)), whole)

    def _same_pins(self, run: Run, ids: list[int]) -> bool:
        logged = {note.text for node in ids for note in self._log.noted.get(node, ())}
        return logged == {note.text for note in run.notes}

    def _stored_runs(self, parent: int, run: Run) -> Iterator[list[int]]:
        """Yield the stored runs below `parent`: those that share a message with `run` first, then the newest."""
        log, paths = self._log, [[parent]]
        while paths:
            path = paths.pop()
            children = log.children.get(path[-1], ())[-_CANDIDATES:]
            same_side = [child for child in children if (log.nodes[child].role == "assistant") == run.is_reply]
            if len(path) > 1 and (len(same_side) < len(children) or not children):
                yield path[1:]
            known = (log.child(path[-1], message.fingerprint) for message in run.messages[: len(path) + 1])
            ordered = dict.fromkeys([*filter(None, known), *reversed(same_side)])
            paths += [[*path, child] for child in reversed(ordered)]

    def _pair(self, run: Run, ids: list[int]) -> Match | None:
        stored = [self._load(node) for node in ids]
        match = Match(ids, [], {})
        for message in run.messages:
            done = len(match.messages)
            if (index := self._counterpart(message, stored, done)) is not None:
                match.messages += [*map(absent, stored[done:index]), message]
            elif not run.is_reply and self._may_stand_aside(message):
                match.asides.setdefault(done - 1, []).append(message)
            else:
                return None
        rest = stored[len(match.messages) :]
        if not match.messages or not all(map(self._may_be_missing, rest)):
            return None
        match.messages += map(absent, rest)
        return match

    def _counterpart(self, message: Message, stored: list[Message], start: int) -> int | None:
        """Return the index of the stored message that this is, or of the last one that it merges."""
        for index in range(start, len(stored)):
            if is_alike(message, stored[index]):
                return index
            if not self._may_be_missing(stored[index]):
                break
        wanted, merged = words(message), ""
        for index in range(start, len(stored) if wanted else start):
            merged = f"{merged} {words(stored[index]) if stored[index].role == message.role else ''}".strip()
            parts = tuple(part for each in stored[start : index + 1] for part in each.parts)
            if index > start and merged == wanted and same_tools(message.parts, parts):
                return index
            if not wanted.startswith(merged):
                break
        return None

    def _may_be_missing(self, stored: Message) -> bool:
        return is_dispensable(stored) or self._floats(stored)

    def _may_stand_aside(self, message: Message) -> bool:
        is_short = all(len(part.text) <= _LONGEST_UNLOGGED_RESULT for part in message.all("result"))
        return is_short and (is_dispensable(message) or self._floats(message))

    def _floats(self, message: Message) -> bool:
        """Whether this may be a note that the client inserts near the end of every request."""
        is_logged = message.fingerprint in self._log.with_fingerprint
        return message.role == "user" and is_logged and self._recent.count(message.fingerprint) == 1
