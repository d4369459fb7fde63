"""What OpenAI's two formats have in common."""

from mimetypes import guess_extension

from onward.core.jsontext import Json
from onward.core.message import Media, Part, Role
from onward.core.usage import Usage
from onward.wire import media
from onward.wire.base import Tool, Wire
from onward.wire.values import as_count, as_object, as_text

ROLES: dict[str, Role] = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
CUSTOM_CALL = "custom_tool_call"
"""The `call_type` of a call whose input is free text."""


class OpenAIWire(Wire):
    vendor = "openai"
    starts_with_user = False
    instruction_roles = ("system", "developer")

    def instructions(self, envelope: Json) -> list[str]:
        return [text for payload in envelope.get(self.history_key, ()) if (text := self.read(payload).text)]

    def error_body(self, message: str, code: str) -> Json:
        return {"error": {"message": message, "type": "invalid_request_error", "param": None, "code": code}}


def read_function(payload: Json, definition: Json) -> Tool:
    return Tool.of(payload, definition, definition.get("parameters") or {"type": "object", "properties": {}})


def read_detail(fields: Json) -> str:
    return as_text(fields.get("detail")) or "auto"


def read_file(fields: Json) -> Media:
    data, url, detail = as_text(fields.get("file_data")), as_text(fields.get("file_url")), read_detail(fields)
    name = as_text(fields.get("filename")) or url.partition("?")[0]
    kind: media.Kind = "pdf" if name.lower().endswith(".pdf") else "file"
    # Routers take a link in place of the data. Base64 has no colon.
    if url or ":" in data[:10]:
        return media.from_url(url or data, kind, detail=detail)
    if data:
        return media.from_data(data, kind=kind, detail=detail)
    return media.from_file_id(as_text(fields.get("file_id")), kind, detail=detail)


def write_file(attachment: Media) -> Json:
    if attachment.origin == "data":
        name = f"attachment{guess_extension(attachment.mime) or ''}"
        return {"filename": name, "file_data": media.to_url(attachment)}
    return {"file_id" if attachment.origin == "file_id" else "file_url": attachment.source}


def read_audio(block: Json) -> Media:
    audio = as_object(block.get("input_audio"))
    if data := as_text(audio.get("data")):
        return media.from_data(data, f"audio/{as_text(audio.get('format'))}")
    if url := as_text(block.get("audio_url")):
        return media.from_url(url, "audio")
    return media.from_file_id(as_text(block.get("file_id")), "audio")


def result_text(result: Part) -> str:
    """These formats have no flag for a failed call, so the text has to say it."""
    if result.is_error and not result.text.lstrip().lower().startswith("error"):
        return f"Error: {result.text}".rstrip()
    return result.text


def forces_tool(choice: object) -> bool:
    if isinstance(choice, dict):
        # A list of allowed tools forces nothing in the mode `auto`. Any other object names the tool to call.
        choice = as_object(choice.get("allowed_tools", choice)).get("mode", "required")
    return choice not in (None, "auto", "none")


def forces_format(output_format: object) -> bool:
    return as_object(output_format).get("type") not in (None, "text")


def read_usage(reported: Json, input_key: str, output_key: str) -> Usage | None:
    details = as_object(reported.get(f"{input_key}_details"))
    usage = Usage(
        input_tokens=as_count(reported.get(input_key)),
        output_tokens=as_count(reported.get(output_key)),
        # The second name is DeepSeek's.
        cache_read_tokens=as_count(details.get("cached_tokens") or reported.get("prompt_cache_hit_tokens")),
        cache_write_tokens=as_count(details.get("cache_write_tokens")),
    )
    return usage if usage != Usage() else None


def write_usage(usage: Usage, input_key: str, output_key: str) -> Json:
    cached = {"cached_tokens": usage.cache_read_tokens, "cache_write_tokens": usage.cache_write_tokens}
    return {
        input_key: usage.input_tokens,
        f"{input_key}_details": cached,
        output_key: usage.output_tokens,
        f"{output_key}_details": {"reasoning_tokens": 0},
        "total_tokens": usage.input_tokens + usage.output_tokens,
    }
