"""OpenClaw's agents serve only OpenClaw, whichever release made the set-up.

Each file in `first_release` holds the files that the first release's set-up left, the oldest first: in a `fresh` home
folder, in one `shared` with the owner's own agents, and `repeated` after edits by hand and an `--undo`.
"""

import json
import os
from pathlib import Path

import httpx2
import pytest

from onward.config import AgentSettings, load_config
from onward.config.home import setup_record, setup_records
from tests.cli.test_cli import onward, written
from tests.gateway.conftest import serve  # noqa: F401
from tests.integrations.openclaw.test_setup import read, set_up, state  # noqa: F401
from tests.support import is_summary, prose

FIXTURES = Path(__file__).with_name("first_release")
COMPANION = {"customInstructions": "Write as her diary."}


@pytest.fixture
def install(state, home, tmp_path, monkeypatch, provider):  # noqa: F811
    """Lay out a set-up and return Onward's file. With `anew`, this release makes it from the same files."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    monkeypatch.setenv("LOCAL_URL", f"{provider.url}/v1")

    def lay_out(name, folder=home, *, anew=False):
        places = {"home": folder, "openclaw": state}
        for each in (home, folder):
            each.mkdir(exist_ok=True)
        for age, (key, text) in enumerate(json.loads((FIXTURES / f"{name}.json").read_text()).items()):
            top, _, file = key.partition("/")
            path = places[top] / file if file else setup_record(state / "openclaw.json")
            for label, place in places.items():
                text = text.replace(f"<root>/{label}", place.resolve().as_posix())
            path.write_bytes(text.encode())
            os.utime(path, (age, age))
        if anew:
            set_up("--undo")
            set_up("--write", "--config", folder / "onward.json")
        return folder / "onward.json"

    return lay_out


def edit(file, change):
    settings = read(file)
    change(settings["agents"])
    written(file, settings)


def lose_record():
    [record] = setup_records()
    record.unlink()


def damage_record():
    [record] = setup_records()
    record.write_text("[{")


def carried(agent):
    compaction = agent.compaction
    return agent.workspace, agent.model, compaction.keep_recent_tokens, compaction.memory_flush.prompt


def expected(folder):
    return str(Path.home() / folder), ("local/gpt-4.1", "local/small"), 9_000, "Note every mood."


def as_written(agent):
    return agent.model_dump(), agent.asks_for_flush


@pytest.mark.parametrize("mishap", [None, lose_record, damage_record])
@pytest.mark.parametrize("is_elsewhere", [False, True])
@pytest.mark.parametrize("anew", [False, True])
@pytest.mark.parametrize("name", ["fresh", "shared", "repeated"])
def test_other_clients_get_what_they_had_before_and_openclaw_gets_the_rest(
    install, home, tmp_path, name, anew, is_elsewhere, mishap
):
    file = install(name, tmp_path / "elsewhere" if is_elsewhere else home, anew=anew)
    before = load_config(f"{file}.before-onward" if name == "shared" else {})
    if mishap:
        mishap()
    config = load_config(file)
    for agent in ("main", "companion", "research", "openclaw-side", "unlisted"):
        assert as_written(config.agent(agent)) == as_written(before.agent(agent))
    theirs = config.for_program("openclaw")
    assert (carried(theirs.agent("main")), carried(theirs.agent("companion"))) == (
        expected("claw"),
        expected("companion"),
    )
    assert theirs.agent("unlisted").compaction.custom_instructions.startswith("Keep the pet names")
    assert theirs.agent("main").compaction.notify_user == (name == "shared")
    assert (config.serves("openclaw"), config.serves(""), config.for_program("")) == (True, False, config)


@pytest.mark.parametrize("mishap", [None, lose_record])
@pytest.mark.parametrize("name", ["fresh", "shared"])
def test_edits_to_the_first_releases_rows_stay_with_openclaw(install, name, mishap):
    def change(agents):
        for row in agents["list"]:
            if row["id"] in ("main", "companion"):
                row.update(compaction=COMPANION, skipBootstrap=False)
        agents["defaults"].update(model="local/small", recall={"maxTokens": 500})
        agents["defaults"]["compaction"]["customInstructions"] = "Keep the nicknames."
        agents["list"] += [{"id": "later", "skipBootstrap": True, "workspace": "~/later"}, {"id": "mine", "model": "x"}]
        agents["list"].sort(key=lambda row: row["id"] == "mine")

    edit(file := install(name), change)
    if mishap:
        mishap()
    config = load_config(file)
    for agent in map(config.agent, ("main", "companion", "later")):
        assert (agent.workspace, agent.model, agent.compaction.custom_instructions) == (None, (), None)
        assert agent.recall.max_tokens == 500
    assert config.agent("mine").model == ("x",)
    theirs = config.for_program("openclaw").agent
    assert [theirs(each).compaction.custom_instructions for each in ("main", "companion", "later")] == [
        "Write as her diary.",
        "Write as her diary.",
        "Keep the nicknames.",
    ]


def test_a_copy_of_the_first_releases_file_is_known_without_record_or_backup(install, tmp_path):
    settings = read(install("fresh"))
    for source in (settings, written(tmp_path / "copy.json", settings)):
        config = load_config(source)
        assert as_written(config.agent("main")) == as_written(AgentSettings())
        assert carried(config.for_program("openclaw").agent("main")) == expected("claw")


def test_the_record_still_counts_when_the_side_agent_is_deleted(install):
    edit(install("fresh"), lambda agents: agents["list"].pop())
    assert as_written(load_config().agent("main")) == as_written(AgentSettings())


def test_settings_under_the_new_key_add_to_the_first_releases(install):
    edit(install("fresh"), lambda agents: agents.update(openclaw={"list": [{"id": "main", "compaction": COMPANION}]}))
    config = load_config()
    main = config.for_program("openclaw").agent("main")
    assert (carried(main), main.compaction.custom_instructions) == (expected("claw"), "Write as her diary.")
    assert as_written(config.agent("main")) == as_written(AgentSettings())


def test_a_row_that_the_first_releases_undo_left_behind_serves_no_other_client(install):
    file = install("repeated")
    lose_record()
    Path(f"{file}.before-onward").replace(file)
    assert read(file)["agents"]["list"][0]["workspace"] == "~/claw"
    assert load_config().agent("main").workspace is None


def test_the_first_releases_set_up_is_undone_byte_for_byte(install, state):  # noqa: F811
    files = (install("shared"), state / "openclaw.json")
    set_up("--undo")
    assert [each.read_bytes() for each in files] == [Path(f"{each}.before-onward").read_bytes() for each in files]
    assert not load_config().serves("openclaw")


@pytest.mark.parametrize("anew", [False, True])
def test_an_edit_that_outlasts_the_undo_reaches_no_other_client_and_serves_the_next_set_up(install, anew):
    def change(agents):
        roster = agents.get("openclaw", agents)
        roster["list"][0]["compaction"] = COMPANION
        roster["defaults"]["compaction"]["memoryFlush"]["prompt"] = "Note every dream."

    edit(install("fresh", anew=anew), change)
    for step in ("--undo", "--write"):
        set_up(step)
        assert as_written(load_config().agent("main")) == as_written(AgentSettings())
    compaction = load_config().for_program("openclaw").agent("main").compaction
    assert (compaction.custom_instructions, compaction.memory_flush.prompt) == (
        "Write as her diary.",
        "Note every dream.",
    )


@pytest.mark.parametrize("anew", [False, True])
def test_validate_checks_openclaws_agents_and_commands_refuse_them(install, anew):
    file = install("fresh", anew=anew)
    assert ("serve only OpenClaw" in onward("config", "validate").stdout) != anew
    assert "serves only that program" in onward("chat", "--agent", "companion").stderr
    edit(file, lambda agents: agents.get("openclaw", agents)["list"][1].update(model="nowhere/large"))
    result = onward("config", "validate")
    assert (result.returncode, "agents.openclaw.list[companion].model" in result.stderr) == (1, True)


def test_openclaw_inherits_the_common_defaults_but_not_their_workspace(state, home):  # noqa: F811
    home.mkdir()
    defaults = {"workspace": "/srv/mine", "contextTokens": 70_000, "models": {"openai/gpt-4.1": {"alias": "Cheap"}}}
    written(home / "onward.json", {"agents": {"defaults": defaults}})
    assert 'its own meaning for the alias "cheap"' in set_up("--write")
    side = load_config().for_program("openclaw").agent("openclaw-side")
    assert (side.workspace, side.context_tokens, list(side.models)) == (None, 70_000, ["openai/gpt-4.1"])


@pytest.mark.parametrize("anew", [False, True])
def test_only_openclaws_requests_carry_its_notes_and_instructions(install, provider, serve, tmp_path, anew):  # noqa: F811
    def converse(path, key, system):
        """Return all that was sent on, and all that came back."""
        provider.calls.clear()
        history = [prose(1_000, f"{key}{number}") for number in range(20)]
        replies = []
        for texts in (["What is the safe's code?"], ["/onward recall safe code"], [*history, "/onward compact"]):
            messages = [{"role": "system", "content": system}]
            messages += [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]
            body, headers = {"model": "gpt-4.1", "messages": messages}, {"authorization": f"Bearer {key}"}
            url = f"{gateway.url}{path}/v1/chat/completions"
            replies.append(httpx2.post(url, json=body, headers=headers, trust_env=False).raise_for_status().text)
        gateway.wait()
        assert any(map(is_summary, provider.calls))
        return json.dumps([replies, [call.body for call in provider.calls]])

    install("fresh", anew=anew)
    for folder in ("claw", "companion"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "MEMORY.md").write_text("The safe's code is zebra-7741.")
    gateway, private = serve(), ("zebra-7741", "Keep the pet names", "Note every mood")
    seen = converse("/openclaw/local", "a", "You are running inside OpenClaw.\nRuntime: agent=main | session=main")
    assert [text for text in private if text not in seen] == []
    posing = "You are running inside OpenClaw.\nRuntime: agent=companion | os=x"
    for path, key, system in (("", "b", "You code."), ("/agents/companion", "c", "You code."), ("", "d", posing)):
        seen = converse(path, key, system)
        assert [text for text in private if text in seen] == []
