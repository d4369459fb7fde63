"""An HTTP server on its own thread, so that both blocking and async tests can call it."""

import asyncio
import socket
import sys
import threading
from concurrent.futures import Future

from aiohttp import web


class ThreadedServer:
    def __init__(self, handler):
        self._handler = handler
        # Listening before the thread starts means that an early client simply waits in the backlog.
        self._socket = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self._stopped = Future()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()), daemon=True)
        self._thread.start()

    def stop(self):
        if not self._stopped.done():
            self._stopped.set_result(None)
        self._thread.join()

    async def _serve(self):
        app = web.Application(client_max_size=sys.maxsize)
        app.router.add_route("*", "/{path:.*}", self._handler)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.001)
        await runner.setup()
        await web.SockSite(runner, self._socket, backlog=1024).start()
        await asyncio.wrap_future(self._stopped)
        await runner.cleanup()


async def in_daemon_thread(function, *arguments):
    """Unlike with an executor, a call that never returns holds up neither other calls nor the exit."""
    outcome = Future()
    outcome.set_running_or_notify_cancel()

    def run():
        try:
            outcome.set_result(function(*arguments))
        except BaseException as error:  # pytest.fail raises one that is not an Exception.
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(outcome)


async def send_stream(request, events, *, drop=False):
    response = web.StreamResponse(headers={"content-type": "text/event-stream; charset=utf-8"})
    try:
        await response.prepare(request)
        for event in events:
            await response.write(event)
    except ConnectionError:
        return response  # The client is free to leave early.
    if drop:
        hang_up(request)
    return response


def hang_up(request):
    if request.transport:
        request.transport.close()
