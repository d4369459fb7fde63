"""Each way of mixing people up or losing their state is noticed by the check that is meant for it."""

from itertools import chain

import pytest

from onward.core.entries import Pin
from onward.core.log import Log
from onward.core.matching import proof
from onward.core.matching.place import Placer
from onward.engine import controls
from onward.history.lines import Lines
from onward.integrations import unnamed
from onward.session.callers import Caller
from onward.session.finder import Finder
from onward.store import replies
from onward.workspace import location
from tests.simulation.crowd.history import Crowd

_SEEDS_PER_FAULT = 300
_LIKELY_SEEDS = [15, 7, 26, 3, 8, 23, 82, 84]
"""Tried first, to save time: one of them shows each fault."""
LEAK = "only their own in a request"


def nothing(*_, **__):
    return None


def _one_caller(**fields):
    return Caller(**fields | {"key": "main", "end_user": ""})


def _pooled(agent, holder, own_folder=location.own_folder):
    return own_folder(agent, holder) if holder.end_user else location.agent_folder(agent)


def _pin_to_last_message(journal, reading, text, *, deferred, pin=controls.pin):
    if deferred:
        return pin(journal, reading, text, deferred=True)
    journal.append(Pin(anchor=reading.view.branch.head, text=text, at_anchor=True))
    return text


def _latest_line(self, main=Lines.main):
    return next(iter(self._lines.values()), None) or main(self)


FAULTS = {
    "a stock reply proves a session": (LEAK, (replies, "_is_stock", lambda rows: False), (proof, "PROOF", 6)),
    "one cached exchange proves a session": (LEAK, (proof, "PROOF", 6)),
    "a stopped reply goes to whoever's begins alike": (
        "only their own in a handle's reach",
        (proof, "_TRIMMED_SHARE", 0),
        (proof.Evidence, "is_proof", property(lambda self: bool(self.rare) and self.is_whole)),
    ),
    "a client with no name is one session": (LEAK, (unnamed, "Caller", _one_caller)),
    "sessions with no end user pool their notes": ("one person in a workspace", (location, "own_folder", _pooled)),
    "branches share a handle": ("a handle stays on its branch", (Log, "_is_followed", nothing)),
    "the owner acts on a side call": ("a reset stays", (Lines, "main", _latest_line)),
    "a pin hangs on the last message": ("a pin holds", (controls, "pin", _pin_to_last_message)),
    "a client's own summary begins afresh": (
        "the owner can recall a fact",
        (Placer, "_behind_head", nothing),
        (Placer, "_has_own_summary", nothing),
    ),
    "a new token is a new account": ("the session goes on", (Finder, "_from_other_account", nothing)),
    "a window of heartbeats is taken for an earlier one": (
        "the owner can recall a fact",
        (Placer, "_at_last_exchange", nothing),
        (Placer, "_parents_near_head", lambda self, runs: iter(self._log.nodes)),
        (Placer, "_is_credible", lambda self, place, is_near: len(place.matches) > 1),
    ),
    "a name brings no history back": (
        "a name brings the history back",
        (Placer, "_restored_if_one_turn", lambda self, place: place),
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_noticed(monkeypatch, fault):
    check, *planted = FAULTS[fault]
    for each in planted:
        monkeypatch.setattr(*each)

    def breaks_it(seed):
        crowd = Crowd(seed)
        crowd.live()
        return any(breach.check == check for breach in crowd.judge.breaches)

    assert any(map(breaks_it, chain(_LIKELY_SEEDS, range(_SEEDS_PER_FAULT))))
