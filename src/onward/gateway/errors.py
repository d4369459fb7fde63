"""Why the gateway answers a request itself."""

from onward.core.errors import OnwardError


class RefusedError(OnwardError):
    """The request is not forwarded, and the client gets this status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
