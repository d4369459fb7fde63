"""Indexing a session's messages, as they were first received."""

from collections.abc import Callable
from datetime import date
from functools import cache, lru_cache, partial

from onward.core.frames import handle
from onward.core.log import Branch
from onward.core.message import Message, Part
from onward.core.recall.passages import Passage, message_lines, passages
from onward.core.recall.shelf import Citation, Shelf
from onward.engine.recall.batches import BATCH_PASSAGES, INLINE_BYTES, Work
from onward.history.journal import Journal
from onward.store.passages import PassageIndex
from onward.wire.detect import wire_named

_INLINE_ENTRIES = 1_000
_PARALLEL_CALLS = 64


class MessageIndex:
    def __init__(self, journal: Journal) -> None:
        self.through = 0
        """Messages up to this one are known to be indexed."""
        self._journal = journal
        self._apart: tuple[list[int], frozenset[int]] = ([], frozenset())
        self._index = PassageIndex(journal.store, journal.id)

    def is_near(self, branch: Branch, target: int) -> bool:
        """Whether so little is left to index that a turn would not notice."""
        self.through, _ = self._index.progress()
        if target - self.through > _INLINE_ENTRIES:
            return False
        backlog = branch.messages[branch.end_of(self.through) : branch.end_of(target)]
        return sum(message.size_bytes for message in backlog) <= INLINE_BYTES

    def index(self, target: int) -> Work:
        """Index every branch up to this message, so that one number says how far the index has come."""
        self.through, _ = self._index.progress()
        read = lru_cache(_PARALLEL_CALLS)(self._message)
        batch: list[Passage] = []
        for node in filter(self._journal.log.nodes.__contains__, range(self.through + 1, target + 1)):
            for passage in passages(node, message_lines(read(node), partial(self._tool, read, node))):
                batch.append(passage)
                if len(batch) == BATCH_PASSAGES:
                    self._index.add(batch, node - 1)
                    batch = []
                    yield True
        if target > self.through:
            self._index.add(batch, target)
            self.through = target

    def shelf(self, branch: Branch, nodes: list[int]) -> Shelf:
        logged = self._journal.log.nodes

        @cache
        def cite(node: int) -> Citation:
            return Citation(handle(branch.end_of(node) - 1), date.fromtimestamp(logged[node].at).isoformat())

        through, count = self._index.progress()
        share = len(nodes) / max(branch.end_of(through), len(nodes))
        return Shelf(index=self._index, nodes=nodes, others=self._others(nodes), size=int(count * share), cite=cite)

    def _others(self, nodes: list[int]) -> frozenset[int]:
        known, others = self._apart
        if known is not nodes:
            # A window that slides adds a few messages to the end on every turn.
            if not (known and nodes[: len(known)] == known):
                known, others = nodes[:1], frozenset()
            between = filter(self._journal.log.nodes.__contains__, range(known[-1] + 1, nodes[-1]))
            added = frozenset(between).difference(nodes[len(known) :])
            self._apart = (nodes, others | added if added else others)
        return self._apart[1]

    def _message(self, node: int) -> Message:
        return wire_named(self._journal.log.nodes[node].api).read(self._journal.original(node))

    def _tool(self, read: Callable[[int], Message], node: int, result: Part) -> str:
        for _ in range(_PARALLEL_CALLS):
            if call := next((each for each in read(node).all("call") if each.call_id == result.call_id), None):
                return call.tool
            if not (node := self._journal.log.nodes[node].parent):
                break
        return ""
