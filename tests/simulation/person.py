"""Someone with a client: what they do to their history, and what they may therefore expect the model to see."""

import json

from onward.session.callers import Caller
from tests.simulation.marks import PIN, QUESTION, mark, marks_in
from tests.support import CHAT, MESSAGES, Talk, prose


def said(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def effect_of(message):
    """Return what a command did, if this is Onward's answer to one."""
    heading = said(message).partition("\n")[0].split(" · ")
    return heading[2] if heading[0] == "Onward" and len(heading) > 2 else ""


class Person(Talk):
    def __init__(self, number, api, model, credential, end_user, key):
        super().__init__(None, None, api, model, **{"thinking": {"type": "adaptive"}} if api == MESSAGES else {})
        self.number, self.serial = number, 0
        self.caller = Caller(credential=credential, end_user=end_user, hint=key)
        self.headers = {"anthropic-version": "2023-06-01", "authorization": f"Bearer {credential}"}
        self.slid = []
        """What the client has dropped from the head of its history."""
        self.replaced = []
        """What the client has edited. Once the edit has slid off, the history fits either version."""
        self.has_tampered = False
        """Whether the client has changed messages that later ones were written after."""

    def mark(self, kind):
        self.serial += 1
        return mark(kind, self.number, self.serial)

    def question(self, words):
        return {"role": "user", "content": f"Question {self.mark(QUESTION)}: {prose(words, self.serial)}"}

    def questions(self):
        return [index for index, each in enumerate(self.history) if said(each).startswith("Question")]

    def rewind_points(self):
        """An undone reset stays undone, so a history that drops the `/undo` would not say what is hidden."""
        undone = max((i for i, each in enumerate(self.history) if effect_of(each) == "reset undone"), default=-1)
        return [index for index in self.questions() if index > undone]

    def slide(self):
        if len(questions := self.questions()) > 3:
            self.slid += self.history[: questions[1]]
            del self.history[: questions[1]]
            self.has_tampered = True

    def since_reset(self, *, with_slid):
        messages, starts = self.slid * with_slid + self.history, [0]
        for index, message in enumerate(messages):
            if effect_of(message) == "reset":
                starts.append(index + 1)
            elif effect_of(message) == "reset undone" and len(starts) > 1:
                starts.pop()
        return messages[starts[-1] :]

    def pins(self):
        answers = (said(each) for each in self.since_reset(with_slid=False) if effect_of(each) == "pinned")
        return marks_in(" ".join(answers), PIN)

    def reply_in(self, content, *, streamed):
        """Read a reply as a client would. A streamed one has no tool calls."""
        if not streamed:
            return json.loads(content)
        events = [json.loads(line[6:]) for line in content.splitlines() if line.startswith(b"data: {")]
        if self.api == MESSAGES:
            return {"content": _blocks(events)}
        if self.api != CHAT:
            return events[-1]["response"]
        text = "".join(choice["delta"].get("content") or "" for event in events for choice in event["choices"])
        return {"choices": [{"message": {"role": "assistant", "content": text}}]}


def _blocks(events):
    blocks = []
    for event in events:
        if event["type"] == "content_block_start":
            blocks.append(event["content_block"])
        elif event["type"] == "content_block_delta":
            blocks[-1] |= {k: blocks[-1].get(k, "") + text for k, text in event["delta"].items() if k != "type"}
    return blocks
