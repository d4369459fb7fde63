"""`onward config`."""

import sys

from onward.cli.doctor.settings import check_named_models
from onward.cli.options import ConfigOption
from onward.cli.output import say
from onward.config import config_path, load_config
from onward.config.changes import Change
from onward.config.load import parse_file
from onward.config.mixed_agents import openclaw_places
from onward.core.errors import ConfigError


def validate(*, config: ConfigOption = None) -> None:
    """Check the configuration, and that every model it names is known and has a key."""
    settings = load_config(config)
    path = (config or config_path()).expanduser()
    if not path.exists():
        say(f"There is no {path}, so the defaults apply.", sys.stdout)
        return
    if places := openclaw_places(parse_file(path)[0], path):
        named = ", ".join(Change(place).place for place in places)
        say(f"Note: these are read as part of agents.openclaw, and serve only OpenClaw: {named}.", sys.stdout)
    mistakes = []
    for finding in check_named_models(settings).findings:
        if finding.level == "fault":
            mistakes.append(f"{finding.subject}: {finding.text}")
        else:
            say(f"Warning: {finding.subject}: {finding.text}")
    if mistakes:
        raise ConfigError("\n  ".join([f"{path} names models that cannot be used:", *mistakes]))
    say(f"{path} is valid.", sys.stdout)
