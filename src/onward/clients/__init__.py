"""What is known about each program that talks to a model through Onward. A new one is a module and a line here."""

from onward.clients import (
    aider,
    apps,
    claude_code,
    cline,
    codex,
    langchain,
    open_webui,
    openclaw,
    opencode,
    pi,
    pydantic_ai,
)

CLIENTS = (
    claude_code.CLIENT,
    open_webui.CLIENT,
    opencode.CLIENT,
    apps.CLIENT,
    codex.CLIENT,
    openclaw.CLIENT,
    pi.CLIENT,
    aider.CLIENT,
    cline.CLIENT,
    langchain.CLIENT,
    pydantic_ai.CLIENT,
)
"""If a request has the session headers of several, the first one counts."""
