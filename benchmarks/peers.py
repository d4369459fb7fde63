"""Other compactors' own code, played through a replay's scenario and billed by its scorer and cache.

What the adapters decide:
- Every peer's conversation is cached, as Onward's is, though LangChain and Pydantic AI must be asked to.
- Summaries are written by the conversation's model. One with a prompt of its own pays no premium for a cache write.
- A summary is filler, the size of Onward's first simulated one. It does not grow, and holds no fact or quote, so for
  a peer that summarises the retention is a floor.
- LangChain and Pydantic AI are told each call's usage, as a provider would. cliffcompaction uses only its own estimate.
- Pydantic AI's work log is free: its instructions and tools are not billed, and it is never read.
"""

import asyncio
from collections.abc import Callable
from itertools import groupby

from cliffcompaction.config import Config
from cliffcompaction.dialects.anthropic import DIALECT
from cliffcompaction.engine import Engine
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.language_models import SimpleChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from msgspec.structs import replace
from pydantic_ai import Agent
from pydantic_ai import messages as pai
from pydantic_ai.capabilities import CompactionThreshold
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage
from pydantic_ai_harness import WorkLog, compaction
from pydantic_ai_harness.work_log import InMemoryWorkLogStore

from onward.offline.replay.cache import Cache, Prompt
from onward.offline.replay.provider import FIRST_TOKEN_SECONDS, TOKENS_PER_SECOND
from onward.offline.replay.scenario import filler
from onward.offline.replay.score import Scorer

WINDOW = 200_000
SUMMARY_TOKENS = 1_200


def ordinary(text):
    """Respell filler at the same token count, but at the four characters a token that the peers' estimates assume."""
    return text.replace(filler(0), "some text ")


class Run:
    """One peer's pass through a scenario: its clock, its cache and its bill. `result.cuts` counts summary calls."""

    def __init__(self, name, scenario):
        self.scenario = scenario
        self.instructions = ordinary("\n\n".join(scenario.wire.instructions(scenario.envelope)))
        self._cache = Cache()
        self._scorer = Scorer(name, scenario, self._cache)
        self._now = self._summary_ready_at = 0.0

    def steps(self):
        """Yield each call's new input and its reply."""
        payloads, seen = [each.payload for each in self.scenario.messages], 0
        for step in self.scenario.steps:
            self._step = step
            self._now = self._asked_at = step.at + self._scorer.result.waiting_seconds
            yield payloads[seen : step.start], payloads[step.start : step.end]
            seen = step.end

    def request(self, history):
        return self.scenario.wire.join(self.scenario.envelope, history)

    def send(self, body):
        result = self._scorer.result
        result.waits += self._now > self._asked_at
        result.waiting_seconds += self._now - self._asked_at
        return self._scorer.bill(self._step, body, self._now)

    def summarise(self, body):
        model, wire, result = self.scenario.model, self.scenario.wire, self._scorer.result
        body, prompt = {"model": model.id} | body, Prompt(wire)
        prompt.update(body)
        output = round(SUMMARY_TOKENS * model.traits.tokens_per_estimate)
        usage = replace(self._cache.use(prompt, body, wire, self._now), output_tokens=output)
        result.housekeeping_usd += model.cost_usd(usage)
        result.cuts += 1
        self._summary_ready_at = self._now + FIRST_TOKEN_SECONDS + output / TOKENS_PER_SECOND
        return ordinary(filler(SUMMARY_TOKENS))

    def wait_for_summary(self):
        self._now = max(self._now, self._summary_ready_at)

    def finish(self):
        return self._scorer.finish()


