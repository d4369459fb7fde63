"""The seven promises, as checks on what the provider receives, what the client gets and what the store holds."""

import json
import re
from collections import Counter

from onward.core.entries import Node, Rewrite, Undo
from tests.simulation.marks import BAD, NOTE, QUESTION, REPLY, SUMMARY, marks_in, owner_of
from tests.simulation.person import said

NO_SUMMARY = "No model summarised"
_RECALLS = re.compile("<onward-recall.*?</onward-recall>")


class BrokenPromise(AssertionError):
    def __init__(self, number, detail):
        super().__init__(f"Promise {number}: {detail}")
        self.number = number


def promise(number, holds, detail):
    if not holds:
        raise BrokenPromise(number, detail)


class Logbook:
    """One session's log, read from the store alone."""

    def __init__(self, store, key):
        self._store, self._session, self._length = store, store.open_session(key, 0), 0
        self.marks = Counter()
        self.last_rewrite = 0

    def read(self):
        for entry in self._store.entries(self._session, self._length):
            self._length = entry.id
            if isinstance(entry, Node):
                self.marks.update(set(marks_in(json.dumps(self._store.payload(self._session, entry.id)))))
            elif isinstance(entry, Rewrite | Undo):
                self.last_rewrite = entry.id
        return self


def nothing_is_lost(person, logbook, reply):
    newest = marks_in(said(person.history[person.questions()[-1]]))
    for mark in newest + marks_in(json.dumps(reply), REPLY):
        promise(1, logbook.marks[mark], f"{mark} is not in the log")
    promise(1, person.has_tampered or logbook.marks[newest[0]] == 1, f"{newest[0]} is in the log twice")


def is_valid(person, call):
    """An overflow is for Onward to recover from, and so is thinking that the client's own edit has spoiled."""
    is_overflow = call.input_tokens > 0
    is_spoiled = person.has_tampered and "signature" in (call.error or "")
    promise(2, call.status == 200 or is_overflow or is_spoiled, call.error)


def words_survive(person, text, *, has_timer):
    for pin in person.pins():
        promise(3, pin in text, f"the pin {pin} is missing")
    messages = person.since_reset(with_slid=False)
    questions = [said(each) for each in messages if said(each).startswith("Question")]
    checkpoint, _, tail = _RECALLS.sub("", text).rpartition("</onward-checkpoint>")
    gone = [each for each in questions if each not in tail]
    promise(3, gone == questions[: len(gone)], "a message is missing from the middle")
    promise(3, not gone or checkpoint or has_timer, "messages are missing, and no checkpoint stands for them")
    promise(3, person.history[-1].get("content") not in gone, "the newest message is missing")
    for each in messages:
        is_kept = each.get("role") != "developer" or has_timer or each["content"] in text
        promise(3, is_kept, "an instruction is missing")


def prefix_is_kept(earlier, later):
    for name, value in earlier.items():
        if name in ("messages", "input"):
            promise(5, later[name][: len(value)] == value, "the history changed without a logged rewrite")
        elif name in ("system", "instructions", "tools"):
            promise(5, later[name] == value, f"the {name} changed without a logged rewrite")


def failure_shows(text):
    promise(6, not marks_in(text, BAD), "a bad summary was committed")
    if checkpoint := text.rpartition("</onward-checkpoint>")[0]:
        promise(6, marks_in(checkpoint, SUMMARY) or NO_SUMMARY in checkpoint, "a fallback does not say that it is one")


def stays_apart(person, people, text):
    """Only notes may pass, and only between the conversations of one credential and end user."""
    for mark in marks_in(text):
        mine, theirs = person.caller, people[owner_of(mark)].caller
        shares = (
            mark[1] == NOTE
            and mine.end_user
            and (mine.credential, mine.end_user) == (theirs.credential, theirs.end_user)
        )
        promise(7, shares or owner_of(mark) == person.number, f"person {person.number} was shown {mark}")


def stays_on_branch(person, text, sources):
    """Neither another branch nor what `/new` hid may show, also by way of a summary."""
    messages = person.since_reset(with_slid=True) + person.replaced * bool(person.slid)
    allowed = set(marks_in(" ".join(map(said, messages)), QUESTION))
    shown = set(marks_in(text, QUESTION)).union(*(sources[each] for each in marks_in(text, SUMMARY)))
    promise(7, shown <= allowed, f"{sorted(shown - allowed)} came from another branch or from before a reset")
    promise(7, "Onward \\u00b7" not in text and "Onward · " not in text, "a command's answer reached the model")
