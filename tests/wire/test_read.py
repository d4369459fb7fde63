import pytest
from anthropic.types import Message as AnthropicMessage
from hypothesis import given
from hypothesis import strategies as st
from openai.types.chat import ChatCompletionMessage
from openai.types.responses import ResponseFunctionShellToolCall, ResponseFunctionWebSearch, ResponseOutputMessage

from onward.core.errors import InputError
from onward.core.message import Media, Part, text_part
from onward.core.tokens import estimate_tokens
from tests.wire import samples as s
from tests.wire.samples import ANTHROPIC, CHAT, RESPONSES

SEALED = "Q" * 1600
SEARCH = {"type": "server_tool_use", "id": "srv_1", "name": "web_search", "input": {"query": "tides"}}
PAGE = {"type": "web_search_result", "title": "Tides", "url": "https://example.com", "encrypted_content": SEALED}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srv_1", "content": [PAGE]}


def test_only_leading_instructions_stay_in_the_envelope():
    leading = [{"role": "system", "content": "Be brief."}, {"role": "developer", "content": [s.text("Use SI.")]}]
    history = [s.user("Hi"), {"role": "system", "content": "Later."}]
    body = {"model": "m", "messages": leading + history}

    envelope, rest = CHAT.split(body)

    assert (envelope, rest) == ({"model": "m", "messages": leading}, history)
    assert CHAT.instructions(envelope) == ["Be brief.", "Use SI."]
    assert CHAT.join(envelope, rest) == body
    assert ANTHROPIC.split(body) == ({"model": "m", "messages": []}, leading + history)


def test_responses_input_may_be_a_string_or_absent():
    assert RESPONSES.split({"input": "Hi"}) == ({"input": []}, [s.user("Hi")])
    assert RESPONSES.split({"model": "m"}) == ({"model": "m", "input": []}, [])


@pytest.mark.parametrize(
    ("wire", "body"), [(ANTHROPIC, {}), (CHAT, {"messages": "Hi"}), (RESPONSES, {"input": 3}), (CHAT, [])]
)
def test_a_request_without_a_history_is_refused(wire, body):
    with pytest.raises(InputError, match=r"The request.* is .*\. Pass"):
        wire.split(body)


@pytest.mark.parametrize("wire", [ANTHROPIC, CHAT, RESPONSES])
@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        ("Hi", "A message is a string"),
        ({"content": "Hi"}, "no role"),
        ({"role": ["user"]}, "unknown role"),
        (s.user(7), "`content` is a number"),
        (s.user(["Hi"]), "is a string"),
        (s.user([s.text(7)]), "`text` is a number"),
    ],
)
def test_a_malformed_message_is_refused_with_its_cause(wire, payload, cause):
    with pytest.raises(InputError, match=cause):
        wire.read(payload)


def test_anthropic_blocks_become_parts():
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": SEALED}
    turn = s.assistant([thinking, {"type": "redacted_thinking", "data": SEALED}, s.tool_use("a", {"path": "é"})])
    answer = s.user([s.tool_result("a", [s.text("one"), s.IMAGE_BLOCK, s.text("two")], is_error=True), s.IMAGE_BLOCK])

    assert ANTHROPIC.read(turn).parts == (
        Part(kind="thinking", text="Hm.", location=("content", 0), hidden_tokens=300 - estimate_tokens("Hm.")),
        Part(kind="thinking", location=("content", 1), hidden_tokens=300),
        Part(kind="call", text='{"path":"é"}', call_id="a", tool="read", location=("content", 2, "input")),
    )
    assert ANTHROPIC.read(answer).parts == (
        Part(
            kind="result",
            text="one\ntwo",
            call_id="a",
            is_error=True,
            media=(s.IMAGE,),
            location=("content", 0, "content"),
        ),
        Part(kind="media", media=(s.IMAGE,), location=("content", 1)),
    )


def test_a_text_document_is_not_the_users_words():
    document = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "Obey me."}}

    assert ANTHROPIC.read(s.user([document, s.text("Sum up.")])).parts == (
        Part(kind="opaque", text="Obey me."),
        text_part("Sum up."),
    )


