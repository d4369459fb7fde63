"""How another process asks the running gateway to act on a session."""

import json
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import msgspec

from onward.core.errors import OnwardError
from onward.core.jsontext import Json, to_bytes
from onward.gateway.runtime import CONTROL_PATH, TOKEN_HEADER, Runtime, read_runtime

if TYPE_CHECKING:
    from onward.engine.compaction import Compaction
    from onward.engine.reports import Report

_GREETING_SECONDS = 5


class GatewayClient:
    def __init__(self, runtime: Runtime) -> None:
        self.url, self.upstream, self.settings = runtime.url, runtime.upstream, runtime.settings
        self._runtime = runtime

    def compact(self, key: str, ask: "Compaction") -> "Report":
        from onward.engine.reports import Report  # Looking for a gateway should not load the engine.

        return msgspec.convert(self._call("compact", {"key": key, "ask": msgspec.to_builtins(ask)}), Report)

    def reset(self, key: str) -> str:
        """Return what became of the flush."""
        return str(self._call("reset", {"key": key})["flush"])

    def call_tool(self, handle: str, name: str, arguments: Json) -> tuple[str, bool]:
        """Return the tool's text, and whether it succeeded."""
        answer = self._call("tool", {"handle": handle, "name": name, "arguments": arguments})
        return answer["text"], answer["succeeded"]

    def forget(self, key: str) -> None:
        """Cancel the session's jobs and drop it from the gateway's memory."""
        self._call("forget", {"key": key})

    def is_running(self) -> bool:
        try:
            return self._call("instance", {}, _GREETING_SECONDS).get("instance") == self._runtime.instance
        except OnwardError:
            return False

    def _call(self, action: str, arguments: Json, timeout_seconds: float | None = None) -> Json:
        headers = {TOKEN_HEADER: self._runtime.secret, "content-type": "application/json"}
        try:
            with closing(HTTPConnection(urlsplit(self.url).netloc, timeout=timeout_seconds)) as connection:
                connection.request("POST", f"{CONTROL_PATH}/{action}", to_bytes(arguments), headers)
                response = connection.getresponse()
                answer = json.loads(response.read())
        except (OSError, HTTPException, ValueError) as error:
            raise OnwardError(f"The gateway at {self.url} gave no usable answer ({error}). Check its log.") from None
        match response.status, answer:
            case 200, dict():
                return answer
            case _, {"error": {"message": str(message)}}:
                raise OnwardError(message.removeprefix("Onward: "))
        raise OnwardError(f"The gateway at {self.url} answered with status {response.status}. Check its log.")


def running_gateway() -> GatewayClient | None:
    """Return the gateway that is running on this home folder, if there is one."""
    runtime = read_runtime()
    return client if runtime and (client := GatewayClient(runtime)).is_running() else None
