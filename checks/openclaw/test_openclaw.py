"""A real OpenClaw, with Onward and without. Each long conversation prints a row of the manual's comparison."""

import json
import re
import statistics
import time
from contextlib import ExitStack

import pytest

from checks.openclaw.installation import (
    AGENTS,
    FILES,
    IS_EARLY,
    PROVIDERS,
    VERSION,
    WINDOW,
    Installation,
    mark,
)
from checks.openclaw.model import REPLY, kind, respond
from onward.core.usage import Usage
from onward.models.catalog import Model
from tests.fake import FakeProvider
from tests.fake.tokens import text_tokens

TURN_TOKENS = 5_800  # At the least.
TURNS = 3 * WINDOW // TURN_TOKENS
PAUSE_SECONDS = 1
LONG = ("main", "coder")


class World:
    def __init__(self, stack, home):
        self.output_tokens = {}
        self.fakes = {
            name: stack.enter_context(FakeProvider(WINDOW, respond=self._respond, api_key=f"key-for-{name}"))
            for name in PROVIDERS
        }
        self.user = Installation(home, {name: fake.url for name, fake in self.fakes.items()})

    def _respond(self, call):
        reply = respond(call)
        self.output_tokens[call] = text_tokens(reply if isinstance(reply, str) else json.dumps(reply.calls))
        return reply

    def calls(self, agent):
        name, _, model = AGENTS[agent].partition("/")
        return [call for call in self.fakes[name].calls if call.model == model]

    def last_turn(self, agent):
        return next(call for call in reversed(self.calls(agent)) if kind(call) == "turn")

    def notes(self, agent):
        return "".join(path.read_text() for path in self.user.workspace(agent).glob("memory/*.md"))

    def converse(self, say, agent, label):
        seconds = []
        for number in range(1, TURNS + 1):
            message, started = self.user.task(agent, number), time.monotonic()
            assert REPLY in say(agent, message)
            seconds.append(time.monotonic() - started)
            time.sleep(PAUSE_SECONDS)
        calls = self.calls(agent)
        chores = [call for call in calls if kind(call) != "turn"]
        print(
            f"\n{VERSION} {AGENTS[agent]} {label}: {TURNS} turns, {len(calls)} calls ({len(chores)} housekeeping, "
            f"{sum(call.status not in (200, None) for call in calls)} refused), "
            f"{sum(call.input_tokens for call in calls):,} input tokens "
            f"({sum(call.input_tokens - call.cache_read_tokens for call in calls):,} not from the cache), "
            f"${self._bill(calls):.2f} (${self._bill(chores):.2f} housekeeping); "
            f"waiting: median {statistics.median(seconds[1:]):.1f} s, longest {max(seconds[1:]):.1f} s, "
            f"total {sum(seconds[1:]):.0f} s; "
            f"tickets still in the context: {len(set(re.findall(r'T-[a-z]+-[0-9]+', self.last_turn(agent).text)))}"
        )

    def _bill(self, calls):
        return sum(
            Model(provider="", id=call.model).cost_usd(
                Usage(
                    input_tokens=call.input_tokens,
                    cache_read_tokens=call.cache_read_tokens,
                    cache_write_tokens=call.cache_write_tokens,
                    output_tokens=self.output_tokens[call],
                )
            )
            for call in calls
            if call in self.output_tokens
        )


