"""One request: what its path means, and the line that it leaves in the log."""

import re
import time
from collections.abc import Mapping
from urllib.parse import quote, unquote

from onward.gateway.errors import RefusedError
from onward.gateway.passes import PASS_PATH, Pass, read_pass
from onward.wire.base import Wire
from onward.wire.detect import WIRES, wire_for_headers

_AGENT_PATH = re.compile(r"/agents/([^/]*)(/.*)")
_OPENCLAW_PATH = re.compile(r"/openclaw/([^/]*)(/.*)")
_AGENT_ID = re.compile(r"[\w.-]{1,64}", re.ASCII)
_LONGEST_FIELD = 120


class Visit:
    """`path` is still URL-encoded, and has lost its query, `/run/PASS`, and `/agents/ID` or `/openclaw/PROVIDER`."""

    def __init__(self, method: str, raw_path: str, headers: Mapping[str, str]) -> None:
        under_pass = re.match(PASS_PATH, raw_path)
        self.pass_id: str | None = under_pass["pass_id"] if under_pass else None
        raw_path = raw_path[under_pass.end() :] if under_pass else raw_path
        under_agent = _AGENT_PATH.fullmatch(raw_path)
        self.agent: str | None = under_agent[1] if under_agent else None
        from_openclaw = _OPENCLAW_PATH.fullmatch(raw_path)
        self.provider: str | None = unquote(from_openclaw[1]) if from_openclaw else None
        prefixed = under_agent or from_openclaw
        self.path: str = prefixed[2] if prefixed else raw_path
        self.method = method
        api_path = self.path.removeprefix("/v1").rstrip("/")
        self.wire = _wire_of(api_path, headers)
        self.is_conversation = method == "POST" and api_path == self.wire.path
        if self.is_conversation:
            self.path = f"/v1{api_path}"
        self.run = Pass(upstream=None, trusted=False)
        self.status: int | None = None
        self.session = self.model = self.action = self.trouble = ""
        self._started = time.monotonic()

    def check_path(self) -> None:
        if self.pass_id:
            self.run = read_pass(self.pass_id)
        if self.agent is not None and not _AGENT_ID.fullmatch(self.agent):
            raise RefusedError(400, "An agent's id is up to 64 letters, digits, dots, dashes and underscores.")
        if not self.path.startswith("/") or ".." in unquote(self.path).split("/"):
            raise RefusedError(400, "The path must stay within the provider's API.")

    def log_line(self) -> str:
        fields = {"session": self.session, "model": self.model, "action": self.action.replace(" ", "")}
        named = [f"{name}={_word(value)}" for name, value in fields.items() if value]
        elapsed = f"{time.monotonic() - self._started:.2f}s"
        words = [self.method, _word(self.path), str(self.status or "-"), *named, elapsed, self.trouble]
        return " ".join(words).rstrip()


def _word(text: str) -> str:
    """A client chooses these, and must not write a field or a line of its own."""
    return quote(text[:_LONGEST_FIELD], safe="/:@%+,", errors="backslashreplace")


def _wire_of(api_path: str, headers: Mapping[str, str]) -> Wire:
    return next(
        (wire for wire in WIRES.values() if f"{api_path}/".startswith(f"{wire.path}/")), wire_for_headers(headers)
    )
