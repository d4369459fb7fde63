"""`onward config`."""

import sys

from onward.cli.options import ConfigOption
from onward.cli.output import say
from onward.config import config_path, load_config
from onward.core.errors import ConfigError
from onward.models.resolver import Resolver


def validate(*, config: ConfigOption = None) -> None:
    """Check the configuration, and that every model it names is known and has a key."""
    settings = load_config(config)
    path = config or config_path()
    if not path.exists():
        say(f"There is no {path}, so the defaults apply.", sys.stdout)
        return
    mistakes: dict[str, str] = {}
    warnings: dict[str, str] = {}
    agents = {f"agents.list[{index}]": settings.agent(each.id) for index, each in enumerate(settings.agents.list)}
    for place, agent in ({"agents.defaults": settings.agents.defaults} | agents).items():
        resolver = Resolver(settings, agent)
        for key, refs in (("model", agent.model), ("compaction.model", agent.compaction.model)):
            for ref in refs:
                found = mistakes
                try:
                    model = resolver.find(ref)
                    found = warnings  # A key may be set where Onward runs, or come from a wrapped client.
                    resolver.reach(model)
                except ConfigError as error:
                    found.setdefault(str(error), f"{place}.{key}: {error}")
    for warning in warnings.values():
        say(f"Warning: {warning}")
    if mistakes:
        raise ConfigError("\n  ".join([f"{path} names models that cannot be used:", *mistakes.values()]))
    say(f"{path} is valid.", sys.stdout)
