"""The commands: the engine's, and the few that only a terminal has."""

import re

from onward.cli.chat.dialogue import Dialogue
from onward.cli.chat.models import DEFAULT, Models
from onward.cli.output import table
from onward.core.commands import Command, parse_command
from onward.core.errors import InputError
from onward.engine.scope import MAIN
from onward.session import commands
from onward.session.report_text import verbatim

_MEANINGS = {
    "/compact [focus]": "Summarise the conversation now",
    "/context [detail|summary]": "What fills the context, or its checkpoint",
    "/status": "Model, context, workspace, pins and trouble",
    "/usage": "Tokens and cost",
    "/recall QUERY": "Search what has left the context, and the notes",
    "/pin TEXT": "Keep text in the context word for word",
    "/unpin [TEXT]": "Remove a pin, by default the latest",
    "/new": "Save notes and start afresh",
    "/reset": "The same as /new",
    "/undo": "Take back the latest compaction, prune or reset",
    "/model [REF]": "List the models, or switch",
    "/help": "Commands and keys",
    "/exit": "Leave",
}
_KEYS = {
    "Alt-Enter, Ctrl-J": "Start a new line",
    "Up, Ctrl-R": "Earlier input",
    "Ctrl-C": "Stop a reply, and keep what has come",
    "Ctrl-D": "Leave",
}
_OWN = re.compile(r"/(?:(help|exit|quit)|(model)(?:\s+(.+))?)", re.IGNORECASE)
_LONE_WORD = re.compile(r"/[a-z]+", re.IGNORECASE)


def command_of(text: str) -> Command | None:
    """Text that only starts with a slash, such as a path, is for the model. A lone unknown word is a slip."""
    if match := _OWN.fullmatch(text):
        return Command((match[1] or match[2]).lower().replace("quit", "exit"), match[3] or "")
    if not (command := parse_command(text)) and _LONE_WORD.fullmatch(text):
        raise InputError(f"There is no command {text}. /help lists them.")
    return command


async def run(dialogue: Dialogue, command: Command) -> str:
    """Return the answer in Markdown."""
    if command.name == "help":
        return verbatim(table([*_MEANINGS.items(), ("", ""), *_KEYS.items()], "<<"))
    if command.name == "model":
        return await _switch(dialogue, command.argument) if command.argument else _list(dialogue.models)
    outcome = await commands.run(dialogue.engine, command, MAIN)
    if not outcome.succeeded:
        raise InputError(outcome.text)
    return f"{outcome.effect.capitalize()}: {outcome.text}" if command.name in ("pin", "unpin") else outcome.text


def completions(models: Models) -> dict[str, str]:
    lines = {usage.split()[0]: meaning for usage, meaning in _MEANINGS.items()}
    lines |= {f"/context {form}": "" for form in ("list", "detail", "summary")}
    for ref, alias in models.known().items():
        lines |= {f"/model {ref}": alias} | ({f"/model {alias}": ref} if alias else {})
    return lines | {f"/model {DEFAULT}": "The agent's own"}


async def _switch(dialogue: Dialogue, ref: str) -> str:
    dialogue.models.choose(ref)
    await dialogue.meet()
    await dialogue.engine.publish()
    is_over = await dialogue.read(lambda each: each.reading.history_tokens > each.reading.budget.wait_above_tokens)
    shrinks = " The next message will compact it to fit." if is_over else ""
    return f"The conversation goes on with `{dialogue.models.current.model.ref}`.{shrinks}"


def _list(models: Models) -> str:
    rows = [("●" if ref == models.current.model.ref else "", ref, alias) for ref, alias in models.known().items()]
    usage = f"`/model REF` switches this session, and `/model {DEFAULT}` returns to the agent's own."
    return f"{verbatim(table(rows, '<<<'))}\n\n{usage}"
