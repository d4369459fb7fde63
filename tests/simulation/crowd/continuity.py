"""How often people keep their own session, by kind of client."""

from collections import Counter

from tests.simulation.crowd.habits import LONGEST_WINDOW
from tests.simulation.crowd.words import REPLY, marks_in

NAME, USER, WHOLE = "a name", "end user only, whole history", "whole history"
USER_SHORT, USER_LONG = "end user only, last 1 to 10", "end user only, last 11 to 21"
COMPACTED = "no name, first after compacting itself"
WINDOWS = {length: f"last {length}" for length in range(1, LONGEST_WINDOW + 1)}
TARGETS = {NAME: 1, USER: 1, WHOLE: 1, WINDOWS[11]: 0.95}
_KINDS = [NAME, USER, USER_SHORT, USER_LONG, WHOLE, COMPACTED, *WINDOWS.values()]

NOTHING_OWN = "no name, and nothing of their own yet"
EARLY_REVISION = "no name, revised with under 4 own exchanges"
NEW_TOKEN = "a new token: rewound, or under 4 own exchanges"
_DOUBTS = [NOTHING_OWN, EARLY_REVISION, NEW_TOKEN]
_TELLING_EXCHANGES = 4
"""An app's cache could have supplied fewer."""

ALL, SLID, SLID_OWN = _COLUMNS = ("all", "window has slid", "and has own words")


def kind_of(person):
    window = person.client.window
    if person.name:
        return NAME
    if person.has_just_compacted:
        return COMPACTED
    if window is None:
        return USER if person.user else WHOLE
    if person.user:
        return USER_SHORT if window < 11 else USER_LONG
    return WINDOWS[window]


def is_whole(exchange):
    return not (_has_slid(exchange) or exchange.person.has_just_compacted)


def columns_of(exchange, seen_marks):
    """`seen_marks` are the person's marks that have been through Onward before."""
    if not _has_slid(exchange):
        return [ALL]
    return [ALL, SLID] if seen_marks.isdisjoint(marks_in(exchange.text)) else [ALL, SLID, SLID_OWN]


def doubt_about(exchange, seen_marks, *, has_new_token):
    """Say why nobody could tell whose request this is, if that is so."""
    is_telling = len(marks_in(exchange.text, REPLY)) >= _TELLING_EXCHANGES
    if has_new_token and (exchange.is_rewind or not is_telling):
        return NEW_TOKEN
    if exchange.name or not is_whole(exchange):
        return None
    if seen_marks.isdisjoint(marks_in(exchange.text)):
        return NOTHING_OWN
    if exchange.is_revision and not is_telling:
        return EARLY_REVISION
    return None


def _has_slid(exchange):
    """A window that is not yet full holds the whole history."""
    return len(exchange.messages) <= len(exchange.person.history)


class Tally:
    """Counts that add up over histories. `events` show how much each check had to look at."""

    def __init__(self):
        self.requests, self.kept, self.events = Counter(), Counter(), Counter()

    def count(self, row, columns, *, is_kept):
        for column in columns:
            self.requests[row, column] += 1
            self.kept[row, column] += is_kept

    def add(self, other):
        self.requests += other.requests
        self.kept += other.kept
        self.events += other.events

    def missed_targets(self):
        return [kind for kind, target in TARGETS.items() if self.kept[kind, ALL] < target * self.requests[kind, ALL]]

    def table(self):
        heading = f"{'Requests, and the share in their own session':46}" + "".join(f"{each:>20}" for each in _COLUMNS)
        lines = [f"{heading}  target", *map(self._line, _KINDS)]
        lines += ["", "Undecidable, and not counted above", *map(self._line, _DOUBTS), ""]
        return "\n".join(lines + [f"{event:46}{count:>11,}" for event, count in sorted(self.events.items())])

    def _line(self, row):
        target = f"{TARGETS[row]:.0%}" if row in TARGETS else ""
        missed = "missed" if row in self.missed_targets() else ""
        return f"{row:46}{''.join(self._cell(row, column) for column in _COLUMNS)}{target:>8} {missed}".rstrip()

    def _cell(self, row, column):
        if not (requests := self.requests[row, column]):
            return " " * 20
        share = self.kept[row, column] * 10_000 // requests / 10_000  # Rounded down, so that 100% means all.
        return f"{requests:>11,}{share:>9.2%}"
