import json

import pytest

from onward.wire.errors import Fault, classify


def error(message, **fields):
    return {"error": {"message": message, **fields}}


def invalid(message):
    return {"type": "error"} | error(message, type="invalid_request_error")


WINDOW = "This model's maximum context length is 8192 tokens. However, "
NO_NUMBERS = "Your input exceeds the context window of this model."
TOO_LONG = "context_length_exceeded"
QUOTA = "You exceeded your current quota, please check your plan and billing details."
CEILING = "Request too large for gpt-4o on tokens per min (TPM): Limit 30000, Requested 31538."

# Body, limit, input tokens, whether the limit counts the output.
OVERFLOWS = [
    (invalid("prompt is too long: 9000 tokens > 8192 maximum"), 8192, 9000, False),
    (invalid("input length and `max_tokens` exceed context limit: 8000 + 1000 > 8192"), 8192, 8000, True),
    (error(WINDOW + "your messages resulted in 9000 tokens.", code=TOO_LONG), 8192, 9000, False),
    (
        error("Input tokens exceed the configured limit of 8,192 tokens. Your messages resulted in 9,000 tokens."),
        8192,
        9000,
        False,
    ),
    (error(NO_NUMBERS, code=None), None, None, False),
    (error(WINDOW + "you requested 9000 tokens (8000 in the messages, 1000 in the completion)."), 8192, 8000, True),
    (
        error(
            WINDOW + "you requested 9000 tokens (7900 in the messages, 100 in the functions, 1000 in the completion)"
        ),
        8192,
        8000,
        True,
    ),
    (
        [error("The input token count (9000) exceeds the maximum number of tokens allowed (8192).", code=400)],
        8192,
        9000,
        False,
    ),
    (error("The input token count exceeds the maximum number of tokens allowed 8192."), 8192, None, False),
    ({"message": "The model returned the following errors: Input is too long for requested model."}, None, None, False),
    (error(WINDOW + "you requested about 9000 tokens (8000 of text input, 1000 in the output)."), 8192, None, True),
    (error("Provider returned error", metadata={"error_type": TOO_LONG}), None, None, False),
    (
        error(
            "Provider returned error", metadata={"raw": json.dumps(invalid("prompt is too long: 9 tokens > 8 maximum"))}
        ),
        8,
        9,
        False,
    ),
    (error("Please reduce the length of the messages or completion."), None, None, True),
    (
        {
            "object": "error",
            "message": "Prompt contains 9000 tokens and 0 draft tokens, "
            "too large for model with 8192 maximum context length",
        },
        8192,
        9000,
        False,
    ),
    (
        {"code": "x", "error": "This model's maximum prompt length is 8192 but the request contains 9000 tokens."},
        8192,
        9000,
        False,
    ),
    (
        error(WINDOW + "you requested 1000 output tokens and your prompt contains at least 7193 input tokens"),
        8192,
        None,
        True,
    ),
    (
        error("request (9000 tokens) exceeds the available context size (8192 tokens), try increasing it"),
        8192,
        9000,
        False,
    ),
    (error("Too big.", type="exceed_context_size_error", n_prompt_tokens=9000, n_ctx=8192), 8192, 9000, False),
    (
        {"error": "The number of tokens to keep from the initial prompt is greater than the context length"},
        None,
        None,
        False,
    ),
    (
        {"error": "Trying to keep the first 9000 tokens. The model is loaded with context length of only 8192 tokens"},
        8192,
        None,
        False,
    ),
    ({"error": "the prompt is longer than the context length currently available to the model"}, None, None, False),
    ({"error": "the input length exceeds the context length"}, None, None, False),
    ({"error": "prompt too long; exceeded max context length by 808 tokens"}, None, None, False),
    (error("The input (9000 tokens) is longer than the model's context length (8192 tokens)."), 8192, 9000, False),
    (error("prompt token count of 9000 exceeds the limit of 8192"), 8192, 9000, False),
    (error("invalid params, context window exceeds limit (2013)"), None, None, False),
    (error("Your request exceeded model token limit: 8192"), 8192, None, False),
    (error("Range of input length should be [1, 8192]"), 8192, None, False),
    (error("Prompt 超长", code="1261"), None, None, False),
    ({"message": "Current length is 9000 while limit is 8192"}, 8192, 9000, False),
]

