"""A tool-using history of any length, in OpenAI's Chat format: about 90 tokens a message."""

import json
import random

WORDS = "each compactor gets the same history and one new exchange a turn while no model is called".split()  # noqa: SIM905


def text(words):
    return " ".join(random.choices(WORDS, k=words))


def history(size):
    messages = []
    for turn in range(size // 4):
        function = {"name": "read", "arguments": json.dumps({"path": f"src/module_{turn}.py"})}
        messages += [
            {"role": "user", "content": text(25)},
            {"role": "assistant", "tool_calls": [{"id": f"call_{turn}", "type": "function", "function": function}]},
            {"role": "tool", "tool_call_id": f"call_{turn}", "content": text(200)},
            {"role": "assistant", "content": text(60)},
        ]
    return messages
