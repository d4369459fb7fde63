"""aider."""

from onward.clients.base import Client

CLIENT = Client(name="aider", summary_opening="I spoke to you previously about a number of things.")
