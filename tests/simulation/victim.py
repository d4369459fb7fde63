"""A real gateway process that is there to be killed, by the test or by itself at a chosen point of its work."""

import itertools
import multiprocessing
import os
import signal
import sqlite3
import time

from onward.cli.gateway import gateway
from onward.gateway.runtime import read_runtime
from onward.store import sqlite

# A fork of a process that has done the imports starts ten times as fast.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["pytest", "onward.gateway.server", "onward.cli.gateway", "filelock"])


class Victim:
    """It dies at the `count`-th `point`: a "write" or "commit" in the database, or either side of a note's "sync"."""

    def __init__(self, home, upstream, point=None, count=0):
        earlier = read_runtime()
        self.process = _PROCESSES.Process(target=_serve, args=(str(home), upstream, point, count), daemon=True)
        self.process.start()
        while (runtime := read_runtime()) in (None, earlier):
            assert self.process.is_alive(), "The gateway did not start."
            time.sleep(0.005)
        self.url = runtime.url

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.join()


def _serve(home, upstream, fatal_point, count):
    os.environ["ONWARD_HOME"] = home
    passed, connect, fsync = itertools.count(1), sqlite3.connect, os.fsync

    def reach(point):
        is_serving = point == fatal_point and read_runtime() not in (None, earlier)
        if is_serving and next(passed) == count:
            os.kill(os.getpid(), signal.SIGKILL)

    def traced(*arguments, **options):
        points = {"COMMIT": "commit", "INSERT": "write", "UPDATE": "write"}
        connection = connect(*arguments, **options)
        connection.set_trace_callback(lambda statement: reach(points.get(statement.lstrip()[:6], "read")))
        return connection

    def synced(file):
        reach("sync")
        fsync(file)
        reach("sync")

    earlier = read_runtime()
    sqlite3.connect, os.fsync, sqlite.PATIENCE_SECONDS = traced, synced, 0.5
    gateway(port=0, upstream=upstream)
