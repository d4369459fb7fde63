"""In crowds, nobody gets another's words, pins hold, and people keep their sessions."""

import os

import pytest

from tests.simulation.__main__ import seeds_in
from tests.simulation.crowd.history import DOORS, Crowd, simulate


@pytest.mark.parametrize("seed", seeds_in(os.environ.get("ONWARD_TEST_SEEDS", "0-59")))
def test_the_promises_hold_in_a_crowd(seed):
    simulate(seed)


@pytest.mark.parametrize("door", dict.fromkeys(DOORS))
def test_a_seed_gives_the_same_history_each_time(door):
    first, second = Crowd(DOORS.index(door)), Crowd(DOORS.index(door))

    first.live()
    second.live()

    assert (first.trace, first.judge.tally.events) == (second.trace, second.judge.tally.events)
