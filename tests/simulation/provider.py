"""The fake provider's rules and cache without its sockets, and every way in which it can fail."""

import asyncio
import json

from onward.models.http import HttpReply
from tests.fake import Call, Fail, Rejected, Say, limits
from tests.fake.answer import Answer
from tests.fake.apis import output_cap
from tests.fake.cache import PromptCache
from tests.fake.prompt import total_tokens
from tests.fake.provider import CLOSING_EVENTS, REPLIES
from tests.fake.rules import accept
from tests.simulation.marks import BAD, NOTE, QUESTION, REPLY, SUMMARY, marks_in
from tests.support import PATHS, prose

FAILURES = {"throttle": Fail.throttled, "billing": Fail.billing, "outage": Fail.outage}
TURN_FAULTS = [*FAILURES, "hang", "drop"]
SUMMARY_FAULTS = [*TURN_FAULTS, "empty", "cut-off", "refusal", "oversized", "tool call"]
HOUSEKEEPING_WORDS = b"Answer in this form:"
_JSON = {"content-type": "application/json"}


def is_housekeeping(request):
    return HOUSEKEEPING_WORDS in request.body


class Provider:
    """`usage_factor` is what it multiplies the input by when it reports it."""

    def __init__(self, random, window, usage_factor=1):
        self.window, self.usage_factor = window, usage_factor
        self.summary_faults = [None]
        self.housekeeping_calls = 0
        self.sources = {}
        """The questions that each good summary derives from."""
        self._random = random
        self._cache = PromptCache()

    async def answer(self, person, request, fault, calls_tool=False):
        """Return the call, whose `status` is 200 if it was admitted, and the reply."""
        call = Call(person.api, PATHS[person.api], dict(request.headers), request.body, person.model)
        try:
            blocks, dropped = accept(call.api, call.body, call.headers)
            call.input_tokens = total_tokens(blocks)
            if overflow := limits.overflow("hosted", call, output_cap(call.body), self.window):
                raise overflow
        except Rejected as rejected:
            call.status, call.error = rejected.status, rejected.message
            return call, HttpReply.whole(rejected.status, _JSON, json.dumps(rejected.body).encode())
        call.status, answer = 200, Answer(call, call.body, "hosted", blocks, dropped)
        if is_housekeeping(request):
            self.housekeeping_calls += 1
            fault, seconds = self._random.choice(self.summary_faults), self._random.choice([1, 5, 40])
            say = self._summary(person, request.body.decode(), fault)
        else:
            say, seconds = self._reply(person, calls_tool), self._random.random() * 3
        await asyncio.sleep(10**6 if fault == "hang" else seconds)
        if fault in FAILURES:
            fail = FAILURES[fault]().for_api(call.api)
            return call, HttpReply.whole(fail.status, _JSON | fail.headers, json.dumps(fail.body).encode())
        return call, self._deliver(answer, say, drops=fault == "drop")

    def _reply(self, person, calls_tool):
        mark = person.mark(REPLY)
        thinking = self._random.choice([None, f"Thought {person.serial}."]) if person.model != "gpt-4.1" else None
        calls = [("read", {"path": f"{mark}-{n}.txt"}) for n in range(self._random.randint(1, 2) * calls_tool)]
        return Say(f"Reply {mark}.", calls, thinking)

    def _summary(self, person, shown, fault):
        bad = f"<summary>They spoke of {person.mark(BAD)}"
        match fault:
            case "empty":
                return Say("")
            case "cut-off":
                return Say(bad, stop="length")
            case "refusal":
                return Say(f"I'm sorry, but I can't help with {person.mark(BAD)}.")
            case "oversized":
                return Say(f"{bad} {prose(self.window)}</summary>")
            case "tool call":
                return Say(bad, [("read", {"path": "a.txt"})])
        mark = person.mark(SUMMARY)
        earlier = (self.sources[each] for each in marks_in(shown, SUMMARY))
        self.sources[mark] = set(marks_in(shown, QUESTION)).union(*earlier)
        return Say(f"<memory>\n- Fact {person.mark(NOTE)}\n</memory><summary>They spoke of {mark}.</summary>")

    def _deliver(self, answer, say, *, drops):
        call, body = answer.call, answer.request
        cached = self._cache.use("hosted", call.api, body, answer.blocks)
        answer.fill(say, output_cap(body), "length")
        reported = (int(tokens * self.usage_factor) for tokens in (call.input_tokens, *cached))
        call.input_tokens, call.cache_read_tokens, call.cache_write_tokens = reported
        is_stream = body.get("stream")
        parts = REPLIES[call.api].stream(answer) if is_stream else [json.dumps(REPLIES[call.api].body(answer)).encode()]

        async def chunks():
            yield b"".join(parts[:-CLOSING_EVENTS])
            if drops:
                raise ConnectionResetError
            yield b"".join(parts[-CLOSING_EVENTS:])

        source, headers = chunks(), {"content-type": "text/event-stream"} if is_stream else _JSON
        return HttpReply(status=200, headers=headers, chunks=source, close=source.aclose)
