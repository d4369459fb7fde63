import asyncio

import pytest

from tests.fake import Say
from tests.integrations.frameworks.drivers import KEY
from tests.support import MESSAGES, answer, is_summary


def script(call):
    """A message such as `USE onward_search query tide` makes that call."""
    if call.last_text.startswith("USE") and not is_summary(call):
        _, name, argument, value = call.last_text.split(maxsplit=3)
        return Say(calls=[(name, {argument: value})], thinking="A tool will know." if call.api == MESSAGES else None)
    return answer(call)


@pytest.fixture(autouse=True)
def scripted(provider):
    provider.respond, provider.api_key = script, KEY


@pytest.fixture
def loop():
    with asyncio.Runner() as runner:
        yield runner
