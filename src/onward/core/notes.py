"""Notes for the workspace: one line each, with the source that its writer named checked."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from onward.core.ledger.facts import arguments
from onward.core.ledger.gleanings import Gleaner, Gleanings
from onward.core.ledger.voice import sentences, user_voice
from onward.core.log import Branch
from onward.core.message import Message
from onward.core.provenance import Claim, attributed

LONGEST_NOTE_CHARACTERS = 600

_NOTHING = re.compile(
    r"\W*(?:none|n/?a|no_reply|empty|nothing(?: new)?(?: to \w+)?|no (?:new )?(?:notes|memories))\W*", re.IGNORECASE
)
_QUOTATION_MARKS = "\"'“”„‘’«»「」 "
# A model that writes in another language may translate the label.
_SOURCE = re.compile(
    r"(?:\[from:|(?:\((?:from|source)|\[\w{1,12}) ?[:：] ?(?=[\"“„«「]))(.{0,600}?)[\])]?\.?\Z", re.IGNORECASE
)
_SUBJECT = re.compile(r"(?!(?:the )?user (?:is|are) )(.{4,80}?) (?:is|are) ")
_HEADING = re.compile(r"#+ .*|(?:\S+ ){0,2}\S+:")
_LANDMARK_CHARACTERS, _LANDMARK_MESSAGES = 100, 4


def is_nothing(text: str) -> bool:
    return _NOTHING.fullmatch(text) is not None


def new_notes(notes: Iterable[str], lines: Iterable[str]) -> list[str]:
    """Leave out the notes that these lines hold, unless a later line says that the same thing is something else."""
    offered = {_key(note): note for note in notes}
    known: set[str] = set()
    about: dict[str, set[str]] = {}
    for key in map(_key, lines):
        if (subject := _SUBJECT.match(key)) and key in offered:
            about.setdefault(subject[1], set()).add(key)
        elif subject:
            known -= about.pop(subject[1], set())
        known.add(key)
    return [note for key, note in offered.items() if key not in known]


def _key(line: str) -> str:
    """Return what two spellings of one note have in common. Signs within a value, as in C++ or -5, tell notes apart."""
    folded = unicodedata.normalize("NFKC", line).casefold()
    return " ".join(re.sub(r"^\s*[-*•]\s+|[*`\"“”'’]|[.,;:!。](?=\s|$)", "", folded).split())


def one_line(note: str) -> str:
    line = " ".join("".join(each if unicodedata.category(each) not in ("Cc", "Cs") else " " for each in note).split())
    return line if len(line) <= LONGEST_NOTE_CHARACTERS else f"{line[: LONGEST_NOTE_CHARACTERS - 3]}..."


def landmark(messages: Sequence[Message], start: int) -> str:
    """Quote the first words from `start` on that occur only once. Tool output must not reach a task."""
    everything = "\n".join(part.text for message in messages for part in message.parts)
    for message in messages[start : start + _LANDMARK_MESSAGES]:
        given = (value for call in message.all("call") for value in arguments(call).values() if isinstance(value, str))
        for text in (message.text if message.role == "assistant" else user_voice(message), *given):
            if (words := text.strip()[:_LANDMARK_CHARACTERS]) and everything.count(words) == 1:
                return words
    return ""


def vetted(notes: Sequence[Claim], gleaner: Gleaner, branch: Branch, end: int) -> list[str]:
    """Turn a model's notes into lines to save, without credentials, and each marked unless it is the user's word.

    A recall or a summary may have shown the model any message before `end`.
    """
    if not notes:
        return []
    secrets = Gleanings(gleaner, branch, 0, end).secrets()
    claims = [Claim(one_line(part), claim.quote) for claim in notes for part in _short(secrets.redacted(claim.text))]
    claims = [claim for claim in claims if _says_something(claim.text)]
    return list(attributed(claims, branch.messages[:end]))


def read_claim(note: str) -> Claim:
    """Part a note from the quote that names its source."""
    if source := _SOURCE.search(note):
        return Claim(note[: source.start()].rstrip(), one_line(source[1].strip(_QUOTATION_MARKS)))
    return Claim(note, "")


def _short(note: str) -> list[str]:
    return sentences(note) if len(note) > LONGEST_NOTE_CHARACTERS else [note]


def _says_something(line: str) -> bool:
    return any(map(str.isalnum, line)) and not (is_nothing(line) or _HEADING.fullmatch(line))
