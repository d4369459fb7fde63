"""What must hold in a crowd, checked on what the provider receives, what people get back and what is stored."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from tests.simulation.crowd import continuity, words
from tests.simulation.crowd.words import DIGEST, FACT, NOTE, REPLY, SUMMARY, marks_in, owner_of, owners_in
from tests.simulation.promises import BrokenPromise

_HANDLE = re.compile(r"<onward-session>.*?(\S+?)\\n</onward-session>")
_UNPINNED = re.compile(r'<onward-pin status=\\"unpinned.*?</onward-pin>')
_FINGERPRINT = re.compile(r'"fingerprint":"[^"]*"')  # Its random letters can spell a mark.
_SPOKEN = FACT + REPLY + DIGEST


class Breach(BrokenPromise):
    """`check` names what was being checked, and `step` is the place in the history's trace."""

    def __init__(self, number, check, detail, step):
        super().__init__(number, f"{check}: {detail}")
        self.check, self.step = check, step


@dataclass
class Expected:
    """What a person may expect of one session, as marks. `pins` has the text of each."""

    pins: dict = field(default_factory=dict)
    unpinned: set = field(default_factory=set)
    hidden: set = field(default_factory=set)
    facts: list = field(default_factory=list)
    is_personal: bool = False


@dataclass
class Record:
    """What has been seen of one person."""

    last: object = None
    """Their latest main exchange."""
    token: str = ""
    keys: set = field(default_factory=set)
    """The sessions that count as their own: the last one, and those that they have left in doubt."""
    has_moved: bool = False
    seen: set = field(default_factory=set)
    notes: list = field(default_factory=list)
    handles: list = field(default_factory=list)
    sessions: dict = field(default_factory=lambda: defaultdict(Expected))

    @property
    def expected(self):
        return self.sessions[self.last.key] if self.last else Expected()


