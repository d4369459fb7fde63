"""The things that can be known about a client. This package does no I/O, and imports nothing else of Onward's."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

Json = dict[str, Any]
Flags = list[tuple[int, str]]
"""The values of a command's option, each with the number of arguments up to and including it."""


class Call(Protocol):
    """A request to the gateway. `opening` is the text of its first user message."""

    @property
    def headers(self) -> Mapping[str, str]: ...
    @property
    def body(self) -> Json: ...
    @property
    def history(self) -> list[Any]: ...
    @property
    def instructions(self) -> list[str]: ...
    @property
    def opening(self) -> str: ...


class Naming(NamedTuple):
    """What a client says of a conversation in its prompt. A `group` stands in for the end user."""

    agent: str = ""
    session: str = ""
    group: str = ""


class Launch(Protocol):
    """A program that `onward run` is about to start."""

    command: list[str]
    environment: dict[str, str]
    home: str
    has_upstream: bool

    def base_url(self, own: str | None, source: str, *, is_private: bool = True) -> str:
        """Return the gateway's URL that stands in for the program's `own`, which was read from `source`."""

    def read(self, path: str, parse: Callable[[str], object]) -> Json:
        """Return the settings in a file, which may be missing."""

    def parse(self, text: str, parse: Callable[[str], object], source: str) -> Json: ...

    def keep(self, settings: Json) -> str:
        """Write a private file that lasts as long as the program, and return its path."""

    def flags(self, long: str, short: str | None = None) -> Flags: ...

    def overriding(self, flags: Flags, added: list[str]) -> list[str]:
        """Return the command with options added after the user's last of that kind, which would otherwise win."""

    def refusal(self, message: str) -> Exception: ...


@dataclass(frozen=True, kw_only=True)
class Client:
    """A client's habits. `name` begins the keys of the sessions that its headers name."""

    name: str

    user_agent: str = ""
    session_headers: tuple[str, ...] = ()
    sub_agent_header: str = ""
    user_header: str = ""
    private_headers: tuple[str, ...] = ()
    """Those that are not passed on to the provider."""
    split_user_id: Callable[[str], tuple[str, str] | None] = lambda user_id: None
    """Parts the account from the session, if the client puts both in Anthropic's `user_id`."""
    naming: Callable[[Call], Naming | None] = lambda call: None
    is_chore: Callable[[Call], bool] = lambda call: False
    """Whether a request with no replies is a one-off call of the client's own, such as for a title."""

    # Regular expressions for text in the user's role that the user did not write.
    wrapper_tags: tuple[str, ...] = ()
    output_tags: tuple[str, ...] = ()
    """Wrappers around a tool's output, which may itself hold the closing tag."""
    relay_tags: tuple[str, ...] = ()
    """Wrappers that may span several blocks of a message."""
    relay_prefaces: tuple[str, ...] = ()
    blocks: tuple[str, ...] = ()
    """Other context, matched at the start of a line."""
    whole_notes: tuple[str, ...] = ()
    stamps: tuple[str, ...] = ()
    briefings: Mapping[str, str] = field(default_factory=dict)
    """The start of each kind of project instructions, and the plain text with which it ends."""

    summary_opening: str = ""
    """The words with which the client introduces a summary of its own."""
    transient: tuple[str, str] | None = None
    """The start and end of a message that it sends once, at the end of a request."""

    program: str = ""
    environment: Mapping[str, str] = field(default_factory=dict)
    """Set for every program that `onward run` starts, since a script may start this one."""
    redirect: Callable[[Launch], list[str]] = lambda launch: launch.command
    """Returns the command that points `program` at the gateway."""


def object_at(value: Json, key: str) -> Json:
    found = value.get(key)
    return found if isinstance(found, dict) else {}


def text_at(value: Json, key: str) -> str:
    found = value.get(key)
    return found if isinstance(found, str) else ""
