"""A provider that answers Onward's own calls with filler, on a clock that the replay moves."""

import asyncio
import json
import re
from itertools import count

from msgspec.structs import replace

from onward.config import AgentSettings, Config
from onward.core.jsontext import to_bytes
from onward.core.tokens import estimate_tokens
from onward.models.catalog import Model
from onward.models.http import Endpoint, HttpReply, HttpRequest
from onward.models.resolver import Resolver, Target
from onward.models.traits import traits_of
from onward.offline.replay.cache import Cache, Prompt
from onward.offline.replay.scenario import filler
from onward.wire.base import Wire
from onward.wire.detect import WIRES, wire_for_path

FIRST_TOKEN_SECONDS, TOKENS_PER_SECOND = 2, 60
_TOKENS_PER_WORD = 1.2
_NOTE_TOKENS, _QUOTE_TOKENS = 18, 5


class Provider:
    def __init__(self, now: float) -> None:
        self.now = now
        self.cache = Cache()
        self.answers: list[tuple[float, asyncio.Future[None]]] = []
        """The calls under way, with the times at which they end."""
        self._notes = count()

    def endpoint(self, wire: Wire) -> Endpoint:
        return Endpoint(wire=wire, url=f"http://simulated.invalid/v1{wire.path}", headers={}, send=self.send)

    @property
    def next_answer_at(self) -> float | None:
        return min((at for at, _ in self.answers), default=None)

    def advance(self, now: float) -> None:
        self.now = max(now, self.now)
        for _, future in (each for each in self.answers if each[0] <= self.now and not each[1].done()):
            future.set_result(None)
        self.answers = [each for each in self.answers if not each[1].done()]

    async def send(self, request: HttpRequest) -> HttpReply:
        if request.method != "POST" or (wire := wire_for_path(request.url)) is None:
            return HttpReply.whole(404, {}, b"")
        body, prompt = json.loads(request.body), Prompt(wire)
        prompt.update(body)
        text = self._answer(prompt.messages[-1].text)
        output = round(estimate_tokens(text) * traits_of(body["model"]).tokens_per_estimate)
        usage = replace(self.cache.use(prompt, body, wire, self.now), output_tokens=output)
        future = asyncio.get_running_loop().create_future()
        self.answers.append((self.now + FIRST_TOKEN_SECONDS + output / TOKENS_PER_SECOND, future))
        await future
        return HttpReply.whole(200, {}, to_bytes(wire.own_body(body, text, usage, int(self.now))))

    def _answer(self, task: str) -> str:
        """Write as much as the task allows. With neither a summary nor notes to write, it is an audit."""
        form = task.rpartition("Answer in this form:")
        words = re.findall(r"in at most (\d+) words\. $", form[0])
        points = re.findall(r"Write at most (\d+) memory notes", form[2])
        sections = [f"<summary>{filler(int(int(each) * _TOKENS_PER_WORD))}</summary>" for each in words]
        source = f' [from: "{filler(_QUOTE_TOKENS)}"]' if "[from:" in form[2] else ""
        for each in points:
            notes = (f"{filler(_NOTE_TOKENS)}{next(self._notes)}{source}" for _ in range(int(each)))
            sections.append("<memory>{}</memory>".format("\n".join(notes)))
        return "".join(sections) or "PASS"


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
        api = WIRES["anthropic-messages" if model.traits.claude else "openai-completions"]
        return Target(model=model, endpoint=self._provider.endpoint(api))
