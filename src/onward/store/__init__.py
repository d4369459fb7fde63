"""Where logs are kept."""

from onward.store.sqlite import Store

__all__ = ["Store"]
