"""Thinking signatures. Each carries all that is needed to check it, so they outlive the server.

A bound signature holds a digest of what came before it, thinking aside, with the number of earlier thinking blocks and
the name of the last. It stays valid while the thinking before it is a suffix of the thinking it was made after.
"""

from hashlib import sha256

from .apis import setting
from .errors import Broken
from .models import claude
from .prompt import THINKING_TYPES

AFTER_THINKING = "think"  # In the id of whatever was issued together with thinking.


def seal(text):
    return f"{text}.{_digest(text)}"


def unseal(sealed):
    """None if `sealed` was altered, or not made here."""
    text = sealed.rpartition(".")[0]
    return text if seal(text) == sealed else None


def sign(thinking, model, blocks):
    """The signature for thinking that follows `blocks`."""
    if not (claude(model) and claude(model).binds_thinking):
        return seal(_digest(thinking))
    prefix = _Prefix(blocks)
    for block in blocks:
        prefix.add(block)
    return seal(f"{_digest(thinking)}.{prefix.digest()}.{prefix.thoughts}.{prefix.last_thought}")


def check_signatures(body, model, blocks):
    """Raises for thinking that is refused, and returns the blocks that are dropped instead."""
    thoughts = [block for block in blocks if block.part.get("type") == "thinking"]
    for block in thoughts:
        _check_unmodified(block)
    if not (thoughts and model.binds_thinking):
        return []
    may_drop = setting(body.get("thinking") or {}, "block_binding", "prefix_mismatch_behavior") == "drop_block"
    prefix, dropped = _Prefix(blocks), []
    for block in blocks:
        if prefix.admits(block):
            prefix.add(block)
        elif may_drop:
            dropped.append(block)
        else:
            raise Broken(f"{_invalid(block)}. The block is bound to a different conversation.")
    return dropped


class _Prefix:
    def __init__(self, blocks):
        tools = sorted(block.identity for block in blocks if block.section == "tools")
        self._hash = sha256(_bytes("".join(tools)))
        self.thoughts = 0
        self.last_thought = "none"

    def digest(self):
        return self._hash.hexdigest()[:16]

    def add(self, block):
        kind = block.part.get("type")
        if _binding(block):
            self.thoughts += 1
            self.last_thought = _digest(block.part["signature"])
        elif block.section != "tools" and kind not in THINKING_TYPES:
            content = f"{block.role}:{block.text.strip()}" if kind == "text" else block.identity
            self._hash.update(_bytes(f"{block.section}:{content}\0"))

    def admits(self, block):
        if not (binding := _binding(block)):
            return True
        digest, thoughts, last_thought = binding
        follows_same_thinking = self.thoughts <= int(thoughts) and self.last_thought == last_thought
        return digest == self.digest() and (self.thoughts == 0 or follows_same_thinking)


def _binding(block):
    return block.part["signature"].split(".")[1:-1] if block.part.get("type") == "thinking" else []


def _check_unmodified(block):
    signed = unseal(block.part["signature"])
    if signed is None:
        raise Broken(_invalid(block))
    if signed.partition(".")[0] != _digest(block.part["thinking"]):
        raise Broken(
            f"{block.path}: `thinking` or `redacted_thinking` blocks in the latest assistant message cannot be "
            "modified. These blocks must remain as they were in the original response."
        )


def _invalid(block):
    return f"{block.path}: Invalid `signature` in `thinking` block"


def _bytes(text):
    return text.encode(errors="surrogatepass")


def _digest(text):
    return sha256(_bytes(text)).hexdigest()[:16]
