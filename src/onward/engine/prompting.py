"""Putting the summary prompts together from their text files."""

from functools import cache
from importlib.resources import files
from string import Template

from msgspec import Struct

# Models overshoot a word limit, and most languages take more tokens a word than English.
_WORDS_PER_TOKEN = 0.4
_TOKENS_PER_POINT = 35


def prompt(name: str, **values: object) -> str:
    return _template(name).substitute(values)


@cache
def _template(name: str) -> Template:
    return Template((files(__package__) / "prompts" / f"{name}.txt").read_text(encoding="utf-8").strip())


class Guidance(Struct, frozen=True, kw_only=True):
    """What the user asked of summaries: always, and this once."""

    instructions: str = ""
    focus: str = ""
    has_rules: bool = False

    def text(self, max_tokens: int) -> str:
        # Given a number of points, a small model stops; given only a length, it can repeat itself until it is cut off.
        form = prompt("format", points=max(max_tokens // _TOKENS_PER_POINT, 3))
        if self.instructions:
            form = prompt("instructions", instructions=self.instructions)
        return f"{form}\n\n{prompt('focus', focus=self.focus)}" if self.focus else form

    def task(self, names: list[str], max_tokens: int) -> str:
        """Write the instruction that ends every summary call."""
        answer = prompt("answer", words=max(int(max_tokens * _WORDS_PER_TOKEN), 15))
        if self.has_rules:
            answer += f"\n{prompt('withdrawn')}"
        # Small models follow what they read last, so the user's guidance ends the prompt.
        return "\n\n".join([" ".join(map(prompt, names)), answer, self.text(max_tokens)])
