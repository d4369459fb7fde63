"""A reply that Onward writes itself, in the shape that the provider would have given it."""

from collections.abc import Iterable, Iterator
from secrets import token_hex

from onward.core.jsontext import Json, to_bytes
from onward.wire.base import Wire
from onward.wire.values import as_object, as_text, without_nulls


def own_reply(wire: Wire, request: Json, text: str, *, context_tokens: int, now: float) -> tuple[str, bytes]:
    """Return the content type and the body. Clients show the input count as their context gauge."""
    match wire.api:
        case "anthropic-messages":
            body = _message(request, text, context_tokens)
            frames = _named_frames(_message_events(body))
        case "openai-completions":
            body = _completion(request, text, context_tokens, int(now))
            frames = _completion_frames(body, request)
        case "openai-responses":
            body = _response(request, text, context_tokens, int(now))
            frames = _named_frames(_response_events(body))
    if request.get("stream"):
        return "text/event-stream", b"".join(frames)
    return "application/json", to_bytes(body)


def _frame(event: Json) -> bytes:
    return b"data: " + to_bytes(event) + b"\n\n"


def _named_frames(events: Iterable[Json]) -> Iterator[bytes]:
    return (f"event: {event['type']}\n".encode() + _frame(event) for event in events)


def _message(request: Json, text: str, context_tokens: int) -> Json:
    no_cache = {"cache_creation_input_tokens": 0, "cache_read_input_tokens": 0}
    return {
        "id": f"msg_{token_hex(12)}",
        "type": "message",
        "role": "assistant",
        "model": as_text(request.get("model")),
        "content": [{"type": "text", "text": text}],
        "stop_reason": "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": context_tokens, "output_tokens": 0, **no_cache},
    }


def _message_events(message: Json) -> Iterator[Json]:
    [block] = message["content"]
    stop = {key: message[key] for key in ("stop_reason", "stop_sequence")}
    yield {"type": "message_start", "message": message | {"content": [], "stop_reason": None}}
    yield {"type": "content_block_start", "index": 0, "content_block": block | {"text": ""}}
    yield {"type": "content_block_delta", "index": 0, "delta": block | {"type": "text_delta"}}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": stop, "usage": message["usage"]}
    yield {"type": "message_stop"}


def _completion(request: Json, text: str, context_tokens: int, created: int) -> Json:
    message = {"role": "assistant", "content": text, "refusal": None}
    return {
        "id": f"chatcmpl-{token_hex(15)}",
        "object": "chat.completion",
        "created": created,
        "model": as_text(request.get("model")),
        "choices": [{"index": 0, "message": message, "logprobs": None, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": context_tokens, "completion_tokens": 0, "total_tokens": context_tokens},
    }


def _completion_frames(completion: Json, request: Json) -> Iterator[bytes]:
    chunk = {key: completion[key] for key in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
    message = completion["choices"][0]["message"]
    steps = [(message | {"content": ""}, None), ({"content": message["content"]}, None), ({}, "stop")]
    for delta, reason in steps:
        yield _frame(chunk | {"choices": [{"index": 0, "delta": delta, "logprobs": None, "finish_reason": reason}]})
    if as_object(request.get("stream_options")).get("include_usage"):
        yield _frame(chunk | {"choices": [], "usage": completion["usage"]})
    yield b"data: [DONE]\n\n"


def _response(request: Json, text: str, context_tokens: int, created: int) -> Json:
    part = {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
    # The API takes an item back only if its id starts with `msg` and has at most 64 characters.
    item = {"id": f"msg_{token_hex(25)}", "type": "message", "role": "assistant", "status": "completed"}
    defaults = {"model": "", "tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
    return {
        "id": f"resp_{token_hex(25)}",
        "object": "response",
        "created_at": created,
        "status": "completed",
        "error": None,
        "incomplete_details": None,
        **defaults,
        **without_nulls({key: request.get(key) for key in defaults}),
        "output": [item | {"content": [part]}],
        "usage": {
            "input_tokens": context_tokens,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": 0,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": context_tokens,
        },
    }


def _response_events(response: Json) -> Iterator[Json]:
    [item] = response["output"]
    [part] = item["content"]
    opening: Json = {"response": response | {"status": "in_progress", "output": [], "usage": None}}
    place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    events: dict[str, Json] = {
        "created": opening,
        "in_progress": opening,
        "output_item.added": {"output_index": 0, "item": item | {"status": "in_progress", "content": []}},
        "content_part.added": place | {"part": part | {"text": ""}},
        "output_text.delta": place | {"delta": part["text"], "logprobs": []},
        "output_text.done": place | {"text": part["text"], "logprobs": []},
        "content_part.done": place | {"part": part},
        "output_item.done": {"output_index": 0, "item": item},
        "completed": {"response": response},
    }
    for number, (kind, fields) in enumerate(events.items()):
        yield {"type": f"response.{kind}", "sequence_number": number, **fields}
