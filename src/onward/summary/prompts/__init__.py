"""Putting the summary prompts together from their text files."""

from functools import cache
from importlib.resources import files
from string import Template
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from onward.core.answer import read_answer, read_notes
from onward.core.entries import Answer
from onward.core.errors import SummaryError
from onward.core.frames import frame
from onward.core.notes import read_claim
from onward.models.http import Wanted

Form = Literal["summary", "handover", "notes"]

# Models overshoot a word limit, and most languages take more tokens a word than English.
_WORDS_PER_TOKEN = 0.4
_TOKENS_PER_POINT = 35
_TOKENS_PER_NOTE = 25


def prompt(name: str, **values: object) -> str:
    return _template(name).substitute(values)


@cache
def _template(name: str) -> Template:
    return Template((files(__package__) / f"{name}.txt").read_text(encoding="utf-8").strip())


class Guidance(Struct, frozen=True, kw_only=True):
    """What a call is to write, and what the user asked of that: always, and this once.

    Notes are wanted if there are `notes_tokens`, and only from the words `saved_until` on, if any are given.
    With `wants_sources`, each is to quote the message that it rests on.
    """

    form: Form = "summary"
    instructions: str = ""
    focus: str = ""
    has_rules: bool = False
    notes_tokens: int = 0
    notes_prompt: str = ""
    saved_until: str = ""
    wants_sources: bool = False

    def text(self, max_tokens: int) -> str:
        # Given a number of points, a small model stops; given only a length, it can repeat itself until it is cut off.
        form = prompt("format", points=max(max_tokens // _TOKENS_PER_POINT, 3))
        if self.instructions:
            form = prompt("instructions", instructions=self.instructions)
        if not self.focus:
            return form
        # Only the agent gives a handover its focus, and it does not speak for the user.
        asked = "agent-focus" if self.form == "handover" else "focus"
        return f"{form}\n\n{prompt(asked, focus=self.focus)}"

    def wanted(self, names: list[str], max_tokens: int) -> Wanted:
        """Say how much a task asks for. A second, `shorter` attempt is asked for half as much."""
        shrink = 2 if "shorter" in names else 1
        words = 0 if self.form == "notes" else max(int(max_tokens // shrink * _WORDS_PER_TOKEN), 15)
        notes = max(self.notes_tokens // _TOKENS_PER_NOTE // shrink, 3) if self._wants_notes else 0
        return Wanted(words, notes, self.wants_sources)

    def task(self, names: list[str], max_tokens: int) -> str:
        """Write the instruction that ends every call."""
        wanted, notes = self.wanted(names, max_tokens), prompt("sourced-notes" if self.wants_sources else "notes")
        if self.form == "notes":
            opening = " ".join(prompt(name) for name in (*names, "flush") if name in ("pause", "shorter", "flush"))
            return "\n\n".join([f"{opening}\n{notes}", *self._noting(wanted)])
        opening = " ".join(map(prompt, [*names, "handover"] if self.form == "handover" else names))
        answer = [prompt("answer", words=wanted.summary_words)]
        if wanted.notes:
            answer.append(notes)  # These come first: a small model that meets the rules first puts its facts there.
        answer.append(prompt("summary", points=max(max_tokens // _TOKENS_PER_POINT, 3)))
        if self.has_rules:
            answer.append(prompt("withdrawn"))
        # Small models follow what they read last, so the user's guidance ends the prompt.
        guidance = self.text(max_tokens // 2 if "shorter" in names else max_tokens)
        return "\n\n".join([opening, "\n".join(answer), *self._noting(wanted), guidance])

    def read(self, text: str, max_tokens: int) -> Answer:
        answer = read_notes(text) if self.form == "notes" else read_answer(text, max_tokens)
        if not self._wants_notes:
            return replace(answer, notes=None)
        if answer.notes is None and self.form == "handover":
            raise SummaryError("the answer held no notes")
        if answer.notes is None and "<summary>" in text.lower():
            return answer  # It followed the form and left the notes out, so they are asked for by themselves.
        asked = self.task([], max_tokens)  # A small model may repeat the form.
        said = {note: read_claim(note).text for note in answer.notes or ()}
        notes = [note for note, fact in said.items() if fact in self.saved_until or fact not in asked]
        return replace(answer, notes=tuple(notes))

    @property
    def _wants_notes(self) -> bool:
        return self.notes_tokens > 0

    def _noting(self, wanted: Wanted) -> list[str]:
        if not wanted.notes:
            return []
        saved = [prompt("saved", words=frame("quote", self.saved_until))] if self.saved_until else []
        what = prompt("own-noting", prompt=self.notes_prompt) if self.notes_prompt else prompt("noting")
        few = prompt("few-notes", points=wanted.notes)
        return [*saved, what, f"{few} {prompt('sources')}" if self.wants_sources else few]