class Judge:
    """A breach is noted and the history goes on, so that its counts are whole."""

    def __init__(self, trace):
        self.breaches, self.tally = [], continuity.Tally()
        self.records = defaultdict(Record)
        self.token_owners = {}
        """Whose each token is, unless it is everyone's."""
        self._trace = trace
        self._sources = {}
        """The spoken marks that each of Onward's summaries derives from."""

    def breach(self, number, check, detail):
        self.breaches.append(Breach(number, check, detail, len(self._trace)))
        self._trace.append(f"  ! {self.breaches[-1]}")

    def require(self, number, check, holds, detail):
        self.tally.events[f"checked: {check}"] += 1
        if not holds:
            self.breach(number, check, detail)

    def shown(self, person, what, text):
        foreign = [each for each in marks_in(text) if owner_of(each) != person.number]
        self.require(7, f"only their own in {what}", not foreign, f"person {person.number} was shown {foreign[:3]}")

    def summarised(self, text, token):
        """Check a summary or flush call, and return an answer that can be traced to what it was shown."""
        owners = owners_in(text)
        payer = {self.token_owners[token]} if token in self.token_owners else set()
        self.require(7, "one person in a summary call", len(owners | payer) < 2, f"{owners} under the token {token}")
        if not owners:
            return "<memory>\n</memory><summary>A guest asked the usual questions.</summary>"
        owner, serial = min(owners), len(self._sources)
        summary, note = words.mark(SUMMARY, owner, serial), words.mark(NOTE, owner, serial)
        self._sources[summary] = self._spoken_in(text)
        if words.TITLE_TASK not in text and words.DIGEST_TASK not in text:
            self.records[owner].notes.append(note)
        notes = f"<memory>\n- The guest's door code is filed as {note}.\n</memory>"
        return f"{notes}<summary>The guest spoke of {summary}.</summary>"

    def answered(self, exchange):
        person, record = exchange.person, self.records[exchange.person.number]
        self.shown(person, "a request", exchange.sent)
        if not exchange.sent:
            self.shown(person, "a command's answer", exchange.answer)
        record.handles += [each for each in _HANDLE.findall(exchange.sent) if each not in record.handles]
        if not exchange.is_main:
            return
        if record.last:
            self._follow(exchange, record)
        else:
            record.keys = {exchange.key}
        expected = record.sessions[exchange.key]
        if exchange.sent:
            self._check_request(exchange, expected, record.last)
        presented = marks_in(exchange.text)
        expected.is_personal |= bool(presented)
        if exchange.sent:
            expected.facts += marks_in(exchange.newest, FACT)
        record.seen.update(presented, marks_in(exchange.answer))
        record.last, record.token = exchange, person.token

    def _follow(self, exchange, record):
        person, is_kept = exchange.person, exchange.key in record.keys
        doubt = continuity.doubt_about(exchange, record.seen, has_new_token=record.token != person.token)
        columns = continuity.columns_of(exchange, record.seen)
        self.tally.count(doubt or continuity.kind_of(person), columns, is_kept=is_kept)
        if not doubt and (person.name or continuity.is_whole(exchange)):
            detail = f"person {person.number} went from {record.last.key} to {exchange.key}"
            self.require(1, "the session goes on", is_kept, detail)
        if exchange.key != record.last.key:
            record.has_moved = True
            self.tally.events["pins left behind with a session"] += len(record.expected.pins)
            self.tally.events["resets left behind with a session"] += bool(record.expected.hidden)
        record.keys = record.keys | {exchange.key} if doubt or is_kept else {exchange.key}

    def _check_request(self, exchange, expected, previous):
        sent, who = exchange.sent, f"person {exchange.person.number}"
        for pin in expected.pins:
            self.require(3, "a pin holds", _is_pinned(pin, sent), f"{who} lacks {pin}")
        for pin in expected.unpinned:
            self.require(3, "a removed pin stays removed", not _is_pinned(pin, sent), f"{who} has {pin} again")
        expected.hidden -= set(marks_in(exchange.newest))  # To regenerate is to say it again.
        if expected.hidden:
            back = sorted(expected.hidden & self._spoken_in(sent))
            self.require(7, "a reset stays", not back, f"{who} has {back[:3]} again")
        if not exchange.is_revision:
            for fact in marks_in(exchange.newest, FACT):
                self.require(3, "the newest message is sent", fact in sent, f"{who} lacks {fact}")
        if exchange.name and exchange.person.client.window in (1, 2) and previous and previous.sent:
            for fact in set(marks_in(previous.newest, FACT)).intersection(expected.facts):
                self.require(1, "a name brings the history back", fact in sent, f"{who} lacks {fact}")

    def _spoken_in(self, text):
        return set(marks_in(text, _SPOKEN)).union(*(self._sources[each] for each in marks_in(text, SUMMARY)))

    def pinned(self, person, text):
        self.records[person.number].expected.pins[marks_in(text)[0]] = text

    def unpinned(self, person, text):
        expected, pin = self.records[person.number].expected, marks_in(text)[0]
        expected.pins.pop(pin, None)
        expected.unpinned.add(pin)

    def was_reset(self, person):
        record = self.records[person.number]
        record.expected.hidden |= {each for each in record.seen if each[1] in _SPOKEN}
        record.expected.unpinned.update(record.expected.pins)
        record.expected.pins.clear()
        record.expected.facts.clear()

    def was_cut_off(self, person, reply):
        """The start of a reply is too like others' to be words of their own."""
        self.records[person.number].seen -= set(marks_in(reply))

    def taken_back(self, person, texts):
        dropped = marks_in(" ".join(texts))
        for expected in self.records[person.number].sessions.values():
            expected.facts = [each for each in expected.facts if each not in dropped]

    def stored(self, store, home):
        """Check the logs and the notes, and return the marks of the notes that were saved."""
        sessions, folders = defaultdict(set), defaultdict(set)
        query = "SELECT key, entry, payload FROM entries JOIN sessions ON sessions.id = session"
        for key, entry, payload in store.db.query(query):
            sessions[key] |= owners_in(_FINGERPRINT.sub("", (bytes(entry) + bytes(payload or b"")).decode()))
        for key, owners in sessions.items():
            self.require(7, "one person in a session", len(owners) < 2, f"{key} holds the words of {owners}")
        for path in sorted(home.rglob("memory/*.md")):
            folders[path.parent.parent].update(marks_in(path.read_text(encoding="utf-8")))
        for folder, marks in folders.items():
            owners = set(map(owner_of, marks))
            self.require(7, "one person in a workspace", len(owners) < 2, f"{folder.name} holds notes on {owners}")
        return set().union(*folders.values())


def _is_pinned(pin, sent):
    """A removed pin stays where it was, for the cache's sake, and a later frame withdraws it."""
    withdrawn_at = max((each.end() for each in _UNPINNED.finditer(sent) if pin in each[0]), default=0)
    return pin in sent[withdrawn_at:]
