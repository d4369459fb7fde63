"""`onward sessions`, `usage` and `doctor`, run as a user runs them, with the gateway running and stopped."""

import json
import os
import pty
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from onward import Session
from tests.cli.test_cli import EXAMPLE, onward, written
from tests.fake import FakeProvider, validate
from tests.gateway.conftest import serve  # noqa: F401
from tests.support import CHAT, MESSAGES, MODELS, PATHS, SUMMARY, Clock, Talk, prose, settings, summary_calls, text_of

KEY = "agent:main:main"
SECRET = "The safe's code is zebra-7741."


def figures(*arguments):
    result = onward(*arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def configure(home, config):
    home.mkdir(mode=0o700, exist_ok=True)
    written(home / "onward.json", config)


def files_holding(home, text):
    # In another process: closing a file here would drop the locks that SQLite holds on it.
    return subprocess.run(["grep", "-rl", text, home], capture_output=True, text=True).stdout.split()


@pytest.fixture
def talk(provider, home):
    """A conversation in the home folder's database, long enough to compact."""
    configure(home, settings(provider))
    with Session() as session:
        talk = Talk(provider, session)
        talk.say(SECRET)
        talk.say("READ the log")
        talk.chat(12, words=300)
        yield talk


class Client(Talk):
    """Talks through a gateway, which alone holds its credential."""

    def __init__(self, gateway):
        super().__init__(None, None)
        self.url = gateway.url + PATHS[CHAT]

    def send(self, request):
        response = self.http.post(self.url, json=request, headers={"x-session-key": "main"})
        return response.raise_for_status().json()


@pytest.fixture
def client(provider, serve):  # noqa: F811
    client = Client(serve(upstream=provider.url))
    client.say(SECRET)
    client.chat(12, words=300)
    return client


def test_looking_creates_nothing(home):
    assert figures("sessions")["sessions"] == figures("sessions", "search", "tide")["hits"] == []
    assert figures("usage")["days"] == []
    assert figures("doctor")["ok"]
    assert onward("sessions", "show", "main").returncode == 1
    assert not home.exists()


def test_the_list_has_openclaws_fields_and_filters(talk, provider):
    Session("standup", agent="work").close()
    Session("old", clock=lambda: time.time() - 7_200).close()
    listed = figures("sessions", "list", "--limit", 1)
    (row,) = listed["sessions"]
    assert (listed["count"], listed["totalCount"], listed["hasMore"]) == (1, 2, True)
    assert (row["key"], row["agentId"], row["model"], row["modelProvider"]) == (KEY, "main", MODELS[CHAT], "fake")
    assert (row["inputTokens"], row["messages"]) == (provider.calls[-1].input_tokens, len(talk.history))
    assert row["inputTokens"] <= row["totalTokens"] < row["contextTokens"]
    table = onward("sessions", "--all-agents", "--active", 60).stdout
    assert [line.split()[0] for line in table.splitlines()] == ["Key", "agent:work:standup", KEY]


def test_listing_loads_no_engine():
    command = [sys.executable, "-v", "-m", "onward", "sessions"]
    imports = subprocess.run(command, capture_output=True, text=True).stderr
    assert ("'onward.store.sessions'" in imports, "'onward.engine'" in imports) == (True, False)


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["compact", "mian"], f"Did you mean {KEY}?"),
        (["compact", "main", "--max-lines", 0], "--max-lines must be 1 or more"),
        (["compact", "main"], "compaction.model"),
        (["--agent", "nobody"], 'no agent "nobody"'),
    ],
)
def test_a_refusal_has_openclaws_error_shape_and_changes_nothing(provider, arguments, hint):
    with Session() as session:
        Talk(provider, session, MESSAGES).chat(8, words=400)
        result = onward("sessions", *arguments, "--json")
        answer = json.loads(result.stdout)
        assert (result.returncode, answer["ok"], answer["error"]["type"]) == (1, False, "cli_error")
        assert hint in answer["error"]["message"] and hint in result.stderr
        assert session.status().compactions == 0


def test_what_a_compaction_replaces_can_be_found_read_and_restored(talk, provider):
    forecast = figures("sessions", "compact", "main", "--dry-run")
    assert (forecast["compacted"], summary_calls(provider)) == (False, [])
    result = figures("sessions", "compact", "main", "--instructions", "Dwell on rope.")["result"]
    assert SUMMARY in result["summary"] and result["tokensAfter"] < result["tokensBefore"]
    assert "Dwell on rope." in summary_calls(provider)[0].text
    assert talk.view()[1:] == talk.history[int(result["firstKeptEntryId"].removeprefix("m")) - 1 :]
    assert SUMMARY in onward("sessions", "show", "main").stdout

    (hit,) = figures("sessions", "search", "output 4:")["hits"]
    assert (hit["key"], hit["handle"], hit["speaker"]) == (KEY, "m5", "tool result")
    assert figures("sessions", "show", KEY, "m5")["payload"] == talk.history[4]
    assert "compaction" in onward("sessions", "undo", "main").stdout
    assert talk.view() == talk.history


