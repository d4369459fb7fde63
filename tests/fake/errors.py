"""Refusals, in each vendor's shape."""

from .apis import MESSAGES


class Rejected(Exception):
    def __init__(self, status, body):
        self.status = status
        self.body = body
        self.message = error_message(body)
        super().__init__(self.message)


class Broken(Exception):
    """A broken rule, not yet put into an API's shape."""

    def __init__(self, message, status=400, **openai_fields):
        super().__init__(message)
        self.status = status
        self.openai_fields = openai_fields

    def as_rejected(self, api):
        body = anthropic_error(str(self)) if api == MESSAGES else openai_error(str(self), **self.openai_fields)
        return Rejected(self.status, body)


def anthropic_error(message, kind="invalid_request_error"):
    return {"type": "error", "error": {"type": kind, "message": message}, "request_id": "req_fake"}


def openai_error(message, kind="invalid_request_error", param=None, code=None):
    return {"error": {"message": message, "type": kind, "param": param, "code": code}}


def error_message(body):
    error = body.get("error", body) if isinstance(body, dict) else body
    return str(error.get("message", error) if isinstance(error, dict) else error)
