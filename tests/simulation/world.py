"""One history: a sessions, its settings, a failing provider and a few people who talk at the same time."""

import asyncio
import json
import random
from dataclasses import dataclass, field
from functools import partial

from onward.config import load_config
from onward.gateway.sessions import Sessions
from onward.models.http import HttpReply, HttpRequest
from onward.store import Store
from onward.wire.detect import WIRES
from tests.fake import count_tokens
from tests.simulation import promises
from tests.simulation.marks import PIN, QUESTION, marks_in
from tests.simulation.person import Person, said
from tests.simulation.promises import Logbook, promise
from tests.simulation.provider import SUMMARY_FAULTS, TURN_FAULTS, Provider, is_housekeeping
from tests.simulation.timeline import now
from tests.support import APIS, BOUND_MODEL, MESSAGES, MODELS, PATHS

URL = "http://provider.invalid"
WINDOW = 3_600
ROUNDS = 10
TIMEOUT_SECONDS = 60
_PATIENCE_SECONDS = 3_000
_KINDS = [*MODELS.items(), (MESSAGES, BOUND_MODEL)]
_DEEDS = {"say": 12, "long": 5, "tools": 4, "flood": 1, "abandon": 1, "huge": 0.3, "twice": 1, "side call": 1}
_DEEDS |= {"rewind": 1, "regenerate": 1, "edit": 1.5, "slide": 2, "instruct": 1, "remind": 1}
_DEEDS |= {"/new": 1, "/undo": 1.5, "/pin": 1.5, "/compact": 1.5, "/recall": 1}
_EVENTS = {None: 12, "restart": 3, "idle": 1.5, "summaries fail": 1.5, "summaries work": 1}


@dataclass
class Exchange:
    """A client's request, and what the provider saw of it."""

    body: dict
    fault: str | None = None
    calls_tool: bool = False
    began: float = field(default_factory=now)
    waited: float | None = None
    sent: HttpRequest | None = None
    overflowed: bool = False
    rewrites: dict = field(default_factory=dict)
    reply: HttpReply | None = None
    content: bytes = b""


