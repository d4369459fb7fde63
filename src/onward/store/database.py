"""What the store needs of a database. Statements take `?` or `:name` parameters on either kind."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from importlib.resources import files
from typing import Any, ClassVar, TypeVar

from onward.core.errors import StoreError

T = TypeVar("T")
Values = Sequence[object] | Mapping[str, object]
Statement = tuple[str, Values]

CONNECTIONS = 8
"""How many sessions may use a store at once."""
PATIENCE_SECONDS = 30.0
"""How long from the start of an outage or a lock a query waits. Later ones fail at once."""


class ConflictError(StoreError):
    """A row with the same key exists."""


class DeletedError(StoreError):
    def __str__(self) -> str:
        return "This session has been deleted. Open it again to start a new one."


class UnreachableError(StoreError):
    """The database is locked or away, and may come back. A write may or may not have been made."""


class Database(ABC):
    """A database, which threads may share. `location` names it and holds no password."""

    dialect: ClassVar[str]
    now: ClassVar[str]
    """SQL for the seconds since 1970 by the database's clock, which is the same for every machine."""
    up_since: ClassVar[str]
    """SQL for when the server last started."""
    turn_seconds: ClassVar[float]
    """How long one session's step runs alone. More threads help only while one waits, or is slow."""

    def __init__(self, location: str) -> None:
        self.location = location
        self.on_error: Callable[[], None] = lambda: None

    @abstractmethod
    def query(self, statement: str, values: Values = ()) -> list[Any]:
        """Run one statement. Outside `once` it must be safe to repeat, as it is after a lost connection."""

    @abstractmethod
    def batch(self, statements: Sequence[Statement]) -> None:
        """Run all the statements or none, in one round trip. They must be safe to repeat."""

    @abstractmethod
    def once(self, work: Callable[[], T]) -> T:
        """Run queries in a transaction that commits once only, although `work` may be called again."""

    def ping(self) -> None:
        """Return once the database could be written to."""
        self.once(lambda: None)

    @abstractmethod
    def close(self) -> None: ...


def migrations(folder: str) -> list[str]:
    """A schema's version is the number of these that have been applied."""
    scripts = sorted((files(__package__) / folder).iterdir(), key=lambda script: script.name)
    return [script.read_text(encoding="utf-8") for script in scripts]


def refuse_newer(location: str, version: int, newest: int) -> None:
    if version > newest:
        raise StoreError(
            f"{location} has schema version {version}, and this Onward knows only up to {newest}. "
            "It was left unchanged. Upgrade Onward."
        )
