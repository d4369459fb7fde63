"""A client that keeps its whole history and knows nothing of Onward, and a script for the model that it talks to."""

import base64
import io
import json
import random

import httpx2
from PIL import Image

import onward
from tests.fake import Say

MESSAGES, CHAT, RESPONSES = APIS = ("anthropic-messages", "openai-completions", "openai-responses")
MODELS = {MESSAGES: "claude-opus-4-6", CHAT: "gpt-4.1", RESPONSES: "gpt-5.4-mini"}
BOUND_MODEL = "claude-opus-5-5"
PATHS = {MESSAGES: "/v1/messages", CHAT: "/v1/chat/completions", RESPONSES: "/v1/responses"}
SUMMARY = "They discussed the harbour."
SYSTEM = "You are the harbour office's assistant."
_WORDS = "the tide rose over a quiet pier while crews loaded rope and salt for their long trip north before dawn"
_SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}


def prose(words, seed=0):
    return " ".join(random.Random(seed).choices(_WORDS.split(), k=words)) + "."


def is_summary(call):
    return "Answer in this form:" in call.last_text


def is_audit(call):
    return "UNUSABLE" in call.last_text and not is_summary(call)


def summary_calls(provider):
    return [call for call in provider.calls if is_summary(call)]


def turn_calls(provider):
    return [call for call in provider.calls if not is_summary(call) and not is_audit(call)]


def answer(call):
    """Summarise when asked, call a tool for a message that starts with READ, and otherwise agree."""
    if is_summary(call):
        return f"<summary>{SUMMARY}</summary>"
    if is_audit(call):
        return "PASS"
    if call.last_text.startswith("READ"):
        return Say(calls=[("read", {"path": f"logs/day-{call.input_tokens}.txt"})])
    return "Understood."


def summarising(reply):
    """Return a script that gives summary calls to `reply`, which is a function or a fixed answer."""
    return lambda call: (reply(call) if callable(reply) else reply) if is_summary(call) else answer(call)


def settings(provider=None, api=CHAT, models=(), **defaults):
    """Return a configuration in which the provider `fake` serves these models, or else the format's usual one."""
    config = {"agents": {"defaults": defaults}}
    if provider:
        listed = [each if isinstance(each, dict) else {"id": each} for each in models or [MODELS[api]]]
        fake = {"baseUrl": f"{provider.url}/v1", "apiKey": "key", "api": api, "models": listed}
        config["models"] = {"providers": {"fake": fake}}
    return config


def picture(width, height, seed=0):
    buffer = io.BytesIO()
    Image.frombytes("RGB", (width, height), random.Random(seed).randbytes(3 * width * height)).save(buffer, "PNG")
    return base64.b64encode(buffer.getvalue()).decode()


class Clock:
    now = 1_800_000_000.0

    def __call__(self):
        return self.now


class Forgetful:
    """A summariser that remembers nothing."""

    def __init__(self):
        self.requests = []

    def summarise(self, request):
        self.requests.append(request)
        return "Nothing to report."


class Talk:
    """One conversation, sent through a Session in the way that the manual shows."""

    http = httpx2.Client(trust_env=False, headers={"anthropic-version": "2023-06-01", "authorization": "Bearer key"})

    def __init__(self, provider, session, api=CHAT, model=None, *, result_words=50, pauses=True, **options):
        self.provider, self.session, self.api = provider, session, api
        self.model = model or MODELS[api]
        self.options = options
        self.result_words = result_words
        self.pauses = pauses
        self.history = []
        self.sent = None

    @classmethod
    def start(cls, provider, api=CHAT, *, window=None, model=None, agent=None, session=None, **options):
        """Open a conversation whose model and window are configured, with `agent` as its other settings."""
        listed = {"id": model or MODELS[api]} | ({"contextWindow": window} if window else {})
        provider.window = window or provider.window
        config = settings(provider, api, [listed], **(agent or {}))
        return cls(
            provider, onward.Session(config=config, **{"store": ":memory:"} | (session or {})), api, model, **options
        )

    def request(self):
        tool = {"name": "read", "description": "Read a file."}
        if self.api == MESSAGES:
            body = {"system": SYSTEM, "messages": list(self.history), "tools": [tool | {"input_schema": _SCHEMA}]}
            body |= {"max_tokens": 300, "cache_control": {"type": "ephemeral"}}
        elif self.api == CHAT:
            body = {"messages": [{"role": "system", "content": SYSTEM}, *self.history], "max_completion_tokens": 300}
            body["tools"] = [{"type": "function", "function": tool | {"parameters": _SCHEMA}}]
        else:
            body = {"instructions": SYSTEM, "input": list(self.history), "max_output_tokens": 300}
            body["tools"] = [{"type": "function", **tool, "parameters": _SCHEMA}]
        return {"model": self.model, **body, **self.options}

    def send(self, request):
        self.sent = self.session.prepare(request)
        while (response := self._post(self.sent)).status_code != 200:
            self.sent = self.session.recover(response.text, response.status_code)
            if self.sent is None:
                raise httpx2.HTTPStatusError(response.text, request=response.request, response=response)
        self.session.record(response.json())
        if self.pauses:
            self.session.wait()
        return response.json()

    def _post(self, body):
        return self.http.post(self.provider.url + PATHS[self.api], content=json.dumps(body))

    def say(self, content):
        self.history.append({"role": "user", "content": content})
        while self.step():
            pass

    def chat(self, turns, words=60):
        for _ in range(turns):
            self.say(f"Note {len(self.history)}: {prose(words, len(self.history))}")

    def step(self):
        """Make one model call and run the tools that it asks for. Return whether there were any."""
        return self.answer_calls(self.take(self.send(self.request())))

    def take(self, reply):
        """Add a reply to the history and return the ids of its calls."""
        if self.api == MESSAGES:
            self.history.append({"role": "assistant", "content": reply["content"]})
            return [block["id"] for block in reply["content"] if block["type"] == "tool_use"]
        if self.api == CHAT:
            self.history.append(reply["choices"][0]["message"])
            return [call["id"] for call in self.history[-1].get("tool_calls") or []]
        self.history += reply["output"]
        return [item["call_id"] for item in reply["output"] if item["type"] == "function_call"]

    def answer_calls(self, ids):
        results = {each: f"Output {len(self.history)}: {prose(self.result_words, len(self.history))}" for each in ids}
        if self.api == CHAT:
            self.history += [{"role": "tool", "tool_call_id": i, "content": text} for i, text in results.items()]
        elif self.api == RESPONSES:
            self.history += [{"type": "function_call_output", "call_id": i, "output": t} for i, t in results.items()]
        elif results:
            blocks = [{"type": "tool_result", "tool_use_id": i, "content": text} for i, text in results.items()]
            self.history.append({"role": "user", "content": blocks})
        return bool(ids)

    def view(self):
        """Return the history that would be sent now, without sending it."""
        return history_of(self.session.prepare(self.request()))


def history_of(body):
    history = body.get("messages") or body["input"]
    return history[1:] if history[0].get("role") == "system" else history


def text_of(body):
    return json.dumps(body, ensure_ascii=False)
