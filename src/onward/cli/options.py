"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

ConfigOption = Annotated[Path | None, Parameter(help="Configuration file. Default: onward.json in $ONWARD_HOME.")]
AgentOption = Annotated[str, Parameter(help="The agent whose settings apply.")]
Flag = Annotated[bool, Parameter(negative="")]