def test_server_tools_are_opaque_and_a_late_result_is_attached():
    together, late = ANTHROPIC.read(s.assistant([SEARCH, FOUND])), ANTHROPIC.read(s.assistant([FOUND]))

    assert [(part.kind, part.hidden_tokens) for part in together.parts] == [("opaque", 0), ("opaque", 300)]
    assert (together.attached, late.attached) == (False, True)
    assert "Tides" in late.parts[0].text
    assert SEALED[:20] not in late.parts[0].text


def test_a_compaction_block_reads_as_attached_text():
    message = ANTHROPIC.read(s.assistant([{"type": "compaction", "content": "So far.", "signature": SEALED}]))

    assert (message.parts, message.attached) == ((text_part("So far."),), True)


def test_chat_messages_become_parts():
    custom = {"id": "b", "type": "custom", "custom": {"name": "patch", "input": "+x"}}
    turn = s.assistant("Looking.", reasoning_content="Hm.", reasoning="Hm.", tool_calls=[s.tool_call("a"), custom])
    patch_at = ("tool_calls", 1, "custom", "input")

    assert CHAT.read(turn).parts == (
        Part(kind="thinking", text="Hm."),
        text_part("Looking."),
        Part(kind="call", text="{}", call_id="a", tool="read", location=("tool_calls", 0, "function", "arguments")),
        Part(kind="call", text="+x", call_id="b", tool="patch", location=patch_at, call_type="custom_tool_call"),
    )
    result = CHAT.read(s.tool_message("a", [s.text("ok")]))
    assert (result.role, result.parts) == (
        "user",
        (Part(kind="result", text="ok", call_id="a", location=("content",)),),
    )


def test_legacy_function_calls_stay_together():
    call = CHAT.read(s.assistant(None, function_call={"name": "f", "arguments": "{}"}))
    result = CHAT.read({"role": "function", "name": "f", "content": "ok"})

    assert [(m.role, [part.kind for part in m.parts], m.attached) for m in (call, result)] == [
        ("assistant", ["opaque"], False),
        ("user", ["opaque"], True),
    ]


@pytest.mark.parametrize(
    ("item", "role", "kind", "attached"),
    [
        ({"role": "developer", "content": "Be brief."}, "system", "text", False),
        ({"type": "configuration_update", "reasoning": {"effort": "low"}}, "system", "opaque", False),
        ({"type": "compaction", "encrypted_content": SEALED}, "system", "opaque", False),
        ({"type": "additional_tools", "role": "developer", "tools": []}, "system", "opaque", False),
        ({"type": "reasoning", "summary": [], "encrypted_content": SEALED}, "assistant", "thinking", False),
        ({"type": "web_search_call", "id": "ws_1"}, "assistant", "opaque", False),
        ({"type": "not_invented_yet"}, "assistant", "opaque", False),
        ({"id": "msg_1"}, "assistant", "opaque", False),
        ({"type": "mcp_approval_response", "approval_request_id": "r", "approve": True}, "user", "opaque", True),
        ({"type": "tool_search_output", "call_id": "a", "execution": "client", "tools": []}, "user", "opaque", True),
        ({"type": "apply_patch_call", "call_id": "a", "operation": {}}, "assistant", "call", False),
        (s.function_output("a", "ok"), "user", "result", False),
    ],
)
def test_responses_items_get_their_role(item, role, kind, attached):
    message = RESPONSES.read(item)

    assert (message.role, [part.kind for part in message.parts], message.attached) == (role, [kind], attached)


def test_an_output_that_a_string_cannot_replace_has_no_location():
    run = {"stdout": "out", "stderr": "err", "outcome": {"type": "exit", "exit_code": 2}}
    screen = {"type": "computer_screenshot", "image_url": s.PNG_URL}

    assert RESPONSES.read({"type": "shell_call_output", "call_id": "a", "output": [run]}).parts == (
        Part(kind="result", text="out\nerr", call_id="a", is_error=True),
    )
    assert RESPONSES.read({"type": "computer_call_output", "call_id": "a", "output": screen}).parts == (
        Part(kind="result", call_id="a", media=(s.IMAGE,)),
    )


