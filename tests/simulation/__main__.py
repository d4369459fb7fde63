"""Run many histories: `python -m tests.simulation 0-9999`. Each failure is printed with its seed."""

import argparse
import gc
import logging
import os
import sys
import tempfile
import time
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


def _run(name, live, seeds, *, shows_steps):
    """Return whether every history passed."""
    began, failed = time.process_time(), 0
    for seed in seeds:
        try:
            live(seed)
        except Exception as error:
            failed += 1
            print(name, seed, repr(error)[:300], flush=True)
            if shows_steps:
                print(*getattr(error, "__notes__", []), sep="\n")
    cpu_ms = 1000 * (time.process_time() - began) / len(seeds)
    print(f"{len(seeds):,} histories of {name}, {failed} failed, {cpu_ms:.0f} ms of CPU each")
    return not failed


def _run_crowds(seeds, *, shows_steps):
    from tests.simulation.crowd import history  # The frameworks take seconds to import.

    gc.freeze()
    tally = Tally()
    has_passed = _run("crowds", partial(history.simulate, tally=tally), seeds, shows_steps=shows_steps)
    print(f"\n{tally.table()}")
    return has_passed and not tally.missed_targets()


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation")
    parser.add_argument("seeds", type=seeds_in, help="such as 0-99,512")
    parser.add_argument("--only", choices=["faults", "crowds"], help="a few people and a failing provider, or crowds")
    parser.add_argument("--steps", action="store_true", help="print the steps that led to each failure")
    options = parser.parse_args()
    logging.getLogger("onward").setLevel(logging.ERROR)
    gc.freeze()
    results = []
    if options.only != "crowds":
        results.append(_run("faults", simulate, options.seeds, shows_steps=options.steps))
    if options.only != "faults":
        results.append(_run_crowds(options.seeds, shows_steps=options.steps))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
