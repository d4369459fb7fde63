"""A session's log, indexed for the questions that each turn asks."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator

from onward.core.entries import (
    Answer,
    Answered,
    AnyEntry,
    Boot,
    Call,
    Checkpoint,
    Chunk,
    Directive,
    Draft,
    Expiry,
    Failure,
    Flush,
    Housekeeping,
    Node,
    PinChange,
    Recall,
    Reset,
    Saved,
    Undo,
)
from onward.core.held import Held, Load
from onward.core.message import Message

_RECENT_CALLS = 12
_LIKE_MESSAGES = 6


class Flushes:
    """Which messages are in the workspace's notes. A flush counts only once its notes are saved."""

    def __init__(self, nodes: dict[int, Node]) -> None:
        self.unsaved: dict[int, Flush] = {}
        self.saved: list[Saved] = []
        self.failures: list[Failure] = []
        """Those since notes were last saved."""
        self._nodes = nodes
        self._covered: set[int] = set()

    def add(self, entry: Flush | Saved | Failure) -> None:
        if isinstance(entry, Failure):
            self.failures.append(entry)
        elif isinstance(entry, Flush):
            self.unsaved[entry.id] = entry
        else:
            self.saved.append(entry)
            if flush := self.unsaved.pop(entry.target, None):
                self.failures.clear()
                self._cover(flush.anchor)

    def _cover(self, node: int) -> None:
        while node and node not in self._covered:
            self._covered.add(node)
            node = self._nodes[node].parent

    def end(self, branch: "Branch") -> int:
        """Return the position of the first message that no flush has covered, on this branch or another."""
        return bisect_left(branch.ids, True, key=lambda node: node not in self._covered)


