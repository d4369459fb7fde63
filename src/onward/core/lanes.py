"""Lanes: a lasting name for each branch that a client has gone on with.

A question that is the first to follow an earlier one stays in that one's lane. A second, from an edit or another
branch, begins a lane of its own, which is named by its id. A regenerated reply begins none, nor does a question that
an app sends with retrieved text and stores without it.
"""

from onward.core.log import Branch, Log


def lane_of(log: Log, branch: Branch) -> int:
    return next(filter(branch.holds, reversed(log.forks)), branch.ids[0])


def head_of(log: Log, lane: int) -> int:
    """Return the newest message of a lane."""
    forks, members, newest = set(log.forks), {lane}, lane
    for node in log.nodes.values():
        if node.parent in members and node.id not in forks and not node.is_side:
            members.add(newest := node.id)
    return newest
