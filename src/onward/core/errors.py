"""Errors that Onward raises on purpose. Each message gives the cause and the remedy."""

import traceback


class OnwardError(Exception):
    """Base of every error that Onward raises on purpose."""


class ConfigError(OnwardError):
    """The configuration cannot be used as it is."""


class InputError(OnwardError):
    """A transcript, request or argument cannot be read."""


class StoreError(OnwardError):
    """The database cannot be opened, read or written."""


class WorkspaceError(OnwardError):
    """A workspace file cannot be read or written."""


class SummaryError(OnwardError):
    """No acceptable summary was written. The conversation is unchanged."""


class ContextTooLargeError(OnwardError):
    """What must be sent cannot fit, however much history is compacted."""

    def __init__(self, part: str, part_size: int, excess: int, limit: str, unit: str, remedy: str) -> None:
        super().__init__(part, part_size, excess, limit, unit, remedy)
        self.part = part
        self.part_size = part_size
        self.excess = excess
        self.limit = limit
        self.unit = unit
        self.remedy = remedy

    def __str__(self) -> str:
        return (
            f"The request is about {self.excess:,} {self.unit} too large for {self.limit}. "
            f"Its largest part is {self.part}, at {self.part_size:,} {self.unit}. Nothing was lost. {self.remedy}"
        )


def describe_bug(bug: BaseException) -> str:
    """Say where a bug happened, but not its message, which may quote a conversation or a credential."""
    frame = traceback.extract_tb(bug.__traceback__)[-1]
    return f"Unexpected {type(bug).__name__} in {frame.name}, line {frame.lineno}. Please report this bug."


def cause_of(error: BaseException) -> str:
    return str(error) if isinstance(error, OnwardError) else describe_bug(error)
