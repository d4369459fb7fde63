"""opencode."""

from onward.clients.base import Client

CLIENT = Client(name="opencode", user_agent="opencode", session_headers=("x-opencode-session",))
