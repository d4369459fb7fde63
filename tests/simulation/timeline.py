"""Simulated time: an hour's wait takes none, and events come in the same order on every run."""

import asyncio
import inspect
import random
import secrets
import selectors
import sys
import time
from contextlib import ExitStack, contextmanager
from functools import cache
from types import SimpleNamespace
from unittest.mock import patch

from onward import threads

_EPOCH = 1_800_000_000.0


class _Skipping(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "Every task is waiting for another."
        self.now += timeout
        return []


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._skipping = _Skipping()
        super().__init__(self._skipping)
        self._clock_resolution = 1e-6

    def time(self):
        return self._skipping.now

    def _write_to_self(self):
        """There is no other thread to be woken by."""

    def run_in_executor(self, executor, function, *arguments):
        async def inline():
            return function(*arguments)

        return self.create_task(inline())


def _inline_thread(target, args, daemon):
    return SimpleNamespace(start=lambda: target(*args))


def now():
    return _EPOCH + asyncio.get_running_loop().time()


def run(coroutine):
    with _runner() as runner:
        return runner.run(coroutine)


@contextmanager
def _runner():
    inline = SimpleNamespace(Thread=_inline_thread)
    with patch.object(threads, "threading", inline), asyncio.Runner(loop_factory=_Loop) as runner:
        yield runner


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
        patches.enter_context(patch.multiple(threads, _loop=lambda process_id: loop, run=loop.run_until_complete))
        yield loop, clock


@cache
def _outside_influences(loaded_count):
    """Find Onward's modules that use `time` or `secrets`, and its constructors that default to the real clock."""
    modules = [module for name, module in sys.modules.items() if name.startswith("onward.")]
    users = [(module, used) for module in modules for used in (time, secrets) if used.__name__ in vars(module)]
    classes = {each for module in modules for each in vars(module).values() if inspect.isclass(each)}
    constructors = {each.__init__ for each in classes if inspect.isfunction(each.__init__)}
    return users, [each for each in constructors if (each.__kwdefaults__ or {}).get("clock") is time.time]
