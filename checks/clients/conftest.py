"""Real Claude Code and Codex against the fake provider. docs/clients.md says how to run this."""

import socket

import pytest

from tests.conftest import home  # noqa: F401


def pytest_sessionstart():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.exit("These clients call their vendors. Run checks/clients/run, which leaves them only loopback.")
