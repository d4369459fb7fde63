"""What a server says, or has shown, about its limits."""

import asyncio
import math
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

from onward.core.jsontext import to_bytes
from onward.models.catalog import Model
from onward.models.http import Endpoint, HttpRequest, is_loopback, origin
from onward.models.resolver import Target
from onward.wire.base import Reply
from onward.wire.errors import Fault
from onward.wire.values import as_object, as_objects, parse

ServerKind = Literal["", "llama.cpp", "vllm", "lmstudio", "ollama"]

_RECHECK_SECONDS = 30
_SLOW_RECHECKS = 10
_PROBE_SECONDS = 3
_LOAD_SECONDS = 300
_LOADING = 503
_SMALLEST_WINDOW_TOKENS = 2_000
_FULL_WINDOW_STOPS = ("model_context_window_exceeded", "model_length")


class Guess(NamedTuple):
    """The limits that a server seldom states, so that a retry must try them out."""

    ceiling: int | None
    body_bytes: int
    media_count: int | None


@dataclass
class Limits:
    """One model's limits on one server, as learned so far.

    `ceiling` is a guess, made from an overflow that named no limit. It brings a cut forward but refuses nothing.
    """

    kind: ServerKind = ""
    window: int | None = None
    ceiling: int | None = None
    tokens_per_minute: int | None = None
    counts_output: bool = False
    one_slot: bool = False
    body_bytes: int = 31_000_000
    body_bytes_known: bool = False
    media_count: int | None = None
    output: int | None = None
    rest: tuple[float, float] = (0, 0)
    """From a failed call until the second of these times, other models are asked for summaries first."""

    @property
    def keeps_cache(self) -> bool:
        """Whether a cached prefix lasts until something displaces it, rather than for a time."""
        return self.kind in ("llama.cpp", "vllm")

    @property
    def truncates(self) -> bool:
        """Whether the server may drop messages without an error, so that a low estimate must not matter."""
        return self.kind in ("ollama", "lmstudio")

    def learn(self, fault: Fault, sent_bytes: int, sent_media: int) -> None:
        self.counts_output |= fault.counts_output
        if fault.kind == "overflow":
            self.window = fault.limit or self.window
        elif fault.kind == "rate_ceiling":
            self.tokens_per_minute = fault.limit or self.tokens_per_minute
        elif fault.kind == "output_cap":
            self.output = fault.limit or self.output
        elif fault.limit and fault.limit < sent_bytes:
            self.body_bytes, self.body_bytes_known = fault.limit, True
        elif "image" in fault.message.lower() and sent_media > 1:
            self.media_count = sent_media - 1
        else:
            self.body_bytes = sent_bytes - 1

    def learn_facts(self, fault: Fault, sent_bytes: int, sent_media: int) -> Guess:
        """Learn what a rejection states, and return what it only suggests."""
        before = Guess(self.ceiling, self.body_bytes, self.media_count)
        self.learn(fault, sent_bytes, sent_media)
        guess = Guess(self.ceiling, self.body_bytes, self.media_count)
        self.adopt(before._replace(body_bytes=self.body_bytes) if fault.limit and self.body_bytes_known else before)
        return guess

    def adopt(self, guess: Guess) -> None:
        self.ceiling, self.body_bytes, self.media_count = guess

    def observe(self, reply: Reply, sent_tokens: int) -> None:
        """Learn from a reply that ran into the window, which some servers report with no error."""
        if (usage := reply.usage) is None or usage.input_tokens < _SMALLEST_WINDOW_TOKENS:
            return
        # Hidden reasoning can also leave no output, but then all of the input is counted.
        was_truncated = not usage.output_tokens and usage.input_tokens < sent_tokens * 0.8
        if reply.stop_reason in _FULL_WINDOW_STOPS or (reply.stop_reason == "length" and was_truncated):
            self.ceiling = usage.input_tokens + usage.output_tokens

    def largest_request(self, model: Model) -> int | None:
        return min(filter(None, (self.window, self.tokens_per_minute, model.window)), default=None)


