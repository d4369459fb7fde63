"""A throwaway PostgreSQL server on a free loopback port."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from itertools import count
from pathlib import Path

PASSWORD = "hunter2-secret"


def _initdb():
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return shutil.which("initdb") or (debian[-1] if debian else None)


def missing_postgres():
    """Say what is missing, if anything is."""
    if not find_spec("psycopg"):
        return "PostgreSQL's driver is not installed: add the dev extra."
    return None if _initdb() else "PostgreSQL's initdb was not found: install the server, as .ci/run does."


def _signal(processes, number):
    for process in processes:
        with suppress(ProcessLookupError):
            os.kill(process, number)


class Cluster:
    def __enter__(self):
        self._programs = Path(_initdb()).resolve().parent
        self.folder = Path(tempfile.mkdtemp(prefix="onward-postgres-"))
        self._numbers = count()
        # The server refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(self.folder, self._user)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        (self.folder / "password").write_text(PASSWORD)
        self._run("initdb", "--no-sync", "--no-locale", "-EUTF8", "-Uonward", "-Apassword", "--pwfile=password")
        self.start()
        return self

    def __exit__(self, *exception):
        self.crash()
        shutil.rmtree(self.folder)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k ''"
        self._run("pg_ctl", "start", "--log=log", "-o", options)

    def crash(self):
        self._run("pg_ctl", "stop", "--mode=immediate")

    @contextmanager
    def paused(self):
        """Stop the server and its connections where they are, as a frozen machine would."""
        backends = self.query(self.new_url(), "SELECT pid FROM pg_stat_activity WHERE pid != pg_backend_pid()")
        stopped = [self.process_id(), *(process for (process,) in backends)]
        try:
            _signal(stopped, signal.SIGSTOP)
            yield
        finally:
            _signal(stopped, signal.SIGCONT)

    def process_id(self):
        return int((self.folder / "data/postmaster.pid").read_text().split()[0])

    def new_url(self):
        """Return the URL of an empty schema."""
        schema = f"test_{next(self._numbers)}"
        url = f"postgresql://onward:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        self.query(url, f"CREATE SCHEMA {schema}")
        return f"{url}?sslmode=disable&options=-csearch_path%3D{schema}"

    @staticmethod
    def query(url, statement):
        import psycopg

        with psycopg.connect(url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.description and cursor.fetchall()

    def _run(self, program, *arguments):
        command = [self._programs / program, "--pgdata=data", *arguments]
        done = subprocess.run(command, cwd=self.folder, user=self._user, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
