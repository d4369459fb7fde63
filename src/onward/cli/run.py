"""`onward run`."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from cyclopts import Parameter

from onward.cli.launch import OPENAI_URL, Launch, keys_for_elsewhere
from onward.cli.options import AgentOption, ConfigOption, load_for_agent
from onward.cli.output import say
from onward.config import Config, home_folder
from onward.core.errors import ConfigError, OnwardError
from onward.gateway.address import Address
from onward.gateway.control_client import GatewayClient, running_gateway
from onward.gateway.passes import PASS_PATH, Pass, issue_pass, read_pass, sweep_passes, turnstile
from onward.gateway.routing import given_upstream, upstream_at
from onward.gateway.runtime import settings_digest

_NOT_RUNNABLE, _NOT_FOUND = 126, 127
_QUIET_WAIT_SECONDS = 3


def run(
    *command: Annotated[str, Parameter(required=True)],
    agent: AgentOption = "main",
    upstream: str | None = None,
    config: ConfigOption = None,
) -> None:
    """Run a program with its base URLs pointed at a gateway: the running one, or else one that lasts as long.

    Parameters
    ----------
    command
        The program and its arguments, after `--`.
    upstream
        Where the program's requests go. Default: the base URL that it has now, or else the gateway's choice.
    """
    if os.name != "posix":
        raise OnwardError("`onward run` needs Linux or macOS. Start `onward gateway` and set the base URL yourself.")
    settings = load_for_agent(config, agent)
    arguments, environment = list(command), dict(os.environ)
    chosen = None if upstream is None else given_upstream(upstream).base_url
    if not (shutil.which(command[0]) or Path(command[0]).exists()):
        say(f'onward: There is no command "{command[0]}". Install it, or give its path.')
        sys.exit(_NOT_FOUND)

    with _wait_for_turn():
        sweep_passes()
        gateway = running_gateway() or _start_gateway(config, _gateway_environment(arguments, settings, bool(chosen)))
        if gateway.settings != settings_digest(settings):
            mismatch = f"The gateway at {gateway.url} was started with other settings"
            if config:
                raise ConfigError(f"{mismatch} than {config}. Stop it, leave out --config, or set another ONWARD_HOME.")
            say(f"onward: {mismatch}, which apply until it stops.")

        def base_url(own: str | None, source: str, *, is_private: bool = True) -> str:
            issued = Pass(upstream=chosen or _destination(own, source, gateway), trusted=is_private)
            return gateway.url + issue_pass(issued) + ("" if agent == "main" else f"/agents/{agent}")

        if not (chosen or _destination(environment.get(OPENAI_URL), OPENAI_URL, gateway)):
            environment.pop(OPENAI_URL, None)  # If it is set, it names this gateway.
        redirected = Launch(arguments, environment, base_url, bool(chosen)).redirected()
    _become(*redirected)


def _wait_for_turn() -> AbstractContextManager[object]:
    try:
        home_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            return turnstile().acquire(_QUIET_WAIT_SECONDS)
        except TimeoutError:
            say("onward: Waiting for the gateway of another run to start, or to finish its notes and stop.")
            return turnstile().acquire()
    except OSError as error:
        raise ConfigError(f"Cannot write to {home_folder()}: {error.strerror}. Set another ONWARD_HOME.") from None


def _destination(own: str | None, source: str, gateway: GatewayClient) -> str | None:
    """Return where a program with this base URL sends its key now."""
    if not own:
        return None
    address = urlsplit(gateway.url)
    if not Address(address.hostname or "", address.port or 0).is_target_of(own):
        return upstream_at(own, source).base_url
    outer = re.search(PASS_PATH, own)
    return read_pass(outer["pass_id"]).upstream if outer else None


def _gateway_environment(command: list[str], settings: Config, has_upstream: bool) -> dict[str, str]:
    """Withhold keys that the gateway would take for a vendor's, unless its own settings use them."""
    configured, elsewhere = settings.model_dump_json(), keys_for_elsewhere(command, dict(os.environ), has_upstream)
    return {name: value for name, value in os.environ.items() if name not in elsewhere or value in configured}


def _start_gateway(config: Path | None, environment: dict[str, str]) -> GatewayClient:
    command = [sys.executable, "-P", "-m", "onward", "gateway", "--port=0", "--bind=loopback", "--for-runs"]
    command += [f"--config={config}"] if config else []
    log = home_folder() / "gateway.log"
    log.touch(0o600)
    # The shell leaves at once, so the gateway is neither the program's child nor on its terminal.
    with log.open("wb") as errors:
        subprocess.run(
            ["/bin/sh", "-c", '"$@" &', "sh", *command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,  # It closes this once it is ready.
            stderr=errors,
            env=environment,
            start_new_session=True,
        )
    if gateway := running_gateway():
        return gateway
    cause = log.read_text(errors="replace").strip().rpartition("\n")[2].removeprefix("onward: ")
    raise OnwardError(f"The gateway did not start. {cause or 'Try `onward gateway` to see why.'}")


def _become(command: list[str], environment: dict[str, str]) -> None:
    """The program takes this process over, and with it the terminal, the signals and the exit status."""
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        say(f'onward: Cannot run "{command[0]}": {error.strerror}.')
        sys.exit(_NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_RUNNABLE)
