"""The three APIs, and where each keeps the fields they have in common."""

MESSAGES = "anthropic-messages"
CHAT = "openai-completions"
RESPONSES = "openai-responses"


def history(api, body):
    if api != RESPONSES:
        return body["messages"]
    items = body.get("input") or []
    return [{"role": "user", "content": items}] if isinstance(items, str) else items


def parts(content):
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return content or []


def output_cap(body):
    names = ("max_completion_tokens", "max_output_tokens", "max_tokens")
    return next((body[name] for name in names if body.get(name) is not None), None)


def setting(body, group, name):
    return (body.get(group) or {}).get(name)
