"""What is drawn once for a history: the app that a crowd uses, and each person's client."""

from dataclasses import dataclass

from tests.simulation.crowd.words import INSTRUCTIONS
from tests.support import CHAT, MESSAGES, RESPONSES

LONGEST_WINDOW = 21
ONE_KEY, ROTATING_KEY, LOGINS = "one key", "one key that rotates", "a rotating token each"


def draw(pick, weights):
    return pick.choices(list(weights), list(weights.values()))[0]


@dataclass(frozen=True)
class Client:
    """`window` is how many of the latest messages it sends, or None for all."""

    has_name: bool
    has_user: bool
    window: int | None
    adds_context: bool
    compacts: bool

    @classmethod
    def drawn(cls, pick, named_share):
        # The length that has a target is drawn more often, so that its share is measured closely.
        window = draw(pick, {None: 8, 11: 2, pick.randint(1, LONGEST_WINDOW): 9, pick.randint(1, 2): 1})
        return cls(
            has_name=pick.random() < named_share,
            has_user=pick.random() < 0.25,
            window=window,
            adds_context=pick.random() < 0.15,
            compacts=window is None and pick.random() < 0.35,
        )


@dataclass(frozen=True)
class App:
    api: str
    instructions: str | None
    tokens: str
    offers_mcp: bool
    has_buttons: bool
    has_cache: bool
    has_heartbeats: bool
    flushes: bool
    has_workspace: bool
    """Then it names every end user, since those whom it did not name would share the workspace."""
    context_tokens: int

    @classmethod
    def drawn(cls, pick, *, is_gateway):
        return cls(
            api=draw(pick, {CHAT: 3, MESSAGES: 1, RESPONSES: 1}),
            instructions=draw(pick, {INSTRUCTIONS: 4, None: 1}),
            tokens=draw(pick, {ONE_KEY: 7, ROTATING_KEY: 1, LOGINS: 2}) if is_gateway else ONE_KEY,
            offers_mcp=is_gateway and pick.random() < 0.35,
            has_buttons=pick.random() < 0.5,
            has_cache=pick.random() < 0.5,
            has_heartbeats=pick.random() < 0.2,
            flushes=pick.random() < 0.3,
            has_workspace=pick.random() < 0.05,
            context_tokens=pick.choice([1_500, 2_000, 50_000]),
        )

    def settings(self):
        compaction = {"memoryFlush": {"idleMinutes": 4}} if self.flushes else {}
        defaults = {"contextTokens": self.context_tokens, "compaction": compaction}
        return {"agents": {"defaults": defaults | ({"workspace": "desk"} if self.has_workspace else {})}}
