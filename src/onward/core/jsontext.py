"""JSON as Onward writes it."""

import json
from typing import Any

Json = dict[str, Any]

to_text = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def to_bytes(value: object) -> bytes:
    # A lone surrogate, which JavaScript clients send after cutting an emoji, becomes its JSON escape.
    return to_text(value).encode(errors="backslashreplace")
