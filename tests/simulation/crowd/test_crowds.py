"""In crowds, nobody gets another's words, pins hold, and people keep their sessions."""

import os

import pytest

from tests.simulation.__main__ import seeds_in
from tests.simulation.crowd.history import DOORS, Crowd, simulate

_ONCE_FAILED = (
    "267,320,349,436,466,512,574,698,760,907,1181,1306,1411,1443,1479,1618,1887,2101,2452,2590,2592,2816,2878,3009,"
    "3446,5408,6316,6898,7013,7016,7632,7652,7690,8590,9060,9945,10043,10637,10793,10930,11298,12245,13852,14839,15330,17448,"
    "20641,21563,22447,23015,25998,26589,26895,27834,28199,28208,28886,29836,31280,31721,34661"
)


@pytest.mark.parametrize("seed", seeds_in(os.environ.get("ONWARD_TEST_SEEDS", f"0-59,{_ONCE_FAILED}")))
def test_the_promises_hold_in_a_crowd(seed):
    simulate(seed)


@pytest.mark.parametrize("door", dict.fromkeys(DOORS))
def test_a_seed_gives_the_same_history_each_time(door):
    first, second = Crowd(DOORS.index(door)), Crowd(DOORS.index(door))

    first.live()
    second.live()

    assert (first.trace, first.judge.tally.events) == (second.trace, second.judge.tally.events)
