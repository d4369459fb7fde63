"""Compare the whole bill, the waits and the retention with other compactors', on real transcripts.

Usage: python -m benchmarks.bills [--budget TOKENS] FILE...      (needs the `bench` extra)

Each file is played at Opus 4.6's prices through the real code of Onward and of each peer, at their defaults and with
the same budget for input, first with the recorded times and then with a cache that never expires. One scorer and one
simulated cache bill them all. benchmarks/peers.py lists what its adapters had to decide.
"""

import argparse
import asyncio
import json
import logging
from itertools import pairwise
from pathlib import Path

from msgspec.structs import replace

from benchmarks.peers import PEERS, WINDOW, play_peer
from onward.cli.output import table
from onward.config import AgentSettings, Config
from onward.core.budget import DEFAULT_RESERVE_TOKENS
from onward.core.errors import InputError
from onward.models.resolver import Resolver
from onward.offline.replay.comparison import DEFAULT_MODEL, play, uncompacted, with_compaction
from onward.offline.replay.scenario import Scenario
from onward.transcripts import read_transcript

LONG_SESSION_CALLS = 100
LEAST_RATIO, AIM_RATIO, LEAST_KEPT, MOST_MISSING = 2.2, 3, 0.98, 0.02
HEADINGS = "Bill|Conversation|Housekeeping|Ratio|Peak|Cuts|Summaries|Waits|User kept|Paths missing|Ids missing"
LEGEND = """\
Costs are simulated, and the agent's actions are held fixed: a real one might read again what it had lost.
Summaries are filler, so the retention of a compactor that summarises is a floor.
Ratio: the bill with no compaction over this one. Cuts: requests smaller than the one before, pruning included.
User kept: word for word in the last request. Missing: reused by a tool call, but not in the request that led to it."""


def read_scenario(path):
    transcript = read_transcript(path)
    if transcript.wire.api != "anthropic-messages":
        raise InputError("The peers' adapters take Anthropic's format, as in pi and Claude Code logs.")
    return Scenario.of(transcript, Resolver(Config(), AgentSettings()).find(DEFAULT_MODEL))


def without_expiry(scenario):
    """Keep the times, and name a lifetime that Onward and the cache both read. A write's price stays the same."""
    lasting = json.dumps(scenario.envelope).replace('{"type": "ephemeral"}', '{"type": "ephemeral", "ttl": "99999h"}')
    return replace(scenario, envelope=json.loads(lasting))


def play_all(scenario, budget):
    # contextTokens includes room for the reply, and the peers' triggers do not.
    window = budget and budget + min(budget // 3, DEFAULT_RESERVE_TOKENS)
    results = [
        play(f"Onward {strategy}", scenario, Config(), "main", with_compaction(window, strategy=strategy))
        for strategy in ("window", "economy")
    ]
    return results + [asyncio.run(play_peer(name, scenario, budget)) for name in PEERS]


def full_window(scenario, uncut):
    """Return the bill for using all of a window: nothing is pruned, and nothing is cut until it is full."""
    if peak(uncut) <= WINDOW:
        return uncut.total_usd
    settings = AgentSettings.model_validate({"contextTokens": WINDOW, "contextPruning": {"mode": "off"}})
    return play("full window", scenario, Config(), "main", settings).total_usd


def peak(result):
    return max((point.context_tokens for point in result.series), default=0)


def row(result, uncut, indent="  "):
    if any("stopped early" in warning for warning in result.warnings):
        return (f"{indent}{result.name}", "stopped early", *[""] * HEADINGS.count("|"))
    counts = (result.user_messages_kept, result.paths_missing, result.identifiers_missing)
    return (
        f"{indent}{result.name}",
        *(f"${usd:.2f}" for usd in (result.total_usd, result.conversation_usd, result.housekeeping_usd)),
        f"{uncut.total_usd / result.total_usd:.2f}x",
        f"{peak(result) / 1000:.0f}k",
        str(sum(after.context_tokens < before.context_tokens for before, after in pairwise(result.series))),
        str(result.cuts),
        f"{result.waits} ({result.waiting_seconds:.0f} s)",
        *(f"{each.count}/{each.of}" for each in counts),
    )


def verdict(economy, full_usd):
    def met(is_met):
        return "met" if is_met and not economy.warnings else "MISSED"

    ratio, kept, paths = full_usd / economy.total_usd, economy.user_messages_kept, economy.paths_missing
    kept, missing = kept.count / kept.of if kept.of else 1, paths.count / max(paths.of, 1)
    return (
        f"Economy is {ratio:.2f}x below a full window (target {LEAST_RATIO}x {met(ratio >= LEAST_RATIO)}, "
        f"aim {AIM_RATIO}x {met(ratio >= AIM_RATIO)}), keeps {kept:.0%} of user messages "
        f"({LEAST_KEPT:.0%} {met(kept >= LEAST_KEPT)}) and misses {missing:.1%} of reused paths "
        f"({MOST_MISSING:.0%} {met(missing <= MOST_MISSING)})."
    )


def report(title, scenario, budget):
    uncut, _ = uncompacted(scenario)
    defaults, equal = play_all(scenario, None), play_all(scenario, budget)
    rows = [("", *HEADINGS.split("|")), row(uncut, uncut, "")]
    for heading, results in (("At defaults", defaults), (f"At {budget:,} tokens", equal)):
        rows += [(heading, *[""] * (len(rows[0]) - 1)), *(row(each, uncut) for each in results)]
    print(f"\n{title}\n{table(rows, '<' + '>' * (len(rows[0]) - 1))}")
    if len(scenario.steps) >= LONG_SESSION_CALLS:
        print(verdict(defaults[1], full_window(scenario, uncut)), flush=True)
    else:
        print(f"The targets are for sessions of {LONG_SESSION_CALLS} calls or more.", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("--budget", type=int, default=45_000, metavar="TOKENS", help="the equal budget for input")
    options = parser.parse_args()
    if options.budget <= 0:
        parser.error("--budget must be positive")
    logging.disable(logging.WARNING)
    print(LEGEND)
    for path in options.files:
        try:
            scenario = read_scenario(path)
        except InputError as error:
            parser.exit(1, f"{path.name}: {error}\n")
        title = f"{path.name}: {len(scenario.steps)} calls, {scenario.assumed_tokens:,} tokens of instructions assumed"
        report(f"{title}, recorded times", scenario, options.budget)
        report(f"{title}, no cache expiry", without_expiry(scenario), options.budget)


if __name__ == "__main__":
    main()
