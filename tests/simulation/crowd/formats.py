"""An exchange in each provider format."""

from tests.support import CHAT, MESSAGES, RESPONSES

URL = "http://provider.invalid"
MODELS = {MESSAGES: "claude-sonnet-4-6", CHAT: "gpt-4.1", RESPONSES: "gpt-4.1"}
REPLY_TOKENS = 300
_SCHEMA = {"type": "object", "properties": {"session": {"type": "string"}, "query": {"type": "string"}}}
_SEARCH = {"name": "mcp__onward__onward_search", "description": "Search the past."}
MCP_TOOLS = {
    MESSAGES: [_SEARCH | {"input_schema": _SCHEMA}],
    CHAT: [{"type": "function", "function": _SEARCH | {"parameters": _SCHEMA}}],
    RESPONSES: [{"type": "function", **_SEARCH, "parameters": _SCHEMA}],
}


def messages_of(exchange):
    return [{"role": role, "content": text} for role, text in exchange.messages]


def request_body(api, exchange, user=None):
    messages, instructions = messages_of(exchange), exchange.instructions
    if api == MESSAGES:
        body = {"system": instructions, "messages": messages, "max_tokens": REPLY_TOKENS}
        body["metadata"] = user and {"user_id": user}
    elif api == CHAT:
        system = [{"role": "system", "content": instructions}] if instructions else []
        body = {"messages": system + messages, "max_completion_tokens": REPLY_TOKENS, "user": user}
    else:
        body = {"instructions": instructions, "input": messages, "max_output_tokens": REPLY_TOKENS, "user": user}
    body |= {"model": MODELS[api], "stream": exchange.is_broken_off}
    return {name: value for name, value in body.items() if value}


def reply_text(api, reply):
    if api == CHAT:
        return reply["choices"][0]["message"]["content"]
    return (reply if api == MESSAGES else reply["output"][-1])["content"][0]["text"]
