"""One of a crowd: the history that their client keeps, and the requests that it makes of it."""

import random
from dataclasses import dataclass, field

from tests.simulation.crowd import words
from tests.simulation.crowd.words import FACT, REPLY, mark, padded


@dataclass(eq=False)
class Exchange:
    """A request, and what became of it. `messages` are pairs of role and text. The model will say `reply`."""

    person: "Person"
    name: str | None
    instructions: str | None
    messages: list
    reply: str
    is_main: bool = True
    is_revision: bool = False
    is_rewind: bool = False
    is_broken_off: bool = False
    search: str = ""
    """What the model looks for with Onward's tool before it replies."""
    sent: str = ""
    """The body that the provider received."""
    status: int = 0
    answer: str = ""
    key: str = ""

    @property
    def newest(self):
        return self.messages[-1][1]

    @property
    def text(self):
        return " ".join(text for _, text in self.messages)


@dataclass(eq=False)
class Person:
    number: int
    client: object
    name: str | None
    user: str | None
    pick: random.Random
    token: str = "key"
    history: list = field(default_factory=list)
    settled: int = 0
    """How many messages are past revising: those up to a command, a reply of the app's own or a digest."""
    has_just_compacted: bool = False
    _serial: int = 0

    def mark(self, kind):
        self._serial += 1
        return mark(kind, self.number, self._serial)

    def fact(self):
        start = f"My {self.pick.choice(words.SUBJECTS)} is {self.mark(FACT)}."
        return padded(self.pick, start, self.pick.choice([25, self.pick.randint(25, 120), self.pick.randint(25, 300)]))

    def question(self):
        return f"What is my {self.pick.choice(words.SUBJECTS)}?"

    def personal_reply(self, preamble=""):
        characters = self.pick.choice([20, self.pick.randint(40, 200), self.pick.randint(100, 700)])
        return padded(self.pick, f"{preamble}See {self.mark(REPLY)}.", characters)

    def presented(self, text):
        """Return the messages of the request that says this."""
        if self.client.adds_context and not text.startswith("/"):
            text = f"Context: {padded(self.pick, '', self.pick.randint(80, 300))}\n\nQuestion: {text}"
        return [*self.history, ("user", text)][-(self.client.window or 0) :]

    def keep(self, text, reply, *, settles=False):
        self.history += [("user", text), ("assistant", reply)]
        if settles:
            self.settled = len(self.history)

    def revisable_exchanges(self):
        return (len(self.history) - self.settled) // 2

    def take_back(self, exchanges):
        """Drop the latest exchanges, and return their texts."""
        dropped = self.history[-2 * exchanges :]
        del self.history[-2 * exchanges :]
        return [text for _, text in dropped]

    def compact(self, opening, kept_exchanges):
        self.history = [("user", opening), *self.history[len(self.history) - 2 * kept_exchanges :]]
        self.settled, self.has_just_compacted = len(self.history), True

    def transcript(self, count=None):
        return "\n".join(f"[{role}]: {text}" for role, text in self.history[:count])
