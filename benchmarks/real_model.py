"""Hold a conversation of three windows with a real model through `onward.wrap`, then ask about its first turns.

Usage: python benchmarks/real_model.py BASE_URL MODEL [--windows 3]
The server must speak OpenAI Chat and report its window, as llama.cpp does.
"""

import argparse
import itertools
import logging
import time

import openai

import onward

SYSTEM = "You help plan a community garden. Reply in one short sentence. /no_think"
OPENING = [
    "Our plot application is GRD-7741 and the gate code is 5902. Never schedule any work on Sundays.",
    "The planting plan is in docs/beds/north-v3.csv. Our budget is 1,850 euros. Please suggest a name for the garden.",
    "We thought about keeping bees, but that is cancelled because a neighbour is allergic. We will dig a pond instead.",
]
QUESTIONS = [
    ("What is our plot application number?", "grd-7741"),
    ("What is the gate code?", "5902"),
    ("On which day must no work be scheduled?", "sunday"),
    ("Which file holds the planting plan?", "docs/beds/north-v3.csv"),
    ("What is our budget?", "850"),
    ("Why are we not keeping bees?", "allerg"),
    ("What will we do instead of bees?", "pond"),
]
CROPS = ["leeks", "beans", "kale", "garlic", "squash", "radishes", "peas", "onions", "chard", "carrots", "fennel"]
WEATHER = ["dry and windy", "grey with some drizzle", "warm by noon", "cold in the morning", "bright but cool"]
TROUBLES = ["slugs", "a leaking hose", "pigeons", "a loose fence post", "bindweed", "aphids", "a blocked gutter"]


def diary():
    for day in itertools.count(1):
        crop, other = CROPS[day % len(CROPS)], CROPS[(day + 4) % len(CROPS)]
        yield (
            f"Notes from visit {day}. It was {WEATHER[day % len(WEATHER)]}, and {2 + day % 5} volunteers came. We "
            f"weeded the bed of {crop}, turned the compost and carried water from the far tap, which took most of an "
            f"hour. The {other} are coming along, though the row nearest the path looks thin and may need sowing "
            f"again. The main trouble this time was {TROUBLES[day % len(TROUBLES)]}, and we did what we could before "
            "the light went. Afterwards we swept the shed, cleaned the spades, wrote up the rota and had tea. A few "
            "people stopped at the fence to ask what we were growing and whether they could join. What should we do "
            "first on the next visit?"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("base_url")
    parser.add_argument("model")
    parser.add_argument("--windows", type=float, default=3)
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("onward").setLevel(logging.INFO)
    plain = openai.OpenAI(base_url=arguments.base_url, api_key="local")
    config = {"agents": {"defaults": {"compaction": {"timeoutSeconds": 900}}}}
    messages = [{"role": "system", "content": SYSTEM}]
    with onward.wrap(plain, config=config, store=":memory:") as client:
        session = onward.session_of(client)
        shown = ""

        def ask(text):
            nonlocal shown
            messages.append({"role": "user", "content": text})
            started = time.perf_counter()
            reply = client.chat.completions.create(
                model=arguments.model, messages=messages, max_tokens=80, temperature=0
            )
            answer = reply.choices[0].message.content
            messages.append({"role": "assistant", "content": answer})
            status = session.status()
            if status.checkpoint != shown:
                shown = status.checkpoint
                print(f"--- checkpoint {status.compactions} ({status.summary_route}) {status.degraded}\n{shown}\n---")
            print(f"[{reply.usage.prompt_tokens} tokens, {time.perf_counter() - started:.0f} s] {answer}", flush=True)
            return answer

        for text in OPENING:
            ask(text)
        for text in diary():
            ask(text)
            length = sum(len(message["content"]) for message in messages) / 4.4
            if length >= arguments.windows * session.status().window_tokens:
                break
        right = sum(expected in ask(question).lower() for question, expected in QUESTIONS)
        status = session.status()
    print(f"{right} of {len(QUESTIONS)} right after about {length:,.0f} tokens and {status.compactions} checkpoints")
    print(f"Window: {status.window_tokens:,} tokens. Warnings: {status.warnings or 'none'}")


if __name__ == "__main__":
    main()