def test_a_running_gateway_compacts_with_its_credential_and_sees_each_change(client, provider):
    def next_request():
        client.say("And then?")
        return text_of(provider.calls[-1].body)

    assert figures("sessions", "compact", "main")["compacted"]
    assert summary_calls(provider)[0].headers["authorization"] == "Bearer key"
    assert SUMMARY in next_request()
    onward("sessions", "undo", "main")
    assert SUMMARY not in next_request()
    paid = len(provider.calls)
    assert figures("sessions", "compact", "main", "--max-lines", 4) == {
        "ok": True,
        "key": KEY,
        "compacted": True,
        "kept": 4,
    }
    assert len(provider.calls) == paid
    onward("sessions", "reset", "main")
    assert "zebra" not in next_request()
    header = json.loads(onward("sessions", "export", "main").stdout.splitlines()[0])
    assert set(header) == {"type", "version", "key", "created_at", "entries", "main_line"}


@pytest.mark.parametrize(
    ("said", "query"),
    [("Große Straße", "STRASSE"), ("ΟΔΟΣ 5", "οδος"), ("İstanbul", "istanbul"), ('a "50%_(x)" b', '"50%_(X)"')],
)
def test_search_is_literal_and_ignores_case_in_any_script(provider, said, query):
    with Session() as session:
        talk = Talk(provider, session)
        talk.say("50 x")
        talk.say(f"{'ß ' * 200}{said} {prose(40)}")
    (hit,) = figures("sessions", "search", query, "--key", "main")["hits"]
    assert (hit["handle"], hit["speaker"], said in hit["snippet"]) == ("m3", "user", True)


def test_a_message_on_another_branch_has_a_handle_of_its_own_and_cannot_control_the_terminal(talk):
    text = "Kumquat \x1b[2J \x9b31m \ud83d [bold]"
    talk.say(text)
    del talk.history[-2:]
    talk.say("No, something else.")
    found = onward("sessions", "search", "kumquat").stdout
    handle = found.split()[1]
    for output in (found, onward("sessions", "show", "main", handle).stdout):
        assert r"Kumquat \x1b[2J \x9b31m \ud83d [bold]" in output
    assert figures("sessions", "show", "main", handle)["payload"]["content"] == text


def test_an_export_round_trips_branches_checkpoints_and_pins(talk, tmp_path):
    talk.session.pin("Prices are in cents.")
    del talk.history[-2:]
    talk.say("An edit, with half an emoji \ud83d and a line separator \u2028.")
    talk.session.compact()
    path, spent = tmp_path / "export.jsonl", figures("usage")
    onward("sessions", "export", "main", "-o", path)
    original = path.read_bytes()
    assert path.stat().st_mode & 0o777 == 0o600
    path.write_bytes(b"\xef\xbb\xbf" + original.replace(b"\n", b"\r\n\r\n"))
    assert "never overwritten" in onward("sessions", "import", path).stderr
    assert onward("sessions", "import", path, "--key", "copy").returncode == 0
    assert onward("sessions", "export", "copy").stdout == original.decode().replace(KEY, "agent:main:copy", 1)
    with Session("copy") as copy:
        assert copy.prepare(talk.request()) == talk.session.prepare(talk.request())
    assert [row["compactions"] for row in figures("sessions")["sessions"]] == [1, 1]
    assert figures("usage") == spent


def test_a_damaged_export_is_refused_whole_with_its_line(talk, tmp_path, monkeypatch):
    lines = onward("sessions", "export", "main").stdout.splitlines()
    monkeypatch.setenv("ONWARD_HOME", str(tmp_path / "other"))
    for hint, damaged in {
        "line 3, column": [*lines[:2], lines[2][:20], *lines[3:]],
        "line 2: it refers to the message with id 1": [lines[0], *lines[2:]],
        "line 5: the file ends after 4 entries": lines[:5],
        "line 1: an export must start": lines[1:],
        "version 9": [lines[0].replace('"version":2', '"version":9'), *lines[1:]],
    }.items():
        (tmp_path / "damaged").write_text("\n".join(damaged))
        result = onward("sessions", "import", tmp_path / "damaged")
        assert result.returncode == 1 and hint in result.stderr
    assert not (tmp_path / "other").exists()


def test_a_transcript_is_imported_and_its_originals_come_out_in_any_format():
    assert "agent:main:bakery-orders" in onward("sessions", "import", EXAMPLE).stdout
    assert figures("sessions", "compact", "bakery-orders", "--max-lines", 4)["compacted"]
    exported = json.loads(onward("sessions", "export", "bakery-orders", "--to", "openai").stdout)
    assert exported["messages"] == json.loads(EXAMPLE.read_text())["messages"]
    converted = json.loads(onward("sessions", "export", "bakery-orders", "--to", "anthropic").stdout)
    validate(MESSAGES, converted | {"model": "local", "max_tokens": 100})


