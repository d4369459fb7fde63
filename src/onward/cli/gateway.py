"""`onward gateway`."""

import gc
import logging
import os
import signal
import sys
from contextlib import nullcontext
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from onward.cli.options import ConfigOption
from onward.cli.output import printable, say
from onward.config import Config, load_config

if TYPE_CHECKING:
    from onward.gateway.server import Gateway

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_THREAD_TURN_SECONDS = 0.0001


def gateway(
    *,
    port: int | None = None,
    upstream: str | None = None,
    bind: str | None = None,
    config: ConfigOption = None,
    for_runs: Annotated[bool, Parameter(show=False)] = False,
) -> None:
    """Give any client endless context: run a proxy, and point the client's base URL at it.

    Parameters
    ----------
    port
        Default: gateway.port, or 18790. With 0, any free port.
    upstream
        The base URL for models that no configured provider serves, such as http://127.0.0.1:11434.
    bind
        "loopback", "lan" or an IP address. Beyond loopback every request needs the gateway's token.
    """
    import asyncio  # Other commands start faster without it and the server.

    from onward.gateway.intake import allow_enough_files

    settings = load_config(config)
    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logger = logging.getLogger("onward")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    # Beside a busy thread, the loop waits this long after every read, write and query. Python's default is 5 ms.
    sys.setswitchinterval(_THREAD_TURN_SECONDS)
    allow_enough_files()
    asyncio.run(_serve(settings, upstream, port, bind, for_runs))


class _OneLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record)).replace("\n", "\\n")


async def _serve(config: Config, upstream: str | None, port: int | None, bind: str | None, for_runs: bool) -> None:
    import asyncio

    from onward.gateway.passes import stopping_after_runs
    from onward.gateway.server import GRACE_SECONDS, open_gateway

    loop, stopping = asyncio.get_running_loop(), asyncio.Event()
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stopping.set))
    async with (
        stopping_after_runs(stopping) if for_runs else nullcontext(),
        open_gateway(config, upstream, port=port, bind=bind) as running,
    ):
        gc.freeze()  # Collections stop every session, and need not go through the modules each time.
        if for_runs:
            os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # `onward run` waits for the end of stdout.
        else:
            say(_directions(running, config), sys.stdout)
        await stopping.wait()
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        say(f"Stopping. Answers under way have {GRACE_SECONDS:.0f} s to finish; interrupt again to stop at once.")


def _directions(running: "Gateway", config: Config) -> str:
    from onward.gateway.runtime import token_path
    from onward.gateway.web.assets import PAGE_PATH
    from onward.models.http import is_loopback

    address = running.address
    lines = [
        f"Onward's gateway is listening on {address.url}. Point a client at it:",
        f"  export ANTHROPIC_BASE_URL={address.url}",
        f"  export OPENAI_BASE_URL={address.url}/v1",
    ]
    source = "gateway.auth.token" if config.gateway.auth.token else f"the token in {token_path()}"
    if running.needs_token:
        when = "For a provider whose key it holds" if is_loopback(address.host) else f"As it is bound to {address.host}"
        lines.append(f"{when}, send {source} as the API key or in X-Onward-Token.")
    lines.append(f"To see the sessions, open {address.url}{PAGE_PATH} and give it {source}.")
    return "\n".join(lines)
