"""`onward sessions import` of OpenClaw's database and compressed logs."""

import json
import sqlite3
from contextlib import closing

import pytest

from onward.transcripts.source import zstd
from tests.cli.test_cli import onward

SCHEMA = """
    PRAGMA journal_mode = WAL;
    CREATE TABLE session_nodes (session_key TEXT PRIMARY KEY, current_session_id TEXT);
    CREATE TABLE transcript_events (session_id TEXT, seq INTEGER, event_json TEXT, event_zstd BLOB);
    CREATE TABLE auth_profile_store (store_json TEXT);
    INSERT INTO auth_profile_store VALUES ('sk-secret');
"""


def events(*texts):
    yield json.dumps({"type": "session", "version": 4})
    for index, text in enumerate(texts):
        yield json.dumps({"type": "message", "message": {"role": ("user", "assistant")[index % 2], "content": text}})


def add(database, key, *texts):
    database.execute("INSERT OR REPLACE INTO session_nodes VALUES (?, ?)", (key, name := f"{key} {texts}"))
    for number, event in enumerate(events(*texts)):
        stored = (None, zstd.compress(event.encode())) if number % 2 else (event, None)
        database.execute("INSERT INTO transcript_events VALUES (?, ?, ?, ?)", (name, number, *stored))


def texts_of(key):
    messages = json.loads(onward("sessions", "export", key, "--to", "anthropic").stdout)["messages"]
    return [block["text"] for message in messages for block in message["content"]]


@pytest.fixture
def file(tmp_path):
    (folder := tmp_path / "agents" / "ops" / "agent").mkdir(parents=True)
    return folder / "openclaw-agent.sqlite"


@pytest.fixture
def database(file):
    with closing(sqlite3.connect(file, isolation_level=None)) as database:
        database.executescript(SCHEMA)
        add(database, "agent:ops:main", "An earlier session", "Gone")
        add(database, "agent:ops:main", "Grüße", "Hello")
        add(database, "cron:nightly", "Run it", "Done")
        add(database, "agent:ops:empty")
        yield database


def test_every_current_session_is_imported_once_and_the_folder_is_untouched(file, database):
    database.close()
    before = {path: path.read_bytes() for path in file.parent.iterdir()}
    first, second = (onward("sessions", "import", file) for _ in range(2))
    assert (first.returncode, first.stdout.count("Imported"), second.returncode, second.stdout) == (0, 2, 0, "")
    assert (texts_of("agent:ops:main"), texts_of("agent:ops:cron:nightly")) == (["Grüße", "Hello"], ["Run it", "Done"])
    assert {path: path.read_bytes() for path in file.parent.iterdir()} == before


def test_one_session_is_taken_while_openclaw_is_writing(file, database):
    database.execute("BEGIN IMMEDIATE")
    assert "It holds: agent:ops:empty, agent:ops:main" in onward("sessions", "import", file, "--key", "mian").stderr
    imported = onward("sessions", "import", file, "--key", "main").stdout
    assert imported == "Imported agent:ops:main: 2 messages (OpenClaw database).\n"


def test_a_damaged_session_is_named_and_the_others_are_imported(file, database):
    database.execute("UPDATE transcript_events SET event_zstd = x'00' WHERE seq = 1 AND session_id LIKE 'agent%'")
    result = onward("sessions", "import", file)
    assert (result.returncode, "agent:ops:cron:nightly" in result.stdout) == (1, True)
    assert "agent:ops:main: event 1: the compressed data is damaged" in result.stderr


def test_no_other_table_is_read(file, database):
    database.executescript("""
        DROP TABLE session_nodes;
        CREATE VIEW session_nodes AS SELECT store_json AS session_key, '' AS current_session_id FROM auth_profile_store;
    """)
    result = onward("sessions", "import", file)
    assert (result.returncode, "cannot be read" in result.stderr, "sk-secret" in result.stderr) == (1, True, False)


def test_a_compressed_log_is_read(tmp_path):
    (file := tmp_path / "old.zst").write_bytes(zstd.compress("\n".join(events("Hello", "Hi")).encode()))
    onward("sessions", "import", file)
    assert texts_of("old") == ["Hello", "Hi"]
