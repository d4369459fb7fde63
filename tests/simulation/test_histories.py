"""The promises hold in random histories, and each check notices a bug that breaks its promise."""

import os

import pytest

from onward.core import checkpoint, view
from onward.core.entries import Answer
from onward.engine import compaction
from onward.history import lines
from onward.store.directory import Directory, Owner
from onward.summary import prompts as prompting
from tests.simulation.__main__ import seeds_in, simulate
from tests.simulation.promises import BrokenPromise

_ONCE_FAILED = "46,342,638,1922,3006,3518,3878,6061"
_SEEDS_PER_BUG = 200


@pytest.mark.parametrize("seed", seeds_in(os.environ.get("ONWARD_TEST_SEEDS", f"0-39,{_ONCE_FAILED}")))
def test_the_promises_hold(seed):
    simulate(seed)


def _wait_for_any_summary(self, reading):
    return self._drafts.under_way(reading.view)


def _number_each_opening(self, position, message, show=view.View._show):
    if position < 0 and message.text == view.ACKNOWLEDGEMENT:
        (message,) = self._write("assistant", [view.text_part(f"Noted at {self._log.length}.")])
    show(self, position, message)


BUGS = {
    "replies are not logged": (1, lines.Lines, "add_reply", lambda *_: None),
    "calls are left unanswered": (2, view.View, "_paired", lambda self, calls, answers, position: answers),
    "pins are not shown": (3, view, "_note_text", lambda note: "A pin."),
    "a turn waits for any summary": (4, compaction.Compactor, "needed_job", _wait_for_any_summary),
    "the opening varies": (5, view.View, "_show", _number_each_opening),
    "any answer is a summary": (6, prompting, "read_answer", lambda text, cap: Answer(summary=text[:99])),
    "a fallback is not marked": (6, checkpoint, "NO_SUMMARY", "Excerpts."),
    "all callers are one": (7, Directory, "person", lambda *_: Owner(b"one", b"")),
    "a reset hides nothing": (7, view, "applicable", lambda log, branch: []),
}


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_noticed(monkeypatch, bug):
    number, *planted = BUGS[bug]
    monkeypatch.setattr(*planted)

    def breaks_it(seed):
        try:
            simulate(seed)
        except BrokenPromise as broken:
            return broken.number == number
        return False

    assert any(map(breaks_it, range(_SEEDS_PER_BUG)))
