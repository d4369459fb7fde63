"""`onward config`."""

import sys

from onward.cli.options import ConfigOption
from onward.cli.output import say
from onward.config import config_path, load_config
from onward.core.errors import ConfigError
from onward.engine.doctor.settings import check_named_models


def validate(*, config: ConfigOption = None) -> None:
    """Check the configuration, and that every model it names is known and has a key."""
    settings = load_config(config)
    path = config or config_path()
    if not path.exists():
        say(f"There is no {path}, so the defaults apply.", sys.stdout)
        return
    mistakes = []
    for finding in check_named_models(settings).findings:
        if finding.level == "fault":
            mistakes.append(f"{finding.subject}: {finding.text}")
        else:
            say(f"Warning: {finding.subject}: {finding.text}")
    if mistakes:
        raise ConfigError("\n  ".join([f"{path} names models that cannot be used:", *mistakes]))
    say(f"{path} is valid.", sys.stdout)
