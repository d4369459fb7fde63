"""What changes in OpenClaw's configuration and in Onward's. Nothing here writes a file."""

import re
from pathlib import Path

from onward.config.changes import add_missing
from onward.config.mistakes import value_at
from onward.core.errors import ConfigError
from onward.core.jsontext import Json
from onward.core.keys import OPENCLAW_SIDE_AGENT
from onward.integrations.openclaw import agents, providers
from onward.integrations.openclaw.documents import Section
from onward.models.resolver import BUILT_IN

_FIRST_LATER_VERSION = (2026, 9)
_EARLY_KEYS = ("reserveTokens", "reserveTokensFloor", "maxHistoryShare")


class Plan:
    """Edits both configurations in memory. `notes` say what was not carried over, and what the user must do."""

    def __init__(self, openclaw: Section, onward: Json, state: Path, gateway_url: str) -> None:
        self.notes: list[str] = []
        self._root, self._state = openclaw, state
        self._defaults, self._roster = openclaw.child("agents", "defaults"), agents.roster(openclaw)
        self._is_early = _is_early(openclaw, state)
        self._own_aliases = _own_aliases(onward)
        self._used = self._used_models()
        self._providers = self._usable_providers()
        self._routed = list(self._providers)
        _check_free(onward, self._providers)
        settings = {"agents": {"openclaw": self._agents()}, "models": {"providers": self._providers}}
        if kept := add_missing(onward, settings):
            self.notes.append(f"Onward keeps its own value for: {', '.join(kept)}.")
        self._redirect(gateway_url)

    def _used_models(self) -> dict[str, list[str]]:
        used: dict[str, list[str]] = {}
        for agent in (self._defaults, *self._roster.values()):
            helpers = (agent.child("compaction"), agent.child("compaction", "memoryFlush"))
            refs = [ref for owner in (agent, *helpers) for ref in self._refs(owner.get("model"), agent)]
            for name, _, model in (ref.partition("/") for ref in (*refs, *agent.child("models"))):
                if model and "*" not in model and model not in used.setdefault(name, []):
                    used[name].append(model)
        return used

    def _refs(self, choice: object, agent: Section) -> list[str]:
        aliased = agents.aliases(self._defaults) | agents.aliases(agent)
        by_alias = {alias.casefold(): ref for ref, alias in aliased.items()}
        return [by_alias.get(ref.casefold(), ref) for ref in agents.model_chain(choice)]

    def _usable_providers(self) -> dict[str, Json]:
        configured, usable = self._root.child("models", "providers"), {}
        profiles = self._root.child("auth", "profiles")
        by_oauth = [
            profiles.child(each).get("provider") for each in profiles if profiles.child(each).get("mode") == "oauth"
        ]
        for name in dict.fromkeys([*configured, *self._used]):
            provider = configured.child(name)
            if cause := "it signs in by oauth" if name in by_oauth else providers.obstacle(name, provider):
                self.notes.append(f"The provider {name} stays as it is, and OpenClaw compacts for it: {cause}.")
            else:
                usable[name] = providers.for_onward(name, provider, self._used.get(name, []))
        if not usable:
            remedy = "Set agents.defaults.model, and add its provider under models.providers."
            raise ConfigError(" ".join(["OpenClaw names no provider that Onward can serve.", *self.notes, remedy]))
        return usable

    def _agents(self) -> Json:
        listed = []
        for name, agent in self._roster.items():
            # OpenClaw sends the workspace's files itself, and knows which to withhold from a group or a sub-agent.
            entry: Json = {"id": name, "skipBootstrap": True}
            folder = agents.workspace(name, self._root, self._state, is_early=self._is_early)
            if agents.is_anchored(folder):
                entry["workspace"] = folder
            else:
                self.notes.append(f"The workspace of {name} is a relative path. Give Onward its full path yourself.")
            listed.append(entry | self._settings(agent, f"the agent {name}"))
        listed.append({"id": OPENCLAW_SIDE_AGENT, "compaction": {"memoryFlush": {"enabled": False}}})
        return {"defaults": self._settings(self._defaults, "agents.defaults"), "list": listed}

    def _settings(self, agent: Section, place: str) -> Json:
        settings, lacking = agents.shared_settings(agent)
        if chain := [ref for ref in self._refs(agent.get("model"), agent) if self._is_routed(ref)]:
            settings["model"] = {"primary": chain[0], "fallbacks": chain[1:]} if chain[1:] else chain[0]
        if aliased := self._aliases(agent):
            settings["models"] = aliased
        compaction = settings.get("compaction", {})
        # People switch OpenClaw's compaction off for a proxy. Without Onward's, nothing would keep to the window.
        if compaction.pop("enabled", True) is False:
            self.notes.append(
                "compaction.enabled: false was not carried over, since OpenClaw no longer sees the window."
            )
        for key, owner in {
            "compaction": compaction,
            "compaction.memoryFlush": compaction.get("memoryFlush", {}),
        }.items():
            for ref in self._refs(owner.pop("model", None), agent)[:1]:
                if self._is_routed(ref):
                    owner["model"] = self._helper(ref)
                else:
                    lacking.append(f"{key}.model")
        if lacking:
            self.notes.append(f"In {place}, these have no counterpart in Onward: {', '.join(lacking)}.")
        if compaction.get("mode") == "safeguard" or "thinkingLevel" in compaction:
            self.notes.append(
                'With compaction.mode "safeguard" or a thinkingLevel, summaries cannot use the provider\'s cache. '
                "Remove them from Onward's file for cheaper ones."
            )
        return settings

    def _aliases(self, agent: Section) -> Json:
        aliased = {}
        for ref, alias in agents.aliases(agent).items():
            if self._own_aliases.get(alias.casefold(), ref) != ref:
                self.notes.append(f'Onward keeps its own meaning for the alias "{alias}".')
            elif self._is_routed(ref):
                aliased[ref] = {"alias": alias}
        return aliased

    def _is_routed(self, ref: str) -> bool:
        return "/" in ref and ref.partition("/")[0] in self._routed

    def _helper(self, ref: str) -> str:
        """A summariser can borrow the key of a conversation only if both have the same provider."""
        name, _, model = ref.partition("/")
        if self._routed == [name]:
            return ref
        if variable := providers.key_variable(self._root.child("models", "providers", name)):
            # Under another name, since a provider whose key the gateway holds serves only clients with its token.
            twin = f"{name}-summaries"
            built_in = dict(zip(("api", "baseUrl"), BUILT_IN.get(name, ()), strict=False))
            self._providers[twin] = built_in | self._providers[name] | {"apiKey": variable}
            self.notes.append(f"For summaries by {name}, Onward needs {variable[2:-1]} in its environment.")
            return f"{twin}/{model}"
        remedy = (
            f"start the gateway with {name.upper()}_API_KEY set"
            if name in BUILT_IN and "baseUrl" not in self._providers[name]
            else "write OpenClaw's apiKey for it as ${NAME} before this set-up"
        )
        self.notes.append(
            f"If {name} needs a key, {ref} can summarise only its own conversations, unless you {remedy}."
        )
        return ref

    def _redirect(self, gateway_url: str) -> None:
        """OpenClaw's compaction stays on for the models that do not go through the gateway."""
        for name in self._routed:
            provider = self._root.ensure("models", "providers", name)
            providers.redirect(name, provider, self._used.get(name, []), gateway_url, is_early=self._is_early)
        for agent in (self._defaults, *self._roster.values()):
            agent.remove("contextTokens")
        if not self._is_early:
            compaction = self._root.ensure("agents", "defaults", "compaction")
            compaction.remove("maxActiveTranscriptBytes")
            compaction.ensure("memoryFlush").put("forceFlushTranscriptBytes", 0)


