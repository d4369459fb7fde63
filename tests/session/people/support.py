"""People who are much like each other, and the apps that they talk through."""

import re

from onward.gateway.control_client import running_gateway
from tests.gateway.chatting import Chat
from tests.integrations.test_wrap import sdk
from tests.support import CHAT, Talk, turn_calls

STOCK_REPLY = "You are very welcome! Let me know if there is anything else that I can help you with today."
FREQUENT = "When is the harbour office open?"
FREQUENT_REPLY = "The office is open from nine to five on weekdays, and from ten to two on Saturdays. " * 3
TOOLS = [{"type": "function", "function": {"name": "mcp__onward__onward_search", "parameters": {}}}]
NAMED = {"x-session-key": "work"}
FLUSHING = {"memoryFlush": {"idleMinutes": 30}}


class Windowed:
    """Sends only the last messages of a history. With `context`, the newest has retrieved text that is not kept."""

    window = None
    context = False

    def request(self):
        whole = self.history
        self.history = whole[-self.window :] if self.window else list(whole)
        if self.context:
            self.history[-1] = {
                "role": "user",
                "content": f"Context: page {len(whole)}. Question: {whole[-1]['content']}",
            }
        try:
            return super().request()
        finally:
            self.history = whole

    def sending(self, window=None, *, context=False):
        self.window, self.context = window, context
        return self

    def answer_itself(self, question, reply):
        self.history += [{"role": "user", "content": question}, {"role": "assistant", "content": reply}]

    def small_talk(self, turns):
        for _ in range(turns):
            self.say(f"Here is remark {len(self.history)}, about boat {id(self) % 9973}.")


class Visitor(Windowed, Chat):
    """A client of the gateway."""


class Owner(Windowed, Talk):
    """A program that holds a Session."""


class Wrapped(Windowed, Talk):
    def __init__(self, client, **options):
        super().__init__(None, None, CHAT, **options)
        self.client = client

    def send(self, request):
        raw = self.client.chat.completions.with_raw_response.create(**request)
        self.key_used = raw.headers.get("x-onward-session")
        return raw.parse().model_dump(mode="json", exclude_none=True)


class OwnInstructions:
    def saying(self, instructions):
        self.instructions = instructions
        return self

    def request(self):
        request = super().request()
        request["messages"][0] = {"role": "system", "content": self.instructions}
        return request


class Instructed(OwnInstructions, Visitor):
    pass


class InstructedWrapped(OwnInstructions, Wrapped):
    pass


def client_of(provider):
    return sdk(provider, CHAT)


def last_sent(provider):
    return turn_calls(provider)[-1].text


def handle_in(provider):
    return re.search(r"session handle: (\S+)", last_sent(provider))[1]


def expand(handle, message):
    return running_gateway().call_tool(handle, "onward_expand", {"handle": message})[0]


def on_page(gateway, action, key, text=""):
    headers = {"x-onward-token": gateway.token}
    response = Talk.http.post(
        f"{gateway.url}/onward/web/api/{action}", json={"key": key, "text": text}, headers=headers
    )
    assert response.status_code == 200, response.text
