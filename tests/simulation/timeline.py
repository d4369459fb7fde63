"""Simulated time: an hour's wait takes none, and events come in the same order on every run."""

import asyncio
import inspect
import random
import secrets
import sys
import time
from contextlib import ExitStack, contextmanager
from functools import cache
from types import SimpleNamespace
from unittest.mock import patch

from onward import threads
from onward.offline.replay.clock import SimulatedLoop

_EPOCH = 1_800_000_000.0


def _later(work):
    """A step takes a turn of the loop, as it does on a thread, so that other work can come between two steps."""
    try:
        asyncio.get_running_loop().call_soon(work)
    except RuntimeError:
        work()


def now():
    return _EPOCH + asyncio.get_running_loop().time()


def run(coroutine):
    with _runner() as runner:
        return runner.run(coroutine)


@contextmanager
def _runner():
    token = threads.simulated_worker.set(_later)
    try:
        with asyncio.Runner(loop_factory=SimulatedLoop) as runner:
            yield runner
    finally:
        threads.simulated_worker.reset(token)


@contextmanager
def everywhere(seed):
    """Yield a loop that is also Onward's own, for the doors that block or take no clock.

    The loop runs only while a call waits on it. Onward's clock is the loop's, and its random keys follow the seed.
    """
    with ExitStack() as patches, _runner() as runner:
        loop, pick = runner.get_loop(), random.Random(seed)

        def clock():
            return _EPOCH + loop.time()

        tokens = {"token_bytes": pick.randbytes, "token_hex": lambda size: pick.randbytes(size).hex()}
        stand_ins = {
            time: SimpleNamespace(**vars(time) | {"time": clock, "monotonic": loop.time}),
            secrets: SimpleNamespace(**vars(secrets) | tokens),
        }
        users, constructors = _outside_influences(len(sys.modules))
        for user, used in users:
            patches.enter_context(patch.object(user, used.__name__, stand_ins[used]))
        for constructor in constructors:
            patches.enter_context(patch.dict(constructor.__kwdefaults__, clock=clock))
        blocking = dict.fromkeys(("run", "run_here"), loop.run_until_complete)
        patches.enter_context(patch.multiple(threads, _loop=lambda process_id: loop, **blocking))
        yield loop, clock


@cache
def _outside_influences(loaded_count):
    """Find Onward's modules that use `time` or `secrets`, and its constructors that default to the real clock."""
    modules = [module for name, module in sys.modules.items() if name.startswith("onward.")]
    users = [(module, used) for module in modules for used in (time, secrets) if used.__name__ in vars(module)]
    classes = {each for module in modules for each in vars(module).values() if inspect.isclass(each)}
    constructors = {each.__init__ for each in classes if inspect.isfunction(each.__init__)}
    return users, [each for each in constructors if (each.__kwdefaults__ or {}).get("clock") is time.time]
