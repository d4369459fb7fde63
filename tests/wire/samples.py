"""Wires, attachments and parts that the tests share."""

from base64 import b64encode
from io import BytesIO

from PIL import Image
from pypdf import PdfWriter

from onward.core.jsontext import Json
from onward.core.message import Media, Part
from onward.wire.base import StreamReader, Wire
from onward.wire.detect import WIRES

ANTHROPIC, CHAT, RESPONSES = WIRES["anthropic-messages"], WIRES["openai-completions"], WIRES["openai-responses"]


def image_data(width: int, height: int, image_format: str = "PNG", **options: object) -> str:
    file = BytesIO()
    Image.new("RGB", (width, height)).save(file, image_format, **options)
    return b64encode(file.getvalue()).decode()


def pdf_data(pages: int) -> str:
    writer, file = PdfWriter(), BytesIO()
    for _ in range(pages):
        writer.add_blank_page(100, 100)
    writer.write(file)
    return b64encode(file.getvalue()).decode()


PNG = image_data(30, 20)
PNG_URL = f"data:image/png;base64,{PNG}"
IMAGE = Media(kind="image", origin="data", source=PNG, mime="image/png", width=30, height=20)
PDF = Media(kind="pdf", origin="data", source=pdf_data(2), mime="application/pdf", pages=2)
IMAGE_BLOCK = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}}
MARK = {"cache_control": {"type": "ephemeral"}}
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}


def user(content: object) -> Json:
    return {"role": "user", "content": content}


def assistant(content: object, **fields: object) -> Json:
    return {"role": "assistant", "content": content, **fields}


def text(words: object, kind: str = "text") -> Json:
    return {"type": kind, "text": words}


def tool_use(call_id: str, arguments: object = None) -> Json:
    return {"type": "tool_use", "id": call_id, "name": "read", "input": arguments or {}}


def tool_result(call_id: str, content: object, **fields: object) -> Json:
    return {"type": "tool_result", "tool_use_id": call_id, "content": content, **fields}


def tool_call(call_id: str, arguments: str = "{}") -> Json:
    return {"id": call_id, "type": "function", "function": {"name": "read", "arguments": arguments}}


def tool_message(call_id: str, content: object) -> Json:
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def function_call(call_id: str, arguments: str = "{}") -> Json:
    return {"type": "function_call", "call_id": call_id, "name": "read", "arguments": arguments}


def function_output(call_id: str, output: object) -> Json:
    return {"type": "function_call_output", "call_id": call_id, "output": output}


def output_message(words: str, **fields: object) -> Json:
    content = [{"type": "output_text", "text": words, "annotations": []}]
    return assistant(content, type="message", id="msg_1", status="completed", **fields)


def attached(media: Media) -> Part:
    return Part(kind="media", media=(media,))


def fed(wire: Wire, events: list[Json]) -> StreamReader:
    reader = wire.stream_reader()
    for event in events:
        reader.feed(event)
    return reader
