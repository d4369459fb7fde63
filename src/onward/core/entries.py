"""The entries of a session's log. Their tags and fields are a stored format.

An entry's `id` is its place in the log, counted from 1, and 0 means none. An `anchor` is the id of a message:
the entry applies only on branches that hold it.
"""

from typing import Literal

from msgspec import Struct

from onward.core.message import Role
from onward.core.usage import Usage

Route = Literal["warm", "cold", "safeguard", "custom", "model-free"]
Trigger = Literal["threshold", "overflow", "manual", "heal"]
Timer = Literal["", "daily", "idle"]
EditKind = Literal["result", "call", "media"]


class Entry(Struct, frozen=True, kw_only=True, omit_defaults=True, tag=str.lower):
    id: int = 0
    at: float = 0.0


class Node(Entry, frozen=True, kw_only=True):
    """A message's place in the tree. `born` is the length of the log from which its request was built.

    `is_side` marks what a side call added, which does not move the head of its line.
    """

    parent: int
    role: Role
    fingerprint: bytes
    api: str
    born: int = 0
    is_side: bool = False


class Rule(Struct, frozen=True, kw_only=True):
    """Whole sentences of a user's message that a summariser named as a standing rule."""

    position: int
    text: str
    withdrawn: bool = False


class Summary(Struct, frozen=True, kw_only=True):
    """The thread of a conversation up to and including the message `through`.

    One that `is_handover` is only a short note, written with a flush in place of a summary.
    If another model than the conversation's wrote it, `warm_usd` is what the warm route would have cost.
    """

    text: str = ""
    through: int = 0
    rules: tuple[Rule, ...] = ()
    route: Route = "model-free"
    model: str = ""
    calls: int = 0
    cost_usd: float | None = 0.0
    warm_usd: float | None = None
    is_handover: bool = False


class Draft(Entry, frozen=True, kw_only=True):
    """A summary held until it is needed. It lapses when a cut other than `basis` comes into force."""

    anchor: int
    basis: int
    summary: Summary


class Checkpoint(Entry, frozen=True, kw_only=True):
    """Stands in for the messages up to and including `through`. `text` is kept whole so that it replays exactly."""

    anchor: int
    through: int
    text: str
    summary: Summary
    notes: tuple[int, ...]
    trigger: Trigger
    degraded: str = ""


class Reset(Entry, frozen=True, kw_only=True):
    """Hides every message up to and including the anchor, with their checkpoints.

    One that the user asked for also hides the pins, and is as far back as recall reaches. A `timer`'s does neither.
    One `of_session` left no mark in the client's history. `origin` is the reset that it repeats on another branch.
    """

    anchor: int
    timer: Timer = ""
    of_session: bool = False
    origin: int = 0

    @property
    def family(self) -> int:
        return self.origin or self.id


class Expiry(Entry, frozen=True, kw_only=True):
    """A timed reset that has fallen due. It is made once the messages up to the anchor have been flushed."""

    anchor: int
    timer: Timer


class Edit(Struct, frozen=True, kw_only=True):
    """Replaces the `ordinal`-th part of this kind in a message."""

    message: int
    kind: EditKind
    ordinal: int
    text: str


class Prune(Entry, frozen=True, kw_only=True):
    anchor: int
    edits: tuple[Edit, ...]
    reason: str


class Strip(Entry, frozen=True, kw_only=True):
    """Removes all earlier thinking, which the provider has refused."""

    anchor: int


class Undo(Entry, frozen=True, kw_only=True):
    anchor: int
    target: int


class Pin(Entry, frozen=True, kw_only=True):
    """One that is `at_anchor` was typed in the chat before that message, and holds on its branches.

    Any other belongs to the session, whatever its anchor, and is shown with the next message.
    `origin` is the command that typed it, since a client that reworks its history has it logged again.
    """

    anchor: int
    text: str
    at_anchor: bool = False
    origin: int = 0


class Unpin(Entry, frozen=True, kw_only=True):
    anchor: int
    text: str
    at_anchor: bool = False
    origin: int = 0


class Recall(Entry, frozen=True, kw_only=True):
    """Passages that are shown with the anchor for as long as it is in the context."""

    anchor: int
    text: str


class BootFile(Struct, frozen=True, kw_only=True):
    """A workspace file: how many of its characters are `shown`, and the reason if that is not all."""

    name: str
    characters: int
    shown: int
    reason: str = ""


class Boot(Entry, frozen=True, kw_only=True):
    """A workspace as it was read for the line that starts at the anchor, frozen while the entry `cut` is in force."""

    anchor: int
    cut: int
    folder: str
    text: str
    files: tuple[BootFile, ...]


class Flush(Entry, frozen=True, kw_only=True):
    """Notes on the messages up to and including the anchor. They are logged first, so that a crash cannot lose them."""

    anchor: int
    notes: tuple[str, ...] = ()


class Saved(Entry, frozen=True, kw_only=True):
    """The notes of the flush `target`, or an agent's own, are in this file, which gained `added` of them."""

    target: int = 0
    path: str = ""
    added: int = 0


class Answered(Entry, frozen=True, kw_only=True):
    """A chat command that was run. `place` is a digest of the end of the history that its client presented."""

    anchor: int
    place: str
    command: str
    answer: str


class Call(Entry, frozen=True, kw_only=True):
    """A turn of the conversation, dated from the start of its request, whose last message was `head`.

    `setup` is a checksum of whatever, besides the messages, a provider's cache depends on.
    The first call after a rewrite has `added_tokens`, by which the history had grown since the call before.
    Its client had `dropped` so many of the first messages, or all but the newest turn if it `is_one_turn`.
    """

    head: int
    rejected: bool = False
    model: str
    revision: int
    estimated_tokens: int
    cache_seconds: int
    setup: int = 0
    added_tokens: int = 0
    usage: Usage | None = None
    credible: bool = False
    dropped: int = 0
    is_one_turn: bool = False
    cost_usd: float | None = None

    @property
    def was_restored(self) -> bool:
        """Whether the earlier messages came from the log, for a client that sent only its newest turn."""
        return self.is_one_turn and self.dropped > 0


class Housekeeping(Entry, frozen=True, kw_only=True):
    """A summary or flush call that the provider answered, whether or not its text was accepted."""

    model: str
    route: Route
    usage: Usage
    thinking_tokens: int
    cost_usd: float | None


class Answer(Struct, frozen=True, kw_only=True):
    """What a summariser wrote. `notes` is None if the answer had no memory section."""

    summary: str
    rules: tuple[str, ...] = ()
    withdrawn: tuple[str, ...] = ()
    notes: tuple[str, ...] | None = None


class Chunk(Entry, frozen=True, kw_only=True):
    """A finished part of a long summary job, found again by the digest of its prompt."""

    digest: str
    answer: Answer


class Failure(Entry, frozen=True, kw_only=True):
    cause: str
    retry_at: float
    of_flush: bool = False


Rewrite = Checkpoint | Reset | Prune | Strip
PinChange = Pin | Unpin
Directive = Rewrite | Undo | PinChange
Memory = Recall | Boot | Flush | Saved | Expiry
AnyEntry = Node | Directive | Memory | Draft | Call | Housekeeping | Chunk | Failure | Answered
