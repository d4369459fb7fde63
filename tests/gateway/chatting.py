"""A client of the gateway: an official SDK with nothing changed but its base URL."""

import anthropic
import openai

from tests.support import CHAT, MESSAGES, Talk

_FINAL = {MESSAGES: "get_final_message", CHAT: "get_final_completion"}


class Chat(Talk):
    def __init__(self, gateway, api=CHAT, *, key="key", headers=None, streamed=False, history=(), **options):
        super().__init__(None, None, api, **options)
        self.key, self.headers, self.streamed = key, headers or {}, streamed
        self.history = list(history)
        self.connect(gateway)

    def connect(self, gateway):
        self.gateway = gateway
        given = {"api_key": self.key, "max_retries": 0, "default_headers": self.headers, "http_client": Talk.http}
        if self.api == MESSAGES:
            self.resource = anthropic.Anthropic(base_url=gateway.url, **given).messages
        else:
            client = openai.OpenAI(base_url=f"{gateway.url}/v1", **given)
            self.resource = client.chat.completions if self.api == CHAT else client.responses

    def send(self, request):
        if self.streamed:
            if self.api == CHAT:
                request["tools"][0]["function"]["strict"] = True
            with self.resource.stream(**request) as stream:
                reply = getattr(stream, _FINAL.get(self.api, "get_final_response"))()
        else:
            raw = self.resource.with_raw_response.create(**request)
            self.key_used, self.action = raw.headers["x-onward-session"], raw.headers["x-onward-action"]
            reply = raw.parse()
        self.text = (
            "".join(block.text for block in reply.content if block.type == "text")
            if self.api == MESSAGES
            else (reply.choices[0].message.content if self.api == CHAT else reply.output_text)
        )
        if self.pauses:
            self.gateway.wait()
        return _without_helpers(reply.model_dump(mode="json", exclude_none=True, warnings=False))

    def ask(self, text):
        self.say(text)
        return self.text


def _without_helpers(value):
    if isinstance(value, dict):
        return {key: _without_helpers(item) for key, item in value.items() if not key.startswith(("parsed", "index"))}
    return [_without_helpers(item) for item in value] if isinstance(value, list) else value
