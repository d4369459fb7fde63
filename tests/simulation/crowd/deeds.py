"""What people, their clients and the owner do."""

import onward
from tests.simulation.crowd import words
from tests.simulation.crowd.doors import Gateway
from tests.simulation.crowd.habits import draw
from tests.simulation.crowd.model import under_way
from tests.simulation.crowd.person import Exchange
from tests.simulation.crowd.words import DIGEST, PIN, marks_in, padded

_MOST_PINS = 2
_LONG_SILENCE = 12
_EXPANDED_MESSAGES = 4


class Deeds:
    def __init__(self, door, people, judge, trace):
        self.requests = 0
        self._door, self._app, self._people, self._judge, self._trace = door, door.app, people, judge, trace
        self._cache = {}

    async def act(self, person):
        deed = draw(person.pick, self._choices(person))
        self._trace.append(f"{person.number} {deed.__name__}")
        await deed(person)

    def _choices(self, person):
        app, record = self._app, self._judge.records[person.number]
        choices = {self.tell: 10, self.ask: 2, self.stock: 2.5, self.stop: 1.2}
        if not person.history:
            choices |= {self.greet: 8, self.stop: 3}
        if app.has_buttons:
            choices[self.button] = 2 if person.history else 6
        if app.has_cache:
            choices[self.frequent] = 2.5 if record.expected.is_personal else 12
        if app.has_heartbeats:
            choices |= {self.heartbeats: 1.5, self.long_silence: 2 if (person.client.window or 0) > 16 else 0.25}
        # With nothing before it in the session, a title call looks like the first of a client's single messages.
        if record.last and (person.client.window != 1 or record.token == person.token):
            choices[self.title] = 0.8
        if person.revisable_exchanges():
            choices |= {self.edit: 1, self.regenerate: 1}
        if person.revisable_exchanges() > 1 and not (person.client.window or record.expected.hidden):
            choices[self.branch] = 1 if record.handles else 0.2
        if person.client.compacts and len(person.history) >= 10:
            choices[self.compact] = 4
        if self._door.takes_commands:
            choices[self.look] = 0.6
        if record.handles:
            choices[self.use_handle] = 0.5
        if record.expected.is_personal:
            choices |= {self.reset: 0.4, self.recall: 1}
            choices[self.pin] = 1.8 if len(record.expected.pins) < _MOST_PINS else 0
            choices[self.unpin] = 0.8 if record.expected.pins else 0
        if person.user and self._others_with_own_session(person):
            choices[self.mistake] = 0.6
        return choices

    async def tell(self, person):
        is_stock = person.pick.random() < 0.1
        await self._say(
            person, person.fact(), person.pick.choice(words.ACKNOWLEDGEMENTS) if is_stock else self._reply(person)
        )

    async def ask(self, person):
        await self._say(person, person.question(), self._reply(person))

    async def greet(self, person):
        await self._say(person, *words.GREETING)

    async def stock(self, person):
        for _ in range(person.pick.choice([1, 1, 1, 2])):
            await self._say(person, *person.pick.choice(words.STOCK))

    async def button(self, person):
        """The app answers, unless the words were typed: then the model gives the same answer."""
        if person.pick.random() < 0.25:
            await self._say(person, *person.pick.choice(words.BUTTONS))
        else:
            self._answer_itself(person, *person.pick.choice(words.BUTTONS))

    async def frequent(self, person):
        question = person.pick.choices(words.FREQUENT, [6, 3, 2, 1])[0]
        if question in self._cache:
            self._answer_itself(person, question, self._cache[question])
        elif exchange := await self._say(person, question, padded(person.pick, "", person.pick.randint(300, 800))):
            self._cache.setdefault(question, exchange.answer)

    async def heartbeats(self, person, count=None):
        for _ in range(count or person.pick.randint(1, 3)):
            await self._say(person, *words.HEARTBEAT)

    async def long_silence(self, person):
        await self.heartbeats(person, _LONG_SILENCE)
        await self.tell(person)
        await self.heartbeats(person, _LONG_SILENCE)
        await self.recall(person, newest=True)

    async def stop(self, person):
        """The client keeps the start of a reply. It has either hung up, or read more than it had shown."""
        pick = person.pick
        text = pick.choice([words.BROAD_QUESTION, words.BROAD_QUESTION, person.fact()])
        reply = person.personal_reply(words.PREAMBLE)
        if pick.random() < 0.3:
            await self._say(person, text, reply)
        elif await self._say(person, text, reply, is_broken_off=pick.random() < 0.5):
            person.history[-1] = ("assistant", reply[: pick.choice([60, pick.randint(50, 70)])])
            self._judge.was_cut_off(person, reply)

    async def edit(self, person):
        self._judge.taken_back(person, person.take_back(1))
        await self._say(person, person.fact(), self._reply(person), is_revision=True)

    async def regenerate(self, person):
        text, reply = person.take_back(1)
        await self._say(person, text, self._reply(person) if marks_in(text + reply) else reply, is_revision=True)

    async def branch(self, person):
        """Go on from an earlier message, while an agent on the first branch still holds its handle."""
        handles = self._judge.records[person.number].handles[-1:]
        self._judge.taken_back(person, person.take_back(2))
        await self._say(person, fact := person.fact(), self._reply(person), is_revision=True, is_rewind=True)
        for handle in handles:
            is_apart = marks_in(fact)[0] not in await self.reached_by(person, handle)
            self._judge.require(7, "a handle stays on its branch", is_apart, f"{handle} reaches {marks_in(fact)}")

    async def title(self, person):
        # With no instructions on either, a title call would be just the next message of a client that sends only one.
        may_be_bare = self._app.instructions or person.client.window not in (1, 2)
        instructions = None if may_be_bare and person.pick.random() < 0.4 else words.TITLE_INSTRUCTIONS
        await self._side_call(
            person, instructions, f"{words.TITLE_TASK}\n{person.transcript(2)}", "Hotel stay questions"
        )
        expected = self._judge.records[person.number].expected
        if expected.is_personal and person.pick.random() < 0.5:  # While the title call is the latest request.
            await (self.pin if len(expected.pins) < _MOST_PINS else self.reset)(person)

    async def compact(self, person):
        pick = person.pick
        digest = padded(pick, f"The guest's stay is {person.mark(DIGEST)}.", pick.randint(150, 500))
        if person.name and pick.random() < 0.5:
            await self._say(person, words.DIGEST_TASK, digest)
            person.compact(pick.choice(words.ALONE).format(digest), 0)
        else:
            task = f"<conversation>\n{person.transcript()}\n</conversation>\n\n{words.DIGEST_TASK}"
            await self._side_call(person, words.DIGEST_INSTRUCTIONS, task, digest)
            person.compact(words.BEFORE_TAIL.format(digest), pick.randint(2, min(6, len(person.history) // 2 - 1)))
        await self.tell(person)

    async def look(self, person):
        subject = person.pick.choice(words.SUBJECTS)
        await self._say(person, person.pick.choice([f"/recall {subject}", "/status", "/context summary"]))

    async def pin(self, person):
        text = f"Address me as {person.mark(PIN)}."
        if await self._change(person, "pin", text):
            self._judge.pinned(person, text)

    async def unpin(self, person):
        text = person.pick.choice(list(self._judge.records[person.number].expected.pins.values()))
        if await self._change(person, "unpin", text):
            self._judge.unpinned(person, text)

    async def reset(self, person):
        if await self._change(person, "reset"):
            self._judge.was_reset(person)

    async def recall(self, person, *, newest=False):
        """A fact that the last request did not hold must be found."""
        record = self._judge.records[person.number]
        if not (record.last and record.last.sent) or record.last.is_broken_off:
            return  # How far a window has slid is logged with the reply.
        if not (gone := [each for each in record.expected.facts if each not in record.last.sent]):
            return
        fact, key = gone[-1] if newest else person.pick.choice(gone), record.last.key
        if person.pick.random() < 0.4 or not (self._door.takes_commands or self._door.gives_tools):
            await self.find(person, "the owner can recall a fact", fact)
            return
        if self._door.gives_tools:
            exchange = await self._say(person, person.question(), self._reply(person), search=fact)
        else:
            exchange = await self._say(person, f"/recall {fact}")
        if exchange and exchange.key == key:
            is_found = f"is {fact}" in exchange.sent + exchange.answer
            self._judge.require(1, "the chat can recall a fact", is_found, f"person {person.number} cannot find {fact}")

    async def find(self, person, check, mark):
        found = await self._order(person, "recall", mark) or ""
        self._judge.shown(person, "a recall", found)
        self._judge.require(1, check, mark in found, f"person {person.number} cannot find {mark}")

    async def use_handle(self, person):
        await self.reached_by(person, person.pick.choice(self._judge.records[person.number].handles))

    async def reached_by(self, person, handle):
        """Return what a search finds, and every message that can be expanded."""
        texts = [await self._door.use_tool(handle, "onward_search", query=" ".join(words.SUBJECTS)) or ""]
        first, count = 1, _EXPANDED_MESSAGES
        while count:
            if text := await self._door.use_tool(handle, "onward_expand", handle=f"m{first}-m{first + count - 1}"):
                texts.append(text)
                first += count
            else:
                count //= 2
        self._judge.shown(person, "a handle's reach", reached := "\n".join(texts))
        return reached

    async def mistake(self, person):
        """The app sends someone's request under the name of another end user's session.

        An end user who is named to Onward has names of their own. One who is named only in the request is refused.
        """
        other = person.pick.choice(self._others_with_own_session(person))
        exchange = Exchange(person, other.name, self._app.instructions, person.presented(person.fact()), "Noted.")
        await self._carry(exchange)
        self._judge.shown(person, "a request", exchange.sent + exchange.answer)
        if self._door.names_user_in_request:
            is_refused = exchange.status == 400 and not exchange.sent
            self._judge.require(7, "another end user is refused", is_refused, f"{person.user} entered {other.name}")

    def _others_with_own_session(self, person):
        if isinstance(self._door, Gateway):
            return []  # There, each end user has names of their own.
        others = (each for each in self._people if each is not person and each.name and each.user)
        return [each for each in others if self._judge.records[each.number].last]

    def _answer_itself(self, person, question, reply):
        """A window of one exchange that has come before is just what going back to it would send."""
        texts = [text for _, text in person.history]
        if reply in texts and person.client.window in range(2, 6):
            self._judge.taken_back(person, texts[texts.index(reply) :])
        person.keep(question, reply, settles=True)

    def _reply(self, person):
        return person.personal_reply(words.PREAMBLE if person.pick.random() < 0.1 else "")

    async def _change(self, person, method, *arguments):
        """Pin, unpin or reset, in the chat or as the owner, and return whether it was done."""
        if not (self._door.takes_commands and person.pick.random() < 0.35):
            return await self._order(person, method, *arguments) is not False
        key = self._judge.records[person.number].last.key
        exchange = await self._say(person, " ".join([f"/{method}", *arguments]))
        if exchange and "failed." in exchange.answer and exchange.key == key:
            self._judge.breach(3, f"{method} works", exchange.answer)
        return exchange and "failed." not in exchange.answer

    async def _order(self, person, method, *arguments):
        """Return the result, or False if the order was refused."""
        key = self._judge.records[person.number].last.key
        self._trace.append(f"  {person.number} the owner's {method} {' '.join(arguments)} in {key}")
        try:
            return await self._door.order(person, key, method, *arguments)
        except onward.InputError as error:
            self._judge.breach(3, f"{method} works", error)
            return False

    async def _say(self, person, text, reply="", **circumstances):
        exchange = Exchange(person, person.name, self._app.instructions, person.presented(text), reply, **circumstances)
        if not await self._is_answered(exchange):
            return None
        person.keep(text, exchange.answer, settles=text.startswith("/"))
        person.has_just_compacted = False
        return exchange

    async def _side_call(self, person, instructions, text, reply):
        await self._is_answered(Exchange(person, person.name, instructions, [("user", text)], reply, is_main=False))

    async def _is_answered(self, exchange):
        await self._carry(exchange)
        is_hidden = exchange.is_revision and "A reset has hidden all" in exchange.answer  # The question had no reply.
        self._judge.require(2, "a request is answered", exchange.status == 200 or is_hidden, exchange.answer)
        if exchange.status == 200:
            self._judge.answered(exchange)
        return exchange.status == 200

    async def _carry(self, exchange):
        self.requests += 1
        token = under_way.set(exchange)
        try:
            await self._door.carry(exchange)
        finally:
            under_way.reset(token)
        asked = exchange.newest.rpartition("Question: ")[2]
        talk = f"{len(exchange.messages)} messages, {asked[:45]!r} -> {exchange.answer[:35]!r}"
        self._trace.append(f"  {exchange.person.number} {talk} in {exchange.key}")
