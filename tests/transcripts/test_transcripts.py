import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

import pytest

from onward.core.errors import InputError
from onward.core.frames import frame
from onward.core.jsontext import Json, to_bytes
from onward.transcripts import Transcript, read_transcript

Read = Callable[[Any], Transcript]


@pytest.fixture
def read(tmp_path: Path) -> Read:
    """Read bytes as they are, a tuple as JSONL, and anything else as one JSON document."""

    def write_and_read(content: Any) -> Transcript:
        if isinstance(content, tuple):
            content = jsonl(*content)
        path = tmp_path / "saved"
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content, indent=1).encode())
        return read_transcript(path)

    return write_and_read


def jsonl(*lines: Any) -> bytes:
    return b"".join(to_bytes(line) + b"\n" for line in lines)


def text(words: str) -> Json:
    return {"type": "text", "text": words}


def context(words: str, source: str) -> Json:
    return text(frame("context", words, source=source))


def call(call_id: str) -> Json:
    return {"type": "tool_use", "id": call_id, "name": "ls", "input": {}}


def result(call_id: str, output: str = "ok") -> Json:
    return {"type": "tool_result", "tool_use_id": call_id, "content": [text(output)]}


def user(*blocks: Json | str) -> Json:
    return {"role": "user", "content": [text(block) if isinstance(block, str) else block for block in blocks]}


def assistant(*blocks: Json | str) -> Json:
    return {**user(*blocks), "role": "assistant"}


HEADER = {"type": "session", "version": 3, "id": "s"}
PI_CLAUDE = {"api": "anthropic-messages", "provider": "anthropic", "model": "claude-x"}


def pi(entry_id: str, parent: str | None, message: Json | None = None, **fields: Any) -> Json:
    return {
        "type": "message",
        "id": entry_id,
        "parentId": parent,
        **({"message": message} if message else {}),
        **fields,
    }


def pi_v1(*messages: Json) -> tuple[Json, ...]:
    return ({"type": "session"}, *({"type": "message", "message": message} for message in messages))


def pi_call(call_id: str) -> Json:
    return {"type": "toolCall", "id": call_id, "name": "ls", "arguments": {}}


def pi_result(call_id: str, output: str = "ok") -> Json:
    return {"role": "toolResult", "toolCallId": call_id, "content": [text(output)], "isError": False}


def code(uuid: str, parent: str | None, message: Json, reply: str = "", **fields: Any) -> Json:
    extra = {"id": reply or uuid, "model": "claude-x"} if message["role"] == "assistant" else {}
    return {"type": message["role"], "uuid": uuid, "parentUuid": parent, "message": extra | message, **fields}


def boundary(uuid: str, logical_parent: str) -> Json:
    link = {"uuid": uuid, "parentUuid": None, "logicalParentUuid": logical_parent}
    return {"type": "system", "subtype": "compact_boundary", **link}


def queued(uuid: str, parent: str, prompt: Any, **fields: Any) -> Json:
    attachment = {"type": "queued_command", "prompt": prompt, **fields}
    return {"type": "attachment", "uuid": uuid, "parentUuid": parent, "attachment": attachment}


