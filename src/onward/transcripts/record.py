"""Typed access to JSON from a file, with errors that say where the file is wrong."""

from dataclasses import dataclass
from typing import Any, TypeVar

from onward.core.errors import InputError
from onward.core.jsontext import Json

T = TypeVar("T")

_TYPE_NAMES: dict[type, str] = {
    dict: "an object",
    list: "a list",
    str: "text",
    bool: "true or false",
    int: "a whole number",
    float: "a decimal number",
    type(None): "missing or null",
}


def damage(place: str, cause: str) -> InputError:
    return InputError(f"{place}: {cause}. Correct or remove it, or export the conversation again.")


@dataclass(frozen=True, slots=True, eq=False)
class Record:
    """A JSON object. `place` is its line or index in the file, and `prefix` leads from there to a nested object."""

    data: Json
    place: str
    prefix: str = ""

    @classmethod
    def of(cls, value: object, place: str) -> "Record":
        if not isinstance(value, dict):
            raise damage(place, f"this should be an object, but is {_TYPE_NAMES[type(value)]}")
        return cls(value, place)

    def require(self, key: str, kind: type[T]) -> T:
        return self._checked(key, self.data.get(key), kind)

    def optional(self, key: str, kind: type[T]) -> T | None:
        return None if self.data.get(key) is None else self.require(key, kind)

    def text(self, key: str) -> str:
        return self.optional(key, str) or ""

    def flag(self, key: str) -> bool:
        return self.optional(key, bool) or False

    def child(self, key: str) -> "Record":
        return self._nested(key, self.data.get(key))

    def children(self, key: str) -> list["Record"]:
        return [self._nested(f"{key}[{index}]", item) for index, item in enumerate(self.optional(key, list) or [])]

    def blocks(self, key: str) -> list["Record"]:
        """Read content that is either a list of blocks or plain text."""
        value = self.data.get(key)
        if isinstance(value, str):
            return [self._nested(key, {"type": "text", "text": value})]
        if not isinstance(value, list | None):
            raise self._misfit(key, value, "text or a list of blocks")
        return self.children(key)

    def _nested(self, key: str, value: object) -> "Record":
        return Record(self._checked(key, value, dict), self.place, f"{self.prefix}{key}.")

    def _checked(self, key: str, value: Any, kind: type[T]) -> T:
        if not isinstance(value, kind):
            raise self._misfit(key, value, _TYPE_NAMES[kind])
        return value

    def _misfit(self, key: str, value: object, expected: str) -> InputError:
        return damage(self.place, f"`{self.prefix}{key}` should be {expected}, but is {_TYPE_NAMES[type(value)]}")
