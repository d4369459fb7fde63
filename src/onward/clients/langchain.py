"""LangChain."""

from onward.clients.base import Client

CLIENT = Client(name="langchain", summary_opening="Here is a summary of the conversation to date:")
