"""Exact facts that later tool calls need: files, identifiers and running jobs."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import filterfalse
from typing import NamedTuple

from onward.core.frames import handle
from onward.core.jsontext import Json
from onward.core.ledger.secrets import Secrets
from onward.core.message import Message, Part

_PATH_KEYS = ("path", "file_path", "filePath", "file", "filename", "notebook_path", "target_file")
_CHANGES = re.compile(r"write|edit|patch|creat|replace|insert|append|delet|remov|renam|move|save", re.IGNORECASE)
_SEARCHES = re.compile(r"grep|glob|search|find|list|^ls$", re.IGNORECASE)
_PATCHED_FILE = re.compile(r"\*\*\* (?:Add|Update|Delete) File: ([^\n\\\"]{1,300})")

_WORD = re.compile(r"[A-Za-z0-9_~./#@][A-Za-z0-9_~./#@:%?&=+-]{3,}")
_IDENTIFIER = re.compile(
    r"[a-z]+://.+"  # URL
    r"|[\w.+-]+@[\w-]+\.[\w.-]+"  # e-mail address
    r"|[~.]{0,2}/[\w.@-]+/[\w./@-]+|[\w.@-]+/[\w./@-]*\.[A-Za-z]\w{0,5}"  # path
    r"|[\w.-]*[A-Za-z.][\w-]*:\d{4,5}|\d{1,3}(?:\.\d{1,3}){3}|v?\d+\.\d+\.\d+[\w.-]*"  # host, address, version
    r"|[A-Z]{2,10}-\d+|#\d{3,}|[A-Z][A-Z0-9]+(?:_[A-Z0-9]+)+"  # ticket, environment variable
    r"|(?=[\w-]*\d)(?=[\w-]*[A-Za-z])(?!m\d+-m\d+$|\d{4}-\d\d-|\d+[a-z]{1,5}$)[\w-]{6,64}"  # hash, UUID, code
)
_LONGEST_IDENTIFIER = 200
_PER_RESULT = 12
_SCANNED_CHARACTERS = 20_000
_PENDING_CALLS = 64

_STARTS_JOB = re.compile(r'"(?:run_in_background|background|is_background|detach)"\s*:\s*true')
_SPAWNS = re.compile(r"spawn", re.IGNORECASE)
_JOB_ID = re.compile(r"(?:id|job|pid|session(?:_?key)?)\b\W{1,4}((?=[\w:-]*[\d:_-])\w[\w:-]{0,80})", re.IGNORECASE)
_ENDED = re.compile(r"\b(?:completed|finished|exited|killed|terminated|cancell?ed|stopped|failed|done)\b", re.I)


def arguments(call: Part) -> Json:
    with suppress(ValueError, RecursionError):
        if isinstance(parsed := json.loads(call.text), dict):
            return parsed
    return {}


class Touch(NamedTuple):
    """A call that names files or, with no `paths`, a result that says its call failed."""

    call_id: str
    paths: tuple[str, ...] = ()
    writes: bool = False


class Mention(NamedTuple):
    """The exact values in one part of a message."""

    words: tuple[str, ...]
    is_result: bool


def files(messages: Sequence[Message]) -> tuple[list[str], list[str]]:
    return touched_files(touches(messages))


def touches(messages: Sequence[Message]) -> Iterator[Touch]:
    """Yield the latest first."""
    for message in reversed(messages):
        for part in reversed(message.parts):
            if part.kind == "result" and part.is_error:
                yield Touch(part.call_id)
            elif part.kind == "call" and not _SEARCHES.search(part.tool):
                given = arguments(part)
                paths = [path for key in _PATH_KEYS if isinstance(path := given.get(key), str) and _is_path(path)]
                if paths := paths + _PATCHED_FILE.findall(part.text):
                    writes = bool(_CHANGES.search(part.tool)) and given.get("command") != "view"
                    yield Touch(part.call_id, tuple(paths), writes)


def touched_files(latest_first: Iterable[Touch]) -> tuple[list[str], list[str]]:
    """Return the paths changed and those only read, latest first."""
    changed: dict[str, None] = {}
    read: dict[str, None] = {}
    failed: set[str] = set()
    for call_id, paths, writes in latest_first:
        if not paths:
            failed.add(call_id)
        elif call_id not in failed:
            (changed if writes else read).update(dict.fromkeys(paths))
    return list(changed), [path for path in read if path not in changed]


def _is_path(text: str) -> bool:
    return 0 < len(text) <= 300 and text.isprintable()


def identifiers(messages: Sequence[Message], secrets: Secrets) -> Iterator[str]:
    return distinct(mentions(messages, secrets))


def mentions(messages: Sequence[Message], secrets: Secrets) -> Iterator[Mention]:
    """Yield the latest first."""
    for message in reversed(messages):
        for part in reversed(message.parts):
            if part.kind not in ("text", "call", "result"):
                continue
            text = secrets.redacted(_start_of(part.text, _SCANNED_CHARACTERS))
            words = _WORD.findall(text.replace("\\n", " ").replace("\\t", " ") if part.kind == "call" else text)
            bare = dict.fromkeys(word.rstrip(".:?&=-/") for word in filterfalse(str.isalpha, words))
            if found := tuple(filter(_is_identifier, bare)):
                yield Mention(found, part.kind == "result")


def _is_identifier(word: str) -> bool:
    return not word.isalpha() and len(word) <= _LONGEST_IDENTIFIER and _IDENTIFIER.fullmatch(word) is not None


def distinct(latest_first: Iterable[Mention]) -> Iterator[str]:
    """Yield exact values, latest first, each once. A long listing gives only its first few."""
    seen: set[str] = set()
    for words, is_result in latest_first:
        fresh = [word for word in words if word not in seen][: _PER_RESULT if is_result else None]
        seen.update(fresh)
        yield from fresh


class Jobs(NamedTuple):
    """Background jobs at one point of a conversation: calls that start one, those running, and later calls."""

    started: dict[str, str]
    running: dict[str, str]
    asked: dict[str, str]

    def after(self, messages: Iterable[Message], start: int) -> "Jobs":
        started, running = dict(self.started), dict(self.running)
        asked = dict(list(self.asked.items())[-_PENDING_CALLS:])
        for position, message in enumerate(messages, start):
            for part in message.parts:
                if part.is_running:
                    what = _brief(f"{part.tool} {part.text}")
                    running.setdefault(part.call_id, f"{part.call_id}: [{handle(position)}] {what}")
                elif part.kind == "result" and part.call_id in running:
                    del running[part.call_id]
                elif part.kind == "call" and (_STARTS_JOB.search(part.text) or _SPAWNS.search(part.tool)):
                    started[part.call_id] = f"[{handle(position)}] {part.tool} {_brief(part.text)}"
                elif part.kind == "call" and running:
                    asked[part.call_id] = part.text
                elif part.kind == "result" and (call := started.pop(part.call_id, None)):
                    if not part.is_error and (job := _JOB_ID.search(part.text[:1000])):
                        running[job.group(1)] = f"{job.group(1)}: {call}"
                elif running and message.role == "user" and _ENDED.search(part.text[:500]):
                    about = asked.get(part.call_id, "") + part.text[:500]
                    if not re.search(r"\brunning\b", part.text[:200]):
                        running = {job: line for job, line in running.items() if job not in about}
        return Jobs(started, running, asked)

    def open(self) -> list[str]:
        """Describe those that were started and not seen to end, latest first."""
        return list(self.running.values())[::-1]


def _brief(text: str) -> str:
    return " ".join(_start_of(text, 160).split())


def _start_of(text: str, characters: int) -> str:
    """Stop between words, since part of a credential would not be known for one."""
    if len(text) <= characters:
        return text
    return text[: max(0, *(text.rfind(gap, 0, characters + 1) for gap in ' \n"'))]
