import gc
import os
import socket
import sqlite3
import subprocess
import threading
from functools import cache

import pytest
from hypothesis import HealthCheck, Phase, settings

from onward.store import store
from tests.fake import FakeProvider
from tests.guards import no_task_outlives_its_owner, store_calls_stay_off_the_loop  # noqa: F401
from tests.store.cluster import Cluster, missing_postgres
from tests.support import answer

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.explicit, Phase.generate],
    max_examples=int(os.environ.get("ONWARD_TEST_EXAMPLES", "25")),
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("quick")

POSTGRES = os.environ.get("ONWARD_TEST_POSTGRES")
"""With "required" a missing server fails its tests, and with "everywhere" every test uses it."""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Give each test its own home folder, and no way to reach a hosted API."""
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "OPENAI_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # Or each command would compile Onward anew.
    monkeypatch.setenv("ONWARD_HOME", str(tmp_path / "home"))
    resolve = socket.getaddrinfo

    def loopback_only(host, *arguments, **options):
        assert host in ("127.0.0.1", b"127.0.0.1"), f"A test tried to reach {host}"
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    return tmp_path / "home"


@pytest.fixture(scope="session")
def cluster():
    """A PostgreSQL server of the tests' own."""
    if cause := missing_postgres():
        (pytest.fail if POSTGRES else pytest.skip)(cause)
    with Cluster() as running:
        yield running


@pytest.fixture(autouse=POSTGRES == "everywhere")
def on_postgres(cluster, monkeypatch):
    """Give whatever this process would keep in SQLite a schema on PostgreSQL instead."""
    connect, url_of, opened = store.connect, cache(lambda path: cluster.new_url()), []
    naming = threading.Lock()

    def redirected(location):
        if "://" not in location:
            with naming:
                location = cluster.new_url() if location == ":memory:" else url_of(location)
        opened.append(connect(location))
        return opened[-1]

    def started(self, command, *arguments, **options):
        if "onward" in command:
            pytest.skip("The command would not see the redirected store.")
        start(self, command, *arguments, **options)

    start = subprocess.Popen.__init__
    monkeypatch.setattr(subprocess.Popen, "__init__", started)
    monkeypatch.setattr(sqlite3, "connect", lambda *_, **__: pytest.skip("It opens the SQLite file itself."))
    monkeypatch.setattr(store, "connect", redirected)
    yield
    for database in opened:
        database.close()


def pytest_collection_finish():
    gc.freeze()  # The frameworks import so much that each full collection would take a good part of a second.


def pytest_terminal_summary(terminalreporter):
    left_out = [each for each in terminalreporter.stats.get("skipped", []) if "PostgreSQL" in str(each.longrepr)]
    if left_out:
        terminalreporter.write_line(f"Left out {len(left_out)} tests on PostgreSQL. {missing_postgres()}")


@pytest.fixture
def provider():
    with FakeProvider(respond=answer) as fake:
        yield fake
    assert [call.error for call in fake.rejected] == []
