"""Reading that every format shares: checking a message's shape and turning its blocks into parts."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from hashlib import blake2b

from onward.core.errors import InputError
from onward.core.jsontext import Json
from onward.core.message import Location, Media, Part, Role, text_part
from onward.core.tokens import estimate_tokens
from onward.wire import cache, media
from onward.wire.values import as_object, as_text, json_type

BlockReader = Callable[[Json, Location], Part]

_SEALED_KEYS = frozenset({"signature", "encrypted_content", "encrypted_index", "encrypted_stdout"})
_BLOB_KEYS = frozenset({"data", "file_data", "result"})
_BASE64 = re.compile(r"[A-Za-z0-9+/]{64}")
_canonical = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), sort_keys=True).encode


def role_of(payload: object, roles: Mapping[str, Role]) -> Role:
    if not isinstance(payload, dict):
        raise InputError(f"A message is {json_type(payload)}. Write each message as an object with a role and content.")
    name = payload.get("role")
    role = roles.get(as_text(name))
    if role is None:
        problem = "no role" if name is None else f"the unknown role {name!r:.40}"
        raise InputError(f"A message has {problem}. Use one of: {', '.join(roles)}.")
    return role


def blocks_of(value: object, name: str = "content") -> list[Json]:
    """Return a list of objects as it is and nothing for null. Refuse anything else."""
    if value is None:
        return []
    if not isinstance(value, list):
        remedy = "a string or a list of blocks" if name in ("content", "output") else "a list of objects"
        raise InputError(f"A message's `{name}` is {json_type(value)}. Write it as {remedy}.")
    for block in value:
        if not isinstance(block, dict):
            raise InputError(f"An element of a message's `{name}` is {json_type(block)}. Write each as an object.")
    return value


def content_parts(holder: Json, read_block: BlockReader, key: str = "content") -> list[Part]:
    content = holder.get(key)
    if isinstance(content, str):
        return [text_part(content)] if content else []
    return [read_block(block, (key, index)) for index, block in enumerate(blocks_of(content, key))]


def read_text(block: Json, key: str = "text") -> Part:
    text = block.get(key)
    if text is not None and not isinstance(text, str):
        raise InputError(f"A block's `{key}` is {json_type(text)}. Write it as a string.")
    return text_part(text or "")


def flatten(parts: Sequence[Part]) -> tuple[str, tuple[Media, ...]]:
    """Return the text and the media of the blocks inside a result or a document."""
    return "\n".join([part.text for part in parts if part.text]), tuple([item for part in parts for item in part.media])


def result_part(output: Sequence[Part], call_id: str, location: Location | None, *, is_error: bool = False) -> Part:
    text, attachments = flatten(output)
    return Part(kind="result", text=text, call_id=call_id, is_error=is_error, media=attachments, location=location)


def media_part(attachment: Media, location: Location) -> Part:
    return Part(kind="media", media=(attachment,), location=location)


def thinking_part(text: str, sealed: str, location: Location | None = None) -> Part:
    """What can be read is a copy or a summary of what is sealed, so only the excess is hidden."""
    hidden_tokens = max(0, _sealed_tokens(sealed) - estimate_tokens(text))
    return Part(kind="thinking", text=text, location=location, hidden_tokens=hidden_tokens)


def opaque_part(block: Json) -> Part:
    """Render a block that Onward does not interpret, the same way however a client has passed it around."""
    sealed: list[str] = []
    attachments: list[Media] = []
    text = _canonical(_readable(block, sealed, attachments))
    return Part(kind="opaque", text=text, media=tuple(attachments), hidden_tokens=sum(map(_sealed_tokens, sealed)))


def is_blank_text(block: object, types: tuple[str, ...] = ("text",)) -> bool:
    fields = as_object(block)
    return fields.get("type") in types and not as_text(fields.get("text")).strip()


def says_nothing(content: object) -> bool:
    return not (content.strip() if isinstance(content, str) else content)


def without_blank_text(holder: Json, types: tuple[str, ...] = ("text",)) -> Json:
    """Return the same object unless its content holds text blocks with no text."""
    content = holder.get("content")
    if not isinstance(content, list):
        return holder
    kept = [block for block in content if not is_blank_text(block, types)]
    return holder if len(kept) == len(content) else {**holder, "content": kept}


def _sealed_tokens(sealed: str) -> int:
    # Four base64 characters hold three bytes, and a token is about four bytes.
    return len(sealed) * 3 // 16


def _readable(value: object, sealed: list[str], attachments: list[Media]) -> object:
    """Copy a value without nulls and cache marks, and move its sealed and binary data to the lists."""
    if isinstance(value, list):
        return [_readable(item, sealed, attachments) for item in value]
    if not isinstance(value, dict):
        return value
    kept: Json = {}
    for key, item in value.items():
        if item is None or key in cache.MARKS:
            continue
        if not isinstance(item, str):
            kept[key] = _readable(item, sealed, attachments)
        elif key in _SEALED_KEYS:
            sealed.append(item)
            # Two blocks may differ in nothing else, and must not be taken for each other.
            kept[key] = blake2b(item.encode(errors="surrogatepass"), digest_size=8).hexdigest()
        elif item.startswith("data:") and ";base64," in item[:100]:
            attachments.append(media.from_url(item, "file"))
        elif key in _BLOB_KEYS and value.get("type") != "text" and _BASE64.match(item):
            attachments.append(media.from_data(item, as_text(value.get("media_type"))))
        else:
            kept[key] = item
    return kept
