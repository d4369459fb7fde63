"""What a ledger needs of a branch, gathered block by block, so that a cut reads only the messages new to it."""

from collections.abc import Iterator

from onward.core.ledger.facts import Jobs, Mention, distinct, mentions, touched_files, touches
from onward.core.ledger.inherited import inherited_lines
from onward.core.ledger.secrets import Secrets
from onward.core.ledger.voice import user_media, user_voice
from onward.core.ledger.words import Spoken
from onward.core.log import Branch

BLOCK_MESSAGES = 256


class Gleaning:
    """One block. `jobs` are as they stand at its end, and `mentions` and `secrets` are looked for only when needed."""

    def __init__(self, branch: Branch, start: int, end: int, jobs: Jobs) -> None:
        messages = list(branch.messages[start:end])
        self.start, self.end = start, end
        self.spoken = [
            Spoken.of(position, text, message)
            for position, message in enumerate(messages, start)
            if (text := user_voice(message)) or user_media(message)
        ]
        self.touches = list(touches(messages))
        self.jobs = jobs.after(messages, start)
        self.mentions: list[Mention] | None = None
        self.secrets: Secrets | None = None


class Gleaner:
    """A line's finished blocks, by their first and last message."""

    def __init__(self) -> None:
        self.blocks: dict[tuple[int, int], Gleaning] = {}


class Gleanings:
    """What the messages from `start` to `end` hold."""

    def __init__(self, gleaner: Gleaner, branch: Branch, start: int, end: int) -> None:
        self._branch = branch
        self._blocks: list[Gleaning] = []
        self.jobs = Jobs({}, {}, {})
        for first in range(start, end, BLOCK_MESSAGES):
            last = min(first + BLOCK_MESSAGES, end)
            key = (branch.ids[start], branch.ids[last - 1])
            block = gleaner.blocks.get(key) or Gleaning(branch, first, last, self.jobs)
            if last - first == BLOCK_MESSAGES:
                gleaner.blocks[key] = block
            self._blocks.append(block)
            self.jobs = block.jobs

    def spoken(self) -> list[Spoken]:
        """Return what the user wrote or attached, oldest first."""
        if not self._blocks:
            return []
        opening = self._branch.messages[start := self._blocks[0].start]
        inherited = [Spoken.of(start, text, opening) for text in inherited_lines(opening, "user-messages")]
        return inherited + self.own_words()

    def own_words(self) -> list[Spoken]:
        """Leave out what only a checkpoint from another file quotes."""
        return [each for block in self._blocks for each in block.spoken]

    def files(self) -> tuple[list[str], list[str]]:
        return touched_files(touch for block in reversed(self._blocks) for touch in block.touches)

    def secrets(self) -> Secrets:
        found = Secrets()
        for block in self._blocks:
            block.secrets = block.secrets or Secrets(self._branch.messages[block.start : block.end])
            found.add(block.secrets)
        return found

    def identifiers(self, secrets: Secrets) -> Iterator[str]:
        found = distinct(mention for block in reversed(self._blocks) for mention in self._mentions(block, secrets))
        # A block may have been read before a later one showed a value to be a credential.
        return (word for word in found if secrets.redacted(word, only_known=True) == word)

    def _mentions(self, block: Gleaning, secrets: Secrets) -> list[Mention]:
        if block.mentions is None:
            block.mentions = list(mentions(self._branch.messages[block.start : block.end], secrets))
        return block.mentions
