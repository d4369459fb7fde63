"""Replies of the Anthropic Messages API."""

import json

from .answer import new_id, pieces, sse
from .signatures import AFTER_THINKING, sign

STOP_REASONS = {"length": "max_tokens", "refusal": "refusal", "window": "model_context_window_exceeded"}


def body(answer):
    call, content, id_prefix = answer.call, [], "toolu_"
    if answer.thinking is not None:
        signature = sign(answer.thinking, call.model, answer.blocks)
        content.append({"type": "thinking", "thinking": answer.thinking, "signature": signature})
        id_prefix += AFTER_THINKING
    if answer.text:
        content.append({"type": "text", "text": answer.text})
    for name, arguments in answer.calls:
        content.append({"type": "tool_use", "id": id_prefix + new_id(), "name": name, "input": arguments})
    message = {
        "id": f"msg_{new_id()}",
        "type": "message",
        "role": "assistant",
        "model": call.model,
        "content": content,
        "stop_reason": STOP_REASONS[answer.stop] if answer.stop else "tool_use" if answer.calls else "end_turn",
        "stop_sequence": None,
        "usage": {
            "input_tokens": call.input_tokens - call.cache_read_tokens - call.cache_write_tokens,
            "cache_creation_input_tokens": call.cache_write_tokens,
            "cache_read_input_tokens": call.cache_read_tokens,
            "output_tokens": answer.output_tokens,
        },
    }
    if answer.dropped:
        message["input_transformations"] = [
            {"type": "thinking_dropped", "path": block.path, "reason": "prefix_binding_mismatch"}
            for block in answer.dropped
        ]
    return message


def stream(answer):
    message = body(answer)
    opening = {**message, "content": [], "stop_reason": None, "usage": {**message["usage"], "output_tokens": 1}}
    events = [{"type": "message_start", "message": opening}, {"type": "ping"}]
    for index, block in enumerate(message["content"]):
        emptied, deltas = _split(block)
        events.append({"type": "content_block_start", "index": index, "content_block": block | emptied})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    stop = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    events += [{"type": "message_delta", "delta": stop, "usage": message["usage"]}, {"type": "message_stop"}]
    return [sse(event) for event in events]


def _split(block):
    if block["type"] == "text":
        return {"text": ""}, [{"type": "text_delta", "text": piece} for piece in pieces(block["text"])]
    if block["type"] == "thinking":
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in pieces(block["thinking"])]
        deltas.append({"type": "signature_delta", "signature": block["signature"]})
        return {"thinking": "", "signature": ""}, deltas
    arguments = ["", *pieces(json.dumps(block["input"]))]
    return {"input": {}}, [{"type": "input_json_delta", "partial_json": piece} for piece in arguments]
