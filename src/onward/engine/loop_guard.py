"""Stopping a task whose reading does not fit, before it spends a whole quota on compacting."""

from onward.core.errors import InputError
from onward.core.ledger.cycles import FUTILE_CYCLES, repeated_calls
from onward.core.view import View


class LoopGuard:
    """Goes through the last cycles once for each cut."""

    def __init__(self) -> None:
        self._cut_id = 0
        self._repeated: list[str] = []

    def check(self, view: View) -> None:
        state = view.state
        if self._cut_id != state.cut_id or self._repeated:
            self._cut_id, self._repeated = state.cut_id, repeated_calls(view.branch, state.checkpoints)
        if self._repeated:
            raise InputError(
                f"The agent is in a loop: after each of {FUTILE_CYCLES} compactions it fetched the same output again "
                f"and changed nothing ({'; '.join(self._repeated)}). What it reads does not fit in its context. "
                "Nothing was lost. Send a message to go on: narrow the task, or use a model with a larger window."
            )
