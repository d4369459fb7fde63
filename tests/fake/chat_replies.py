"""Replies of the Chat Completions API."""

import json
import time

from .answer import new_id, pieces, sse
from .apis import setting

FINISH_REASONS = {"length": "length", "refusal": "content_filter"}


def body(answer):
    call = answer.call
    message = {"role": "assistant", "content": answer.text or (None if answer.calls else ""), "refusal": None}
    if answer.thinking is not None:
        message["reasoning_content"] = answer.thinking
    if answer.calls:
        functions = [{"name": name, "arguments": json.dumps(arguments)} for name, arguments in answer.calls]
        message["tool_calls"] = [{"id": f"call_{new_id()}", "type": "function", "function": f} for f in functions]
    finish = FINISH_REASONS[answer.stop] if answer.stop else "tool_calls" if answer.calls else "stop"
    cached = {"cached_tokens": call.cache_read_tokens, "cache_write_tokens": call.cache_write_tokens}
    completion = {
        "id": f"chatcmpl-{new_id()}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": call.model,
        "choices": [{"index": 0, "message": message, "logprobs": None, "finish_reason": finish}],
        "usage": {
            "prompt_tokens": call.input_tokens,
            "completion_tokens": answer.output_tokens,
            "total_tokens": call.input_tokens + answer.output_tokens,
            "prompt_tokens_details": cached,
            "completion_tokens_details": {"reasoning_tokens": answer.thinking_tokens},
        },
    }
    if answer.server == "llama.cpp":
        completion["timings"] = {
            "cache_n": call.cache_read_tokens,
            "prompt_n": call.input_tokens - call.cache_read_tokens,
            "predicted_n": answer.output_tokens,
        }
    return completion


def stream(answer):
    completion = body(answer)
    choice = completion["choices"][0]
    envelope = {name: completion[name] for name in ("id", "created", "model")} | {"object": "chat.completion.chunk"}

    def chunk(delta, finish=None):
        return {**envelope, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    chunks = [*map(chunk, _deltas(choice["message"])), chunk({}, choice["finish_reason"])]
    if setting(answer.request, "stream_options", "include_usage"):
        chunks = [each | {"usage": None} for each in chunks]
        chunks.append({**envelope, "choices": [], "usage": completion["usage"]})
    if "timings" in completion:
        chunks[-1]["timings"] = completion["timings"]
    return [*(sse(each, named=False) for each in chunks), b"data: [DONE]\n\n"]


def _deltas(message):
    yield {"role": "assistant", "content": None if message["content"] is None else "", "refusal": None}
    for name in ("reasoning_content", "content"):
        yield from ({name: piece} for piece in pieces(message.get(name) or ""))
    for index, call in enumerate(message.get("tool_calls", [])):
        yield {"tool_calls": [{**call, "index": index, "function": {**call["function"], "arguments": ""}}]}
        for piece in pieces(call["function"]["arguments"]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}
