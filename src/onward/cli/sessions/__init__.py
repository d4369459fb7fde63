"""`onward sessions`. Listing needs no engine, so the other commands are imported only when they run."""

from cyclopts import App

from onward.cli.sessions.listing import list_

sessions = App(name="sessions", help="List, read, search and change stored sessions.", default_command=list_)
sessions.command(list_, name="list")
for target, name, summary in (
    ("reading:show", "show", "Show a session's state and latest messages, or one message whole."),
    ("reading:search", "search", "Find text in stored messages."),
    ("changing:compact", "compact", "Compact a session now."),
    ("changing:undo", "undo", "Take back the latest compaction, pruning or reset."),
    ("changing:reset", "reset", "Start a session's context afresh, deleting nothing."),
    ("transfer:export", "export", "Write a session to a file."),
    ("transfer:import_", "import", "Make a session from an export or a transcript."),
    ("deleting:delete", "delete", "Erase a session for good."),
):
    sessions.command(f"{__name__}.{target}", name=name, help=summary)
