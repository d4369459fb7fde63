"""Codex."""

import json
import re
import tomllib
from collections.abc import Iterator

from onward.clients.base import Client, Json, Launch, text_at

_TITLE_CALL = re.compile(r'"thread_source":\s*"thread_title"')
_CHATGPT_URL = "https://chatgpt.com/backend-api/codex"
# It has no switch for its compaction. It lowers these to the most that the model allows.
_LIMITS = {"model_context_window": 10**9, "model_auto_compact_token_limit": 10**9}


def _redirect(launch: Launch) -> list[str]:
    """It routes by its configuration: config.toml, then a profile's file, then `-c`."""
    if "--oss" in launch.command:
        raise launch.refusal("With --oss, Codex would go round the gateway. Leave it out, and give --upstream URL.")
    folder = launch.environment.get("CODEX_HOME") or f"{launch.home}/.codex"
    names = [f"{profile}.config.toml" for _, profile in launch.flags("--profile", "-p")]
    if "--ignore-user-config" not in launch.command:
        names.insert(0, "config.toml")
    settings = dict(pair for name in names for pair in _flattened(launch.read(f"{folder}/{name}", tomllib.loads)))
    flags = launch.flags("--config", "-c")
    settings.update(pair for _, flag in flags for pair in _flattened(_override(flag)))

    provider = settings.get("model_provider", "openai")
    key = "openai_base_url" if provider == "openai" else f"model_providers.{provider}.base_url"
    own = text_at(settings, key)
    if provider != "openai" and not own:
        raise launch.refusal(f'Codex\'s provider "{provider}" has no base_url to redirect. Define one in config.toml.')
    if not (own or launch.has_upstream) and launch.environment.get("OPENAI_BASE_URL"):
        advice = "Unset it, or give --upstream."
        raise launch.refusal(f"OPENAI_BASE_URL is set, but Codex routes by its config.toml. {advice}")
    if not (own or launch.environment.get("CODEX_API_KEY")):
        login = launch.read(f"{folder}/auth.json", json.loads)
        own = _CHATGPT_URL if login.get("tokens") and not login.get("OPENAI_API_KEY") else ""
    # Any user of the machine can read a command line.
    overrides = {key: launch.base_url(own, f"Codex's {key}", is_private=False) + "/v1"} | _LIMITS
    added = [word for name, value in overrides.items() for word in ("-c", f"{name}={json.dumps(value)}")]
    return launch.overriding(flags, added)


def _override(flag: str) -> Json:
    name, _, value = flag.partition("=")
    try:
        return {name.strip(): tomllib.loads(f"value={value}")["value"]}
    except tomllib.TOMLDecodeError:
        return {name.strip(): value.strip()}


def _flattened(table: Json, prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


CLIENT = Client(
    name="codex",
    session_headers=("thread-id", "thread_id", "session-id", "session_id", "conversation_id"),
    sub_agent_header="x-openai-subagent",
    is_chore=lambda call: bool(_TITLE_CALL.search(call.headers.get("x-codex-turn-metadata", ""))),
    wrapper_tags=("environment_context|user_instructions|turn_aborted",),
    blocks=(r"# AGENTS\.md instructions for .*?(?:</INSTRUCTIONS>|\Z)",),
    briefings={
        r"# AGENTS\.md instructions": "</INSTRUCTIONS>",
        "<user_instructions>": "</user_instructions>",
        "<environment_context>": "</environment_context>",
    },
    summary_opening="Another language model started to solve this problem",
    program="codex",
    redirect=_redirect,
)
