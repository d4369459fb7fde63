"""How providers word their errors, and the numbers in them."""

import re


def _any(*patterns: str) -> re.Pattern[str]:
    """Compile alternatives, in which `#` captures a number."""
    return re.compile("|".join(patterns).replace("#", r"(\d{1,3}(?:,\d{3}){1,3}|\d{1,12})"), re.IGNORECASE)


OVERFLOW = _any(
    r"(prompt|input) (is )?too long",
    r"exceeds? (the )?(available |maximum |max )?context (window|limit|length|size)",
    r"(maximum|max) (context|prompt) length",
    r"(longer|greater) than the (model's )?context length",
    r"input tokens exceed the configured limit",
    r"(input|prompt) token count.{0,30} exceeds the",
    r"reduce the length of the messages",
    r"context length of only",
    r"context window exceeds limit",
    r"exceeded model token limit",
    r"range of input length should be",
    r"current length is # while limit is",
)
COUNTS_OUTPUT = _any(
    r"`max_tokens` exceed context limit",
    r"you requested (about )?#",
    r"messages or completion",
    r"max_(completion_)?tokens'? is too large",
)
OUTPUT_CAP = _any(
    r"max_\w*tokens\W{0,2} (is too large|must be less than)",
    r"maximum allowed number of output tokens",
    r"range of max_tokens",
)
BODY_SIZE = _any(
    r"(request|payload|entity|body) (size |is )?too large",
    r"payload size exceeds",
    r"too (many|much) (images|media)",
    r"maximum (number )?of (# )?(images|pdf pages)",
    r"at most # image",
    r"image exceeds .{0,20}maximum",
    r"many-image requests",
)
STALE_THINKING = _any(r"invalid `?signature`? in `?thinking`? block", r"thinking`? blocks .{0,60}cannot be modified")
# Not "exceeded your current quota": Gemini says that of a per-minute limit too.
BILLING = _any(
    r"credit balance is too low",
    r"reached your specified (workspace )?API usage limits",
    r"requires more credits",
    r"insufficient (balance|credits)",
)
THROTTLING = _any(r"too many tokens, please wait", r"rate limit (reached|exceeded)", r"too many requests")
AUTHENTICATION = _any(r"API key not valid", r"(invalid|incorrect) API key")

_WINDOW = _any(
    r"tokens > # maximum",
    r"context limit: \d+ \+ \d+ > #",
    r"maximum (?:context|prompt) length (?:is|of) #",
    r"(?:configured|exceeds the) limit of #",
    r"tokens allowed \(?#",
    r"with # maximum context length",
    r"context (?:size|length) \(# tokens\)",
    r"context length of only #",
    r"n_ctx: #",
    r"model token limit: #",
    r"input length should be \[\d+, ?#",
    r"while limit is #",
)
# Left out on purpose: vLLM's "at least N", and totals that include the output.
_INPUT = _any(
    r"too long: # tokens",
    r"context limit: # \+",
    r"resulted in # tokens",
    r"token count (?:\(|of )#",
    r"(?:prompt|request) (?:contains|has) # (?:input )?tokens",
    r"(?:request|input) \(# tokens\)",
    r"current length is #",
)
_TOTAL_AND_OUTPUT = _any(r"requested # tokens \(.{0,80}?# (?:in|for) the completion")
_CAP = _any(r"at most # completion", r"> #, which is", r"less than or equal to `?#", r"max_tokens .{0,12}\[\d+, ?#")
_BODY_BYTES = _any(r"(?:request|payload|body)[^.]{0,60}?(?:limit|maximum)\D{0,20}# ?(bytes|MB)")
_RATE = _any(r"Limit:? #, (?:Used:? [\d,]+, )?Requested:? ~?#")


def window_tokens(message: str) -> int | None:
    return _number(_WINDOW, message)


def input_tokens(message: str) -> int | None:
    if match := _TOTAL_AND_OUTPUT.search(message):
        return _integer(match[1]) - _integer(match[2])
    return _number(_INPUT, message)


def cap_tokens(message: str) -> int | None:
    return _number(_CAP, message)


def body_bytes(message: str) -> int | None:
    match = _BODY_BYTES.search(message)
    return _integer(match[1]) * (1 if match[2].lower() == "bytes" else 1_000_000) if match else None


def rate_ceiling(message: str) -> int | None:
    """Return the rate limit if this one request is above it, so that waiting cannot help."""
    match = _RATE.search(message)
    return _integer(match[1]) if match and _integer(match[2]) > _integer(match[1]) else None


def _number(pattern: re.Pattern[str], message: str) -> int | None:
    match = pattern.search(message)
    return _integer(next(filter(None, match.groups()))) or None if match else None


def _integer(digits: str) -> int:
    return int(digits.replace(",", ""))
