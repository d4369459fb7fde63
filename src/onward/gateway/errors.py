"""Why the gateway answers a request itself."""

from onward.core.errors import OnwardError


class RefusedError(OnwardError):
    """The request is not forwarded, and the client gets this status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class UpstreamError(ConnectionError):
    """A provider could not be reached, or broke off. The message names no more of its URL than the origin."""
