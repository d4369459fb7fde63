"""Checks on content blocks that are already in Anthropic's format."""

from onward.core.jsontext import Json
from onward.transcripts.record import Record

_REQUIRED_FIELDS: dict[str, dict[str, type]] = {
    "text": {"text": str},
    "image": {"source": dict},
    "thinking": {"thinking": str},
    "tool_use": {"id": str, "name": str},
    "tool_result": {"tool_use_id": str},
}


def checked_blocks(holder: Record, key: str = "content") -> list[Json]:
    """Return the blocks as they are, unknown types included."""
    blocks = holder.blocks(key)
    for block in blocks:
        block_type = block.require("type", str)
        for field, kind in _REQUIRED_FIELDS.get(block_type, {}).items():
            block.require(field, kind)
        if block_type == "tool_result":
            checked_blocks(block)
    return [block.data for block in blocks]