def test_delete_erases_every_byte_while_the_gateway_has_the_file_open(client, home):
    figures("sessions", "compact", "main")
    onward("sessions", "import", EXAMPLE, "--key", "fork")
    with closing(sqlite3.connect(home / "onward.db")) as db, db:
        db.execute("UPDATE sessions SET forked_from = 1 WHERE key = 'agent:main:fork'")
    refused = onward("sessions", "delete", "agent:main:nobody", "--yes")
    assert refused.returncode == 1 and files_holding(home, "zebra-7741")
    result = onward("sessions", "delete", "main", "--yes")
    assert (result.returncode, "agent:main:fork" in result.stdout) == (0, True)
    assert [files_holding(home, text) for text in ("zebra-7741", SUMMARY, "harbour office")] == [[], [], []]
    client.history = []
    client.say("Hello again.")
    assert figures("sessions", "show", "main")["messages"] == 2


def test_delete_asks_first_and_says_when_the_journal_keeps_the_text(talk, home):
    def delete(stdin):
        command = [sys.executable, "-m", "onward", "sessions", "delete", "main"]
        return subprocess.run(command, stdin=stdin, capture_output=True, text=True, timeout=60)

    assert "Add --yes" in delete(subprocess.DEVNULL).stderr
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"\ny\n")
    assert "was not deleted" in delete(terminal).stderr
    with closing(sqlite3.connect(home / "onward.db")) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM sessions").fetchall()
        result = delete(terminal)
    os.close(keyboard)
    os.close(terminal)
    assert (result.returncode, "Deleted" in result.stdout, "not be truncated" in result.stderr) == (1, True, True)
    talk.session.close()
    assert files_holding(home, "zebra-7741") == []


def test_usage_keeps_housekeeping_apart_by_agent_and_local_day(provider, monkeypatch):
    config = settings(provider, models=[{"id": "priced", "cost": {"input": 1, "output": 0}}, "unpriced"])
    clock = Clock()
    clock.now = 1_600_000_000.0  # 12:26 UTC on 13 September 2020, which is the 14th in the time zone below.
    monkeypatch.setenv("TZ", "UTC-13")
    with Session(config=config, clock=clock) as session:
        Talk(provider, session, model="priced").chat(8, words=400)
        session.compact()
    tokens = [call.input_tokens for call in provider.calls]
    with Session(agent="work", config=config) as session:
        Talk(provider, session, model="unpriced").chat(1)
    (day,) = figures("usage", "--agent", "main")["days"]
    assert (day["day"], day["conversation"]["calls"], day["housekeeping"]["calls"]) == ("2020-09-14", 8, 1)
    assert day["conversation"]["costUsd"] == pytest.approx(sum(tokens[:-1]) / 1e6)
    assert day["housekeeping"]["inputTokens"] == tokens[-1]
    recent = onward("usage", "--days", 2).stdout
    assert ("work" in recent, "2020" in recent, "1 call whose price" in recent) == (True, False, True)


def findings(result):
    return {each["subject"]: (each["level"], each["text"]) for each in json.loads(result.stdout)["findings"]}


def test_doctor_checks_each_provider_and_window_without_calling_a_model(home):
    with FakeProvider() as stopped:
        pass
    with FakeProvider(8_192, server="llama.cpp", api_key="right") as local, FakeProvider(server="ollama") as ollama:
        models = [{"id": "local", "contextWindow": 32_768}]
        servers = {"good": (local, "right"), "locked": (local, "wrong"), "down": (stopped, "k"), "lazy": (ollama, "k")}
        listed = {
            name: {"baseUrl": f"{server.url}/v1", "apiKey": key, "models": models}
            for name, (server, key) in servers.items()
        }
        configure(home, {"models": {"providers": listed}})
        result = onward("doctor", "--json")
    found = findings(result)
    assert (result.returncode, local.calls, "wrong" in result.stdout) == (1, [], False)
    assert [found[name][0] for name in servers] == ["ok", "fault", "fault", "ok"]
    assert "models.providers.locked.apiKey" in found["locked"][1]
    assert "32,768 tokens, but the server has 8,192" in found["good/local"][1]
    assert "Load it" in found["lazy/local"][1]


def test_doctor_names_the_gateway_and_a_degraded_session(client, home):
    with closing(sqlite3.connect(home / "onward.db")) as db, db:
        db.execute("""UPDATE sessions SET listing = '{"degraded": true}'""")
    result = onward("doctor")
    assert (result.returncode, client.url.removesuffix(PATHS[CHAT]) in result.stdout) == (0, True)
    assert f"onward sessions compact {KEY}" in result.stdout


def test_doctor_finds_an_open_folder_a_damaged_database_and_a_mistyped_setting(talk, home):
    talk.session.close()
    home.chmod(0o755)
    (home / "onward.db").chmod(0o644)
    with (home / "onward.db").open("r+b") as file:
        file.seek(-8_192, os.SEEK_END)
        file.write(b"\xff" * 8_192)
    configure(home, settings(compaction={"customInstruction": "Prose."}))
    result = onward("doctor", "--json")
    found = findings(result)
    assert result.returncode == 1
    for subject, fix in {"home": "chmod", "store": "move the file", "configuration": "customInstructions"}.items():
        assert found[subject][0] == "fault" and fix in found[subject][1]
