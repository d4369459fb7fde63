"""A session as a JSONL file: a header, then each entry of its log, with a message's payload beside its entry."""

from collections.abc import Generator, Iterator, Sequence
from itertools import islice
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from onward.core.entries import AnyEntry, Checkpoint, Draft, Expiry, Flush, Node, Prune, Recall
from onward.core.errors import InputError
from onward.core.jsontext import Json, to_bytes
from onward.history.envelope import Envelope
from onward.store import Row, Store
from onward.store.database import DeletedError
from onward.store.sessions import StoredSession
from onward.store.transfer import count_rows, read_rows
from onward.transcripts.record import Record
from onward.wire.base import Api
from onward.wire.detect import WIRES

FORMAT = "onward-session"
VERSION = 2
"""The same as version 1, with more fields in some entries."""

_LARGEST_ID = 2**53
_LATEST_SECONDS = 10**11


class Header(Struct, frozen=True, kw_only=True, tag=FORMAT, forbid_unknown_fields=True):
    """`entries` is how many lines follow, so that a file which has lost some is refused."""

    version: int
    key: str
    created_at: Annotated[float, Meta(ge=0, lt=_LATEST_SECONDS)]
    entries: int
    main_line: Json | None


class Archive(Struct, frozen=True):
    header: Header
    rows: list[Row]


class _MainLine(Struct):
    api: Api
    body: Json
    root: int


def header_of(store: Store, session: StoredSession) -> Header:
    main_line = store.main_line(session.id)  # Before the count, so that its first message is among those counted.
    return Header(
        version=VERSION,
        key=session.key,
        created_at=session.created_at,
        entries=count_rows(store, session.id),
        main_line=main_line,
    )


def write_archive(store: Store, session: StoredSession) -> Generator[bytes]:
    """A log only grows, so what others append meanwhile is left out by counting."""
    header, written = header_of(store, session), 0
    yield to_bytes(msgspec.to_builtins(header)) + b"\n"
    for entry, payload in islice(read_rows(store, session.id), header.entries):
        written += 1
        yield to_bytes(msgspec.to_builtins(entry) | ({} if payload is None else {"payload": payload})) + b"\n"
    if written < header.entries:
        raise DeletedError


def is_archive(records: Sequence[Record]) -> bool:
    """One that has lost its header counts too, so that its error is about that."""
    return any(record.data.get("type") in (FORMAT, "node") for record in records)


def read_archive(records: Sequence[Record]) -> Archive:
    """Check every line, and raise InputError with the place of the first that is wrong."""
    record, rows, nodes = records[0], list[Row](), {0}
    if record.data.get("type") == FORMAT and (version := record.require("version", int)) not in range(1, VERSION + 1):
        raise InputError(f"this export has version {version}, and this Onward reads 1 to {VERSION}. Upgrade Onward.")
    try:
        header = _header(record.data)
        for record in records[1:]:
            rows.append(_row(record.data, rows[-1][0].id if rows else 0, nodes))
        if len(rows) != header.entries:
            raise InputError(f"the file ends after {len(rows):,} entries, but its header counts {header.entries:,}")
        record = records[0]
        if header.main_line and header.main_line["root"] not in nodes:
            raise InputError("the main line starts at a message that is not in the file")
    except (msgspec.ValidationError, UnicodeEncodeError, InputError) as error:
        cause = str(error).rstrip(".")
        raise InputError(f"{record.place}: {cause}. Nothing was imported. Export the session again.") from None
    return Archive(header, rows)


def _header(fields: Json) -> Header:
    if fields.get("type") != FORMAT:
        raise InputError(f'an export must start with its "{FORMAT}" header')
    header = msgspec.convert(fields, Header)
    if header.main_line is not None:
        line = msgspec.convert(header.main_line, _MainLine)
        WIRES[line.api].split(Envelope(WIRES[line.api], line.body).body)
    return header


def _row(fields: Json, previous: int, nodes: set[int]) -> Row:
    """Read one entry. `nodes` holds the ids of the messages so far, and gains this one's."""
    entry: AnyEntry = msgspec.convert(fields, AnyEntry)
    if unknown := fields.keys() - {"type", "payload", *entry.__struct_fields__}:
        raise InputError(f"the field `{min(unknown)}` is unknown")
    if not previous < entry.id < _LARGEST_ID:
        raise InputError(f"ids must ascend, but {entry.id} follows {previous}")
    if not 0 <= entry.at < _LATEST_SECONDS:
        raise InputError("`at` is not a time in seconds since 1970")
    if missing := set(_messages_named(entry)) - nodes:
        raise InputError(f"it refers to the message with id {min(missing)}, which no earlier line holds")
    if isinstance(entry, Prune) and not entry.edits:
        raise InputError("a pruning must have edits")
    if isinstance(entry, Flush | Recall | Expiry) and not entry.anchor:
        raise InputError("it must have a message as its `anchor`")
    if not isinstance(entry, Node):
        return entry, None
    payload: Any = fields.get("payload")
    if not isinstance(payload, dict):
        raise InputError("a message must have an object as its `payload`")
    WIRES[msgspec.convert(entry.api, Api)].read(payload)
    nodes.add(entry.id)
    return entry, payload


def _messages_named(entry: AnyEntry) -> Iterator[int]:
    yield from (getattr(entry, name, 0) for name in ("parent", "anchor", "through", "head"))
    if isinstance(entry, Checkpoint | Draft):
        yield entry.summary.through
    if isinstance(entry, Prune):
        yield from (edit.message for edit in entry.edits)
