import pytest

from onward.core.errors import InputError
from onward.wire.detect import detect_reply, detect_request, wire_for_path
from tests.wire import samples as s
from tests.wire.samples import ANTHROPIC, CHAT, RESPONSES

PLAIN = {"messages": [s.user("Hi")]}


@pytest.mark.parametrize(
    ("body", "known", "wire"),
    [
        ({"input": "Hi"}, CHAT, RESPONSES),
        (PLAIN | {"model": "claude-opus-5"}, None, ANTHROPIC),
        (PLAIN | {"model": "anthropic/claude-opus-5", "thinking": {"type": "disabled"}}, None, CHAT),
        (PLAIN | {"model": "claude-opus-5"}, CHAT, CHAT),
        (PLAIN, ANTHROPIC, ANTHROPIC),
        (PLAIN, RESPONSES, CHAT),
        (PLAIN | {"system": "Be brief."}, CHAT, ANTHROPIC),
        (PLAIN | {"tools": [{"name": "read", "input_schema": {}}]}, None, ANTHROPIC),
        (PLAIN | {"tools": [{"type": "function", "function": {}}]}, ANTHROPIC, CHAT),
        ({"model": "claude-opus-5", "messages": [{"role": "system", "content": "Hi"}]}, None, CHAT),
        ({"messages": [s.user("Hi"), {"role": "system", "content": "Hi"}]}, ANTHROPIC, ANTHROPIC),
        ({"messages": [s.user([s.IMAGE_BLOCK])], "stop": "\n"}, None, ANTHROPIC),
        ({"messages": [s.tool_message("a", "ok")]}, ANTHROPIC, CHAT),
        ({"messages": [s.assistant([s.tool_use("a")]), *[s.user("Hi")] * 50]}, None, ANTHROPIC),
    ],
)
def test_a_request_shows_its_format(body, known, wire):
    assert detect_request(body, known) is wire


def test_a_reply_shows_its_format():
    replies = [{"type": "message", "content": []}, {"choices": [{"message": {}}]}, {"object": "response", "output": []}]

    assert [detect_reply(reply) for reply in replies] == [ANTHROPIC, CHAT, RESPONSES]


@pytest.mark.parametrize("detect", [detect_request, detect_reply])
@pytest.mark.parametrize("body", [{"model": "m"}, []])
def test_anything_else_is_refused(detect, body):
    with pytest.raises(InputError, match="Pass the"):
        detect(body)


@pytest.mark.parametrize(
    ("path", "wire"),
    [
        ("/v1/messages?beta=true", ANTHROPIC),
        ("/agents/threads/v1/messages", ANTHROPIC),
        ("/openai/deployments/d/chat/completions/", CHAT),
        ("/responses", RESPONSES),
        ("/v1/messages/count_tokens", None),
        ("/v1/responses/compact", None),
        ("/v1/threads/t_1/messages", None),
        ("/v1/chat/completions/c_1/messages", None),
    ],
)
def test_only_a_conversation_endpoint_has_a_wire(path, wire):
    assert wire_for_path(path) is wire
