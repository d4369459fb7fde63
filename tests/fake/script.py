"""What a test tells the provider to do, and what it can see afterwards."""

import json
from dataclasses import dataclass, field
from functools import cached_property

from .apis import MESSAGES, history
from .errors import anthropic_error, openai_error
from .prompt import message_blocks, read_prompt


@dataclass
class Say:
    text: str = ""
    calls: list[tuple[str, dict]] = field(default_factory=list)
    thinking: str | None = None
    stop: str | None = None
    drop_stream: bool = False


@dataclass
class Fail:
    status: int
    body: dict | list | str | bytes
    headers: dict = field(default_factory=dict)
    on_anthropic: "Fail | None" = None

    def for_api(self, api):
        return self.on_anthropic if api == MESSAGES and self.on_anthropic else self

    @classmethod
    def throttled(cls, retry_after=1):
        headers = {} if retry_after is None else {"retry-after": str(retry_after)}
        openai = "Rate limit reached on tokens per min (TPM): Limit 30000, Used 29000, Requested 2000."
        anthropic = "This request would exceed your organization's rate limit of 30,000 input tokens per minute."
        on_anthropic = cls(429, anthropic_error(anthropic, "rate_limit_error"), headers)
        return cls(429, openai_error(openai, "tokens", code="rate_limit_exceeded"), headers, on_anthropic)

    @classmethod
    def billing(cls):
        openai = "You exceeded your current quota, please check your plan and billing details."
        on_anthropic = cls(400, anthropic_error("Your credit balance is too low to access the Anthropic API."))
        return cls(429, openai_error(openai, "insufficient_quota", code="insufficient_quota"), {}, on_anthropic)

    @classmethod
    def outage(cls):
        openai = openai_error("The server is overloaded or not ready yet.", "server_error")
        return cls(503, openai, {}, cls(529, anthropic_error("Overloaded", "overloaded_error")))


@dataclass(eq=False)
class Call:
    """One request. What derives from `raw` is built on demand, because tests keep thousands of these."""

    api: str
    path: str
    headers: dict = field(repr=False)
    raw: bytes = field(repr=False)
    model: str | None = None
    status: int | None = None  # None until it is answered.
    error: str | None = None
    input_tokens: int = 0  # The whole prompt, cached or not.
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    truncated: bool = False

    @cached_property
    def body(self):
        return parse_object(self.raw)

    @cached_property
    def text(self):
        return _joined(block for block in read_prompt(self.api, self.body) if block.section != "tools")

    @cached_property
    def last_text(self):
        return _joined(message_blocks(history(self.api, self.body)[-1], 0, self.api, self.model))


def parse_object(raw):
    """The JSON object in `raw`, or None if it holds anything else."""
    try:
        body = json.loads(raw)
    except ValueError:
        return None
    return body if isinstance(body, dict) else None


def _joined(blocks):
    return "\n".join(block.text for block in blocks if block.text)