class TestWithOnward:
    @pytest.fixture(scope="class")
    @classmethod
    def world(cls, tmp_path_factory):
        with ExitStack() as stack:
            world = World(stack, tmp_path_factory.mktemp("with"))
            # OpenClaw keeps a copy of each provider's address once it has run, so it runs before the set-up too.
            with world.user.openclaw() as say:
                say("writer", world.user.task("writer", 0))
            world.user.onward("setup", "openclaw", "--write")
            path = world.user.home / ".onward" / "onward.json"
            settings = json.loads(path.read_text())
            for entry in settings["agents"]["openclaw"]["list"]:
                entry["compaction"] = entry.get("compaction", {}) | {"customInstructions": f"Sum up for {entry['id']}."}
                entry["skipBootstrap"] = entry["id"] not in ("writer", "ops")
            path.write_text(json.dumps(settings))
            stack.enter_context(world.user.gateway())
            world.say = stack.enter_context(world.user.openclaw())
            yield world
            assert [call.error for fake in world.fakes.values() for call in fake.calls if call.error] == []

    @pytest.mark.parametrize("agent", LONG)
    def test_three_windows(self, world, agent):
        world.converse(world.say, agent, "with Onward")
        first, _, second = world.calls(agent)[:3]
        assert second.input_tokens - first.input_tokens >= TURN_TOKENS
        chores = [call for call in world.calls(agent) if kind(call) != "turn"]
        assert len(chores) >= 3
        assert all(f"Sum up for {agent}." in call.text for call in chores)
        assert all(f"ticket T-{agent}-{number}." in world.last_turn(agent).text for number in range(1, TURNS + 1))
        assert f"T-{agent}-1." in world.notes(agent)

    @pytest.mark.parametrize("agent", AGENTS)
    def test_each_agent_has_its_own_workspace_and_settings_and_all_commands(self, world, agent):
        def command(text):
            answer = world.say(agent, f"/onward {text}")
            assert answer.startswith(f"Onward · agent:{agent}:"), answer
            return answer

        for number in range(900, 905):
            assert REPLY in world.say(agent, world.user.task(agent, number))
        assert str(world.user.workspace(agent)) in command("status")
        command("pin The gate code is 7741.")
        assert "failed" not in command("compact the logs")
        assert f"Sum up for {agent}." in world.calls(agent)[-1].text
        assert "Decisions" in command("context summary")
        assert f"T-{agent}-900" in command(f"recall T-{agent}-900")
        assert "$" in command("usage")
        world.say(agent, "And what now?")
        sent = world.last_turn(agent).text
        assert ("7741" in sent, "<onward-checkpoint" in sent, "/onward " in sent) == (True, True, False)
        assert [sent.count(mark(agent, name)) for name in FILES] == [1] * len(FILES)
        assert set(re.findall(r"T-([a-z]+)-\d", sent + world.notes(agent))) == {agent}
        assert f"T-{agent}-900" in world.notes(agent)

        command("new")
        world.say(agent, "Hello again.")
        assert "And what now?" not in world.last_turn(agent).text
        command("undo")
        world.say(agent, "Go on.")
        assert "And what now?" in world.last_turn(agent).text

    @pytest.mark.parametrize("agent", ["writer", "ops"])
    def test_openclaws_own_new_starts_afresh_and_what_it_left_is_flushed(self, world, agent):
        world.say(agent, world.user.task(agent, 950))
        world.say(agent, "/new")
        world.say(agent, "A fresh start.")
        world.say(agent, "And a second message.")
        sent = world.last_turn(agent).text
        assert [text for text in ("<onward-checkpoint", "READ log-950", "7741") if text in sent] == []
        deadline = time.monotonic() + 30
        while f"T-{agent}-950" not in world.notes(agent):
            assert time.monotonic() < deadline
            time.sleep(0.5)

    def test_a_model_that_was_not_listed_is_asked_as_it_was_before(self, world):
        world.say("writer", "Are you there?")
        before, after = (
            {key: value for key, value in call.body.items() if key not in ("messages", "system")}
            for call in (world.calls("writer")[0], world.last_turn("writer"))
        )
        assert before == after

    def test_openclaws_own_compact_keeps_the_session_and_reaches_no_other_agents_workspace(self, world):
        for number in range(970, 976):
            world.say("ops", world.user.task("ops", number))
        before = world.user.onward("sessions", "--all-agents", "--json").count('"key"')
        world.say("ops", "/compact")
        assert REPLY in world.say("ops", "Go on.")
        assert world.user.onward("sessions", "--all-agents", "--json").count('"key"') == before
        assert "T-ops" not in world.notes("main")

    def test_its_sessions_are_imported_while_it_runs(self, world):
        user = world.user
        world.say("scout", user.task("scout", 960))
        [file] = user.state.glob("agents/scout/" + ("sessions/*.jsonl" if IS_EARLY else "agent/openclaw-agent.sqlite"))
        user.environment["ONWARD_HOME"] = str(user.home / "imported")
        user.onward("sessions", "import", file, "--key", "agent:scout:main")
        exported = user.onward("sessions", "export", "agent:scout:main", "--to", "anthropic")
        del user.environment["ONWARD_HOME"]
        assert (user.workspace("scout") / "log-960.txt").read_text()[-200:].split("\n")[-1] in exported


def test_without_onward_once_the_set_up_is_undone(tmp_path):
    with ExitStack() as stack:
        world = World(stack, tmp_path)
        world.user.onward("setup", "openclaw", "--write")
        world.user.onward("setup", "openclaw", "--undo")
        say = stack.enter_context(world.user.openclaw())
        for agent in LONG:
            world.converse(say, agent, "without Onward")
