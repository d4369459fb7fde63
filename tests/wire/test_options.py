import pytest

from tests.wire import samples as s
from tests.wire.samples import ANTHROPIC, CHAT, RESPONSES

HOUR = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}


def budget(tokens):
    return {"thinking": {"type": "enabled", "budget_tokens": tokens}}


@pytest.mark.parametrize(
    ("wire", "body", "tokens", "changed"),
    [
        (ANTHROPIC, budget(2000), 3000, budget(2000) | {"max_tokens": 3000}),
        (ANTHROPIC, budget(8000), 3000, budget(1500) | {"max_tokens": 3000}),
        (ANTHROPIC, budget(8000), 1025, budget(1024) | {"max_tokens": 1025}),
        (ANTHROPIC, budget(8000), 1024, {"max_tokens": 1024}),
        (CHAT, {"model": "gpt-5.6"}, 90, {"model": "gpt-5.6", "max_completion_tokens": 90}),
        (CHAT, {"model": "o3-mini"}, 90, {"model": "o3-mini", "max_completion_tokens": 90}),
        (CHAT, {"model": "gpt-oss:20b"}, 90, {"model": "gpt-oss:20b", "max_tokens": 90}),
        (CHAT, {"model": "gpt-4o", "max_tokens": 500}, 90, {"model": "gpt-4o", "max_tokens": 90}),
        (RESPONSES, {}, 90, {"max_output_tokens": 90}),
    ],
)
def test_the_cap_is_set_under_the_right_name(wire, body, tokens, changed):
    assert wire.with_output_cap(body, tokens) == changed
    assert (wire.output_cap(changed), wire.output_cap({})) == (tokens, None)


def test_a_warm_envelope_keeps_the_cached_prefix():
    tools = [{"name": "read", "input_schema": s.SCHEMA}, {"type": "bash_20250124", "name": "bash"}]
    kept = {"model": "m", "system": "Hi", "tools": tools, "tool_choice": {"type": "auto"}, "messages": []} | budget(
        4000
    )

    warm = ANTHROPIC.warm_envelope(kept | {"stream": True, "stop_sequences": ["\n"], "max_tokens": 64000}, 1000)

    assert warm == kept | {"max_tokens": 5000}


def test_a_warm_envelope_asks_for_one_whole_answer():
    allowed = {"tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": []}}}
    local = {"tools": [{"type": "shell"}, {"type": "apply_patch"}], "text": {"format": {"type": "text"}}}
    delivery = {"stream": True, "stream_options": {}, "stop": "\n", "n": 2, "prediction": {}}

    assert CHAT.warm_envelope(allowed | delivery, 100) == allowed | {"max_tokens": 100}
    assert RESPONSES.warm_envelope(local | {"background": True}, 100) == local | {"max_output_tokens": 100}


@pytest.mark.parametrize(
    ("wire", "envelope"),
    [
        (ANTHROPIC, {"tool_choice": {"type": "any"}}),
        (ANTHROPIC, {"output_config": {"format": {"type": "json_schema"}}}),
        (ANTHROPIC, {"tools": [{"type": "web_search_20260318", "name": "web_search"}]}),
        (CHAT, {"tool_choice": "required"}),
        (CHAT, {"tool_choice": {"type": "function", "function": {"name": "read"}}}),
        (CHAT, {"response_format": {"type": "json_object"}}),
        (CHAT, {"web_search_options": {}}),
        (RESPONSES, {"text": {"format": {"type": "json_schema"}}}),
        (RESPONSES, {"tools": [{"type": "web_search"}]}),
        (RESPONSES, {"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}),
    ],
)
def test_some_requests_rule_out_a_warm_call(wire, envelope):
    assert wire.warm_envelope(envelope, 100) is None


@pytest.mark.parametrize(
    ("wire", "body", "managed"),
    [
        (ANTHROPIC, {"thread": {"type": "continue"}}, True),
        (ANTHROPIC, {"compaction": {"type": "summarize"}}, True),
        (ANTHROPIC, {"context_management": {"edits": [{"type": "compact_20260112"}]}}, True),
        (ANTHROPIC, {"context_management": {"edits": [{"type": "clear_thinking_20251015"}]}}, False),
        (CHAT, {"messages": []}, False),
        (RESPONSES, {"previous_response_id": "resp_1"}, True),
        (RESPONSES, {"conversation": "conv_1"}, True),
        (RESPONSES, {"context_management": [{"type": "compaction"}]}, True),
        (RESPONSES, {"input": [{"type": "compaction_trigger"}]}, True),
        (RESPONSES, {"input": [{"id": "msg_1"}, s.user("Hi")]}, True),
        (RESPONSES, {"input": "Hi", "prompt": {"id": "pmpt_1"}, "previous_response_id": None}, False),
    ],
)
def test_history_that_the_server_manages_is_recognised(wire, body, managed):
    assert wire.is_server_managed(body) is managed


@pytest.mark.parametrize(
    ("wire", "body", "seconds"),
    [
        (ANTHROPIC, {"messages": [s.user("Hi")]}, None),
        (ANTHROPIC, s.MARK, 300),
        (ANTHROPIC, {"tools": [HOUR]}, 3600),
        (ANTHROPIC, {"system": [s.text("Hi") | HOUR], "messages": [s.user([s.text("Hi") | s.MARK])]}, 300),
        (CHAT, {"messages": [s.user([s.text("Hi") | HOUR])]}, 3600),
        (CHAT, {"prompt_cache_retention": "24h"}, 86400),
        (RESPONSES, {"prompt_cache_options": {"ttl": "12h"}, "input": "Hi"}, 43200),
    ],
)
def test_the_cache_lifetime_is_the_one_that_covers_the_history(wire, body, seconds):
    assert wire.cache_seconds(body) == seconds


def test_a_rejection_has_the_providers_shape():
    error = {"type": "invalid_request_error", "message": "Too big."}

    assert ANTHROPIC.error_body("Too big.", "too_big") == {"type": "error", "error": error}
    assert CHAT.error_body("Too big.", "too_big") == {"error": error | {"param": None, "code": "too_big"}}
