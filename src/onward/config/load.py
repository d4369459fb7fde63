"""Find the configuration, fill in environment variables and check it."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from onward.config.home import config_path
from onward.config.mistakes import KeyPath, Mistake, explain
from onward.config.mixed_agents import openclaw_places, separated
from onward.config.rules import broken_rules
from onward.config.schema import Config
from onward.config.syntax import parse
from onward.core.errors import ConfigError
from onward.core.limits import MAX_NESTING

ConfigSource = Config | Mapping[str, Any] | str | os.PathLike[str] | None

MAX_CHARACTERS = 1_000_000

_VARIABLE = re.compile(r"\$(\$?)\{([A-Z_][A-Z0-9_]*)\}")


def load_config(source: ConfigSource = None) -> Config:
    """Load a dict or a file. With no source, use the file in the home folder, or the defaults if there is none."""
    if isinstance(source, Config):
        return source
    if isinstance(source, Mapping):
        return _validate(source, None)
    if source is None and not os.path.lexists(config_path()):
        return Config()
    path = config_path() if source is None else Path(source).expanduser()
    document, repeated_keys = parse_file(path)
    return _validate(document, path, repeated_keys)


def parse_file(path: Path) -> tuple[object, list[Mistake]]:
    """Return the document as it is written, and its repeated keys."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CHARACTERS + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read the configuration file {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if len(text) > MAX_CHARACTERS:
        raise ConfigError(f"{path} is over the limit of {MAX_CHARACTERS:,} characters. Check the path, or shorten it.")
    return parse(text, str(path))


def _validate(written: object, file: Path | None, known: Sequence[Mistake] = ()) -> Config:
    unset: list[Mistake] = []
    document = _fill_variables(written, (), unset)
    mistakes = [*known, *unset, *broken_rules(document)]
    try:
        config = Config.model_validate(document)
    except ValidationError as error:
        # A value with a variable missing cannot be judged.
        unfilled = {mistake.path for mistake in unset}
        mistakes += (mistake for mistake in explain(error, written) if mistake.path not in unfilled)
    if not mistakes:
        places = openclaw_places(document, file)
        return Config.model_validate(separated(document, places)) if places else config
    origin = file or "The configuration"
    lines = [f"  {mistake}" for mistake in dict.fromkeys(mistakes)]
    raise ConfigError("\n".join([f"{origin} has {len(lines)} mistake{'s' * (len(lines) > 1)}:", *lines]))


def _fill_variables(value: object, path: KeyPath, unset: list[Mistake]) -> object:
    def fill(match: re.Match[str]) -> str:
        escaped, name = match.groups()
        if escaped:
            return match[0][1:]
        if name not in os.environ:
            advice = f"Set it, or write ${match[0]} to keep the text as it is."
            unset.append(Mistake(path, f"needs the environment variable {name}, which is not set. {advice}"))
        return os.environ.get(name, match[0])

    if len(path) > MAX_NESTING:
        raise ConfigError(f"The setting {path[0]} is nested more than {MAX_NESTING} levels deep. Flatten it.")
    if isinstance(value, Mapping):
        return {key: _fill_variables(item, (*path, key), unset) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_fill_variables(item, (*path, index), unset) for index, item in enumerate(value)]
    return _VARIABLE.sub(fill, value) if isinstance(value, str) else value
