"""Compact transcripts with the real command, and check each result with a real tokenizer and the strict fake's rules.

Usage: python -m benchmarks.transcripts [--budget TOKENS] FILE...      (needs the `dev` extra)
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time

from tests.fake import Rejected, count_tokens, validate

FORMATS = {"anthropic": "anthropic-messages", "openai": "openai-completions", "responses": "openai-responses"}


def check(api, body):
    """Return the body's tokens and what a provider would object to once the user's next message is added."""
    history = "input" if "input" in body else "messages"
    request = body | {"model": "local"} | ({"max_tokens": 100} if api == "anthropic-messages" else {})
    try:
        validate(api, request | {history: [*body[history], {"role": "user", "content": "Go on."}]})
    except Rejected as rejection:
        return count_tokens(api, request), rejection.message
    return count_tokens(api, request), ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+")
    parser.add_argument("--budget", type=int, default=30_000)
    arguments = parser.parse_args()
    failed = False
    for path in arguments.files:
        for name, api in FORMATS.items():
            command = [sys.executable, "-m", "onward", "compact", path, "--budget", str(arguments.budget), "--to", name]
            with tempfile.TemporaryDirectory() as home:
                started = time.perf_counter()
                result = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"ONWARD_HOME": home})
                seconds = time.perf_counter() - started
            tokens, problem = check(api, json.loads(result.stdout)) if result.stdout else (0, result.stderr.strip())
            problem = problem or ("over budget" if tokens > arguments.budget else "")
            failed |= bool(problem)
            kept = re.search(r"([\d,]+) of the user's ([\d,]+)", result.stderr)
            verbatim = f"{kept[1]}/{kept[2]}" if kept else "all"
            figures = f"{tokens:>7,} tokens {verbatim:>7} verbatim {seconds:5.2f} s"
            print(f"{path[-34:]:>34} {name:<10}{figures}  {problem or 'ok'}")
    sys.exit(failed)


if __name__ == "__main__":
    main()
