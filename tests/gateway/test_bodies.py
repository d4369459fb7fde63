"""Parsing only what is new in a request gives what parsing all of it would."""

import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from onward.core.errors import InputError
from onward.core.jsontext import to_bytes
from onward.core.limits import parse_body
from onward.gateway import body_cache
from onward.gateway.body_cache import BodyCache
from tests.support import Clock, prose

HISTORY = [{"role": "user", "content": prose(400, number)} for number in range(80)]
AWKWARD = st.sampled_from(["\ud83d", "é漢😀", '"messages": [', '\\"}, {', "]}", "x" * 40_000])
LAYOUTS = st.sampled_from([{}, {"indent": 1}, {"separators": (",", ":"), "ensure_ascii": False}])


def parsed(reader, content, owner=b"one"):
    return asyncio.run(reader.parse(content, "messages", owner))


def encoded(messages, **layout):
    return json.dumps({"model": "m", "messages": messages, "n": 1}, **layout).encode(errors="backslashreplace")


@given(layout=LAYOUTS, steps=st.lists(st.tuples(st.integers(0, 90), st.integers(0, 30), AWKWARD), max_size=8))
def test_any_series_of_edits_parses_as_the_standard_library_does(layout, steps):
    reader, history = BodyCache(Clock()), list(HISTORY)
    for start, removed, text in steps:
        history[start : start + removed] = [{"role": "user", "content": text}]
        assert parsed(reader, content := encoded(history, **layout)) == json.loads(content)


def test_messages_are_parsed_once_despite_a_changing_opening_but_never_shared_between_owners():
    reader = BodyCache(Clock())
    first = parsed(reader, encoded([{"role": "system", "content": "It is 9:00."}, *HISTORY]))["messages"]
    later = encoded([{"role": "system", "content": "It is 10:00."}, *HISTORY, HISTORY[0]])
    assert parsed(reader, later)["messages"][70] is first[70]
    assert parsed(reader, later, b"another")["messages"][70] is not first[70]


def test_what_has_not_been_sent_lately_is_let_go(monkeypatch):
    monkeypatch.setattr(body_cache, "QUIET_BYTES", 0)
    reader = BodyCache(clock := Clock())
    first = parsed(reader, encoded(HISTORY))["messages"]
    assert parsed(reader, encoded(HISTORY))["messages"][0] is first[0]
    clock.now += body_cache.QUIET_SECONDS + 1
    parsed(reader, encoded(HISTORY), b"another")
    assert parsed(reader, encoded(HISTORY))["messages"][0] is not first[0]


@pytest.mark.parametrize(
    "content",
    [
        json.dumps({"tools": [{"messages": HISTORY}], "messages": HISTORY[:2]}).encode(),
        encoded(HISTORY)[:-1] + b', "messages": []}',
        encoded([*HISTORY, 5]),
        encoded(HISTORY).decode().encode("utf-16"),
    ],
    ids=["nested", "repeated", "not an object", "utf-16"],
)
def test_an_unusual_body_is_read_as_a_whole(content):
    assert parsed(BodyCache(Clock()), content) == json.loads(content)


@pytest.mark.parametrize("old,new", [(b"}]", b"},]"), (b"}, {", b"} {"), (b'"n": 1}', b'"n": 1'), (b"tide", b"\xff")])
def test_a_broken_body_is_refused_though_most_of_it_is_known(old, new):
    parsed(reader := BodyCache(Clock()), encoded(HISTORY))
    with pytest.raises(InputError, match="not usable JSON"):
        parsed(reader, encoded(HISTORY).replace(old, new, 1))


def test_lone_surrogates_and_infinities_survive_a_rewrite():
    content = b'{"text":"cut \\ud83d","logit_bias":{"7":-Infinity}}'
    assert to_bytes(parse_body(content)) == content
    assert to_bytes(parse_body(b'{"7":-Infinity}')) == b'{"7":-Infinity}'
