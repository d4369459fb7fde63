"""The one way into validation."""

from . import anthropic_rules, openai_rules
from .apis import CHAT, MESSAGES, RESPONSES
from .errors import Broken
from .prompt import read_prompt

_CHECKS = {MESSAGES: anthropic_rules.check, CHAT: openai_rules.check_chat, RESPONSES: openai_rules.check_responses}


def validate(api, body):
    """Raises `Rejected` if the real provider would refuse `body`."""
    accept(api, body)


def accept(api, body, headers=None):
    """Returns the blocks the model reads, and the thinking blocks dropped on the way."""
    check = _CHECKS[api]
    try:
        if not isinstance(body, dict):
            raise Broken("The request body is not valid JSON.")
        if not isinstance(body.get("model"), str):
            raise Broken("model: Field required" if api == MESSAGES else "you must provide a model parameter")
        if api == MESSAGES and headers is not None:
            anthropic_rules.check_headers(body, headers)
        blocks = read_prompt(api, body)
        dropped = check(body, blocks) or []
    except Broken as broken:
        raise broken.as_rejected(api) from None
    except KeyError as missing:
        raise Broken(f"{missing.args[0]}: Field required").as_rejected(api) from missing
    except (TypeError, AttributeError, ValueError) as malformed:
        raise Broken(f"A field has the wrong type: {malformed}").as_rejected(api) from malformed
    dropped_ids = {id(block) for block in dropped}
    return [block for block in blocks if id(block) not in dropped_ids], dropped
