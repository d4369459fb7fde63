"""Sorts providers' errors by what would help. Status and code decide first; wording settles the rest."""

import re
from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from onward.core.jsontext import Json, to_text
from onward.wire import error_wording as wording
from onward.wire.retry_after import retry_after_seconds
from onward.wire.values import as_count, as_object, as_objects, as_text, parse

Kind = Literal[
    "overflow",
    "body_size",
    "rate_ceiling",
    "throttling",
    "billing",
    "authentication",
    "outage",
    "output_cap",
    "stale_thinking",
    "other",
]

_MAX_MESSAGE_CHARS = 2000
_ANTHROPIC_BODY_BYTES = 32_000_000
_KIND_BY_STATUS: dict[int, Kind] = {
    401: "authentication",
    402: "billing",
    403: "authentication",
    408: "outage",
    409: "outage",
    429: "throttling",
}
# In order of precedence. Codes are in lower case.
_CODES: dict[Kind, tuple[str, ...]] = {
    "billing": ("billing_error", "insufficient_quota", "enforced_spend_limit_reached", "billing_hard_limit_reached"),
    "overflow": ("context_length_exceeded", "exceed_context_size_error", "1261"),
    "authentication": ("authentication_error", "permission_error", "invalid_api_key", "unauthenticated"),
    "throttling": ("rate_limit_error", "rate_limit_exceeded", "resource_exhausted", "throttlingexception"),
    "body_size": ("request_too_large",),
    "other": ("string_above_max_length",),
}
# Servers also use these for their clients' mistakes, so they count only if nothing else does.
_OUTAGE_CODES = ("overloaded_error", "api_error", "timeout_error", "server_error", "server_is_overloaded")


class Fault(Struct, frozen=True, kw_only=True):
    """A failed call.

    `limit` is the window, the per-minute ceiling, the largest body in bytes or the highest output cap, by `kind`.
    `input_tokens` is set only if the provider gave the real size of the input.
    `counts_output` says that the limit covers the requested output too, so that a lower cap may be enough.
    """

    kind: Kind
    message: str
    status: int
    limit: int | None = None
    input_tokens: int | None = None
    counts_output: bool = False
    retry_after_seconds: float | None = None

    @property
    def is_unavailable(self) -> bool:
        """Whether another request to the same model would fail too, for now."""
        return self.kind in ("billing", "authentication", "throttling", "outage")

    @property
    def is_about_size(self) -> bool:
        """Whether a smaller request would pass."""
        return self.kind in ("overflow", "rate_ceiling", "body_size")


class _Report(Struct, frozen=True, kw_only=True):
    """An error body, whatever its layout."""

    message: str
    fields: Json
    codes: frozenset[str]
    status: int


def classify(status: int, body: object, headers: Mapping[str, str] | None = None) -> Fault:
    """`body` is parsed JSON, text or bytes. For an error event inside a stream, `status` is 200."""
    headers = {name.lower(): value for name, value in (headers or {}).items()}
    report = _read_report(status, body, headers)
    kind = _kind(report)
    if kind in ("outage", "other") and (advice := headers.get("x-should-retry")) in ("true", "false"):
        kind = "outage" if advice == "true" else "other"
    message, is_overflow = report.message, kind == "overflow"
    waits = kind in ("throttling", "outage")
    return Fault(
        kind=kind,
        message=message or f"HTTP {status} with no message",
        status=status,
        limit=_limit(kind, report),
        input_tokens=as_count(report.fields.get("n_prompt_tokens")) or wording.input_tokens(message)
        if is_overflow
        else None,
        counts_output=kind == "rate_ceiling" or (is_overflow and bool(wording.COUNTS_OUTPUT.search(message))),
        retry_after_seconds=retry_after_seconds(headers, report.fields, message, kind == "throttling")
        if waits
        else None,
    )


def _read_report(status: int, body: object, headers: Mapping[str, str]) -> _Report:
    layers = _layers(body)
    codes = {
        str(layer[key]).lower()
        for layer in layers
        for key in ("type", "code", "status", "error_type", "error_code", "__type")
        if isinstance(layer.get(key), str | int)
    }
    codes.add(headers.get("x-amzn-errortype", "").partition(":")[0].lower())
    if status < 400:
        # Inside a stream, the status that the error would have had is in its code.
        status = next((code for layer in layers if 400 <= (code := as_count(layer.get("code"))) < 600), status)
    fields = {key: value for layer in layers for key, value in layer.items()}
    texts = (as_text(layer.get(key)) for layer in reversed(layers) for key in ("message", "Message", "error", "detail"))
    message = next(filter(None, texts), to_text(layers[0]) if layers[0] else "")
    return _Report(message=message.strip()[:_MAX_MESSAGE_CHARS], fields=fields, codes=frozenset(codes), status=status)


def _layers(body: object) -> list[Json]:
    """Return the body and the objects nested in it that describe the error, outermost first."""
    if isinstance(body, bytes | bytearray):
        body = body.decode(errors="replace")
    if isinstance(body, str):
        parsed = parse(body)
        body = parsed if isinstance(parsed, dict | list) else {"message": body} if body.strip() else None
    layers = [next(iter(as_objects(body)), as_object(body))]
    for layer in layers:
        nested = [layer.get(key) for key in ("response", "error", "details")] + as_objects(layer.get("choices"))[:1]
        # OpenRouter puts its own code, and the upstream provider's whole body, into `metadata`.
        if "message" in layer and (metadata := as_object(layer.get("metadata"))):
            nested += [metadata, *_layers(metadata.get("raw"))[:1]]
        layers += filter(None, as_objects(nested))
    return layers


def _kind(report: _Report) -> Kind:
    status, message = report.status, report.message
    kind = next((kind for kind, codes in _CODES.items() if not report.codes.isdisjoint(codes)), None)
    kind = kind or ("outage" if status >= 500 else _KIND_BY_STATUS.get(status))
    if kind in ("throttling", "authentication") and wording.BILLING.search(message):
        return "billing"
    if kind in ("throttling", None) and wording.rate_ceiling(message):
        return "rate_ceiling"
    if kind == "throttling" and "PerDay" in to_text(report.fields.get("details")):
        return "billing"
    return kind or _kind_by_wording(report)


def _kind_by_wording(report: _Report) -> Kind:
    status, message = report.status, report.message
    patterns: tuple[tuple[Kind, re.Pattern[str]], ...] = (
        ("stale_thinking", wording.STALE_THINKING),
        ("billing", wording.BILLING),
        ("overflow", wording.OVERFLOW),
        ("output_cap", wording.OUTPUT_CAP),
        ("body_size", wording.BODY_SIZE),
        ("throttling", wording.THROTTLING),
        ("authentication", wording.AUTHENTICATION),
    )
    if kind := next((kind for kind, pattern in patterns if pattern.search(message)), None):
        return kind
    # Cerebras reports an overflow with no body at all.
    if status in (400, 413) and not message:
        return "overflow"
    if status == 413:
        return "body_size"
    return "outage" if status < 400 and not report.codes.isdisjoint(_OUTAGE_CODES) else "other"


def _limit(kind: Kind, report: _Report) -> int | None:
    match kind:
        case "overflow":
            return as_count(report.fields.get("n_ctx")) or wording.window_tokens(report.message)
        case "rate_ceiling":
            return wording.rate_ceiling(report.message)
        case "output_cap":
            return wording.cap_tokens(report.message)
        case "body_size":
            known = _ANTHROPIC_BODY_BYTES if "request_too_large" in report.codes else None
            return wording.body_bytes(report.message) or known
    return None
