import itertools

import pytest

from tests.engine.memory.noting import noting
from tests.gateway.conftest import serve  # noqa: F401
from tests.session.people.support import FREQUENT, FREQUENT_REPLY, STOCK_REPLY


@pytest.fixture(autouse=True)
def scripted(provider):
    """A model with a stock reply to thanks, one answer to a frequent question, and other words for all else."""
    numbers = itertools.count()

    def respond(call):
        if call.last_text.endswith(("thanks", "HEARTBEAT")):
            return STOCK_REPLY
        if call.last_text.endswith(FREQUENT):
            return FREQUENT_REPLY
        reply = noting(call)
        return f"Reply {next(numbers)}, which nobody else gets." if reply == "Understood." else reply

    provider.respond = respond
