"""The `onward` command."""

import sys
from importlib.metadata import version

from cyclopts import App

from onward.cli.compact import compact
from onward.cli.config import validate
from onward.cli.context import context
from onward.cli.output import say
from onward.core.errors import OnwardError

app = App(
    name="onward",
    help="Keep a conversation with a language model going past its context window.",
    version=lambda: version("onward"),
)
app.command(compact)
app.command(context)
app.command(App(name="config", help="Work with the configuration file."))
app["config"].command(validate)


def main() -> None:
    try:
        app()
    except OnwardError as error:
        say(f"onward: {error}")
        sys.exit(1)
