"""The errors for requests that are well formed but cannot be served."""

from .apis import MESSAGES, RESPONSES
from .errors import Rejected, anthropic_error, openai_error
from .models import claude, gpt
from .prompt import total_tokens


def wrong_key(api):
    if api == MESSAGES:
        return Rejected(401, anthropic_error("invalid x-api-key", "authentication_error"))
    return Rejected(401, openai_error("Incorrect API key provided.", code="invalid_api_key"))


def body_too_large(api):
    if api == MESSAGES:
        return Rejected(413, anthropic_error("Request exceeds the maximum size", "request_too_large"))
    return Rejected(413, openai_error("Request Entity Too Large", code="request_too_large"))


def above_rate_ceiling(call, limit):
    if call.api == MESSAGES:
        message = (
            f"This request would exceed the rate limit for your organization of {limit:,} input tokens per minute. "
            "Reduce the prompt length or the maximum tokens requested, or try again later."
        )
        return Rejected(429, anthropic_error(message, "rate_limit_error"))
    message = (
        f"Request too large for {call.model} in organization org-fake on tokens per min (TPM): Limit {limit}, "
        f"Requested {call.input_tokens}. The input or output tokens must be reduced in order to run successfully."
    )
    return Rejected(429, openai_error(message, "tokens", code="rate_limit_exceeded"))


def overflow(server, call, cap, window):
    """The error for a request that does not fit, or None if it does."""
    size = call.input_tokens
    old_claude = call.api == MESSAGES and claude(call.model) and claude(call.model).version < (4, 5)
    reserved = cap if cap and (server == "vllm" or old_claude) else 0
    if size + reserved <= window:
        return None
    if server != "hosted":
        return Rejected(400, _local_overflow(server, size, reserved, window))
    if call.api != MESSAGES:
        param = "input" if call.api == RESPONSES else "messages"
        return Rejected(400, openai_error(_openai_overflow(call, window), param=param, code="context_length_exceeded"))
    if size > window:
        return Rejected(400, anthropic_error(f"prompt is too long: {size} tokens > {window} maximum"))
    message = f"input length and `max_tokens` exceed context limit: {size} + {reserved} > {window}"
    return Rejected(400, anthropic_error(message))


def _openai_overflow(call, window):
    if call.api == RESPONSES:
        return "Your input exceeds the context window of this model. Please adjust your input and try again."
    if gpt(call.model) and gpt(call.model).version >= (5, 0):
        start = f"Input tokens exceed the configured limit of {window} tokens. Your"
    else:
        start = f"This model's maximum context length is {window} tokens. However, your"
    return f"{start} messages resulted in {call.input_tokens} tokens. Please reduce the length of the messages."


def _local_overflow(server, size, reserved, window):
    if server == "llama.cpp":
        message = f"request ({size} tokens) exceeds the available context size ({window} tokens), try increasing it"
        sizes = {"n_prompt_tokens": size, "n_ctx": window}
        return {"error": {"code": 400, "message": message, "type": "exceed_context_size_error", **sizes}}
    if server == "lmstudio":
        return {
            "error": f"Trying to keep the first {size} tokens when context the overflows. However, the model is "
            f"loaded with context length of only {window} tokens, which is not enough."
        }
    message = (
        f"This model's maximum context length is {window} tokens. However, you requested {size + reserved} tokens "
        f"({size} in the messages, {reserved} in the completion). Please reduce the length of the messages or "
        "completion."
    )
    return openai_error(message, "BadRequestError", code=400)


def drop_oldest(blocks, window):
    """Silent truncation: whole messages go, but never system messages or the last one."""
    excess = total_tokens(blocks) - window
    kept, dropped_index = [], None
    for block in blocks:
        protected = block.role in ("tools", "system") or block.message_index == blocks[-1].message_index
        if not protected and (excess > 0 or block.message_index == dropped_index):
            excess -= block.tokens
            dropped_index = block.message_index
        else:
            kept.append(block)
    return kept
