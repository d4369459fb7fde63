"""A strict stand-in for model providers. It shares no code with Onward, so it cannot share its mistakes."""

from .errors import Rejected
from .prompt import count_tokens
from .provider import FakeProvider
from .rules import validate
from .script import Call, Fail, Say

__all__ = ["Call", "Fail", "FakeProvider", "Rejected", "Say", "count_tokens", "validate"]
