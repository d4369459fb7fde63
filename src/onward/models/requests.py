"""Writing a one-off request in the words that a given model and server accept."""

import re

from onward.core.jsontext import Json
from onward.core.message import text_part
from onward.models.resolver import Target
from onward.models.server import ServerKind
from onward.models.traits import Traits

_THINKING_TOKENS = {"minimal": 1_024, "low": 2_048, "medium": 6_000, "high": 12_000, "adaptive": 12_000}
_MOST_THINKING_TOKENS = 20_000


def cold_request(target: Target, instructions: str, prompt: str, cap: int, options: Json) -> Json:
    """Write a fresh prompt that leaves nothing in the provider's cache or store."""
    wire, traits = target.endpoint.wire, target.model.traits
    body = wire.join(wire.envelope([instructions], []), wire.write("user", [text_part(prompt)]))
    body |= {"model": target.model.id, **options}
    if traits.vendor == "openai" and traits.gpt >= (5, 6):
        body["prompt_cache_options"] = {"mode": "explicit"}
    return wire.with_output_cap(body | wire.unstored_options, cap)


def reasoning(target: Target, server: ServerKind, level: str | None) -> tuple[Json, int]:
    """Return the options for a thinking level, and the output tokens to add for it. None means as little as can be."""
    traits, wire = target.model.traits, target.endpoint.wire
    takes_budget = wire.effort_options("low") is None
    wanted = None if level == "off" else level
    tokens = _THINKING_TOKENS.get(wanted or "low", _MOST_THINKING_TOKENS)
    if takes_budget and traits.claude:
        options = _claude(traits, wanted, tokens)
        return options, tokens if wanted or "output_config" in options else 0
    if (target.model.settings and target.model.settings.reasoning is False) or (traits.gpt and traits.gpt < (5, 0)):
        return {}, 0
    if server in ("llama.cpp", "vllm"):
        return {"chat_template_kwargs": {"enable_thinking": bool(wanted)}}, tokens if wanted else 0
    if takes_budget:
        return {"thinking": {"type": "enabled", "budget_tokens": tokens}} if wanted else {}, tokens
    if traits.name.startswith("deepseek") and not server:
        return {"thinking": {"type": "enabled" if wanted else "disabled"}}, tokens if wanted else 0
    effort = _effort(traits, server, level)
    if not effort:
        return {}, tokens
    return wire.effort_options(effort) or {}, 0 if effort == "none" else tokens


def _claude(traits: Traits, level: str | None, tokens: int) -> Json:
    if level and traits.claude < (4, 6):
        return {"thinking": {"type": "enabled", "budget_tokens": tokens}} if traits.claude >= (3, 7) else {}
    if level:
        effort = {"minimal": "low", "xhigh": "xhigh" if traits.claude >= (4, 7) else "high"}.get(level, level)
        return {"thinking": {"type": "adaptive"}} | (
            {} if level == "adaptive" else {"output_config": {"effort": effort}}
        )
    if traits.claude < (5, 0):
        return {}
    off: dict[object, str] = {
        ("opus", (5, 0)): "disabled",
        ("haiku", (5, 5)): "disabled",
        ("sonnet", (5, 5)): "between_tools",
    }
    mode = off.get((traits.family, traits.claude))
    return {"thinking": {"type": mode}} if mode else {"output_config": {"effort": "low"}}


def _effort(traits: Traits, server: ServerKind, level: str | None) -> str | None:
    if traits.gpt == (5, 0):
        least = "minimal"
    elif ((5, 1) <= traits.gpt <= (5, 6) and not re.search("codex|pro", traits.name)) or re.search(
        r"gpt-6-luna|gpt-6\.1-terra", traits.name
    ):
        least = "none"
    elif traits.vendor == "openai" or traits.gpt:
        least = "low"
    else:
        least = "none" if server == "ollama" or level == "off" else ""
    if level in (None, "off"):
        return least
    highest = "xhigh" if traits.gpt >= (5, 2) else "high"
    lowest = "minimal" if least == "minimal" else "low"
    return {"minimal": lowest, "adaptive": None, "xhigh": highest, "max": highest}.get(level or "", level)
