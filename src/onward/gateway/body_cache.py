"""Parsing request bodies, whose history is mostly what the same client sent a turn ago."""

import asyncio
import json
import re
import secrets
from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from onward.core.errors import InputError
from onward.core.jsontext import Json, from_bytes, to_bytes
from onward.core.limits import MAX_MESSAGES, MAX_VALUES, has_more_values, parse_body, values_at_most

REMEMBERED_BYTES = 256 * 2**20
QUIET_BYTES = 32 * 2**20
"""Beyond this, only what has been sent lately is remembered."""
QUIET_SECONDS = 120

_BLOCK_BYTES = 32 * 1024
_KEY_BYTES = 512
_WINDOW_BYTES = 2_048
_BLOCKS_AT_ONCE = 256
_PARSED_BLOCK_COST = 32
_VALUE_BYTES = 8
_AFTER_MESSAGE = re.compile(rb"[ \t\r\n]*(?:,[ \t\r\n]*|(\]))")
_skim = json.JSONDecoder().raw_decode

_Key = tuple[bytes, bytes]


class _Block(NamedTuple):
    """Consecutive messages, as they were sent and as they were parsed, and where in `text` each one ends."""

    text: bytes
    messages: list[Json]
    ends: list[int]
    values: int

    @property
    def weight_bytes(self) -> int:
        return max(len(self.text), _VALUE_BYTES * self.values)

    def shared(self, content: bytes, start: int) -> int:
        """Count the leading messages that `content` has from `start` on."""
        if content.startswith(self.text, start):
            return len(self.ends)
        text = memoryview(self.text)
        return bisect_left(self.ends, True, key=lambda end: not content.startswith(text[:end], start))


_NO_BLOCK = _Block(b"", [], [], 0)


class BodyCache:
    """Gives what `parse_body` would. A message seen before is the same object as then, so none may be changed."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._blocks: dict[_Key, _Block] = {}
        self._used_at: OrderedDict[_Key, float] = OrderedDict()
        self._size_bytes = 0

    async def parse(self, content: bytes, history_key: str, owner: bytes) -> Json:
        """Nothing is shared between owners, who could otherwise tell from the time taken what another has sent."""
        if len(content) > _WINDOW_BYTES and (opening := re.search(rb'"%b"\s*:\s*\[' % history_key.encode(), content)):
            with suppress(ValueError, RecursionError, InputError):
                try:
                    history, end = await self._history(content, opening.end(), owner)
                finally:
                    self._make_room()
                # Only a parser can say that this array was the history, and not one of the same name inside a tool.
                mark = secrets.token_hex(16)
                body = parse_body(content[: opening.end()] + to_bytes(mark) + content[end:])
                if body.get(history_key) == [mark]:
                    return body | {history_key: history}
        return parse_body(content)

    def clear(self) -> None:
        self._blocks.clear()
        self._used_at.clear()
        self._size_bytes = 0

    async def _history(self, content: bytes, start: int, owner: bytes) -> tuple[list[Json], int]:
        """Return the messages of an array, and where the last one ends."""
        history: list[Json] = []
        work = values = 0
        while content[start : start + 1] in (b" ", b"\t", b"\r", b"\n"):
            start += 1
        while True:
            key = _key(content, start, owner)
            known = self._blocks.get(key, _NO_BLOCK)
            block = self._block(content, start, owner, known)
            self._remember(key, block)
            history += block.messages
            if (values := values + block.values) > MAX_VALUES or len(history) > MAX_MESSAGES:
                raise ValueError("This may be over a limit.")
            end = start + len(block.text)
            if (following := _next_message(content, end)) is None:
                return history, end
            start, work = following, work + (1 if block is known else _PARSED_BLOCK_COST)
            if work >= _BLOCKS_AT_ONCE:
                work = 0
                await asyncio.sleep(0)

    def _block(self, content: bytes, start: int, owner: bytes, known: _Block) -> _Block:
        """Read messages until they fill a block, or a block begins that is known, as one does soon after an edit."""
        count = known.shared(content, start)
        messages, ends = known.messages[:count], known.ends[:count]
        while not ends or ends[-1] < _BLOCK_BYTES:
            begin = _next_message(content, start + ends[-1]) if ends else start
            if begin is None or (ends and self._begins_block(content, begin, owner)):
                break
            end = _end_of_message(content, begin)
            messages.append(from_bytes(content[begin:end]))
            ends.append(end - start)
        if count == len(ends) == len(known.ends):
            return known
        text = content[start : start + ends[-1]]
        return _Block(text, messages, ends, values_at_most(text))

    def _begins_block(self, content: bytes, start: int, owner: bytes) -> bool:
        block = self._blocks.get(_key(content, start, owner))
        return block is not None and content.startswith(block.text, start)

    def _remember(self, key: _Key, block: _Block) -> None:
        self._size_bytes += block.weight_bytes - self._blocks.get(key, _NO_BLOCK).weight_bytes
        self._blocks[key], self._used_at[key] = block, self._clock()
        self._used_at.move_to_end(key)

    def _make_room(self) -> None:
        quiet_since = self._clock() - QUIET_SECONDS
        while self._used_at:
            key, used_at = next(iter(self._used_at.items()))
            if self._size_bytes <= (QUIET_BYTES if used_at < quiet_since else REMEMBERED_BYTES):
                return
            del self._used_at[key]
            self._size_bytes -= self._blocks.pop(key).weight_bytes


def _key(content: bytes, start: int, owner: bytes) -> _Key:
    return owner, content[start : start + _KEY_BYTES]


def _next_message(content: bytes, end: int) -> int | None:
    if (found := _AFTER_MESSAGE.match(content, end)) is None:
        raise ValueError("The array is broken.")
    return None if found[1] else found.end()


def _end_of_message(content: bytes, start: int) -> int:
    if not content.startswith(b"{", start):
        raise ValueError("This is not an object.")
    size = _WINDOW_BYTES
    while True:
        window = content[start : start + size]
        if has_more_values(window, MAX_VALUES):
            raise ValueError("This may be over a limit.")
        try:
            # In Latin-1 a character is a byte, so the parser's offset holds for the body too.
            return start + _skim(window.decode("latin-1"))[1]
        except ValueError:
            if start + size >= len(content):
                raise
            size *= 8
