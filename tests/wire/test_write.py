from copy import deepcopy

import pytest
from openai.types.responses.response_input_item import ResponseInputItem
from pydantic import TypeAdapter

from onward.core.message import Media, Part, text_part
from onward.wire.responses_items import CALLS
from tests.wire import samples as s
from tests.wire.samples import ANTHROPIC, CHAT, RESPONSES

THINKING = {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}
EVERY_WIRE = pytest.mark.parametrize("wire", [ANTHROPIC, CHAT, RESPONSES])


@EVERY_WIRE
@pytest.mark.parametrize("role", ["system", "user", "assistant"])
def test_a_lone_text_is_written_as_a_string(wire, role):
    expected = {"role": role, "content": "Hi"} | (
        {"type": "message"} if (wire, role) == (RESPONSES, "assistant") else {}
    )
    assert wire.write(role, [Part(kind="thinking", text="Hm."), text_part("Hi")]) == [expected]
    assert wire.write(role, [text_part(" "), Part(kind="opaque", text="{}")]) == []


def test_results_are_written_before_text():
    parts = [text_part("Go on."), Part(kind="result", text="No file.", call_id="a", is_error=True, media=(s.IMAGE,))]
    image = {"type": "input_image", "detail": "auto", "image_url": s.PNG_URL}

    assert ANTHROPIC.write("user", parts) == [
        s.user([s.tool_result("a", [s.text("No file."), s.IMAGE_BLOCK], is_error=True), s.text("Go on.")])
    ]
    assert CHAT.write("user", parts) == [
        s.tool_message("a", "Error: No file."),
        s.user([{"type": "image_url", "image_url": {"url": s.PNG_URL}}, s.text("Go on.")]),
    ]
    assert RESPONSES.write("user", parts) == [
        s.function_output("a", [s.text("Error: No file.", "input_text"), image]),
        s.user("Go on."),
    ]


def test_calls_follow_the_text_and_anthropic_gets_an_object():
    parts = [text_part("Looking."), Part(kind="call", text="[1]", call_id="a", tool="read")]

    assert ANTHROPIC.write("assistant", parts) == [s.assistant([s.text("Looking."), s.tool_use("a", {"input": "[1]"})])]
    assert CHAT.write("assistant", parts) == [s.assistant("Looking.", tool_calls=[s.tool_call("a", "[1]")])]
    assert RESPONSES.write("assistant", parts) == [s.assistant("Looking.", type="message"), s.function_call("a", "[1]")]


@pytest.mark.parametrize("call_type", CALLS)
def test_every_type_of_call_can_be_closed(call_type):
    [call] = RESPONSES.read({"type": call_type, "call_id": "a"}).parts
    closing = Part(kind="result", text="Stopped.", call_id="a", is_error=True, call_type=call.call_type)

    [item] = RESPONSES.write("user", [closing])

    assert TypeAdapter(ResponseInputItem).validate_python(item).type == f"{call_type}_output"
    assert [(part.kind, part.call_id) for part in RESPONSES.read(item).parts] == [("result", "a")]


@EVERY_WIRE
def test_images_and_pdfs_read_back_as_written(wire):
    [payload] = wire.write("user", [s.attached(s.IMAGE), s.attached(s.PDF)])

    assert wire.read(payload).media == [s.IMAGE, s.PDF]


def test_media_that_a_format_cannot_carry_becomes_a_note():
    sound = Media(kind="audio", origin="data", source="AAAA", mime="audio/wav")

    assert ANTHROPIC.write("user", [s.attached(sound)]) == [
        s.user("[An attachment (audio/wav) was left out: this format cannot carry it.]")
    ]
    assert CHAT.read(CHAT.write("user", [s.attached(sound)])[0]).media == [sound]


