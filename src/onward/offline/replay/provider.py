"""A provider that answers Onward's own calls with filler, in simulated time."""

import asyncio
import json
from itertools import count

from msgspec.structs import replace

from onward.config import AgentSettings, Config
from onward.core.jsontext import to_bytes
from onward.core.tokens import estimate_tokens
from onward.models.catalog import Model
from onward.models.http import Endpoint, HttpReply, HttpRequest, Wanted
from onward.models.resolver import Resolver, Target
from onward.models.traits import traits_of
from onward.offline.replay.cache import Cache, Prompt
from onward.offline.replay.scenario import filler
from onward.wire.base import Wire
from onward.wire.detect import ANTHROPIC, CHAT, wire_for_path

FIRST_TOKEN_SECONDS, TOKENS_PER_SECOND = 2, 60
_TOKENS_PER_WORD = 1.2
_NOTE_TOKENS, _QUOTE_TOKENS = 18, 5


class Provider:
    def __init__(self, now: float) -> None:
        self.cache = Cache()
        self._loop = asyncio.get_running_loop()
        self._epoch = now - self._loop.time()
        self._notes = count()

    def now(self) -> float:
        return self._epoch + self._loop.time()

    def endpoint(self, wire: Wire) -> Endpoint:
        return Endpoint(wire=wire, url=f"http://simulated.invalid/v1{wire.path}", headers={}, send=self.send)

    async def send(self, request: HttpRequest) -> HttpReply:
        if request.wanted is None or (wire := wire_for_path(request.url)) is None:
            return HttpReply.whole(404, {}, b"")
        body, prompt = json.loads(request.body), Prompt(wire)
        prompt.update(body)
        text = self._answer(request.wanted)
        output = round(estimate_tokens(text) * traits_of(body["model"]).tokens_per_estimate)
        usage = replace(self.cache.use(prompt, body, wire, self.now()), output_tokens=output)
        await asyncio.sleep(FIRST_TOKEN_SECONDS + output / TOKENS_PER_SECOND)
        return HttpReply.whole(200, {}, to_bytes(wire.own_body(body, text, usage, int(self.now()))))

    def _answer(self, wanted: Wanted) -> str:
        """Write as much as the task allows. With neither a summary nor notes to write, it is an audit."""
        text = (
            f"<summary>{filler(int(wanted.summary_words * _TOKENS_PER_WORD))}</summary>" if wanted.summary_words else ""
        )
        if wanted.notes:
            source = f' [from: "{filler(_QUOTE_TOKENS)}"]' if wanted.has_sources else ""
            notes = (f"{filler(_NOTE_TOKENS)}{next(self._notes)}{source}" for _ in range(wanted.notes))
            text += "<memory>{}</memory>".format("\n".join(notes))
        return text or "PASS"


class SimulatedResolver(Resolver):
    """Every model is reached at the simulated provider, whatever its address and whether or not it has a key."""

    def __init__(self, config: Config, settings: AgentSettings, provider: Provider) -> None:
        super().__init__(config, settings)
        self._provider = provider

    def describe(self, model_id: str, client: Endpoint | None = None) -> Model:
        return super().describe(model_id)

    def reach(self, model: Model, conversation: Target | None = None, wire: Wire | None = None) -> Target:
        if conversation and conversation.model.provider == model.provider:
            return Target(model=model, endpoint=conversation.endpoint)
        api = ANTHROPIC if model.traits.claude else CHAT
        return Target(model=model, endpoint=self._provider.endpoint(api))
