"""`onward chat`."""

import logging
import sys
import time
from contextlib import closing
from typing import Annotated

from cyclopts import Parameter

from onward.cli.options import ConfigOption, load_for_agent
from onward.core.keys import full_key


def chat(
    *,
    agent: str | None = None,
    session: Annotated[str, Parameter(show_default=False)] = "main",
    model: str | None = None,
    config: ConfigOption = None,
) -> None:
    """Talk to a model in the terminal, in a conversation that never runs out of room.

    Parameters
    ----------
    agent
        One of agents.list, with its own model and workspace. Default: main.
    session
        A name or a key. The same one carries on where it stopped. Default: main.
    model
        provider/model, or an alias. The session keeps it. Default: agents.defaults.model.
    """
    import asyncio  # The help starts faster without these.

    from onward.cli.chat.app import converse
    from onward.cli.chat.models import Models
    from onward.config import config_path
    from onward.session.people import open_local
    from onward.store import open_store

    key, agent = full_key(session, agent)
    settings = load_for_agent(config, agent)
    models = Models(key, settings, settings.agent(agent), model, config or config_path())
    # The chat shows the engine's warnings itself, where they cannot garble the screen.
    logging.getLogger("onward").addHandler(logging.NullHandler())
    with closing(open_store(settings)) as store:
        sys.exit(asyncio.run(converse(open_local(store, session, agent, time.time()), settings, store, models)))
