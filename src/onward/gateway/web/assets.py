"""The page's own files. They hold no data, so they need no token."""

from importlib.resources import files

from onward.models.http import HttpReply

PAGE_PATH = "/onward/web/"

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
# Trusted types make the browser refuse any string as markup, whatever a later edit of the scripts tries.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
HEADERS = {
    "content-security-policy": _POLICY,
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-store",
}


def asset(name: str) -> HttpReply | None:
    for file in (files(__package__) / "static").iterdir():
        if file.name == (name or "index.html"):
            kind = _TYPES[file.name.rpartition(".")[2]]
            return HttpReply.whole(200, HEADERS | {"content-type": f"{kind}; charset=utf-8"}, file.read_bytes())
    return None
