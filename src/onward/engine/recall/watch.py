"""Keeping up with the credentials in a session's messages, which a recall must leave out."""

from bisect import bisect_left

from onward.core.ledger.gleanings import BLOCK_MESSAGES
from onward.core.ledger.secrets import Secrets
from onward.core.log import Branch
from onward.engine.recall.batches import Work

_INLINE_MESSAGES = 2_000
_INLINE_TOKENS = 500_000


class Watch:
    """Reads each message once. What one branch has shown to be a credential is one on every branch."""

    def __init__(self) -> None:
        self.secrets = Secrets()
        self._read: set[int] = set()

    def is_near(self, branch: Branch) -> bool:
        """Whether so little is left to read that a turn can wait for it."""
        backlog = branch.messages[self._start(branch) :]
        return len(backlog) <= _INLINE_MESSAGES and sum(each.text_tokens for each in backlog) <= _INLINE_TOKENS

    def read(self, branch: Branch) -> Work:
        for start in range(self._start(branch), len(branch), BLOCK_MESSAGES):
            self.secrets.read(branch.messages[start : start + BLOCK_MESSAGES])
            self._read.update(branch.ids[start : start + BLOCK_MESSAGES])
            yield True

    def _start(self, branch: Branch) -> int:
        return bisect_left(branch.ids, True, key=lambda node: node not in self._read)
