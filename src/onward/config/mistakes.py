"""What is wrong with a configuration, and what its author probably meant."""

import json
import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import Any, NamedTuple, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ValidationError

from onward.config.schema import Config

KeyPath = tuple[str | int, ...]

_ANY_KEY = "<id>"
_LONGEST_ECHO = 20

_SHAPE_RULES = {
    "missing": "is required",
    "model_type": "must be an object: { ... }",
    "dict_type": "must be an object: { ... }",
    "tuple_type": "must be a list: [ ... ]",
    "string_type": "must be text in quotes",
    "string_too_short": "must not be empty",
    "value_error": "{error}",
}
# Only settings that fail these rules are quoted back: none of them is meant to hold a secret.
_VALUE_RULES = {
    "int_type": "must be a whole number without quotes",
    "float_type": "must be a number without quotes",
    "finite_number": "must be a finite number",
    "bool_type": "must be true or false without quotes",
    "greater_than": "must be more than {gt:g}",
    "greater_than_equal": "must be {ge:g} or more",
    "literal_error": "must be {expected}",
}


class Mistake(NamedTuple):
    path: KeyPath
    problem: str

    def __str__(self) -> str:
        return f"{dotted(self.path) or 'The top level'} {self.problem}"


def dotted(path: KeyPath) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).removeprefix(".")


def value_at(document: Any, path: KeyPath) -> Any:
    """Return None where the path leads nowhere."""
    for step in path:
        try:
            document = document[step]
        except (LookupError, TypeError):
            return None
    return document


def explain(error: ValidationError, written: object) -> Iterator[Mistake]:
    """Reword pydantic's findings. `written` is the document before `${ENV}` is filled in."""
    for finding in error.errors():
        kind, path, context = finding["type"], finding["loc"], finding.get("ctx", {})
        if kind == "extra_forbidden":
            yield Mistake(path, f"is not a setting. {_key_advice(path)}")
        elif kind in _VALUE_RULES:
            rule = _VALUE_RULES[kind].format(**context).replace("'", '"')
            yield Mistake(path, rule + _value_advice(value_at(written, path), re.findall('"(.+?)"', rule)))
        elif kind in _SHAPE_RULES:
            yield Mistake(path, _SHAPE_RULES[kind].replace("{error}", str(context.get("error"))) + ".")
        elif kind != "default_factory_not_called":
            yield Mistake(path, f"is not valid: {finding['msg']}.")


def _value_advice(value: object, choices: list[str]) -> str:
    if not isinstance(value, str | int | float | None) or len(str(value)) > _LONGEST_ECHO:
        return "."
    meant = _closest(str(value), choices, cutoff=0.6)
    return f", not {json.dumps(value, ensure_ascii=False)}." + (f' Did you mean "{meant}"?' if meant else "")


def _key_advice(path: KeyPath) -> str:
    parent, key = path[:-1], str(path[-1]).rpartition(".")[2]
    known = [_localised(pattern, parent) for pattern in _key_paths(Config)]
    siblings = [str(candidate[-1]) for candidate in known if candidate[:-1] == parent]
    sibling = _closest(key, siblings, cutoff=0.7)
    guesses = [sibling] if sibling else []
    if not sibling or _plain(sibling) != _plain(key):
        name = _closest(key, [str(candidate[-1]) for candidate in known], cutoff=1 if sibling else 0.85)
        if homes := [candidate for candidate in known if candidate[-1] == name]:
            nearest = max(homes, key=lambda home: (_shared_steps(home, parent), -len(home)))
            guesses.insert(0, dotted(nearest))
    return f"Did you mean {' or '.join(guesses)}?" if guesses else f"The keys here are {', '.join(siblings)}."


def _key_paths(annotation: Any, prefix: KeyPath = ()) -> Iterator[KeyPath]:
    """List the path of every setting, with `_ANY_KEY` for the user's own keys and 0 for list positions."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            path = (*prefix, field.alias or name)
            yield path
            written_forms = [
                rule.json_schema_input_type for rule in field.metadata if isinstance(rule, BeforeValidator)
            ]
            for inner in (field.annotation, *written_forms):
                yield from _key_paths(inner, path)
    else:
        steps: dict[object, KeyPath] = {dict: (_ANY_KEY,), tuple: (0,)}
        for inner in get_args(annotation):
            yield from _key_paths(inner, prefix + steps.get(get_origin(annotation), ()))


def _localised(pattern: KeyPath, path: KeyPath) -> KeyPath:
    """Put the user's own keys and positions into a pattern, as far as the two run together."""
    shared = _shared_steps(pattern, path)
    return path[:shared] + pattern[shared:]


def _shared_steps(pattern: KeyPath, path: KeyPath) -> int:
    shared = 0
    for expected, step in zip(pattern, path, strict=False):
        if expected not in (step, _ANY_KEY, 0):
            break
        shared += 1
    return shared


def _closest(word: str, choices: Iterable[str], cutoff: float) -> str | None:
    by_plain = {_plain(choice): choice for choice in choices}
    return next((by_plain[match] for match in get_close_matches(_plain(word), by_plain, 1, cutoff)), None)


def _plain(word: str) -> str:
    return re.sub(r"[-_\s]", "", word).casefold()
