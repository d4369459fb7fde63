import asyncio
import threading
from concurrent.futures import Future
from contextlib import ExitStack

import pytest

from onward.config import load_config
from onward.gateway.server import open_gateway
from tests.fake.server import ThreadedServer


class ServedGateway:
    """A real gateway on its own thread and loop, so that blocking clients can call it."""

    def __init__(self, config, upstream, options):
        started, self._stopped = Future(), Future()
        serving = self._serve(config, upstream, options, started)
        self._thread = threading.Thread(target=asyncio.run, args=[serving], daemon=True)
        self._thread.start()
        gateway = started.result(30)
        self.url, self.token, self.sessions = gateway.address.url, gateway.token, gateway.sessions

    def wait(self):
        """Return once the summaries in the background have finished."""
        asyncio.run_coroutine_threadsafe(self.sessions.wait(), self._loop).result(60)

    def stop(self):
        if not self._stopped.done():
            self._stopped.set_result(None)
        self._thread.join()

    async def _serve(self, config, upstream, options, started):
        self._loop = asyncio.get_running_loop()
        try:
            async with open_gateway(config, upstream, **options) as gateway:
                started.set_result(gateway)
                await asyncio.wrap_future(self._stopped)
        except Exception as error:
            if started.done():
                raise
            started.set_exception(error)


@pytest.fixture
def serve():
    """Start gateways on the test's home folder. One must be stopped before the next starts."""
    gateways = []

    def start(config=None, upstream=None, **options):
        gateways.append(ServedGateway(load_config(config), upstream, {"port": 0, "grace_seconds": 0.1} | options))
        return gateways[-1]

    yield start
    for gateway in gateways:
        gateway.stop()


@pytest.fixture
def server():
    """Start a server whose every answer comes from one handler, and return its URL."""
    with ExitStack() as stack:

        def start(handler):
            stack.callback((started := ThreadedServer(handler)).stop)
            return started.url

        yield start
