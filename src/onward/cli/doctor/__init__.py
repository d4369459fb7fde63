"""`onward doctor`."""

import asyncio
import sys
from collections.abc import Iterator
from pathlib import Path

from onward.cli.doctor.finding import Finding
from onward.cli.doctor.home import check_home
from onward.cli.doctor.providers import check_providers, check_upstream
from onward.cli.doctor.settings import check_named_models
from onward.cli.options import ConfigOption, JsonFlag
from onward.cli.output import say, say_json
from onward.config import config_path, load_config
from onward.core.amounts import counted
from onward.core.errors import ConfigError, OnwardError
from onward.gateway.control_client import running_gateway


def doctor(*, json: JsonFlag = False, config: ConfigOption = None) -> None:
    """Check the configuration, the store, the gateway, the providers and their models' windows. No model is called."""
    findings = [*check_home(config), *_gateway(), *_configuration(config)]
    levels = [finding.level for finding in findings]
    if json:
        say_json({"ok": "fault" not in levels, "findings": findings})
    else:
        for finding in findings:
            say(f"{finding.level:9}{finding.subject}: {finding.text}".replace("\n", "\n" + " " * 9), sys.stdout)
        say(f"\n{counted(levels.count('fault'), 'fault')}, {counted(levels.count('warning'), 'warning')}.", sys.stdout)
    if "fault" in levels:
        sys.exit(1)


def _gateway() -> list[Finding]:
    try:
        gateway = running_gateway()
    except OnwardError as error:
        return [Finding("fault", "gateway", str(error))]
    if gateway is None:
        return [Finding("ok", "gateway", "Not running. If clients need it, start it with: onward gateway")]
    upstream = asyncio.run(check_upstream(gateway.upstream)) if gateway.upstream else []
    return [Finding("ok", "gateway", f"Running at {gateway.url}."), *upstream]


def _configuration(given: Path | None) -> Iterator[Finding]:
    try:
        config = load_config(given)
    except ConfigError as error:
        yield Finding("fault", "configuration", str(error))
        return
    path, named = given or config_path(), check_named_models(config)
    text = f"{path} is valid." if path.exists() else f"There is no {path}, so the defaults apply."
    yield from named.findings or [Finding("ok", "configuration", text)]
    yield from asyncio.run(check_providers(config, named.usable))