class World:
    def __init__(self, seed, **settings):
        self.random = pick = random.Random(seed)
        self.trace = []
        self.config = self._config(settings)
        window, factor = pick.choice(
            [(WINDOW, 1)] * 6 + [(WINDOW * 5 // 6, 1), (WINDOW, 0), (WINDOW, 0.6), (WINDOW, 9)]
        )
        self.provider = Provider(pick, window, factor)
        self.trace.append(f"The window is {window}, and usage is reported {factor} times as large.")
        self.store = Store(":memory:")
        self.sessions = Sessions(self.config, self.store, now)
        self.people = []
        for number in range(pick.choice([1, 1, 2, 3])):
            self.people.append(self._person(number))
        self._logbooks, self._previous, self._acknowledged = {}, {}, set()
        self._broken = []
        self._is_restarting = False

    def _config(self, settings):
        pick = self.random
        compaction = {"timeoutSeconds": TIMEOUT_SECONDS, "strategy": pick.choice(["window", "window", "economy"])}
        if pick.random() < 0.4:
            compaction["memoryFlush"] = {"resetAfterFlush": pick.random() < 0.5}
        defaults = {"compaction": compaction, "recall": {"enabled": pick.random() < 0.6}}
        defaults["contextPruning"] = {"mode": pick.choice(["cache-ttl", "size", "off"])}
        reset = pick.choice([{}] * 6 + [{"idleMinutes": 60}, {"atHour": 4}])
        self.has_timer = bool(reset)
        models = [{"id": model, "contextWindow": WINDOW} for _, model in _KINDS]
        providers = {"fake": {"baseUrl": f"{URL}/v1", "api": APIS[0], "models": models}}
        self.trace.append(str((defaults, reset)))
        drawn = {"agents": {"defaults": defaults}, "session": {"reset": reset}}
        return load_config(drawn | {"models": {"providers": providers}} | settings)

    def _person(self, number):
        pick = self.random
        credential, end_user = pick.choice([("one", ""), ("one", ""), ("one", "ann"), ("two", "")])
        # The same name under another credential or end user is another session.
        kin = sum((each.caller.credential, each.caller.end_user) == (credential, end_user) for each in self.people)
        person = Person(number, *pick.choice(_KINDS), credential, end_user, pick.choice([None, f"chat{kin}"]))
        self.trace.append(f"{number}: {person.model} {credential} {end_user} {person.caller.hint}")
        return person

    async def live(self):
        pick = self.random
        try:
            for _ in range(ROUNDS):
                active = [each for each in self.people if not each.number or pick.random() < 0.3]
                await asyncio.gather(*(self.act(each, _draw(pick, _DEEDS)) for each in active))
                await self.befall(_draw(pick, _EVENTS))
            await self.recover()
        finally:
            await self._stop()
        if self._broken:
            raise self._broken[0]
        logged = set().union(*(Logbook(self.store, key).read().marks for key in self._logbooks))
        promise(1, self._acknowledged <= logged, f"{self._acknowledged - logged} left the log")
        self.store.close()

    async def befall(self, event):
        self.trace.append(event or "")
        if event == "restart":
            await self._stop()
            self.sessions = Sessions(self.config, self.store, now)
        elif event == "summaries fail":
            self.provider.summary_faults = self.random.sample([None, *SUMMARY_FAULTS], self.random.randint(1, 2))
        elif event == "summaries work":
            self.provider.summary_faults = [None]
        await asyncio.sleep(self.random.choice([400, 4_000, 90_000] if event == "idle" else [0, 2, 30]))

    async def _stop(self):
        self._is_restarting = True
        await self.sessions.close()
        self._is_restarting = False

    async def recover(self):
        """Once the summariser is back, a degraded checkpoint gets its summary."""
        person = self.people[0]
        if not self._previous.get(0) or promises.NO_SUMMARY not in self._previous[0].sent.body.decode():
            return
        self.provider.summary_faults = [None]
        await self.sessions.wait()
        await asyncio.sleep(4_000)
        for _ in range(4):
            person.history.append(person.question(3))
            exchange = await self.step(person)
            if not exchange.sent or promises.NO_SUMMARY not in exchange.sent.body.decode():
                return
            await self.sessions.wait()
        promise(6, False, "a degraded checkpoint did not heal")

    async def act(self, person, deed):
        pick, history = self.random, person.history
        self.trace.append(f"{person.number} {deed}")
        if deed.startswith("/"):
            return await self._command(person, deed) if person.questions() else None
        points = person.rewind_points()
        if deed == "regenerate":  # A reset just after an unanswered question hides it for good.
            points = [each for each in points if each == len(history) - 1 or history[each + 1].get("role") != "user"]
        if deed in ("rewind", "regenerate") and points:
            del history[pick.choice(points[-3:]) + (deed == "regenerate") :]
        elif deed == "edit" and points:
            person.replaced.append(history[index := pick.choice(points)])
            history[index], person.has_tampered = person.question(30), True
        elif deed == "remind" and points:
            note = {"role": "user", "content": f"<system-reminder>{person.serial}</system-reminder>"}
            history.insert(pick.choice(points), note)
            person.has_tampered = True
        elif deed == "instruct" and points and person.api != MESSAGES:
            history.append({"role": "developer", "content": f"Instruction {person.serial}."})
        elif deed == "slide":
            person.slide()
        if not (deed == "regenerate" and points):
            history.append(person.question({"long": 1_000, "huge": 4_000}.get(deed) or pick.randint(5, 600)))
        person.result_words = 4_000 if deed == "flood" else 300
        rounds = {"tools": pick.randint(1, 3), "flood": 1, "abandon": 1}.get(deed, 0)
        for left in range(rounds, -1, -1):
            beside = {"twice": self._repeat, "side call": self._side_call}.get(deed)
            exchange = await self.step(person, pick.choice([None] * 60 + TURN_FAULTS), bool(left), beside, deed)
            if not exchange.content or deed == "abandon":
                break
        return None

    async def step(self, person, fault=None, calls_tool=False, beside=None, deed=""):
        """Make one model call, and check all that follows from it."""
        streamed = not calls_tool and self.random.random() < 0.2
        exchange = Exchange(person.request() | ({"stream": True} if streamed else {}), fault, calls_tool)
        await asyncio.gather(self._post(person, exchange), *([beside(person)] if beside else []))
        self.trace.append(f"  {person.number} {fault or ''} {exchange.reply and exchange.reply.headers}")
        if self._broken:
            raise self._broken[0]
        if exchange.sent:
            self._check_sent(person, exchange)
        if exchange.reply and (exchange.overflowed or exchange.reply.headers.get("x-onward-action") == "refused"):
            self._check_refusal(person, exchange)
        elif exchange.sent and fault:
            promise(6, not (exchange.content and exchange.reply.status == 200), "a failed call passed for a reply")
        else:
            promise(2, exchange.reply and exchange.reply.status == 200, exchange.content or "there was no answer")
            reply = person.reply_in(exchange.content, streamed=streamed)
            promises.nothing_is_lost(person, self._logbook(exchange), reply)
            self._acknowledged.update(marks_in(said(person.history[person.questions()[-1]])))
            calls = person.take(reply)
            if deed != "abandon":
                person.answer_calls(calls)
            return exchange
        exchange.content = b""
        return exchange

    def _check_refusal(self, person, exchange):
        """Only a provider that misreports its usage can know better than Onward that a message is too large."""
        is_explained = b"too large" in exchange.content and b"largest part" in exchange.content
        promise(2, is_explained or (exchange.overflowed and self.provider.usage_factor != 1), exchange.content)
        start = len(person.history)
        while (
            start and person.history[start - 1].get("role") in ("user", "developer") and said(person.history[start - 1])
        ):
            start -= 1
        unanswered = sum(len(said(each).split()) for each in person.history[start:])
        promise(2, unanswered > self.provider.window // 2, exchange.content)
        del person.history[start:]

    def _check_sent(self, person, exchange):
        text, previous = exchange.sent.body.decode(), self._previous.get(person.number)
        promises.words_survive(person, text, has_timer=self.has_timer)
        promises.failure_shows(text)
        promises.stays_on_branch(person, text, self.provider.sources)
        self._previous[person.number] = exchange
        if not (previous and previous.reply and exchange.reply):
            return
        key = exchange.reply.headers.get("x-onward-session")
        field = "input" if "input" in exchange.body else "messages"
        old, new = previous.body[field], exchange.body[field]
        if key != previous.reply.headers.get("x-onward-session") or new[: len(old)] != old:
            return
        is_opening = all(each.get("role") != "assistant" for each in new)  # Which reads the workspace anew.
        if previous.content and not is_opening and previous.rewrites.get(key, 0) == exchange.rewrites.get(key, 0):
            promises.prefix_is_kept(json.loads(previous.sent.body), json.loads(text))
        if exchange.waited and self.provider.usage_factor == 1 and not person.has_tampered:
            grown = json.loads(previous.sent.body)
            grown[field] += new[len(old) :]
            was_undone = any(said(each) == "/undo" for each in new[len(old) :])
            is_full = was_undone or count_tokens(person.api, grown) > self.provider.window // 2
            promise(4, is_full, f"a request that fitted waited {exchange.waited:.0f} s")

    async def _command(self, person, name):
        known = marks_in(" ".join(map(said, person.since_reset(with_slid=False))), QUESTION)
        previous = self._previous.get(person.number)
        wanted = next((each for each in known if previous and each not in previous.sent.body.decode()), "")
        argument = {"/pin": f" Keep {person.mark(PIN)}.", "/recall": f" {wanted or 'tide'}"}.get(name, "")
        person.history.append({"role": "user", "content": name + argument})
        exchange = Exchange(person.request())
        await self._post(person, exchange)

        promise(7, exchange.sent is None, "a command reached the model")
        promise(2, exchange.reply and exchange.reply.status == 200, exchange.content)
        person.take(json.loads(exchange.content))
        self.trace.append(f"  {said(person.history[-1])[:200]!r}")
        promises.stays_apart(person, self.people, exchange.content.decode())
        if name == "/recall" and wanted and self._still_holds(person, previous):
            promise(1, wanted in said(person.history[-1]), f"{wanted} has left the context and cannot be found")

    def _still_holds(self, person, previous):
        """Whether the last call's view is the one in force: it was answered, and nothing has happened since."""
        return (
            previous.content
            and len(person.history) >= 4
            and said(person.history[-4]).startswith("Question")
            and not person.has_tampered
        )

    async def _repeat(self, person):
        await self._post(person, Exchange(person.request()))

    async def _side_call(self, person):
        body = {"model": person.model, "input" if person.api == APIS[2] else "messages": [person.question(10)]}
        exchange = Exchange(body | ({"max_tokens": 50} if person.api == MESSAGES else {}))
        await asyncio.sleep(self.random.random())
        await self._post(person, exchange)
        promise(2, exchange.sent, exchange.content)
        shown = set(marks_in(exchange.sent.body.decode(), QUESTION))
        promise(7, shown == set(marks_in(json.dumps(body))), "a side call was shown the conversation")

    async def _post(self, person, exchange):
        content, wire = json.dumps(exchange.body).encode(), WIRES[person.api]
        request = HttpRequest(url=URL + PATHS[person.api], headers=person.headers, body=content)
        send = partial(self._send, person, exchange)
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                exchange.reply = await self.sessions.relay(person.caller, wire, request, json.loads(content), send)
                exchange.content = await exchange.reply.read()
        except (TimeoutError, ConnectionResetError):
            promise(4, exchange.fault in ("hang", "drop"), "the client got no answer")
        action = exchange.reply.headers.get("x-onward-action", "") if exchange.reply else ""
        assert "bypassed" not in action, "Onward met a bug of its own."

    async def _send(self, person, exchange, request):
        if request.method != "POST":
            return HttpReply.whole(404, {}, b"")
        began, is_turn = now(), not is_housekeeping(request)
        if is_turn:
            exchange.sent, exchange.overflowed = request, False
            exchange.waited = began - exchange.began if exchange.waited is None else exchange.waited
            exchange.rewrites = {key: each.read().last_rewrite for key, each in self._logbooks.items()}
        try:
            promise(7, request.headers["authorization"] == person.headers["authorization"], "the wrong credential")
            promises.stays_apart(person, self.people, request.body.decode())
            call, reply = await self.provider.answer(person, request, exchange.fault, exchange.calls_tool)
            promises.is_valid(person, call)
            if is_turn:
                exchange.overflowed = call.status != 200 and call.input_tokens > 0
        except asyncio.CancelledError:
            if not (is_turn or self._is_restarting or now() - began > TIMEOUT_SECONDS - 1):
                self._broken.append(promises.BrokenPromise(4, "housekeeping was cancelled"))
            raise
        except Exception as error:  # Onward would take it for the provider's.
            self._broken.append(error)
            raise
        return reply

    def _logbook(self, exchange):
        key = exchange.reply.headers["x-onward-session"]
        if key not in self._logbooks:
            self._logbooks[key] = Logbook(self.store, key)
        return self._logbooks[key].read()


def _draw(pick, weights):
    return pick.choices(list(weights), list(weights.values()))[0]
