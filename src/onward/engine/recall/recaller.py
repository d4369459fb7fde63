"""Recall for one session: attaching passages to a new message, and answering a search."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from onward.config.schema import RecallSettings
from onward.core.entries import Recall
from onward.core.errors import InputError, cause_of
from onward.core.ledger.secrets import Secrets
from onward.core.ledger.voice import STAMP, user_voice
from onward.core.log import Branch
from onward.core.recall import render
from onward.core.recall.context import Context, out_of_context
from onward.core.recall.gate import Gate, look_up
from onward.core.recall.query import read_query
from onward.core.recall.ranking import Hit
from onward.core.recall.shelf import Shelf
from onward.core.state import State
from onward.core.tokens import estimate_tokens
from onward.core.view import View
from onward.engine.boot import Booter
from onward.engine.jobs import Jobs
from onward.engine.measure import Meter, Reading
from onward.engine.recall.batches import Work, finish
from onward.engine.recall.messages import MessageIndex
from onward.engine.recall.notes import NoteIndex, notes_of
from onward.engine.recall.watch import Watch
from onward.engine.steps import Steps
from onward.history.journal import Journal
from onward.threads import in_thread

_MESSAGES, _NOTES, _CREDENTIALS = "message index", "note index", "credential scan"
_JOINING_TOKENS = 10
"""What it can cost to put a text in front of a message."""
_TOKEN_BYTES = 32
"""A generous size for a token in a JSON body."""
_LEAST_TOKENS = 250
"""Room for the frame and one passage."""


class _Found(NamedTuple):
    """A search, which holds for as long as the newest message and the context before it stay the same."""

    place: tuple[int, int, int, int]
    hits: list[Hit]
    text: str


class Recaller:
    """The plain methods belong in a step. Indexing runs beside the steps, and reads only what the log already holds."""

    def __init__(
        self,
        journal: Journal,
        settings: RecallSettings,
        meter: Meter,
        booter: Booter,
        steps: Steps,
        jobs: Jobs,
        warn: Callable[[str], None],
    ) -> None:
        self._journal, self._settings, self._meter, self._booter = journal, settings, meter, booter
        self._steps, self._jobs, self._warn = steps, jobs, warn
        self._history = MessageIndex(journal)
        self._watch = Watch()
        self._found: _Found | None = None
        self._recent_terms: dict[str, str] = {}
        self._reach: tuple[State, list[int]] | None = None

    def wanted(self, reading: Reading) -> int:
        """Return the tokens that the newest message's recall would take."""
        found = self._find(reading)
        return estimate_tokens(found.text) + _JOINING_TOKENS if found and found.text else 0

    def attach(self, reading: Reading) -> Reading:
        """Log the newest message's recall, or as much of it as fits."""
        found, self._found = self._find(reading), None
        if reading.budget.recall_tokens and reading.view.state.rewrites:
            self._keep_watch(reading.view)
        # Start on a large result as soon as it is excerpted, to be ready for a question about it.
        self._index_later(max(reading.view.state.edits, default=0))
        if not (found and found.text):
            return reading
        spare = min(
            reading.budget.wait_above_tokens - reading.history_tokens - _JOINING_TOKENS,
            reading.spare_bytes // _TOKEN_BYTES,
        )
        fits = estimate_tokens(found.text) <= spare
        if not (text := found.text if fits else self._framed(reading, found.hits, spare, self._context(reading))):
            return reading
        self._journal.append(Recall(anchor=reading.view.branch.head, text=text))
        return self._meter.again(reading)

    def index_ahead(self, reading: Reading) -> None:
        """Index in the background what a cut is about to remove."""
        self._index_later(reading.view.branch.head)

    async def search(self, query: str, read: Callable[[], Reading]) -> str:
        """Return the best passages as plain text, or nothing. `read` measures the line to search."""
        if not query.strip():
            raise InputError("The query is empty. Give the words to look for.")

        def begin() -> tuple[Branch, list[int], NoteIndex | None, int]:
            view = (reading := read()).view
            max_tokens = max(min(self._settings.max_tokens, reading.budget.room_tokens // 4), _LEAST_TOKENS)
            return view.branch.snapshot(), self._out_of_context(view), self._notes(reading), max_tokens

        def look() -> str:
            shelves = [self._history.shelf(branch, nodes)] if nodes else []
            shelves += [notes.shelf(versions)] if notes else []
            return render.plain(look_up(query, [shelf for shelf in shelves if shelf.nodes]), max_tokens)

        branch, nodes, notes, max_tokens = await self._steps.run(begin)
        for kind in (_MESSAGES, _NOTES):
            await self._jobs.wait(kind)
        if nodes:
            await finish(self._history.index(nodes[-1]))
        if notes:
            await finish(notes.index(versions := await in_thread(notes.versions), self._warn))
        return await self._steps.run(look)

    def _find(self, reading: Reading) -> _Found | None:
        view = reading.view
        if not (reading.budget.recall_tokens and self._is_new(reading)):
            return None
        place = (view.branch.head, view.state.revision, view.start, reading.budget.recall_tokens)
        if self._found is None or self._found.place != place:
            try:
                self._found = _Found(place, *self._choose(reading))
            except Exception as error:  # The turn can do without a recall, whatever went wrong.
                self._fail(error)
                self._found = _Found(place, [], "")
        return self._found

    def _is_new(self, reading: Reading) -> bool:
        """Whether the provider has yet to see the newest message, so that adding to it breaks no cache."""
        branch, log = reading.view.branch, self._journal.log
        if len(branch) <= reading.view.start or branch.head == reading.line.asked[0]:
            return False
        return branch.head not in log.children and branch.head not in log.recalls

    def _choose(self, reading: Reading) -> tuple[list[Hit], str]:
        voice = user_voice(reading.view.branch.messages[-1])
        if not (voice and (shelves := self._shelves(reading))):
            return [], ""
        context = self._context(reading)
        hits, share = Gate(read_query(STAMP.sub("", voice)), shelves, context).choose()
        allowance = reading.budget.recall_tokens
        max_tokens = min(max(int(allowance * share), _LEAST_TOKENS), allowance)
        return hits, self._framed(reading, hits, max_tokens, context)

    def _framed(self, reading: Reading, hits: list[Hit], max_tokens: int, context: Context) -> str:
        """Until the conversation's credentials are known, only the user's words and the notes are recalled."""
        if self._keep_watch(reading.view):
            return render.framed(hits, max_tokens, context.shows, self._watch.secrets)
        hits = [hit for hit in hits if hit.passage.speaker in ("user", "")]
        return render.framed(hits, max_tokens, context.shows, Secrets())

    def _keep_watch(self, view: View) -> bool:
        """Read the new messages for credentials and return True, or leave a large backlog to the background."""
        if self._jobs.running(_CREDENTIALS):
            return False
        is_near = self._watch.is_near(view.branch)
        self._offer(_CREDENTIALS, self._watch.read(view.branch if is_near else view.branch.snapshot()), at_once=is_near)
        return is_near

    def _shelves(self, reading: Reading) -> list[Shelf]:
        """Return what can be searched now. A large backlog is left to the background."""
        branch, shelves = reading.view.branch, []
        if nodes := self._out_of_context(reading.view):
            if nodes[-1] > self._history.through:
                is_near = self._history.is_near(branch, nodes[-1])
                self._offer(_MESSAGES, self._history.index(nodes[-1]), at_once=is_near)
            shelves.append(self._history.shelf(branch, nodes))
        if notes := self._notes(reading):
            versions = notes.versions()
            self._offer(_NOTES, notes.index(versions, self._warn), at_once=notes.is_near(versions))
            shelves.append(notes.shelf(versions))
        return [shelf for shelf in shelves if shelf.nodes]

    def _out_of_context(self, view: View) -> list[int]:
        """A view keeps its state for as long as only its end changes."""
        if self._reach is None or self._reach[0] is not view.state:
            self._reach = (view.state, out_of_context(view))
        return self._reach[1]

    def _index_later(self, target: int) -> None:
        if self._settings.enabled and target > self._history.through:
            self._offer(_MESSAGES, self._history.index(target), at_once=False)

    def _offer(self, kind: str, work: Work, *, at_once: bool) -> None:
        """Do the work now or in a job. It is dropped if other work of its kind is under way, and comes up again."""
        if at_once:
            deque(work, maxlen=0)
        elif not self._jobs.running(kind):
            self._jobs.start(kind, partial(self._finish, work))

    async def _finish(self, work: Work) -> None:
        try:
            await finish(work)
        except Exception as error:
            self._fail(error)

    def _notes(self, reading: Reading) -> NoteIndex | None:
        workspace = self._booter.workspace
        return notes_of(workspace) if workspace and reading.line.is_main else None

    def _fail(self, error: Exception) -> None:
        self._warn(f"Recall is not working, and the conversation goes on without it. {cause_of(error)}")

    def _context(self, reading: Reading) -> Context:
        envelope = reading.envelope
        instructions = [envelope.appendix, *envelope.wire.instructions(envelope.body)]
        return Context(reading.view, instructions, self._recent_terms)
