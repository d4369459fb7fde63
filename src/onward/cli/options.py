"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from onward.config import Config, load_config
from onward.core.errors import InputError

ConfigOption = Annotated[Path | None, Parameter(help="Configuration file. Default: onward.json in $ONWARD_HOME.")]
AgentOption = Annotated[str, Parameter(help="The agent whose settings apply.")]
Flag = Annotated[bool, Parameter(negative="")]


def load_for_agent(path: Path | None, agent: str) -> Config:
    """Load the configuration. A mistyped agent would silently get the defaults, so it is refused."""
    config = load_config(path)
    known = ["main", *(each.id for each in config.agents.list)]
    if agent.casefold() not in map(str.casefold, known):
        raise InputError(f'There is no agent "{agent}" in agents.list. Use one of: {", ".join(dict.fromkeys(known))}.')
    return config
