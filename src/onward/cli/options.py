"""Options that several commands share."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from onward.config import Config, load_config
from onward.core.errors import InputError
from onward.wire.base import Api

ConfigOption = Annotated[Path | None, Parameter(help="Configuration file. Default: onward.json in $ONWARD_HOME.")]
AgentOption = Annotated[str, Parameter(help="The agent whose settings apply.")]
OwnerOption = Annotated[str | None, Parameter(help="The agent whose session a bare name means. Default: main.")]
OutOption = Annotated[Path | None, Parameter(name=["--out", "-o"])]
Flag = Annotated[bool, Parameter(negative="")]
JsonFlag = Annotated[bool, Parameter(negative="", help="Print the result as JSON.")]
Format = Literal["anthropic", "openai", "responses"]

FORMATS: dict[Format, Api] = {
    "anthropic": "anthropic-messages",
    "openai": "openai-completions",
    "responses": "openai-responses",
}


def load_for_agent(path: Path | None, agent: str, also_known: Iterable[str] = ()) -> Config:
    """Load the configuration. A mistyped agent would silently get the defaults, so it is refused."""
    config = load_config(path)
    known = ["main", *(each.id for each in config.agents.list), *also_known]
    if agent.casefold() in map(str.casefold, known):
        return config
    remedy = f"Use one of: {', '.join(dict.fromkeys(known))}."
    for program, roster in config.agents.programs.items():
        if any(each.id.casefold() == agent.casefold() for each in roster.list):
            raise InputError(f'The agent "{agent}" was set up for {program}, and serves only that program. {remedy}')
    raise InputError(f'There is no agent "{agent}" in agents.list. {remedy}')


def require_positive(option: str, value: float | None) -> None:
    """Unlike a validator of the parser's, this fails inside the command, which can then answer in JSON."""
    if value is not None and value < 1:
        raise InputError(f"{option} must be 1 or more, not {value}.")


def read_limit(limit: str) -> int | None:
    if limit.lower() == "all":
        return None
    if not (limit.isdecimal() and 0 < len(limit.lstrip("0")) < 10):
        raise InputError(f'--limit must be a number from 1 up, or "all", not "{limit}".')
    return int(limit)