HELLO = {"role": "user", "content": "héllo"}
CHAT = [
    {"role": "system", "content": "Be brief."},
    HELLO,
    {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "ls", "arguments": "{}"}}]},
    {"role": "tool", "tool_call_id": "c", "content": "ok"},
]
ANTHROPIC = [HELLO, assistant(call("c")), user(result("c"))]
RESPONSES = [
    HELLO,
    {"type": "function_call", "call_id": "c", "name": "ls", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "c", "output": "ok"},
]
PI_LOG = (
    HEADER,
    pi("a", None, user("start")),
    pi("b", "a", assistant(pi_call("c")) | PI_CLAUDE),
    pi("c", "b", pi_result("c")),
    pi("x", "c", user("abandoned")),
    pi("d", "c", type="branch_summary", summary="tried x"),
    pi("e", "d", type="compaction", summary="old", firstKeptEntryId="b"),
    pi("f", "e", type="custom_message", content="note"),
    pi("g", "f", {"role": "bashExecution", "command": "false", "output": "", "exitCode": 1}),
    pi("h", "g", user("/status") | {"excludeFromContext": True}),
    pi("i", "h", assistant("Status.") | {"provider": "openclaw", "model": "gateway-injected"}),
)
CODE_LOG = (
    {"type": "summary", "summary": "Another session's title", "leafUuid": "elsewhere"},
    code("a", None, user("Caveat"), isMeta=True),
    code("b", "a", user("start")),
    code("c", "b", assistant(call("one")), reply="m"),
    code("d", "c", assistant(call("two")), reply="m"),
    code("e", "d", user(result("two"))),
    code("f", "c", user(result("one"))),
    queued("g", "f", "also this"),
    queued("h", "g", [text("job done")], commandMode="task-notification"),
    boundary("i", "h"),
    code("j", "i", user("old"), isCompactSummary=True),
    code("k", "j", assistant("done")),
    code("l", "k", assistant("API Error") | {"model": "<synthetic>"}),
    code("m", None, user("subagent"), isSidechain=True),
)


@pytest.mark.parametrize(
    ("name", "key", "messages"),
    [("OpenAI Chat", "messages", CHAT), ("Anthropic", "messages", ANTHROPIC), ("OpenAI Responses", "input", RESPONSES)],
)
def test_lists_and_requests_are_kept_as_given(read: Read, name: str, key: str, messages: list[Json]) -> None:
    listed = read(messages)
    assert (listed.kind, listed.body, listed.model) == (f"{name} message list", {key: messages}, None)
    assert read(tuple(messages)) == listed

    body = {"model": "m", "novel": 1, key: messages}
    request = read(body)
    assert (request.kind, request.wire, request.body, request.model) == (f"{name} request", listed.wire, body, "m")


def test_pi_log_gives_the_originals_of_the_active_branch(read: Read) -> None:
    transcript = read(PI_LOG)
    assert (transcript.kind, transcript.model) == ("pi/OpenClaw JSONL", "claude-x")
    assert transcript.body["messages"] == [
        user("start"),
        assistant(call("c")),
        user(result("c")),
        user(context("tried x", "branch_summary")),
        user(context("note", "custom_message")),
        user(context("$ false\n[exit code 1]", "bashExecution")),
    ]


def test_pi_rounds_become_legal_and_loose_ends_stay(read: Read) -> None:
    log = pi_v1(
        user("go", {"type": "image", "data": "AAAA", "mimeType": "image/png"}),
        assistant(" ") | {"stopReason": "aborted"},
        assistant(pi_call("a|1"), pi_call("a.1")),
        pi_result("a.1", "second"),
        user("wait"),
        pi_result("a|1", "first"),
        assistant("then", pi_call("a|1")) | {"stopReason": "error"},
        pi_result("orphan"),
    )
    assert read(log).body["messages"] == [
        user("go", {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}),
        assistant(call("a_1"), call("a_1_2")),
        user(result("a_1_2", "second"), result("a_1", "first")),
        user("wait"),
        assistant("then", call("a_1_3")),
        user(result("orphan")),
    ]


def test_only_thinking_that_anthropic_signed_is_kept(read: Read) -> None:
    signed = {"type": "thinking", "thinking": "hm", "thinkingSignature": "sig"}
    log = pi_v1(
        assistant(signed, "own") | PI_CLAUDE,
        assistant(signed) | PI_CLAUDE,
        assistant({"type": "thinking", "thinking": "hm"}, "unsigned") | PI_CLAUDE,
        assistant(signed, "foreign") | PI_CLAUDE | {"model": "other"},
    )
    kept = {"type": "thinking", "thinking": "hm", "signature": "sig"}
    assert read(log).body["messages"] == [assistant(kept, "own"), assistant("unsigned"), assistant("foreign")]


def test_unknown_content_is_reported(read: Read) -> None:
    transcript = read(pi_v1(user("hi", {"type": "video"}), {"role": "oracle"}))
    assert transcript.notes == ("Content of unknown types was left out: block 'video' (1), role 'oracle' (1).",)
    transcript = read((code("a", None, user("hi"), type="User"), code("b", "a", assistant("hello"))))
    assert transcript.notes == ("Messages in entries of unknown types were left out: 1, from line 1.",)