class Log:
    def __init__(self) -> None:
        self.length = 0
        self.nodes: dict[int, Node] = {}
        self.children: dict[int, tuple[int, ...]] = {}
        self.with_fingerprint: dict[bytes, tuple[int, ...]] = {}
        """The latest few."""
        self.instructions: set[int] = set()
        self.roots: dict[int, int] = {}
        self.depths: dict[int, int] = {}
        self.resets: list[Reset] = []
        """Those that have not been undone."""
        self.heads: dict[int, int] = {}
        """The newest message below each first message."""
        self.forks: list[int] = []
        """The messages that begin a lane, other than first messages."""
        self.directives: list[Directive] = []
        self.drafts: list[Draft] = []
        self.calls: list[Call] = []
        self.measured: dict[str, Call] = {}
        self.housekeeping: list[Housekeeping] = []
        self.noted: dict[int, list[PinChange]] = {}
        """The pins made by chat command, by the message that took them up."""
        self.commands: list[Answered] = []
        self.chunks: dict[str, Answer] = {}
        self.failures: list[Failure] = []
        """Those since a summary was last committed."""
        self.recalls: dict[int, Recall] = {}
        self.boots: dict[tuple[int, int], Boot] = {}
        """By their first message and their cut."""
        self.expiry: Expiry | None = None
        self.flushes = Flushes(self.nodes)

    def extend(self, entries: Iterable[AnyEntry]) -> None:
        for entry in entries:
            self.length = entry.id
            match entry:
                case Node():
                    self._add(entry)
                case Call():
                    if not entry.rejected:
                        self.calls.append(entry)
                    if entry.credible:
                        self.measured[entry.model] = entry
                case Housekeeping():
                    self.housekeeping.append(entry)
                case Chunk():
                    self.chunks[entry.digest] = entry.answer
                case Answered():
                    self.commands.append(entry)
                case Recall():
                    self.recalls.setdefault(entry.anchor, entry)
                case Boot():
                    self.boots[entry.anchor, entry.cut] = entry
                case Expiry():
                    self.expiry = entry
                case Flush() | Saved() | Failure(of_flush=True):
                    self.flushes.add(entry)
                case Failure():
                    self.failures.append(entry)
                case Draft():
                    self.drafts.append(entry)
                    self.chunks.clear()
                case _:
                    self._direct(entry)

    def _direct(self, entry: Directive) -> None:
        self.directives.append(entry)
        if isinstance(entry, Checkpoint) and entry.through == entry.summary.through:
            self.failures.clear()
        elif isinstance(entry, PinChange) and entry.at_anchor:
            self.noted.setdefault(entry.anchor, []).append(entry)
        elif isinstance(entry, Reset):
            self.resets.append(entry)
        elif isinstance(entry, Undo):
            undone = {reset.family for reset in self.resets if reset.id == entry.target}
            self.resets = [reset for reset in self.resets if reset.family not in undone]

    def _add(self, node: Node) -> None:
        if node.role != "assistant" and not node.is_side and self._is_followed(node.parent):
            self.forks.append(node.id)
        elif self.forks[-1:] == [node.parent] and self._is_restated(node):
            self.forks.pop()
        self.nodes[node.id] = node
        # Tuples, which are smaller than lists and which the garbage collector stops tracking.
        self.children[node.parent] = (*self.children.get(node.parent, ()), node.id)
        alike = self.with_fingerprint.get(node.fingerprint, ())
        self.with_fingerprint[node.fingerprint] = (*alike[1 - _LIKE_MESSAGES :], node.id)
        if node.role == "system":
            self.instructions.add(node.id)
        self.roots[node.id] = root = self.roots.get(node.parent, node.id)
        self.depths[node.id] = self.depths.get(node.parent, 0) + 1
        if not (node.is_side and root in self.heads):
            self.heads[root] = node.id

    def _is_restated(self, reply: Node) -> bool:
        """Whether a client presents the latest reply under another form of its question."""
        asked = self.children[self.nodes[reply.parent].parent][:-1]
        twins = (self.child(question, reply.fingerprint) for question in asked if question not in self.forks[-2:])
        return not reply.born and any(twin and twin not in self.children for twin in twins)

    def _is_followed(self, node: int) -> bool:
        """Whether the latest question up to this message has had another after it, on any branch."""
        while node and self.nodes[node].role == "assistant":
            node = self.nodes[node].parent
        pending = list(self.children.get(node, ())) if node else []
        while pending:
            later = self.nodes[pending.pop()]
            if later.role == "assistant":
                pending += self.children.get(later.id, ())
            elif not later.is_side:
                return True
        return False

    def has_command_after(self, node: int) -> bool:
        return bool(self.commands) and self.commands[-1].id > node

    def latest_calls(self) -> list[Call]:
        return self.calls[-_RECENT_CALLS:]

    def recent_calls(self, branch: "Branch") -> list[Call]:
        """Return the latest calls on this branch, oldest first."""
        return [call for call in self.latest_calls() if branch.holds(call.head)]

    def last_call(self, root: int) -> Call | None:
        """Return the latest call, other than a side call, of the line that starts with this message."""
        on_line = (call for call in reversed(self.calls) if self.roots.get(call.head) == root)
        return next((call for call in on_line if not self.nodes[call.head].is_side), None)

    def side_replies(self, call: Call) -> list[int]:
        return [node for node in self.children.get(call.head, ()) if self.nodes[node].is_side]

    def was_relayed(self, reply: int) -> bool:
        """Whether these words came as the answer to a request, and not only in a client's history."""
        return any(self.nodes[node].born for node in self.with_fingerprint[self.nodes[reply].fingerprint])

    def child(self, parent: int, fingerprint: bytes) -> int | None:
        for child in reversed(self.children.get(parent, ())):
            if self.nodes[child].fingerprint == fingerprint:
                return child
        return None

    def ancestry(self, message_id: int) -> Iterator[int]:
        """Yield the ids from this message back to the root of the tree."""
        while message_id:
            yield message_id
            message_id = self.nodes[message_id].parent

    def lineage(self, message_id: int) -> list[int]:
        """Return the ids from the root of the tree to this message."""
        return list(self.ancestry(message_id))[::-1]


def _unreadable(node: int) -> Message:
    raise LookupError(f"This branch has only the id of message {node}.")


class Branch:
    """A path from the root of the message tree, with each message as the client last presented it.

    The first `slid` messages are no longer presented. `asides` and `transient` are presented but are not in the tree:
    the former follow the position that is their key, and the latter end the request.
    """

    def __init__(self, ids: Iterable[int] = (), load: Load = _unreadable) -> None:
        self.ids = list(ids)
        self.messages = Held(load, self.ids)
        self.slid = 0
        self.restored = 0
        """How many of the first messages are sent from the log, for a client that presents only its newest turn."""
        self.is_apart = False
        """Whether it is a side call's with another first message, which the session's pins do not reach."""
        self.asides: dict[int, list[Message]] = {}
        self.transient: list[Message] = []
        self.pending: list[PinChange] = []
        """Pins made by chat command, which the next message will take up."""

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def head(self) -> int:
        return self.ids[-1] if self.ids else 0

    def end_of(self, message_id: int) -> int:
        """Return the position just after a message of this branch, or 0 for the root."""
        # A child is logged after its parent, so the ids along a branch ascend.
        return bisect_left(self.ids, message_id + 1)

    def holds(self, message_id: int) -> bool:
        end = self.end_of(message_id)
        return self.ids[end - 1] == message_id if end else not message_id

    def snapshot(self) -> "Branch":
        copy = Branch()
        copy.ids, copy.messages = self.ids.copy(), self.messages[:]
        return copy
