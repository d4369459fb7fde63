"""The end user that a request names."""

from typing import NamedTuple

from onward.clients import CLIENTS
from onward.core.jsontext import Json
from onward.wire.values import as_object, as_text


class UserId(NamedTuple):
    """Anthropic's `user_id`. A client may add its `session`, which it could also have sent in `header`."""

    account: str
    session: str = ""
    header: str = ""


def end_user(body: Json) -> str:
    return as_text(body.get("user")) or as_text(body.get("safety_identifier")) or split_user_id(body).account


def split_user_id(body: Json) -> UserId:
    user_id = as_text(as_object(body.get("metadata")).get("user_id"))
    for client in CLIENTS if user_id else ():
        if parts := client.split_user_id(user_id):
            return UserId(*parts, client.session_headers[0])
    return UserId(user_id)
