"""Damaged input is read or explained, never a crash. ONWARD_TEST_EXAMPLES makes the runs longer."""

import json
import os
import random
from contextlib import suppress
from copy import deepcopy

import pytest

import onward
from onward.config import load_config
from onward.core.answer import read_answer, read_notes
from onward.core.limits import parse_body
from onward.gateway.body_cache import BodyCache
from onward.offline.importing import import_file
from onward.transcripts import read_transcript
from onward.wire.detect import WIRES
from onward.wire.notice import NoticeStream
from onward.wire.sse import EventDecoder
from tests.cli.test_cli import onward as command
from tests.fake import Say
from tests.support import APIS, PATHS, SUMMARY, Talk, settings
from tests.transcripts.test_transcripts import ANTHROPIC, CHAT, CODE_LOG, PI_LOG, RESPONSES

RUNS = 4 * int(os.environ.get("ONWARD_TEST_EXAMPLES", "25"))
ODD = [None, True, 0, -1, 1, 2**70, 1.5, 1e308, "", "x", "\0", "\ud83d", "user", "text", [], [[]], [None], [{}], {}]
ODD += [{"type": []}, {"type": "new"}, float("nan"), float("inf")]
PIECES = [*'{}[]",:\\<>/\n\r\0 ', "\ud83d", "é", "data:", "null", "1e999", "9" * 5_000, "<summary>", "</summary>"]
PIECES += [
    "<memory>",
    "</memory>",
    "<rules>",
    "<think>",
    "</onward-summary>",
    "<onward-pins>",
    "- ",
    "m1",
    "NEAR(",
    "*",
]


def seeds():
    return map(random.Random, range(RUNS))


def slots(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from slots(value[key])


def mutated(value, chance):
    value = deepcopy(value)
    for _ in range(chance.randint(1, 3)):
        if places := list(slots(value)):
            (holder, key), (other, other_key) = chance.choices(places, k=2)
            if chance.random() < 0.2:
                del holder[key]
            else:
                holder[key] = deepcopy(chance.choice(ODD) if chance.random() < 0.8 else other[other_key])
    return value


def garbled(text, chance):
    for _ in range(chance.randint(1, 4)):
        start = chance.randint(0, len(text))
        text = text[:start] + chance.choice(PIECES) + text[start + chance.choice([0, 0, 1, 9]) :]
    return text


def damaged(records, chance, layout="{}\n"):
    is_garbled = chance.random() < 0.25
    text = "".join(layout.format(json.dumps(each)) for each in (records if is_garbled else mutated(records, chance)))
    return (garbled(text, chance) if is_garbled else text).encode(errors="surrogatepass")


@pytest.fixture
def talk(provider, api):
    talk = Talk.start(provider, api, result_words=3)
    talk.say("READ this.")
    talk.say("READ that.")
    talk.history.append({"role": "user", "content": "Go on."})
    yield talk
    talk.session.close()


@pytest.mark.parametrize("api", APIS)
def test_streams(provider, talk, api):
    provider.respond = lambda call: Say("Here it is.", calls=[("read", {"path": "a"})], thinking="Hm.")
    lines = Talk.http.post(provider.url + PATHS[api], json=talk.request() | {"stream": True}).text.splitlines()
    events, wire = [json.loads(line[5:]) for line in lines if line.startswith("data: {")], WIRES[api]
    for chance in seeds():
        stream = damaged(events, chance, "data: {}\n\n")
        decoder, reader, notice, seen = EventDecoder(), wire.stream_reader(), NoticeStream(wire, "Note."), []
        size = chance.randint(1, 200)
        for start in range(0, len(stream), size):
            seen += decoder.feed(stream[start : start + size])
            notice.feed(stream[start : start + size])
        notice.flush()
        assert repr(seen) == repr(EventDecoder().feed(stream))
        for event in seen:
            reader.feed(event)
        with suppress(onward.InputError):
            talk.session.prepare(talk.request())
            talk.session.record(reader.body())


@pytest.mark.parametrize("api", APIS)
async def test_requests(talk, api):
    for chance in seeds():
        request = mutated(talk.request(), chance)
        before = repr(request)
        async with onward.AsyncSession(store=":memory:", api=api, summariser=lambda _: SUMMARY) as session:
            with suppress(onward.OnwardError):
                await session.prepare(request)
                await session.command("/context detail")
                await session.compact()
                await session.prepare(request)
        assert repr(request) == before


async def test_the_remembering_parser_agrees_with_the_plain_one():
    bodies, history = BodyCache(lambda: 0), [{"role": "user", "content": f"{number} " * 40} for number in range(400)]
    for chance in seeds():
        content = garbled(json.dumps({"model": "a", "messages": history}), chance).encode(errors="surrogatepass")
        try:
            expected = parse_body(content)
        except onward.InputError:
            with pytest.raises(onward.InputError):
                await bodies.parse(content, "messages", b"")
        else:
            assert await bodies.parse(content, "messages", b"") == expected


@pytest.mark.parametrize("records", [ANTHROPIC, CHAT, RESPONSES, PI_LOG, CODE_LOG], ids=range(5))
def test_transcripts(tmp_path, records):
    for chance in seeds():
        (path := tmp_path / "saved").write_bytes(damaged(list(records), chance))
        try:
            transcript = read_transcript(path)
        except onward.InputError as error:
            assert str(path) in str(error)
        else:
            assert all(map(transcript.wire.read, transcript.wire.split(transcript.body)[1]))


def test_exports(provider, tmp_path):
    talk = Talk.start(provider, window=3_000, session={"store": None})
    talk.chat(5, words=500)
    talk.session.pin("Mind the tide \ud83d.")
    talk.say("READ on.")
    talk.session.compact()
    talk.session.close()
    records = [json.loads(line) for line in command("sessions", "export", "main").stdout.splitlines()]
    assert "checkpoint" in {each["type"] for each in records}
    for number, chance in enumerate(seeds()):
        (path := tmp_path / "export").write_bytes(damaged(records, chance))
        try:
            key = import_file(path, f"copy-{number}", None, load_config({})).key
        except onward.InputError:
            continue
        with onward.Session(key) as session:
            assert "failed" not in session.command("/status") + session.command("/usage")


def test_configurations(provider, tmp_path):
    config = settings(provider, compaction={"model": "a/b", "memoryFlush": {}}, contextPruning={"ttl": "5m"})
    config["agents"]["list"] = [{"id": "second", "model": {"primary": "a/b", "fallbacks": ["a/c"]}}]
    for chance in seeds():
        (path := tmp_path / "onward.json").write_bytes(damaged([config], chance))
        with suppress(onward.ConfigError):
            assert load_config(path).agent("second")


@pytest.mark.parametrize("api", APIS[:1])
def test_commands(talk):
    talk.session.compact(model_free=True)
    for chance in seeds():
        name = chance.choice(["/pin a", "/unpin a", "/recall READ", "/context list", "/status", "/undo", "/usage"])
        answer = talk.session.command(name + garbled(" ", chance))
        assert answer is None or answer.startswith("Onward · ")
    assert talk.session.prepare(talk.request())


def test_summariser_answers():
    whole = "<think>a</think><summary>They met.</summary><rules>\n- Be brief.\n</rules><memory>\n- A boat.\n</memory>"
    for chance in seeds():
        with suppress(onward.SummaryError):
            assert any(map(str.isalnum, read_answer(garbled(whole, chance), 1_000).summary))
        with suppress(onward.SummaryError):
            assert all("\n" not in note for note in read_notes(garbled(whole, chance)).notes)
