"""A database in each stored format opens, and gives the request that it gave when it was written."""

import json
import shutil
import sqlite3
from contextlib import closing
from datetime import datetime
from pathlib import Path

import pytest

import onward
from tests.cli.test_cli import onward as run
from tests.engine.memory.noting import owned, start
from tests.gateway.conftest import serve  # noqa: F401
from tests.support import CHAT, PATHS, Clock, Talk

DUMPS = sorted((Path(__file__).parent / "stored").glob("*.sql"))
RELEASED = Path(__file__).parent / "stored" / "released"
"""Written by version 0.1.0. Each JSON file has its clients' histories, and what the provider was last sent."""


@pytest.mark.parametrize("dump", DUMPS, ids=lambda path: path.stem)
def test_a_stored_session_opens_whole(tmp_path, dump):
    with closing(sqlite3.connect(tmp_path / "onward.db")) as connection:
        connection.executescript(dump.read_text(encoding="utf-8"))
    recorded = json.loads(dump.with_suffix(".json").read_text(encoding="utf-8"))
    with onward.Session("harbour", store=tmp_path / "onward.db") as session:
        assert session.status().pins == ("The berth is B-17.",)
        assert session.expand("m1") == recorded["presented"]["messages"][1]
        assert session.prepare(recorded["presented"]) == recorded["sent"]


@pytest.mark.parametrize("name", ["named", "unnamed", "imported"])
@pytest.mark.parametrize("stored", ["sqlite-3", "postgresql-1"])
def test_a_gateways_sessions_go_on_with_the_same_prefix(request, serve, provider, home, stored, name):  # noqa: F811
    config = {}
    if stored == "sqlite-3":
        home.mkdir(mode=0o700)
        shutil.copy(RELEASED / "sqlite-3.db", home / "onward.db")
    else:
        cluster = request.getfixturevalue("cluster")
        config["store"] = {"url": cluster.new_url()}
        cluster.query(config["store"]["url"], (RELEASED / "postgresql-1.sql").read_text(encoding="utf-8"))
    go_on(serve(config, provider.url), provider, json.loads((RELEASED / f"{stored}.json").read_bytes())[name])


def test_so_does_an_exported_session(serve, provider):  # noqa: F811
    assert run("sessions", "import", RELEASED / "export-1.jsonl").returncode == 0
    go_on(serve(upstream=provider.url), provider, json.loads((RELEASED / "sqlite-3.json").read_bytes())["imported"])


def test_a_workspace_is_read_whole_and_only_added_to(provider, tmp_path):
    folder, clock = shutil.copytree(RELEASED / "workspace", tmp_path / "assistant"), Clock()
    clock.now, day = datetime(2027, 1, 4, 20).astimezone().timestamp(), folder / "memory" / "2027-01-04.md"
    written = day.read_bytes()
    talk = start(provider, folder, session={"clock": clock})

    talk.say("FACT quokka and FACT sextant")
    sent = provider.calls[-1].text
    talk.session.flush()

    assert all(word in sent for word in ("Tern", "owns quokka", "owns theodolite", "owns Bärenfell"))
    assert day.read_bytes().startswith(written)
    assert owned(folder) == ["quokka", "theodolite", "Bärenfell", "sextant"]


def go_on(gateway, provider, recorded):
    body, headers = recorded["request"], recorded["headers"] | {"authorization": f"Bearer {recorded['credential']}"}
    body["messages"].append({"role": "user", "content": "Still there?"})
    response = Talk.http.post(gateway.url + PATHS[CHAT], json=body, headers=headers)
    assert response.headers["x-onward-session"] == recorded["key"]
    assert provider.calls[-1].body["messages"][:-2] == recorded["sent"]