# Status, body, kind, limit.
OTHERS = [
    (400, b"", "overflow", None),
    (413, None, "overflow", None),
    (429, error("Rate limit reached (TPM): Limit 30000, Used 29000, Requested 2000."), "throttling", None),
    (429, error(CEILING, code="rate_limit_exceeded"), "rate_ceiling", 30000),
    (413, error(CEILING, type="tokens", code="rate_limit_exceeded"), "rate_ceiling", 30000),
    (400, {"message": "Too many tokens, please wait before trying again."}, "throttling", None),
    (429, error("The prompt is too long for your rate limit."), "throttling", None),
    (413, error("Request exceeds the maximum size", type="request_too_large"), "body_size", 32_000_000),
    (413, "<html><h1>413 Request Entity Too Large</h1></html>", "body_size", None),
    (400, error("Request payload size exceeds the limit: 20971520 bytes."), "body_size", 20971520),
    (400, invalid("Too much media: 0 document pages + 101 images > 100"), "body_size", None),
    (400, invalid("image exceeds 5 MB maximum: 6000000 bytes > 5242880 bytes"), "body_size", None),
    (402, error("Pay.", type="billing_error"), "billing", None),
    (400, invalid("Your credit balance is too low to access the Anthropic API."), "billing", None),
    (400, invalid("You have reached your specified API usage limits."), "billing", None),
    (
        429,
        error("Stop.", type="rate_limit_error", details={"error_code": "enforced_spend_limit_reached"}),
        "billing",
        None,
    ),
    (429, error(QUOTA, type="insufficient_quota", code=None), "billing", None),
    (402, error("This request requires more credits, or fewer max_tokens."), "billing", None),
    (429, error(QUOTA, details=[{"violations": [{"quotaId": "RequestsPerMinutePerProject"}]}]), "throttling", None),
    (429, error(QUOTA, details=[{"violations": [{"quotaId": "RequestsPerDayPerProject"}]}]), "billing", None),
    (401, error("invalid x-api-key"), "authentication", None),
    (400, error("API key not valid. Please pass a valid API key."), "authentication", None),
    (529, error("Overloaded", type="overloaded_error"), "outage", None),
    (504, b"\xff upstream timed out", "outage", None),
    (
        400,
        error("max_tokens is too large: 90000. This model supports at most 16384 completion tokens"),
        "output_cap",
        16384,
    ),
    (
        400,
        invalid("max_tokens: 90000 > 64000, which is the maximum allowed number of output tokens"),
        "output_cap",
        64000,
    ),
    (400, error("Input is too long.", code="string_above_max_length"), "other", None),
    (400, invalid("messages.1.content.0: Invalid `signature` in `thinking` block."), "stale_thinking", None),
    (400, invalid("`tool_use` ids were found without `tool_result` blocks"), "other", None),
    (404, error("No such model.", type="api_error"), "other", None),
    (200, {"type": "error"} | error("Overloaded", type="overloaded_error"), "outage", None),
    (200, {"type": "error", "code": TOO_LONG, "message": "No."}, "overflow", None),
    (200, {"type": "error"} | error("No.", code=TOO_LONG), "overflow", None),
    (200, {"type": "response.failed", "response": error("No.", code=TOO_LONG)}, "overflow", None),
    (200, {"type": "response.failed", "response": error("No.") | {"error_type": TOO_LONG}}, "overflow", None),
    (200, error("Provider disconnected", code=502) | {"choices": [{"finish_reason": "error"}]}, "outage", None),
    (200, {"error": "the input length exceeds the context length"}, "overflow", None),
]


@pytest.mark.parametrize(("body", "limit", "input_tokens", "counts_output"), OVERFLOWS)
def test_an_overflow_yields_only_numbers_that_can_be_trusted(body, limit, input_tokens, counts_output):
    fault = classify(400, body)

    assert fault == Fault(
        kind="overflow",
        message=fault.message,
        status=400,
        limit=limit,
        input_tokens=input_tokens,
        counts_output=counts_output,
    )
    assert fault.message in json.dumps(body, ensure_ascii=False)
    assert classify(400, json.dumps(body).encode()) == fault


@pytest.mark.parametrize(("status", "body", "kind", "limit"), OTHERS)
def test_an_error_is_sorted_by_what_would_help(status, body, kind, limit):
    fault = classify(status, body)

    assert (fault.kind, fault.status, fault.limit, fault.input_tokens) == (kind, status, limit, None)


NOON = {"Date": "Mon, 04 Jan 2027 12:00:00 GMT"}


@pytest.mark.parametrize(
    ("body", "headers", "seconds"),
    [
        (None, {"Retry-After": "7"}, 7),
        (None, {"retry-after-ms": "1500", "retry-after": "7"}, 1.5),
        (None, NOON | {"retry-after": "Mon, 04 Jan 2027 12:00:30 GMT"}, 30),
        (None, NOON | {"anthropic-ratelimit-input-tokens-reset": "2027-01-04T12:00:20Z"}, 20),
        (None, {"retry-after": "soon"}, None),
        (error("Please try again in 1m2.5s."), {}, 62.5),
        (error(QUOTA, details=[{"retryDelay": "34s"}]), {}, 34),
        (error(CEILING), {"retry-after": "7"}, None),
    ],
)
def test_the_wait_is_given_only_where_waiting_helps(body, headers, seconds):
    assert classify(429, body, headers).retry_after_seconds == seconds


def test_the_servers_advice_on_retrying_is_followed():
    assert classify(500, error("No."), {"x-should-retry": "false"}).kind == "other"
    assert classify(400, error("No."), {"x-should-retry": "true"}).kind == "outage"