@pytest.mark.parametrize(
    ("wire", "payload", "changes", "expected"),
    [
        (
            ANTHROPIC,
            s.assistant([THINKING, s.text("Hi"), THINKING, s.tool_use("a", {"path": "long"})]),
            {0: None, 2: None, 3: '{"path":"cut"}'},
            s.assistant([s.text("Hi"), s.tool_use("a", {"path": "cut"})]),
        ),
        (
            ANTHROPIC,
            s.user([s.tool_result("a", [s.IMAGE_BLOCK], **s.MARK), s.IMAGE_BLOCK | s.MARK]),
            {0: "cut", 1: "gone"},
            s.user([s.tool_result("a", "cut", **s.MARK), s.text("gone") | s.MARK]),
        ),
        (ANTHROPIC, s.user([s.tool_result("a", "ok"), s.text("Hi")]), {0: None}, s.user([s.text("Hi")])),
        (
            CHAT,
            s.assistant("Hi", tool_calls=[s.tool_call("a"), s.tool_call("b")]),
            {2: '{"x":1}'},
            s.assistant("Hi", tool_calls=[s.tool_call("a"), s.tool_call("b", '{"x":1}')]),
        ),
        (CHAT, s.tool_message("a", [s.text("long")]), {0: "cut"}, s.tool_message("a", "cut")),
        (RESPONSES, s.function_output("a", "long"), {0: "cut"}, s.function_output("a", "cut")),
        (
            RESPONSES,
            s.user([{"type": "input_image", "image_url": s.PNG_URL}]),
            {0: "gone"},
            s.user([s.text("gone", "input_text")]),
        ),
    ],
)
def test_replace_changes_a_copy(wire, payload, changes, expected):
    original = deepcopy(payload)

    assert wire.replace(wire.read(payload), changes) == expected
    assert payload == original


def test_replace_refuses_a_part_that_must_stay():
    with pytest.raises(ValueError, match="must stay"):
        RESPONSES.replace(RESPONSES.read({"type": "reasoning", "summary": []}), {0: None})


@pytest.mark.parametrize(
    ("wire", "payload"),
    [
        (ANTHROPIC, s.user([s.tool_result("a", ""), s.text("Hi")])),
        (ANTHROPIC, s.assistant([THINKING, s.tool_use("a")])),
        (ANTHROPIC, {"role": "system", "output_config": {"effort": "low"}}),
        (CHAT, s.assistant(None, tool_calls=[s.tool_call("a")])),
        (CHAT, s.assistant("Hi", tool_calls=None)),
        (CHAT, s.tool_message("a", "")),
        (RESPONSES, s.output_message("")),
        (RESPONSES, s.function_output("a", "")),
    ],
)
def test_a_valid_message_is_not_copied(wire, payload):
    assert wire.mend(payload) is payload


@pytest.mark.parametrize(
    ("wire", "payload", "mended"),
    [
        (ANTHROPIC, s.user(" "), None),
        (ANTHROPIC, s.assistant([s.text("")]), None),
        (
            ANTHROPIC,
            s.user([s.text("Hi"), s.text(""), s.tool_result("a", [s.text("")], is_error=True)]),
            s.user([s.tool_result("a", "Error", is_error=True), s.text("Hi")]),
        ),
        (ANTHROPIC, s.assistant([s.tool_use("a", '{"x":1}')]), s.assistant([s.tool_use("a", {"x": 1})])),
        (CHAT, s.assistant("Hi", tool_calls=[]), s.assistant("Hi")),
        (CHAT, s.assistant(None, tool_calls=[], reasoning_content="Hm."), None),
        (
            CHAT,
            s.assistant([s.text("")], tool_calls=[s.tool_call("a")]),
            s.assistant(None, tool_calls=[s.tool_call("a")]),
        ),
        (CHAT, s.assistant(None, refusal="No."), s.assistant("No.")),
        (CHAT, s.tool_message("a", None), s.tool_message("a", "")),
        (RESPONSES, s.user([s.text("", "input_text")]), None),
        (RESPONSES, s.function_output("a", None), s.function_output("a", "")),
        (RESPONSES, {"type": "reasoning", "id": "rs_1"}, {"type": "reasoning", "id": "rs_1", "summary": []}),
    ],
)
def test_an_invalid_message_is_repaired_or_dropped(wire, payload, mended):
    assert wire.mend(payload) == mended
