"""A JSON object that arrives in pieces."""

from onward.core.jsontext import Json


class Draft:
    """Merges deltas in linear time. Strings under `growing` keys and lists are appended to; the rest is replaced."""

    def __init__(self, growing: tuple[str, ...], start: Json | None = None) -> None:
        self._growing = growing
        self._fields: Json = dict(start or {})
        self._pieces: dict[str, list[str]] = {}
        self._items: dict[str, list[object]] = {}
        self._children: dict[str, Draft] = {}

    def get(self, key: str) -> object:
        """Return a field that came whole."""
        return self._fields.get(key)

    def merge(self, delta: Json) -> None:
        for key, value in delta.items():
            if isinstance(value, str) and key in self._growing:
                self._pieces.setdefault(key, []).append(value)
            elif isinstance(value, list):
                self._items.setdefault(key, []).extend(value)
            elif isinstance(value, dict):
                self._children.setdefault(key, Draft(self._growing)).merge(value)
            # Some servers repeat every field in every delta, empty.
            elif value is not None and (value != "" or key not in self._fields):
                self._fields[key] = value

    def value(self) -> Json:
        built = dict(self._fields)
        for key, pieces in self._pieces.items():
            start = built.get(key)
            built[key] = (start if isinstance(start, str) else "") + "".join(pieces)
        for key, items in self._items.items():
            start = built.get(key)
            built[key] = (start if isinstance(start, list) else []) + items
        return built | {key: child.value() for key, child in self._children.items()}
