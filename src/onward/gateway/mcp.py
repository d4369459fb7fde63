"""The agent's tools as an MCP server. The running gateway carries them out, since it holds the session's credential."""

import asyncio
from contextlib import closing
from importlib.metadata import version
from typing import Any

from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server

from onward.config import Config
from onward.core.errors import InputError, OnwardError
from onward.core.jsontext import Json
from onward.gateway.control_client import running_gateway
from onward.gateway.sessions import Sessions
from onward.session.tools import EXPAND, NOTE, RESET, SEARCH, descriptions
from onward.store.sessions import existing_store

_SESSION = {"type": "string", "description": "The session handle in <onward-session> in your instructions."}


async def serve(config: Config) -> None:
    async def list_tools(context: Any, parameters: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_tool(name) for name in (SEARCH, EXPAND, NOTE, RESET)])

    async def call_tool(context: Any, call: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            text, succeeded = await _call(config, call.name, call.arguments or {})
        except OnwardError as error:
            text, succeeded = f"Error: {error}", False
        content = types.TextContent(text=text.encode(errors="replace").decode())  # MCP has no lone surrogates.
        return types.CallToolResult(content=[content], is_error=not succeeded)

    server = Server("onward", version=version("onward"), on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as (reading, writing):
        await server.run(reading, writing, server.create_initialization_options())


def _tool(name: str) -> types.Tool:
    described = descriptions()[name]
    schema = described["schema"]
    with_session = {
        "properties": {"session": _SESSION, **schema["properties"]},
        "required": ["session", *schema["required"]],
    }
    hints = types.ToolAnnotations(
        read_only_hint=name in (SEARCH, EXPAND), destructive_hint=False, open_world_hint=False
    )
    return types.Tool(
        name=name, description=described["description"], input_schema=schema | with_session, annotations=hints
    )


async def _call(config: Config, name: str, arguments: Json) -> tuple[str, bool]:
    if not isinstance(handle := arguments.get("session"), str):
        raise InputError('Give "session": the handle in <onward-session> in your instructions.')
    if gateway := await asyncio.to_thread(running_gateway):
        return await asyncio.to_thread(gateway.call_tool, handle, name, arguments)
    with closing(await asyncio.to_thread(existing_store, config)) as store:
        sessions = Sessions(config, store)
        try:
            outcome = await sessions.call_tool(handle, name, arguments)
        finally:
            await sessions.close()
    return outcome.text, outcome.succeeded
