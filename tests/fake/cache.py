"""Prompt caches. Each lookup gives the tokens read and the tokens written. Only `clear` expires entries."""

import json
from itertools import accumulate, takewhile

from .apis import MESSAGES, setting
from .models import claude, gpt
from .prompt import THINKING_TYPES, total_tokens
from .tokens import text_tokens

LOOKBACK_BLOCKS = 20
OPENAI_SMALLEST_PREFIX = 1024
OPENAI_STEP = 128


class PromptCache:
    def __init__(self):
        self._marked_prefixes = set()
        self._prefixes = set()
        self._text_after = {}

    def clear(self):
        self._marked_prefixes.clear()
        self._prefixes.clear()
        self._text_after.clear()

    def use(self, server, api, body, blocks):
        if server == "llama.cpp":
            keys = _prefix_keys(blocks, {})
            shared = self._longest_prefix(keys, blocks)
            self.clear()  # One slot holds one prompt.
            self._remember(keys, blocks)
            return shared, 0
        if server != "hosted":
            return 0, 0
        return self._use_marks(body, blocks) if api == MESSAGES else self._use_automatic(body, blocks)

    def _use_marks(self, body, blocks):
        marks = [index for index, block in enumerate(blocks) if block.cache_marks]
        if body.get("cache_control"):
            marks += [index for index, block in enumerate(blocks) if block.part.get("type") not in THINKING_TYPES][-1:]
        model = claude(body["model"])
        sizes = list(accumulate(block.tokens for block in blocks))
        marks = [mark for mark in marks if sizes[mark] >= (model.smallest_cached_prefix if model else 1024)]
        if not marks:
            return 0, 0
        keys = _prefix_keys(blocks, _anthropic_settings(body, blocks))[1:]
        in_reach = (index for mark in marks for index in range(max(0, mark - LOOKBACK_BLOCKS + 1), mark + 1))
        read = max((sizes[index] for index in in_reach if keys[index] in self._marked_prefixes), default=0)
        self._marked_prefixes.update(keys[mark] for mark in marks)
        return read, sizes[max(marks)] - read

    def _use_automatic(self, body, blocks):
        explicit = setting(body, "prompt_cache_options", "mode") == "explicit"
        switched_off = explicit and not any(block.part.get("prompt_cache_breakpoint") for block in blocks)
        if switched_off or total_tokens(blocks) < OPENAI_SMALLEST_PREFIX:
            return 0, 0
        schema = body.get("response_format") or setting(body, "text", "format")
        scope = json.dumps([body["model"], body.get("prompt_cache_key"), schema])
        keys = _prefix_keys(blocks, dict.fromkeys(("tools", "system", "messages"), scope))
        shared = self._longest_prefix(keys, blocks)
        self._remember(keys, blocks)
        read = shared - shared % OPENAI_STEP if shared >= OPENAI_SMALLEST_PREFIX else 0
        model = gpt(body["model"])
        return read, total_tokens(blocks) - read if model and model.version >= (5, 6) else 0

    def _longest_prefix(self, keys, blocks):
        whole = sum(1 for _ in takewhile(self._prefixes.__contains__, keys[1:]))
        shared = total_tokens(blocks[:whole])
        if whole < len(blocks):
            earlier = self._text_after.get(keys[whole], "")
            same = sum(1 for _ in takewhile(bool, map(str.__eq__, earlier, blocks[whole].text)))
            shared += text_tokens(earlier[:same])
        return shared

    def _remember(self, keys, blocks):
        self._prefixes.update(keys[1:])
        self._text_after.update(zip(keys, (block.text for block in blocks), strict=False))


def _anthropic_settings(body, blocks):
    """For each section, the settings that lose its cache when they change."""
    tools = body["model"]
    system = json.dumps([tools, body.get("speed")])
    has_images = any(block.images for block in blocks)
    tool_choice = body.get("tool_choice") or {"type": "auto"}
    messages = [system, tool_choice, has_images, body.get("thinking"), setting(body, "output_config", "effort")]
    return {"tools": tools, "system": system, "messages": json.dumps(messages, sort_keys=True)}


def _prefix_keys(blocks, settings):
    """A key for every prefix, starting with the empty one."""
    keys = [hash(settings.get("tools"))]
    for block in blocks:
        keys.append(hash((keys[-1], settings.get(block.section), block.identity)))
    return keys