class Servers:
    """Remembers the limits of each model on each server, and asks a server that the catalog cannot speak for."""

    def __init__(self) -> None:
        self._limits: dict[tuple[str, str], Limits] = {}
        self._due: dict[tuple[str, str], float] = {}

    def limits(self, model: Model) -> Limits:
        return self._limits.get(model.key) or self._limits.setdefault(model.key, Limits())

    def knows(self, model: Model) -> bool:
        return time.monotonic() < self._due.get(model.key, 0)

    async def discover(self, model: Model, endpoint: Endpoint | None) -> None:
        if self.knows(model):
            return
        limits, started = self.limits(model), time.monotonic()
        may_know = endpoint and (not model.is_listed or is_loopback(urlsplit(endpoint.url).hostname or ""))
        if endpoint and may_know and not await _probe(Target(model=model, endpoint=endpoint), limits):
            # One that is down is asked again with the next request, and one that hangs a little later.
            if time.monotonic() - started >= _PROBE_SECONDS:
                self._due[model.key] = time.monotonic() + _RECHECK_SECONDS * _SLOW_RECHECKS
            return
        # Those that truncate know their window only once the model is loaded.
        first_look = model.key not in self._due and limits.truncates and not limits.window
        # A local server may be restarted with another window.
        self._due[model.key] = time.monotonic() + (0 if first_look else _RECHECK_SECONDS if limits.kind else math.inf)


async def _probe(target: Target, limits: Limits) -> bool:
    """Return whether the server answered at all."""
    name, root = target.model.id, origin(target.endpoint.url)
    urls = (f"{root}/props", f"{root}/api/ps", f"{root}/api/v1/models", f"{target.endpoint.root}/models")
    pages = await asyncio.gather(*(_fetch(target, url) for url in urls))
    if all(page is None for page in pages):
        return False
    props, running, studio, listing = (page or {} for page in pages)
    window: object = None
    if isinstance(settings := props.get("default_generation_settings"), dict):
        limits.kind, limits.one_slot, window = "llama.cpp", props.get("total_slots") == 1, settings.get("n_ctx")
    elif any("loaded_instances" in each for each in as_objects(studio.get("models"))):
        limits.kind = "lmstudio"
        for each in as_objects(studio.get("models")):
            for instance in as_objects(each.get("loaded_instances")):
                if name in (each.get("key"), instance.get("id")):
                    window = (instance.get("config") or {}).get("context_length")
    elif isinstance(running.get("models"), list):
        limits.kind, limits.one_slot = "ollama", True
        if (window := _ollama_window(running, name)) is None:
            # Ollama truncates without an error, so load the model now, as the request would, to learn its window.
            await _fetch(target, f"{root}/api/generate", to_bytes({"model": name}))
            window = _ollama_window(await _fetch(target, f"{root}/api/ps") or {}, name)
    else:
        found = next((each for each in as_objects(listing.get("data")) if each.get("id") == name), {})
        limits.kind = "vllm" if "max_model_len" in found else ""
        keys = ("max_model_len", "context_length", "max_context_length", "context_window", "max_input_tokens")
        window = next((found[key] for key in keys if found.get(key)), None)
    if isinstance(window, int) and window > 0:
        limits.window = window
    return True


def _ollama_window(running: dict[str, Any], name: str) -> object:
    loaded = (each for each in as_objects(running.get("models")) if each.get("name") in (name, f"{name}:latest"))
    return next(loaded, {}).get("context_length")


async def _fetch(target: Target, url: str, body: bytes = b"") -> dict[str, Any] | None:
    """Return the JSON object at this address, an empty one if it has none, or None if no answer came."""
    seconds = _LOAD_SECONDS if body else _PROBE_SECONDS
    request = HttpRequest(
        method="POST" if body else "GET", url=url, headers=target.endpoint.headers, body=body, timeout_seconds=seconds
    )
    with suppress(Exception):  # Each HTTP client has errors of its own.
        reply = await target.endpoint.send(request)
        content = await reply.read()
        return as_object(parse(content)) if reply.status == 200 else None if reply.status == _LOADING else {}
    return None
