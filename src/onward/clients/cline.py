"""Cline and its forks."""

from onward.clients.base import Client

CLIENT = Client(name="cline", wrapper_tags=("environment_details",))
