import pytest

from onward.core.errors import InputError
from onward.core.usage import Usage
from onward.wire.base import Reply
from tests.wire import samples as s
from tests.wire.samples import ANTHROPIC, CHAT, RESPONSES

REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2ln"}
USAGE = Usage(input_tokens=100, output_tokens=5, cache_read_tokens=70, cache_write_tokens=20)
DETAILS = {"cached_tokens": 70, "cache_write_tokens": 20}
COUNTS = {"input_tokens": 10, "cache_read_input_tokens": 70, "cache_creation_input_tokens": 20, "output_tokens": 5}


def message(content, reason="end_turn", **fields):
    return {"type": "message", "content": content, "stop_reason": reason, **fields}


def completion(answer, reason="stop", **fields):
    return {"choices": [{"message": answer, "finish_reason": reason}], **fields}


def response(output, status="completed", reason=None, **fields):
    return {"output": output, "status": status, "incomplete_details": reason and {"reason": reason}, **fields}


def complete(payloads, reason):
    return Reply(payloads=payloads, text="Hi there", stop="complete", stop_reason=reason, usage=USAGE, model="m")


def test_an_anthropic_reply_is_ready_to_send_back():
    blocks = [{"type": "thinking", "thinking": "", "signature": "c2ln"}, s.text("Hi"), s.text(" "), s.text("there")]
    body = message([*(block | {"citations": None} for block in blocks), s.text("")], usage=COUNTS, model="m")

    assert ANTHROPIC.reply(body) == complete((s.assistant(blocks),), "end_turn")


def test_a_chat_reply_is_ready_to_send_back():
    kept = s.assistant("<think>Hm.</think>\nHi there", reasoning_content="Hm.")
    usage = {"prompt_tokens": 100, "completion_tokens": 5, "prompt_tokens_details": DETAILS}
    body = completion(kept | {"annotations": [], "refusal": None, "tool_calls": []}, usage=usage, model="m")

    assert CHAT.reply(body) == complete((kept,), "stop")


def test_a_responses_reply_is_ready_to_send_back():
    said = [s.output_message("Working.", phase="commentary"), s.output_message("Hi there", phase="final_answer")]
    usage = {"input_tokens": 100, "output_tokens": 5, "input_tokens_details": DETAILS}
    body = response([REASONING | {"status": None}, *said, REASONING], usage=usage, model="m")

    assert RESPONSES.reply(body) == complete((REASONING, *said), "completed")


@pytest.mark.parametrize(
    ("wire", "body"),
    [
        (ANTHROPIC, message([s.text("")])),
        (CHAT, completion(s.assistant("", reasoning="Hm."), usage={"prompt_tokens": 0})),
        (RESPONSES, response([REASONING, s.output_message("")])),
    ],
)
def test_an_empty_reply_has_no_payloads(wire, body):
    reply = wire.reply(body)

    assert (reply.payloads, reply.text, reply.usage) == ((), "", None)


SHELL = {"type": "shell_call", "call_id": "a"}


@pytest.mark.parametrize(
    ("wire", "body", "stop"),
    [
        (ANTHROPIC, message([], "stop_sequence"), "complete"),
        (ANTHROPIC, message([], "model_context_window_exceeded"), "cut_short"),
        (ANTHROPIC, message([], "refusal"), "refused"),
        (ANTHROPIC, message([], "pause_turn"), "other"),
        (ANTHROPIC, message([s.tool_use("a")]), "tool_call"),
        (CHAT, completion(s.assistant(None, tool_calls=[s.tool_call("a")])), "tool_call"),
        (CHAT, completion(s.assistant(None, tool_calls=[s.tool_call("a")]), "length"), "cut_short"),
        (CHAT, completion(s.assistant(None, refusal="No.")), "refused"),
        (CHAT, completion(s.assistant("Hi"), None), "other"),
        (RESPONSES, response([s.function_call("a")]), "tool_call"),
        (RESPONSES, response([SHELL, SHELL | {"type": "shell_call_output"}]), "complete"),
        (RESPONSES, response([s.assistant([{"type": "refusal", "refusal": "No."}])]), "refused"),
        (RESPONSES, response([], "incomplete", "content_filter"), "refused"),
        (RESPONSES, response([], "incomplete", "max_output_tokens"), "cut_short"),
        (RESPONSES, response([], "failed"), "other"),
    ],
)
def test_only_a_known_good_stop_is_complete(wire, body, stop):
    assert wire.reply(body).stop == stop


def test_the_last_model_call_gives_the_size_of_the_context():
    calls = [
        {"type": "message", "input_tokens": 40},
        COUNTS | {"type": "message"},
        {"type": "compaction", "input_tokens": 900},
    ]
    usage = {"input_tokens": 50, "output_tokens": 5, "iterations": calls}

    assert ANTHROPIC.reply(message([], usage=usage)).usage == USAGE


@pytest.mark.parametrize(
    "reported",
    [
        {"usage": {"prompt_tokens": 100, "completion_tokens": 5, "prompt_cache_hit_tokens": 70}},
        {"timings": {"cache_n": 70, "prompt_n": 30, "predicted_n": 5}},
    ],
)
def test_other_servers_report_usage_in_their_own_way(reported):
    usage = CHAT.reply(completion(s.assistant("Hi"), **reported)).usage

    assert usage == Usage(input_tokens=100, output_tokens=5, cache_read_tokens=70)


@pytest.mark.parametrize("wire", [ANTHROPIC, CHAT, RESPONSES])
def test_an_error_is_not_a_reply(wire):
    with pytest.raises(InputError, match="Model not loaded"):
        wire.reply({"error": {"message": "Model not loaded."}})
