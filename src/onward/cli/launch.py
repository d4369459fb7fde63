"""Pointing the program that `onward run` starts at the gateway, and finding the base URL that it had."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from onward.clients import CLIENTS
from onward.clients.base import Flags
from onward.core.errors import ConfigError
from onward.core.jsontext import Json, to_bytes
from onward.gateway.passes import keep_for_process
from onward.wire.values import as_object

ANTHROPIC_URL, OPENAI_URL = "ANTHROPIC_BASE_URL", "OPENAI_BASE_URL"
# Libraries such as LangChain also read the older names.
_VARIABLES = {(ANTHROPIC_URL, "ANTHROPIC_API_URL", "ANTHROPIC_API_BASE"): "", (OPENAI_URL, "OPENAI_API_BASE"): "/v1"}


class BaseUrl(Protocol):
    def __call__(self, own: str | None, source: str, *, is_private: bool = True) -> str: ...


class Launch:
    """A program as it was given, and the means by which a client's module redirects it."""

    def __init__(self, command: list[str], environment: dict[str, str], base_url: BaseUrl, has_upstream: bool) -> None:
        self.command = command
        self.environment = environment
        self.base_url = base_url
        self.has_upstream = has_upstream
        self.home = str(Path.home())

    def redirected(self) -> tuple[list[str], dict[str, str]]:
        """Return the command and the environment to start it with."""
        given = self.environment
        environment = {name: value for client in CLIENTS for name, value in client.environment.items()} | given
        for names, suffix in _VARIABLES.items():
            present = [name for name in names if given.get(name)]
            for name in {names[0], *present}:
                source = name if name in present else next(iter(present), name)
                environment[name] = self.base_url(given.get(source), source) + suffix
        client = next((each for each in CLIENTS if each.program == Path(self.command[0]).name), None)
        return client.redirect(self) if client else self.command, environment

    def read(self, path: str, parse: Callable[[str], object]) -> Json:
        try:
            return self.parse(Path(path).read_text(encoding="utf-8-sig", errors="replace").strip(), parse, path)
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except OSError as error:
            raise ConfigError(f"Cannot read {path}, which may set a base URL: {error.strerror}.") from None

    def parse(self, text: str, parse: Callable[[str], object], source: str) -> Json:
        try:
            return as_object(parse(text)) if text else {}
        except ValueError as error:
            raise ConfigError(f"Cannot tell whether {source} sets a base URL. Correct it: {error}.") from None

    def keep(self, settings: Json) -> str:
        return str(keep_for_process(to_bytes(settings)).absolute())

    def flags(self, long: str, short: str | None = None) -> Flags:
        arguments, found = self.command[1:], []
        for count, (previous, word) in enumerate(zip(["", *arguments], arguments, strict=False), 1):
            if word == "--":
                break
            if previous in (long, short):
                found.append((count, word))
            elif word.startswith(f"{long}="):
                found.append((count, word.removeprefix(f"{long}=")))
            elif short and word.startswith(short) and word != short:
                found.append((count, word.removeprefix(short).removeprefix("=")))
        return found

    def overriding(self, flags: Flags, added: list[str]) -> list[str]:
        place = 1 + (flags[-1][0] if flags else 0)
        return [*self.command[:place], *added, *self.command[place:]]

    def refusal(self, message: str) -> Exception:
        return ConfigError(message)


def keys_for_elsewhere(command: list[str], environment: dict[str, str], has_upstream: bool) -> set[str]:
    """Name the vendors' key variables that may belong to a server which the gateway cannot see in its environment."""
    names = set()

    def note(own: str | None, source: str, *, is_private: bool = True) -> str:
        if own and source not in (ANTHROPIC_URL, OPENAI_URL):
            names.add("ANTHROPIC_API_KEY" if source.startswith("ANTHROPIC") else "OPENAI_API_KEY")
        return ""

    Launch(command, environment, note, has_upstream).redirected()
    return names