@pytest.mark.parametrize(("kept", "words", "left_out"), [(None, ["new"], 2), ("b", ["two", "new"], 1)])
def test_a_reset_leaves_only_what_it_keeps(read: Read, kept: str | None, words: list[str], left_out: int) -> None:
    transcript = read(
        (
            pi("a", None, user("one")),
            pi("b", "a", user("two")),
            pi("c", "b", type="compaction", summary="old", firstKeptEntryId="b"),
            pi("d", "c", type="reset", firstKeptEntryId=kept),
            pi("e", "d", user("new")),
        )
    )
    assert transcript.body["messages"] == [user(word) for word in words]
    assert transcript.notes == (f"The session was reset at line 4. Earlier messages were left out: {left_out}.",)


def test_a_rewind_moves_the_tip(read: Read) -> None:
    log = (pi("a", None, user("one")), pi("b", "a", user("undone")), pi("c", "b", type="leaf", targetId="a"))
    assert read(log).body["messages"] == [user("one")]


def test_claude_code_log_gives_whole_rounds_across_compactions(read: Read) -> None:
    transcript = read(CODE_LOG)
    assert (transcript.kind, transcript.model) == ("Claude Code JSONL", "claude-x")
    assert transcript.body["messages"] == [
        user(context("Caveat", "meta")),
        user("start"),
        assistant(call("one"), call("two")),
        user(result("two"), result("one")),
        user("also this"),
        user(context("job done", "task-notification")),
        assistant("done"),
    ]
    assert read((*CODE_LOG, *CODE_LOG[1:4])).body == transcript.body


def test_a_file_of_only_sidechain_entries_is_a_conversation(read: Read) -> None:
    assert read((code("a", None, user("task"), isSidechain=True),)).body["messages"] == [user("task")]


def test_replies_that_share_an_id_stay_apart_across_prompts(read: Read) -> None:
    messages = [user("a"), assistant("b"), user("c"), assistant("d")]
    log = tuple(code(str(n), str(n - 1) if n else None, message, reply="same") for n, message in enumerate(messages))
    assert read(log).body["messages"] == messages


@pytest.mark.parametrize(
    ("log", "source"),
    [
        ((pi("a", "gone", user("tail")), pi("b", "a", type="compaction", summary="old")), "compaction"),
        (
            (pi("a", None, user("tail")), pi("b", "a", type="compaction", summary="old", firstKeptEntryId="a")),
            "compaction",
        ),
        (
            (boundary("a", "gone"), code("b", "a", user("old"), isCompactSummary=True), code("c", "b", user("tail"))),
            "compaction",
        ),
        (({"type": "summary", "summary": "old", "leafUuid": "gone"}, code("a", "gone", user("tail"))), "summary"),
    ],
)
def test_a_summary_stays_when_its_originals_are_missing(read: Read, log: tuple[Json, ...], source: str) -> None:
    assert read(log).body["messages"] == [user(context("old", source)), user("tail")]


@pytest.mark.parametrize("parents", [(None, "gone", "b"), ("c", "a", "b"), (None, "c", "b"), (None, "a", "c")])
@pytest.mark.parametrize("line", [pi, code])
def test_broken_links_lose_nothing(read: Read, line: Callable[..., Json], parents: tuple[str | None, ...]) -> None:
    transcript = read(tuple(line(name, parent, user(name)) for name, parent in zip("abc", parents, strict=True)))
    assert transcript.body["messages"] == [user("a"), user("b"), user("c")]
    assert "missing or circular parent" in transcript.notes[0]


def test_a_long_chain_is_read(read: Read) -> None:
    log = tuple(pi(str(n), str(n - 1), assistant(pi_call("same"))) for n in range(10_000))
    assert len({message["content"][0]["id"] for message in read(log).body["messages"]}) == 10_000


