"""What the chat asks of a model besides its messages, and doing without what a server refuses."""

import re

from onward.core.jsontext import Json
from onward.models.resolver import Target
from onward.session.tools import definitions
from onward.wire.errors import Fault
from onward.wire.values import without

SYSTEM = "You are a helpful assistant in a terminal chat."
TOOLS = "tools"

_OUTPUT_TOKENS = 16_000
# The fields that a server may not know, and how it says so.
_OPTIONAL = {
    "stream_options": re.compile("stream_options"),
    "cache_control": re.compile("cache_control"),
    "include": re.compile(r"encrypted.content.*support|[\"'`]include\b", re.IGNORECASE),
    TOOLS: re.compile(r"\btools\b|tool[ _](choice|calling|use\b)|function.calling", re.IGNORECASE),
}


class Asking:
    def __init__(self, tools: list[str]) -> None:
        self._tools = tools
        self._refused: dict[str, list[str]] = {}
        self._caps: dict[str, int] = {}

    def envelope(self, target: Target) -> Json:
        model, wire = target.model, target.endpoint.wire
        body = wire.envelope([SYSTEM], []) | {"model": model.id, "stream": True, TOOLS: definitions(self._tools, wire)}
        cap = self._caps.get(model.ref) or (model.settings and model.settings.max_tokens)
        if wire.needs_output_cap:
            cap = cap or _OUTPUT_TOKENS
        body = without(body | wire.chat_options, self._refused.get(model.ref, ()))
        return wire.with_output_cap(body, cap) if cap else body

    def concede(self, target: Target, fault: Fault) -> str | None:
        """Give up what this rejection complains of and return its name, or return None if that is nothing of ours."""
        ref, sent = target.model.ref, self.envelope(target)
        if fault.kind == "output_cap" and fault.limit and fault.limit < (target.endpoint.wire.output_cap(sent) or 0):
            self._caps[ref] = fault.limit
            return "output"
        # llama.cpp reports a request that it cannot serve as an error of its own.
        if fault.kind == "other" or fault.status == 500:
            for name, complaint in _OPTIONAL.items():
                if name in sent and complaint.search(fault.message):
                    self._refused.setdefault(ref, []).append(name)
                    return name
        return None
