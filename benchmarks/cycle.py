"""Price one cycle of housekeeping on the workload on which OpenClaw 2026.9.6 spends $1.41. Costs are simulated.

Usage: python -m benchmarks.cycle
A 200,000-token window with 17,000 tokens of instructions; each turn is a message of 250 tokens, a file of 4,000 and an
answer of 500. The tests' provider counts tokens with o200k and caches by Anthropic's documented rules.
"""

import inspect
import itertools
import pydoc_data.topics
import tempfile
import typing

import onward
from tests.fake import FakeProvider, Say
from tests.fake.tokens import text_tokens
from tests.support import MESSAGES, Talk, is_summary, settings

OPENCLAW_USD = 1.41
OPUS, SONNET, HAIKU = MODELS = ("claude-opus-4-6", "claude-sonnet-4-6", "claude-haiku-4-5")
PROSE = " ".join(" ".join(pydoc_data.topics.topics.values()).split())
CODE = inspect.getsource(typing) + inspect.getsource(inspect)
_starts = itertools.count(0, 7_919)


def sample(source, tokens):
    start = next(_starts) % (len(source) - 8 * tokens)
    text = source[start : start + 8 * tokens]
    for _ in range(2):
        text = source[start : start + len(text) * tokens // text_tokens(text)]
    return text


def script(thinking_tokens):
    def respond(call):
        if is_summary(call):
            notes = "\n".join(f'- Fact: {sample(PROSE, 22)} [from: "{sample(PROSE, 5)}"]' for _ in range(25))
            summary = sample(PROSE, 300 if "handover" in call.last_text else 850)
            thinking = sample(PROSE, thinking_tokens) if thinking_tokens and "thinking" in call.body else None
            return Say(f"<summary>Summary: {summary}</summary>\n<memory>\n{notes}\n</memory>", thinking=thinking)
        if call.body["messages"][-1]["content"][0].get("type") == "tool_result":
            return sample(PROSE, 500)
        return Say(calls=[("read", {"path": f"src/module_{call.input_tokens}.py"})])

    return respond


def turn(talk):
    talk.history.append({"role": "user", "content": [{"type": "text", "text": sample(PROSE, 250)}]})
    talk.step()
    talk.history[-1]["content"][0]["content"] = sample(CODE, 4_000)
    talk.step()


def converse(flush, until, finish=None, thinking_tokens=0):
    """Return the cost of each housekeeping job, and whether it read the conversation's cache."""
    with tempfile.TemporaryDirectory() as folder, FakeProvider(respond=script(thinking_tokens)) as provider:
        listed = [{"id": model, "contextWindow": 200_000} for model in MODELS]
        config = settings(provider, MESSAGES, listed, workspace=folder, compaction={"memoryFlush": flush})
        options = {"thinking": {"type": "adaptive"}} if thinking_tokens else {}
        with onward.Session(config=config, store=":memory:") as session:
            talk = Talk(provider, session, MESSAGES, OPUS, system=sample(PROSE, 17_000), max_tokens=32_000, **options)
            spent = [0.0]
            while not until(session.status(), spent):
                turn(talk)
                spent += [total] if (total := session.status().housekeeping_usd) > spent[-1] else []
            if finish:
                finish(session)
                spent.append(session.status().housekeeping_usd)
        routes = ["warm" if call.cache_read_tokens else "cold" for call in provider.calls if is_summary(call)]
    return [after - before for before, after in itertools.pairwise(spent)], routes


def report(name, costs, routes, target):
    mean = sum(costs) / len(costs)
    each = ", ".join(f"${cost:.3f} {route}" for cost, route in zip(costs, routes, strict=True))
    verdict = "" if target is None else f"target ${target:.3f} {'met' if mean <= target else 'MISSED'}"
    print(f"{name:<50} ${mean:.3f} {OPENCLAW_USD / mean:5.1f}x  {verdict:<21} {each}", flush=True)


def main():
    def three_cycles(status, spent):
        return len(spent) > 3

    def hundred_thousand(status, spent):
        return status.context_tokens >= 117_000

    def reset(session):
        session.call_tool("onward_reset", {})

    print("Simulated cost of a cycle, and how many times cheaper than OpenClaw's")
    report("Flush and summary, Opus 4.6", *converse({}, three_cycles), 0.14)
    for tokens in (2_000, 8_000):
        report(f"  with {tokens:,} thinking tokens when warm", *converse({}, three_cycles, None, tokens), None)
    on_haiku = {"model": f"fake/{HAIKU}", "resetAfterFlush": True}
    report("Flush-then-reset, Haiku 4.5", *converse(on_haiku, three_cycles), OPENCLAW_USD / 15)
    for model, target in zip(MODELS, (0.25, 0.15, 0.06), strict=True):
        costs, routes = converse({"model": f"fake/{model}"}, hundred_thousand, reset)
        report(f"Flush-then-reset of 100,000, {model}", costs, routes, target)


if __name__ == "__main__":
    main()