def test_byte_order_mark_line_ends_and_odd_characters(read: Read) -> None:
    odd = user("cut \ud83d and \u2028 and \x85")
    plain = jsonl(*pi_v1(odd))
    assert read(plain).body["messages"] == [odd]
    assert read(b"\xef\xbb\xbf\r\n" + plain.replace(b"\n", b"\r\n \r\n")) == read(plain)


def test_a_last_line_cut_at_any_byte_is_skipped_with_a_note(read: Read) -> None:
    last = to_bytes({"role": "user", "content": 'é😀\n"\ud83d', "n": [-1.5e-9, True, None]})
    for end in range(1, len(last)):
        transcript = read(jsonl(HELLO) + last[:end])
        assert transcript.body["messages"] == [HELLO]
        assert transcript.notes == ("Line 2, the last, is only half written and was skipped.",)


@pytest.mark.parametrize(
    ("content", "report"),
    [
        (b" \n", "the file is empty"),
        ([], "no messages"),
        ((HEADER,), "no messages"),
        ({"messages": CHAT[:1]}, "no messages"),
        ([{"speaker": "Ann", "text": "hi"}], "not a transcript"),
        (({"url": "/v1/messages", "body": {"messages": CHAT}},) * 2, "capture of HTTP requests"),
        (({"messages": CHAT},) * 2, "several requests"),
        (b'{"role":\n' + jsonl(HELLO, HELLO), "line 1, column 9: this is not valid JSON"),
        (jsonl(HELLO) + b'{"role"\n' + jsonl(HELLO), "line 2, column 8: this is not valid JSON"),
        (jsonl(HELLO) + b'{"role" "user"}', "line 2, column 9: this is not valid JSON"),
        (b'{"messages": [\n{"role": "user"},\n{"role" 1}]}', "line 3, column 9"),
        (to_bytes(CHAT)[:-9], "it ends too early"),
        ((HELLO, 7), "line 2: this should be an object"),
        ([HELLO, {"role": "bot", "content": "hi"}], "index 1: .*'bot'"),
        ([{"role": "user", "parts": ["hi"]}], "index 0: .*no `content`"),
        ({"messages": [HELLO, {"role": "user", "content": 7}]}, r"messages\[1\]: .*`content`"),
        (pi_v1(user({"type": "text", "text": 7})), r"line 2: `message.content\[0\].text` should be text"),
        (jsonl(HELLO).decode().encode("utf-16"), "line 1: this is not UTF-8"),
        (jsonl(user("hi")).decode().encode("utf-16-le"), "not UTF-8"),
        (jsonl(user("hi"), HELLO).decode().encode("cp1252"), "line 2: this is not UTF-8"),
        (jsonl(HELLO) + b"[" * 101 + b"]" * 101, "line 2: .*nested more than 100"),
        pytest.param(b"[" * 100_000, "nested more than 100", id="deep"),
        pytest.param(b"[" + b"1" * 5000 + b"]", "too many digits", id="digits"),
    ],
)
def test_damage_is_located_and_explained(read: Read, content: Any, report: str) -> None:
    with pytest.raises(InputError, match=f"saved: .*{report}"):
        read(content)


def test_paths_that_cannot_be_read(tmp_path: Path) -> None:
    with (tmp_path / "huge").open("wb") as sparse:
        sparse.truncate(10**9 + 1)
    for name, cause in [("absent", "No such file"), (".", "Is a directory"), ("huge", "limit of 1 GB")]:
        with pytest.raises(InputError, match=cause):
            read_transcript(tmp_path / name)


def with_one_value_changed(document: Any) -> Iterator[Any]:
    yield from (None, 7, "x", [[]], {"type": []})
    if isinstance(document, dict | list):
        for key in document if isinstance(document, dict) else range(len(document)):
            for value in with_one_value_changed(document[key]):
                changed = deepcopy(document)
                changed[key] = value
                yield changed


@pytest.mark.parametrize("sample", [list(PI_LOG), list(CODE_LOG), {"messages": CHAT}, ANTHROPIC, {"input": RESPONSES}])
def test_a_value_of_any_shape_is_read_or_explained(read: Read, sample: Any) -> None:
    for document in with_one_value_changed(sample):
        with suppress(InputError):
            read(document)
