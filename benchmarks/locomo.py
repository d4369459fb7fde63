"""Replay LoCoMo's conversations through the gateway, and count the questions whose evidence reaches the model.

Usage: python -m benchmarks.locomo FILE [--names] [--early TURNS] [--first N]      (needs the `dev` extra)

The first speaker is the user and the other is the model, with 8,000 tokens for input. Summaries are filler of the
longest size allowed, so they hold no evidence. Each question of categories 1 to 4 is then the next message, on a branch
of its own. It counts if every turn of its evidence is in the request, whole. Recall was tuned on the first two
conversations. `--early` stops that many exchanges short, to ask at another point between two cuts.
"""

import argparse
import json
import os
import re
import tempfile
from collections import Counter
from datetime import datetime
from itertools import count, groupby
from pathlib import Path

from onward.config import load_config
from onward.core.tokens import estimate_tokens
from tests.fake import FakeProvider
from tests.gateway.conftest import ServedGateway
from tests.support import CHAT, MODELS, Clock, Talk, is_summary, prose, settings

INPUT_TOKENS, OUTPUT_TOKENS = 8_000, 300
TUNED_ON = 2
RECALL = re.compile(r"<onward-recall.*</onward-recall>", re.DOTALL)


def turns(conversation):
    for number in count(1):
        if (session := conversation.get(f"session_{number}")) is None:
            return
        at = datetime.strptime(conversation[f"session_{number}_date_time"], "%I:%M %p on %d %B, %Y").timestamp()
        for turn in session:
            photo = f" [photo: {turn['blip_caption']}]" if turn.get("blip_caption") else ""
            yield turn | {"at": at, "text": turn["text"].strip() + photo}


def exchanges(conversation, early):
    """Pair what the first speaker says with what the other answers."""
    runs = [list(run) for _, run in groupby(turns(conversation), lambda turn: turn["speaker"])]
    pairs = list(zip(runs[::2], [*runs[1::2], []], strict=False))
    return pairs[: len(pairs) - early]


def questions(sample, pairs):
    texts = {turn["dia_id"]: turn["text"] for pair in pairs for run in pair for turn in run}
    for each in sample["qa"]:
        cited = re.findall(r"D\d+:\d+", " ".join(each["evidence"]))
        if each["category"] <= 4 and cited and all(name in texts for name in cited):
            yield each["question"], [texts[name] for name in cited]


def flat(text):
    return " ".join(text.split())


class Replay:
    def __init__(self, provider, gateway):
        self.provider, self.gateway = provider, gateway
        self.history, self.reply, self.counts = [], "", Counter()
        provider.respond = self.respond
        gateway.sessions.pool.clock = self.clock = Clock()  # So that passages carry the conversation's own dates.

    def respond(self, call):
        if not is_summary(call):
            return self.reply
        words = re.search(r"([\d,]+) words", call.last_text)[1]
        return f"<summary>{prose(int(words.replace(',', '')))}</summary>"

    def send(self, text, reply):
        """Return the request that reached the model, and the tokens of its newest recall."""
        self.reply = reply
        self.provider.calls.clear()
        messages = [*self.history, {"role": "user", "content": text}]
        body = {"model": MODELS[CHAT], "messages": messages, "max_completion_tokens": OUTPUT_TOKENS}
        url = f"{self.gateway.url}/v1/chat/completions"
        Talk.http.post(url, json=body, headers={"x-session-key": "locomo"}).raise_for_status()
        self.gateway.wait()
        call = next(call for call in self.provider.calls if not is_summary(call) and call.status == 200)
        recalled = RECALL.search(call.last_text)
        return call, estimate_tokens(recalled[0]) if recalled else 0

    def converse(self, pairs, names):
        covers = ""
        for pair in pairs:
            said, reply = ("\n".join(f"{turn['speaker']}: " * names + turn["text"] for turn in run) for run in pair)
            self.clock.now = pair[0][0]["at"]
            call, recalled = self.send(said, reply or "Okay.")
            self.history += [{"role": "user", "content": said}, {"role": "assistant", "content": self.reply}]
            before, covers = covers, "".join(re.findall(r'covers="[^"]*"', call.text))
            self.counts.update(turns=1, chatter=recalled, recalls=recalled > 0, cuts=covers != before)

    def ask(self, question, evidence):
        call, recalled = self.send(question, "Let me think.")
        request = flat(call.text)
        found = all(flat(text) in request for text in evidence)
        self.counts.update(questions=1, found=found, request=call.input_tokens, recalled=recalled)


def measure(sample, arguments, enabled):
    window = INPUT_TOKENS + OUTPUT_TOKENS
    with tempfile.TemporaryDirectory() as home, FakeProvider(window) as provider:
        os.environ["ONWARD_HOME"] = home
        config = settings(provider, CHAT, [{"id": MODELS[CHAT], "contextWindow": window}], recall={"enabled": enabled})
        del config["models"]["providers"]["fake"]["apiKey"]  # The client's own key is passed on.
        gateway = ServedGateway(load_config(config), None, {"port": 0, "grace_seconds": 0.1})
        try:
            replay, pairs = Replay(provider, gateway), exchanges(sample["conversation"], arguments.early)
            replay.converse(pairs, arguments.names)
            for question, evidence in questions(sample, pairs):
                replay.ask(question, evidence)
        finally:
            gateway.stop()
    return replay.counts


def report(name, counts):
    asked, turns = counts["questions"], counts["turns"]
    print(
        f"{name:<24}{asked:>9}{counts['found'] / asked:>10.1%}{counts['request'] / asked:>9,.0f}"
        f"{counts['recalled'] / asked:>8,.0f}   |{counts['recalls'] / turns:>12.0%}{counts['chatter'] / turns:>13.0f}"
        f"{counts['cuts']:>6}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--names", action="store_true", help="start each turn with its speaker's name")
    parser.add_argument("--early", type=int, default=0)
    parser.add_argument("--first", type=int, help="replay only this many conversations")
    arguments = parser.parse_args()
    samples = json.loads(arguments.file.read_text(encoding="utf-8"))[: arguments.first]
    print(f"{'':<24}questions  evidence  request  recall   | turns with it  tokens/turn  cuts")
    for enabled in (True, False):
        results = [measure(sample, arguments, enabled) for sample in samples]
        for name, part in (("tuned on", results[:TUNED_ON]), ("held out", results[TUNED_ON:]), ("all", results)):
            if part:
                report(f"{'recall' if enabled else 'no recall'}, {name}", sum(part, Counter()))


if __name__ == "__main__":
    main()
