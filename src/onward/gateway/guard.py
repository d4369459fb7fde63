"""Who may use the gateway: no web page but its own, and beyond loopback nobody without the token."""

import re
from collections.abc import Mapping
from hmac import compare_digest

from msgspec import Struct

from onward.gateway.errors import RefusedError
from onward.gateway.runtime import TOKEN_HEADER
from onward.models.http import is_loopback

CREDENTIAL_HEADERS = ("x-api-key", "authorization", "api-key")
TOKEN_ADVICE = (
    "Send the gateway's token as the API key or in X-Onward-Token. "
    "It is gateway.auth.token, or else the text of gateway.token in Onward's home folder."
)

_HOST = re.compile(r"(?:\[([^\]]+)\]|([^:]+))(?::\d+)?")
_BEARER = re.compile(r"^bearer(?:\s+|$)", re.IGNORECASE)


class Visitor(Struct, frozen=True, kw_only=True):
    """`headers` no longer hold the token. `credential` is the client's own if it has one, and may be the token."""

    headers: Mapping[str, str]
    credential: str
    has_own_key: bool
    trusted: bool

    def __repr__(self) -> str:
        return f"Visitor(trusted={self.trusted})"


def refuse_web_pages(headers: Mapping[str, str], *, on_loopback: bool, is_own_page: bool) -> None:
    if not is_own_page and ("origin" in headers or headers.get("sec-fetch-site", "none") != "none"):
        raise RefusedError(403, "Web pages may not use the gateway. Call it from a program, with no Origin header.")
    # A page whose own name was made to resolve to this machine sends no Origin, but it does send that name.
    host = _HOST.fullmatch(headers.get("host", "").lower())
    if on_loopback and not (host and is_loopback(host[1] or host[2])):
        raise RefusedError(
            403, "The Host header must be localhost or a loopback address. For other names, start with --bind lan."
        )


def identify(headers: Mapping[str, str], token: str) -> Visitor:
    offered = {name: _BEARER.sub("", headers[name]) for name in (*CREDENTIAL_HEADERS, TOKEN_HEADER) if name in headers}
    # A repeated header arrives joined, and the token must not travel on inside it.
    with_token = {
        name
        for name, value in offered.items()
        if any(is_same_secret(_BEARER.sub("", each), token) for each in value.split(", "))
        or is_same_secret(value, token)
    }
    own = next((offered[name] for name in CREDENTIAL_HEADERS if offered.get(name) and name not in with_token), "")
    return Visitor(
        headers={name: value for name, value in headers.items() if name not in (*with_token, TOKEN_HEADER)},
        credential=own or (token if with_token - {TOKEN_HEADER} else ""),
        has_own_key=bool(own),
        trusted=bool(with_token),
    )


def is_same_secret(offered: str, secret: str) -> bool:
    return compare_digest(offered.encode(errors="replace"), secret.encode())
