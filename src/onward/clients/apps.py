"""Habits that many apps share. `prompt_cache_key` names no session, because apps use one for several chats."""

from onward.clients.base import Client

CLIENT = Client(
    name="client",
    session_headers=("x-session-affinity", "x-session-id"),
    output_tags=("tool_response", "function_results"),
)
