"""Run many histories: `python -m tests.simulation 0-9999`. Each failure is printed with its seed."""

import argparse
import gc
import logging
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from unittest.mock import patch

from tests.simulation import timeline
from tests.simulation.crowd.continuity import Tally
from tests.simulation.world import World


def seeds_in(text):
    """Read a list such as `0-99,512`."""
    spans = (each.split("-") for each in text.split(","))
    return [seed for span in spans for seed in range(int(span[0]), int(span[-1]) + 1)]


def simulate(seed):
    """Live through one history. Whatever it raises has the steps that led there as a note."""

    async def live():
        world = World(seed)
        try:
            await world.live()
        except Exception as error:
            error.add_note("\n".join([f"Seed {seed}:", *filter(None, world.trace)]))
            raise

    with tempfile.TemporaryDirectory() as home, patch.dict(os.environ, ONWARD_HOME=home):
        timeline.run(live())


def _run_share(name, seeds, *, shows_steps):
    """Run in a process of its own. Return the failures, the seconds of CPU and the tally."""
    tally, live = Tally(), simulate
    if name == "crowds":
        from tests.simulation.crowd import history  # The frameworks take seconds to import.

        live = partial(history.simulate, tally=tally)
    logging.getLogger("onward").setLevel(logging.ERROR)
    gc.freeze()
    began, failed = time.process_time(), 0
    for seed in seeds:
        try:
            live(seed)
        except Exception as error:
            failed += 1
            print(name, seed, repr(error)[:300], flush=True)
            if shows_steps:
                print(*getattr(error, "__notes__", []), sep="\n", flush=True)
    return failed, time.process_time() - began, tally


def _run(name, options):
    """Return whether every history passed and every target was met."""
    seeds, jobs = options.seeds, options.jobs
    shares = [seeds[first::jobs] for first in range(jobs)]
    with ProcessPoolExecutor(jobs) as pool:
        run_share = partial(_run_share, name, shows_steps=options.steps)
        failures, seconds, tallies = zip(*pool.map(run_share, shares), strict=True)
    cpu_ms = 1000 * sum(seconds) / len(seeds)
    print(f"{len(seeds):,} histories of {name}, {sum(failures)} failed, {cpu_ms:.0f} ms of CPU each")
    total = Tally()
    for tally in tallies:
        total.add(tally)
    if name == "crowds":
        print(f"\n{total.table()}")
    return not any(failures) and not total.missed_targets()


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation")
    parser.add_argument("seeds", type=seeds_in, help="such as 0-99,512")
    parser.add_argument("--only", choices=["faults", "crowds"], help="a few people and a failing provider, or crowds")
    parser.add_argument("--steps", action="store_true", help="print the steps that led to each failure")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="how many processes share the seeds")
    options = parser.parse_args()
    results = [_run(name, options) for name in ("faults", "crowds") if options.only in (None, name)]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