def blocks_of(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def as_history(blocks):
    """Make messages of (role, block) pairs. Results stay apart from the text after them, so a cached prefix matches."""
    groups = groupby(blocks, lambda pair: (pair[0], pair[1]["type"] == "tool_result"))
    return [{"role": role, "content": [block for _, block in group]} for (role, _), group in groups]


async def cliffcompaction(run, budget):
    engine, history = Engine(Config(threshold_tokens=budget) if budget else Config()), []
    for new, reply in run.steps():
        history += new
        body = run.request(list(history)) | {"system": run.instructions}
        run.send(run.request(engine.prepare(body, DIALECT).outgoing_body()["messages"]))
        history += reply


class LangChainClaude(SimpleChatModel):
    """Named as ChatAnthropic is, so that the middleware counts tokens as it does for Claude."""

    write: Callable[[str], str]

    @property
    def _llm_type(self):
        return "anthropic-chat"

    def _get_ls_params(self, *args, **kwargs):
        return {"ls_provider": "anthropic"}

    def _call(self, messages, *args, **kwargs):
        return self.write("\n".join(each.text for each in messages))


def to_langchain(payload, **fields):
    blocks = blocks_of(payload["content"])
    if payload["role"] == "assistant":
        calls = [{"name": b["name"], "args": b["input"], "id": b["id"]} for b in blocks if b["type"] == "tool_use"]
        return [AIMessage(blocks, tool_calls=calls, response_metadata={"model_provider": "anthropic"}, **fields)]
    results = [b for b in blocks if b["type"] == "tool_result"]
    rest = [b for b in blocks if b["type"] != "tool_result"]
    answers = [ToolMessage(b.get("content", ""), tool_call_id=b["tool_use_id"]) for b in results]
    return answers + [HumanMessage(rest)] * bool(rest)


def from_langchain(messages):
    for message in messages:
        if isinstance(message, ToolMessage):
            yield "user", {"type": "tool_result", "tool_use_id": message.tool_call_id, "content": message.content}
        else:
            role = "assistant" if isinstance(message, AIMessage) else "user"
            yield from ((role, block) for block in blocks_of(message.content))


async def langchain(run, budget):
    """It has no default trigger; 80% of the window is its documentation's example.

    It cuts without calling the model when the last 4,000 tokens of what it drops hold no message from the user.
    """

    def write(prompt):
        summary = run.summarise({"messages": [{"role": "user", "content": prompt}]})
        run.wait_for_summary()
        return summary

    model, messages = LangChainClaude(write=write, profile={"max_input_tokens": WINDOW}), []
    middleware = SummarizationMiddleware(model, trigger=("tokens", budget) if budget else ("fraction", 0.8))
    for new, reply in run.steps():
        messages += (each for payload in new for each in to_langchain(payload))
        if update := middleware.before_model({"messages": messages}, None):
            _remove_all, *messages = update["messages"]
        usage = run.send(run.request(as_history(from_langchain(messages))))
        counts = {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens}
        counts["total_tokens"] = sum(counts.values())
        messages += (each for payload in reply for each in to_langchain(payload, usage_metadata=counts))


def to_pydantic_ai(payload, tools):
    """Leave out attachments, which is in the peer's favour. `tools` remembers each call's tool."""
    for block in blocks_of(payload["content"]):
        match block["type"]:
            case "text":
                yield (pai.TextPart if payload["role"] == "assistant" else pai.UserPromptPart)(block["text"])
            case "thinking":
                yield pai.ThinkingPart(block["thinking"], signature=block.get("signature"))
            case "tool_use":
                tools[block["id"]] = block["name"]
                yield pai.ToolCallPart(block["name"], block["input"], block["id"])
            case "tool_result":
                text = "\n".join(each.get("text", "") for each in blocks_of(block.get("content", "")))
                yield pai.ToolReturnPart(tools[block["tool_use_id"]], text, block["tool_use_id"])


def from_pydantic_ai(messages):
    for part in (part for message in messages for part in message.parts):
        match part:
            case pai.TextPart():
                yield "assistant", {"type": "text", "text": part.content}
            case pai.ThinkingPart():
                yield "assistant", {"type": "thinking", "thinking": part.content, "signature": part.signature}
            case pai.ToolCallPart():
                call = {"id": part.tool_call_id, "name": part.tool_name, "input": part.args_as_dict()}
                yield "assistant", {"type": "tool_use", **call}
            case pai.ToolReturnPart():
                yield "user", {"type": "tool_result", "tool_use_id": part.tool_call_id, "content": part.content}
            case pai.UserPromptPart() | pai.SystemPromptPart():
                items = [part.content] if isinstance(part.content, str) else part.content
                yield from (("user", {"type": "text", "text": getattr(each, "content", each)}) for each in items)
            case pai.CompactionPart():
                yield "user", {"type": "text", "text": part.content}
            case _:
                raise TypeError(f"The adapter cannot send a {type(part).__name__}.")


async def play_pydantic_ai(run, budget, strategies, *, in_background=False):
    """Run a real Agent for one model request at a time. The tools' results come from the transcript."""
    tools, history, sent = {}, [], []

    async def write(messages, info):
        summary = run.summarise({"system": info.instructions, "messages": as_history(from_pydantic_ai(messages))})
        run.wait_for_summary()
        return pai.ModelResponse([pai.TextPart(summary)])

    async def answer(messages, info):
        nonlocal sent
        blocks = list(from_pydantic_ai(messages))
        if blocks[-1][1].get("text", "").startswith(compaction.InContextCompaction.instruction[:100]):
            task = as_history(blocks[:-1]) + as_history(blocks[-1:])
            record = f"<compaction><summary>{run.summarise(run.request(task))}</summary></compaction>"
            if not in_background:
                run.wait_for_summary()
            return pai.ModelResponse([pai.TextPart(record)])
        # A background summary is returned at once, so its time is charged when a request first depends on it.
        if blocks[: len(sent)] != sent:
            run.wait_for_summary()
        sent, usage = blocks, run.send(run.request(as_history(blocks)))
        parts = [part for payload in reply for part in to_pydantic_ai(payload, tools)]
        counts = RequestUsage(input_tokens=usage.input_tokens, output_tokens=usage.output_tokens)
        return pai.ModelResponse(parts, usage=counts)

    threshold = CompactionThreshold(tokens=budget) if budget else CompactionThreshold(context_window=WINDOW)
    capabilities = [threshold, *strategies(budget or int(0.85 * WINDOW), FunctionModel(write))]
    agent = Agent(FunctionModel(answer), instructions=run.instructions, capabilities=capabilities)
    for new, reply in run.steps():  # noqa: B007 (`answer` reads it)
        history.append(pai.ModelRequest([part for payload in new for part in to_pydantic_ai(payload, tools)]))
        async with agent.iter(message_history=history, conversation_id="replay") as running:
            async for node in running:
                if Agent.is_call_tools_node(node):
                    break
            history = list(running.all_messages())
        await asyncio.gather(*(each for each in asyncio.all_tasks() if each.get_name() == "background_compaction"))


async def pydantic_ai_tiered(run, budget):
    """Its README's "sensible default", with the target at the same share of the trigger as in its class's example."""

    def file_key(call):
        arguments = call.args_as_dict()
        is_whole_read = call.tool_name.lower() == "read" and len(arguments) == 1
        return arguments.get("path") or arguments.get("file_path") if is_whole_read else None

    def strategies(trigger, writer):
        tiers = [
            compaction.DeduplicateFileReads(file_key=file_key),
            compaction.ClearToolResults(),
            compaction.SummarizingCompaction(model=writer),
        ]
        return [compaction.TieredCompaction(tiers=tiers, target_tokens=trigger * 5 // 8)]

    await play_pydantic_ai(run, budget, strategies)


async def pydantic_ai_in_context(run, budget):
    """The summary call shares the conversation's cache."""
    await play_pydantic_ai(run, budget, lambda trigger, writer: [compaction.InContextCompaction()])


async def pydantic_ai_background(run, budget):
    """The same, started ahead of the trigger as its README shows."""

    def strategies(trigger, writer):
        chain = [compaction.InContextCompaction()]
        return [compaction.FallbackCompaction(fallback_chain=chain, max_tokens=trigger, background_start=0.85)]

    await play_pydantic_ai(run, budget, strategies, in_background=True)


async def pydantic_ai_reset(run, budget):
    """No summary: it keeps the user's messages and expects the model to look up the rest in a log."""
    log = WorkLog(InMemoryWorkLogStore())
    await play_pydantic_ai(run, budget, lambda trigger, writer: [log, compaction.ResetCompaction(log)])


PEERS = {
    "cliffcompaction": cliffcompaction,
    "LangChain": langchain,
    "Pydantic AI tiered": pydantic_ai_tiered,
    "Pydantic AI in-context": pydantic_ai_in_context,
    "Pydantic AI background": pydantic_ai_background,
    "Pydantic AI reset": pydantic_ai_reset,
}


async def play_peer(name, scenario, budget):
    """Play a peer with its trigger at `budget` tokens, or as it comes for a window of 200,000."""
    run = Run(name, scenario)
    await PEERS[name](run, budget)
    return run.finish()
