"""Onward keeps a conversation with a language model going past its context window."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onward.core.errors import ConfigError, ContextTooLargeError, InputError, OnwardError, StoreError, SummaryError
    from onward.core.pruning import Pressure, Prunable, PruningPolicy
    from onward.engine.reports import Breakdown, Report, Status
    from onward.integrations.sdk import session_of, wrap
    from onward.session.session import AsyncSession, Session
    from onward.store import Store
    from onward.summary.custom import Summariser, SummaryRequest

__all__ = [
    "AsyncSession",
    "Breakdown",
    "ConfigError",
    "ContextTooLargeError",
    "InputError",
    "OnwardError",
    "Pressure",
    "Prunable",
    "PruningPolicy",
    "Report",
    "Session",
    "Status",
    "Store",
    "StoreError",
    "Summariser",
    "SummaryError",
    "SummaryRequest",
    "session_of",
    "wrap",
]

_MODULES = (
    "core.errors",
    "core.pruning",
    "summary.custom",
    "engine.reports",
    "store",
    "session.session",
    "integrations.sdk",
)


def __getattr__(name: str) -> object:
    """Import on first use, so that a command starts without what it does not need."""
    if name not in __all__:
        raise AttributeError(f"module 'onward' has no attribute {name!r}")
    modules = (import_module(f"onward.{module}") for module in _MODULES)
    globals()[name] = found = next(getattr(module, name) for module in modules if hasattr(module, name))
    return found
