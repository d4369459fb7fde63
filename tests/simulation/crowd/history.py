"""One crowd's history, from its seed."""

import asyncio
import os
import random
import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch
from uuid import UUID

from onward import Store
from tests.simulation import timeline
from tests.simulation.crowd import doors, frameworks
from tests.simulation.crowd.deeds import Deeds
from tests.simulation.crowd.habits import LOGINS, ONE_KEY, App, Client, draw
from tests.simulation.crowd.judge import Judge
from tests.simulation.crowd.model import Model
from tests.simulation.crowd.person import Person

_LIBRARY = [doors.AsyncWrap, doors.Wrap, doors.AsyncWrap, doors.Wrap, doors.AsyncSessions, doors.Sessions]
_FRAMEWORKS = [frameworks.LangChain, frameworks.PydanticAI, frameworks.OpenAIAgents]
DOORS = [*_FRAMEWORKS, *_LIBRARY, *[doors.Gateway] * 16]
"""Seeds take the doors in turn."""
_SIZES = {2: 6, 3: 5, 4: 3, 6: 2, 10: 1, 20: 1}
_EVENTS = {None: 40, "restart": 1, "idle": 1.5, "rotate": 3}


def simulate(seed, tally=None):
    """Live through one history, add its counts to `tally`, and raise any breach, with the steps as a note.

    Of several, it is the first of the highest promise, so that a lost session does not hide a leak.
    """
    crowd = Crowd(seed)
    crowd.live()
    if tally:
        tally.add(crowd.judge.tally)
    if crowd.judge.breaches:
        worst = max(crowd.judge.breaches, key=lambda breach: breach.number)
        worst.add_note("\n".join(crowd.trace[: worst.step]))
        raise worst


class Crowd:
    def __init__(self, seed):
        self._seed, self._pick = seed, random.Random(seed)
        self.door_kind = DOORS[seed % len(DOORS)]
        self.app = App.drawn(self._pick, is_gateway=self.door_kind is doors.Gateway)
        self.trace = [f"Seed {seed}: {self.door_kind.__name__}, {self.app}"]
        self.judge = Judge(self.trace)
        usual = Client.drawn(self._pick, self.door_kind.named_share)
        self.people = [self._person(number, usual) for number in range(draw(self._pick, _SIZES))]
        if self.app.tokens == LOGINS:
            for person in self.people:
                self._give_token([person])

    def _person(self, number, usual):
        pick = self._pick
        client = usual if pick.random() < 0.8 else Client.drawn(pick, self.door_kind.named_share)
        if self.app.has_workspace:
            client = replace(client, has_user=True)
        names = [f"chat{number}", str(UUID(int=pick.getrandbits(128), version=4))]
        if self.door_kind in _FRAMEWORKS and client.window in (1, 2):
            del names[0]  # After a restart, a framework's plain id and one message begin afresh.
        if self.door_kind is doors.Gateway and (client.has_user or self.app.tokens == LOGINS):
            names.append("work")  # Under another end user or account, the same name is another session.
        name, user = pick.choice(names) if client.has_name else None, f"guest{number}" if client.has_user else None
        self.trace.append(f"{number} is {user} in {name}, {client}")
        return Person(number, client, name, user, random.Random(pick.random()))

    def live(self):
        with (
            tempfile.TemporaryDirectory() as home,
            patch.dict(os.environ, {"ONWARD_HOME": home}, clear=True),
            timeline.everywhere(self._seed) as (loop, clock),
            closing(Store(":memory:")) as store,
        ):
            store.salt = self._pick.randbytes(16)  # A handle takes up tokens.
            model = Model(self._seed, self.judge)
            door = self.door_kind(self.app, store, model, loop, clock, random.Random(self._seed))
            deeds = Deeds(door, self.people, self.judge, self.trace)
            door.open()
            try:
                self._talk(door, deeds, loop)
                door.play(*map(deeds.recall, self.people))
                saved = self.judge.stored(store, Path(home))
                door.play(*(self._look_back(deeds, person, saved) for person in self.people))
            except Exception as error:
                error.add_note("\n".join(self.trace))
                raise
            finally:
                door.close()
        self.judge.tally.events[f"histories: {self.door_kind.__name__}"] += 1

    def _talk(self, door, deeds, loop):
        """A few regulars do most of the talking, so that their windows slide even in a large crowd."""
        pick = self._pick
        requests = door.requests * pick.choice([0.6, 0.8, 1]) * (0.8 + len(self.people) / 12)
        eagerness = [1 / (1 + person.number) for person in self.people]
        while deeds.requests < requests:
            active = dict.fromkeys(pick.choices(self.people, eagerness, k=pick.randint(1, 3)))
            door.play(*map(deeds.act, active))
            event = draw(pick, _EVENTS)
            if event == "restart":
                self.trace.append(event)
                door.close()
                door.open()
            elif event == "rotate" and self.app.tokens != ONE_KEY:
                self._give_token(list(active) if self.app.tokens == LOGINS else [])
            loop.run_until_complete(asyncio.sleep(700 if event == "idle" else pick.choice([0, 2, 10])))

    def _give_token(self, people):
        """Give each of these people a new token, or with none named, everyone the same one."""
        shared = f"token-{len(self.trace)}"
        for person in people or self.people:
            person.token = f"{shared}-{person.number}" if people else shared
            if people:
                self.judge.token_owners[person.token] = person.number
        self.trace.append(f"a new token for {[each.number for each in people] or 'everyone'}")

    async def _look_back(self, deeds, person, saved_notes):
        """A handle that was given out early may reach what someone else said later."""
        record = self.judge.records[person.number]
        for handle in dict.fromkeys(record.handles[:2] + record.handles[-1:]):
            await deeds.reached_by(person, handle)
        notes = [each for each in record.notes if each in saved_notes]
        if notes and record.last and not record.has_moved:
            await deeds.find(person, "a note can be recalled", notes[0])
