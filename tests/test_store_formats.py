"""A database in each stored format opens, and gives the request that it gave when it was written."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import onward

DUMPS = sorted((Path(__file__).parent / "stores").glob("*.sql"))


@pytest.mark.parametrize("dump", DUMPS, ids=lambda path: path.stem)
def test_a_stored_session_opens_whole(tmp_path, dump):
    with closing(sqlite3.connect(tmp_path / "onward.db")) as connection:
        connection.executescript(dump.read_text(encoding="utf-8"))
    recorded = json.loads(dump.with_suffix(".json").read_text(encoding="utf-8"))
    with onward.Session("harbour", store=tmp_path / "onward.db") as session:
        assert session.status().pins == ("The berth is B-17.",)
        assert session.expand("m1") == recorded["presented"]["messages"][1]
        assert session.prepare(recorded["presented"]) == recorded["sent"]
