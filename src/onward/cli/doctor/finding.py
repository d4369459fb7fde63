"""What a check reports."""

from typing import Literal

from msgspec import Struct


class Finding(Struct, frozen=True):
    """With a `fault`, something does not work or is exposed. A `warning` may be as intended."""

    level: Literal["ok", "warning", "fault"]
    subject: str
    text: str