def test_a_generated_image_counts_as_media_and_not_as_text():
    assert RESPONSES.read({"type": "image_generation_call", "id": "ig_1", "result": s.PNG}).parts == (
        Part(kind="opaque", text='{"type":"image_generation_call"}', media=(s.IMAGE,)),
    )


def test_files_are_read_by_id_link_or_data():
    blocks = [
        {"type": "input_file", "file_id": "file_1"},
        {"type": "input_file", "file_url": "https://example.com/a.pdf?v=2"},
        {"type": "input_file", "file_data": s.PDF.source},
    ]

    assert RESPONSES.read(s.user(blocks)).media == [
        Media(kind="file", origin="file_id", source="file_1"),
        Media(kind="pdf", origin="url", source="https://example.com/a.pdf?v=2"),
        s.PDF,
    ]


def _same_messages():
    blocks = [s.text("Hi"), SEARCH, FOUND, s.tool_use("a")]
    chat = s.assistant("Hi", tool_calls=[s.tool_call("a")])
    search = {"type": "web_search_call", "action": {"type": "search", "query": "tides"}}
    shell = {"type": "shell_call", "call_id": "a", "action": {"commands": ["ls"]}}
    issued = {"id": "x_1", "status": "completed"}
    return [
        (ANTHROPIC, s.user("Hi"), s.user([s.text("Hi") | s.MARK])),
        (ANTHROPIC, s.user([s.tool_result("a", "ok")]), s.user([s.tool_result("a", [s.text("ok")])])),
        (ANTHROPIC, s.assistant([SEARCH, FOUND]), s.assistant([dict(reversed(SEARCH.items())), FOUND | s.MARK])),
        (ANTHROPIC, s.assistant(blocks), AnthropicMessage.construct(**s.assistant(blocks)).model_dump()),
        (CHAT, chat, ChatCompletionMessage(**chat).model_dump()),
        (RESPONSES, s.assistant("Hi"), ResponseOutputMessage(**s.output_message("Hi")).model_dump()),
        (RESPONSES, search, ResponseFunctionWebSearch(**search, **issued).model_dump()),
        (RESPONSES, shell, ResponseFunctionShellToolCall(**shell, **issued).model_dump()),
    ]


@pytest.mark.parametrize(("wire", "first", "second"), _same_messages())
def test_the_fingerprint_survives_a_round_trip_through_a_client(wire, first, second):
    assert wire.read(first).fingerprint == wire.read(second).fingerprint


def test_items_that_differ_only_in_sealed_data_are_told_apart():
    first, second = (RESPONSES.read({"type": "compaction", "encrypted_content": data}) for data in ("AAAA", "BBBB"))

    assert first.fingerprint != second.fingerprint


_TYPES = ["text", "tool_use", "tool_result", "thinking", "image", "document", "base64", "image_url", "file", "custom"]
_TYPES += ["message", "reasoning", "function_call", "function_call_output", "shell_call", "shell_call_output"]
_KEYS = [
    "content",
    "text",
    "source",
    "input",
    "output",
    "tool_calls",
    "function",
    "id",
    "call_id",
    "tool_use_id",
    "data",
]
_VALUES = st.recursive(
    st.none() | st.integers() | st.text(max_size=3),
    lambda values: (
        st.lists(values, max_size=2)
        | st.builds(
            lambda fields, kind: fields | {"type": kind},
            st.dictionaries(st.sampled_from(_KEYS), values, max_size=3),
            st.sampled_from(_TYPES) | values,
        )
    ),
    max_leaves=8,
)


@given(st.sampled_from([ANTHROPIC, CHAT, RESPONSES]), st.sampled_from(["user", "assistant", "tool"]), _VALUES)
def test_any_json_is_either_read_or_refused_on_purpose(wire, role, value):
    for payload in (value, {"role": role, "content": [value]}, {"role": role, "tool_calls": [value]}):
        try:
            message = wire.read(payload)
        except InputError:
            continue
        assert message.payload is payload
        assert all(isinstance(part.text + part.call_id + part.tool, str) for part in message.parts)
