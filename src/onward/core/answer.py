"""Reading and checking what a summariser wrote."""

import re

from msgspec import Struct

from onward.core.errors import SummaryError
from onward.core.tokens import estimate_tokens

_TAGS = "summary|rules|withdrawn|memory"
_SECTION = re.compile(
    rf"<\s*({_TAGS})\s*>(.*?)(?:<\s*/\s*\1\s*>|(?=<\s*(?:{_TAGS})\s*>)|\Z)", re.IGNORECASE | re.DOTALL
)
_THINKING = re.compile(r"\A\s*<(think|thinking|reasoning)>.*?(?:</\1>|\Z)", re.IGNORECASE | re.DOTALL)
_OWN_TAG = re.compile(rf"</?\s*(?:onward-[^<>\n]{{0,200}}|{_TAGS})\s*>", re.IGNORECASE)
_REFUSAL = re.compile(
    r"\W*(?:(?:I['’]m|I am) (?:sorry|unable|not able)|Sorry\b|I apologi[sz]e|As an AI\b"
    r"|I (?:can(?:['’]t|not)|won['’]t|will not|must decline) (?:help|assist|comply|provide|summari[sz]e|do|continue))",
    re.IGNORECASE,
)
_LONGEST_REFUSAL_CHARACTERS = 500


class TooLongError(SummaryError):
    """The summary was cut off or passed its cap. A second, shorter attempt may succeed."""

    def __init__(self, cause: str, text: str = "") -> None:
        super().__init__(cause)
        self.text = text


class Answer(Struct, frozen=True, kw_only=True):
    summary: str
    rules: tuple[str, ...] = ()
    withdrawn: tuple[str, ...] = ()


def read_answer(text: str, max_tokens: int) -> Answer:
    """Return the parts of an acceptable answer. Tags are optional, and so is any shape of the summary itself."""
    text = _THINKING.sub("", text)
    sections = {"summary": "", "rules": "", "withdrawn": "", "memory": ""}
    for name, content in _SECTION.findall(text):
        sections[name.lower()] += content + "\n"
    summary = _OWN_TAG.sub("", sections["summary"].strip() or _SECTION.sub("", text)).strip()
    if not any(character.isalnum() for character in summary):
        raise SummaryError("the answer held no summary")
    if len(summary) < _LONGEST_REFUSAL_CHARACTERS and _REFUSAL.match(summary):
        raise SummaryError(f"the answer was a refusal: {summary[:80]!r}")
    if (tokens := estimate_tokens(summary)) > max_tokens:
        raise TooLongError(f"the summary took about {tokens:,} tokens, over its cap of {max_tokens:,}")
    return Answer(summary=summary, rules=_lines(sections["rules"]), withdrawn=_lines(sections["withdrawn"]))


def _lines(text: str) -> tuple[str, ...]:
    return tuple(line for each in text.splitlines() if (line := re.sub(r"^\s*(?:[-*•]|\d+[.)])\s*", "", each).strip()))
