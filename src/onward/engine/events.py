"""Telling a session's listeners what has happened, and its owner what has gone wrong."""

import logging
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from onward.core.entries import AnyEntry
from onward.engine.steps import Steps
from onward.summary.order import NO_MODEL

logger = logging.getLogger("onward")

_KEPT_WARNINGS = 20


class Waiting(NamedTuple):
    """A turn has begun to wait for a summary."""


class Progress(NamedTuple):
    text: str


Event = AnyEntry | Waiting | Progress
"""An entry is one that this process has logged, other than a message."""
Listener = Callable[[Event], None]


class Events:
    """Any thread may announce or warn. Listeners are called on the loop, before the step's caller goes on."""

    def __init__(self, key: str, steps: Steps) -> None:
        self.listeners: list[Listener] = []
        self.warnings: deque[str] = deque(maxlen=_KEPT_WARNINGS)
        self._key = key
        self._steps = steps
        self._untold: deque[Event] = deque()

    def announce(self, event: Event) -> None:
        if self.listeners:
            self._untold.append(event)
            self._steps.post(self.tell)

    def tell(self) -> None:
        while self._untold:
            event = self._untold.popleft()
            for listener in list(self.listeners):
                listener(event)

    def warn(self, message: str) -> None:
        if NO_MODEL in message:
            message = NO_MODEL  # Every summary, cut and flush fails for this one reason.
        if message not in self.warnings:
            self.warnings.append(message)
            logger.warning("Onward, session %s: %s", self._key, message)