def _own_aliases(onward: Json) -> dict[str, str]:
    """OpenClaw's agents inherit these, and one alias cannot name two models."""
    models = value_at(onward, ("agents", "defaults", "models")) or {}
    return {entry["alias"].casefold(): ref for ref, entry in models.items() if entry.get("alias")}


def _check_free(onward: Json, usable: dict[str, Json]) -> None:
    """OpenClaw's key for a provider must not go to another server that Onward knows by the same name."""
    for name, settings in usable.items():
        held = value_at(onward, ("models", "providers", name))
        if isinstance(held, dict) and (
            held.get("baseUrl") != settings.get("baseUrl") or held.get("apiKey") or held.get("headers")
        ):
            raise ConfigError(
                f'Onward already has a provider "{name}", with another address or a key of its own. '
                "Rename it there, or keep OpenClaw's settings in a file of their own with --config."
            )


def _is_early(root: Section, state: Path) -> bool:
    """Whether this is the generation with `agents.list` and JSONL sessions, which refuses the later one's keys."""
    if "entries" in root.child("agents") or any(state.glob("agents/*/agent/openclaw-agent.sqlite")):
        return False
    if version := re.match(r"(\d{4})\.(\d\d?)", str(root.child("meta").get("lastTouchedVersion"))):
        return (int(version[1]), int(version[2])) < _FIRST_LATER_VERSION
    defaults = root.child("agents", "defaults")
    has_early_key = "contextTokens" in defaults or any(key in defaults.child("compaction") for key in _EARLY_KEYS)
    return has_early_key or "list" in root.child("agents") or any(state.glob("agents/*/sessions/sessions.json"))
