"""Writing to the terminal."""

import re
import sys
from typing import TextIO

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Show control characters as escapes, since names and errors come from transcripts and servers."""
    return _CONTROL.sub(lambda match: ascii(match.group())[1:-1], text)


def say(text: str, stream: TextIO | None = None) -> None:
    print(printable(text), file=stream or sys.stderr, flush=True)


def dollars(amount: float | None) -> str:
    if amount is None:
        return "unknown (no price is known for this model)"
    return f"${amount:.4f}" if 0 < amount < 0.1 else f"${amount:.2f}"
