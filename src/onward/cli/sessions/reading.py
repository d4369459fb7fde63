"""`onward sessions show` and `search`."""

import sys
from contextlib import closing
from itertools import islice
from textwrap import indent

from msgspec.structs import asdict
from pydantic.alias_generators import to_camel

from onward.cli.options import ConfigOption, JsonFlag, OwnerOption, read_limit
from onward.cli.output import errors_as_json, local_time, milliseconds, say, say_json, table
from onward.cli.sessions.listing import occupancy
from onward.cli.sessions.lookup import opened, require_agent
from onward.config import load_config
from onward.core.amounts import dollars
from onward.core.jsontext import Json
from onward.engine.reports import Status
from onward.offline import search as originals
from onward.offline.search import Original, Originals
from onward.offline.stored import on_stored
from onward.store.sessions import existing_store, find_session, list_sessions

_PREVIEW_CHARACTERS = 100
# Only the process that serves a session knows these.
_LIVE_FIELDS = ("preparing", "warnings")


def show(
    key: str,
    handle: str | None = None,
    /,
    *,
    limit: str = "10",
    agent: OwnerOption = None,
    json: JsonFlag = False,
    config: ConfigOption = None,
) -> None:
    """Show a session's state, checkpoint and latest messages, or one message whole.

    Parameters
    ----------
    key
        A session's key, or a bare name such as main.
    handle
        The message to show, such as m12.
    limit
        How many of the latest messages to show, or "all".
    """
    with errors_as_json(json), opened(key, agent, config) as (store, session):
        if handle is not None:
            original = Originals(store, session).find(handle)
            if json:
                say_json({"key": session.key, **_fields(original), "payload": original.payload})
            else:
                say(_whole(original), sys.stdout)
            return
        status = on_stored(session, load_config(config), store, lambda engine: engine.status())
        latest = Originals(store, session).latest(read_limit(limit) or status.messages)
    if json:
        fields = {to_camel(name): each for name, each in asdict(status).items() if name not in _LIVE_FIELDS}
        say_json(fields | {"latest": list(map(_fields, latest))})
        return
    sections = [table(_state(status), "<<")]
    if status.checkpoint:
        sections.append(f"Checkpoint\n{_quoted(status.checkpoint)}")
    if previews := [row for original in latest for row in _previews(original)]:
        sections.append(f"Latest messages\n{table(previews, '><<<')}")
    say("\n\n".join(sections), sys.stdout)


def search(
    query: str,
    /,
    *,
    key: str | None = None,
    agent: str | None = None,
    limit: str = "50",
    json: JsonFlag = False,
    config: ConfigOption = None,
) -> None:
    """Find text in stored messages, including those that have left the context.

    Parameters
    ----------
    query
        The text to find, in any case.
    key
        Search only this session.
    agent
        Search only this agent's sessions.
    limit
        The most hits to show, or "all".
    """
    with errors_as_json(json), closing(existing_store(config)) as store:
        require_agent(store, agent, config)
        sessions = list_sessions(store, agent) if key is None else [find_session(store, key, agent)]
        most, count, fields = read_limit(limit), 0, []
        with closing(originals.search(store, sessions, query)) as hits:
            for hit in islice(hits, most):
                count += 1
                if json:
                    fields.append(asdict(hit) | {"at": milliseconds(hit.at)})
                else:
                    say(f"{hit.key}  {hit.handle}  {hit.speaker}  {local_time(hit.at)}\n  {hit.snippet}", sys.stdout)
            has_more = next(hits, None) is not None
    if json:
        say_json({"query": query, "count": count, "hasMore": has_more, "hits": fields})
    elif has_more:
        say(f"These are the first {count:,} hits. Add --limit all for the rest.")
    elif not count:
        say("No stored message contains that text.")


def _state(status: Status) -> list[tuple[str, str]]:
    rows = [
        ("Session", status.key),
        ("Model", status.model),
        ("Context", f"{occupancy(status.context_tokens, status.window_tokens)} tokens"),
        ("Messages", f"{status.messages:,}"),
        ("Compactions", f"{status.compactions:,}"),
        ("Summary", f"{status.summary_model} ({status.summary_route})".lstrip() if status.summary_route else ""),
        ("Degraded", status.degraded),
        ("Last failure", status.failure),
        ("Workspace", status.workspace),
        ("Flush failure", status.flush_failure),
        ("Cache hits", "" if status.cache_hit_rate is None else f"{status.cache_hit_rate:.0%}"),
        ("Known cost", f"{dollars(status.conversation_usd)}, and {dollars(status.housekeeping_usd)} for housekeeping"),
        *(("Pin", pin) for pin in status.pins),
    ]
    return [row for row in rows if row[1]]


def _fields(original: Original) -> Json:
    return {"handle": original.handle, "at": milliseconds(original.at), "passages": original.passages}


def _previews(original: Original) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = []
    for passage in original.passages:
        text = " ".join(passage.text.split())
        preview = text[:_PREVIEW_CHARACTERS] + "..." * (len(text) > _PREVIEW_CHARACTERS)
        rows.append((original.handle, local_time(original.at), passage.speaker, preview))
    return rows


def _whole(original: Original) -> str:
    passages = (f"{passage.speaker}:\n{_quoted(passage.text)}" for passage in original.passages)
    return "\n".join([f"{original.handle}  {local_time(original.at)}", *passages])


def _quoted(text: str) -> str:
    """Indent a conversation's text, so that none of its lines can pass for a heading."""
    return indent(text.replace("\r\n", "\n").expandtabs(4), "  ")
