"""A model that takes a note on each FACT that it is shown, unless it is told that the memory covers it."""

import re

from tests.support import CHAT, SUMMARY, Talk, answer, is_summary


def wants_notes(call):
    return is_summary(call) and "<memory>" in call.last_text


def wants_summary(call):
    return is_summary(call) and "<summary>" in call.last_text


def facts_shown(call):
    text = re.sub(r"<onward-(workspace|recall).*?</onward-\1>", "", call.text, flags=re.DOTALL)
    if quoted := re.search(r"<onward-quote>\n(.*)\n</onward-quote>", call.last_text, re.DOTALL):
        text = text[: text.rindex("<onward-quote>")]
        text = text[text.rindex(quoted[1]) :]
    return re.findall(r"FACT (\w+)", text)


def noting(call):
    if not wants_notes(call):
        return answer(call)
    notes = "\n".join(f'- The user owns {fact}. [from: "FACT {fact}"]' for fact in facts_shown(call))
    return f"<summary>{SUMMARY}</summary>" * wants_summary(call) + f"<Memory>\n{notes}\n</Memory>"


def start(provider, folder, api=CHAT, *, window=6_000, flush=None, agent=None, **options):
    provider.respond = noting
    settings = {"workspace": str(folder), "compaction": {"memoryFlush": flush or {}}} | (agent or {})
    return Talk.start(provider, api, window=window, agent=settings, **options)


def notes(folder):
    text = "".join(path.read_text() for path in sorted(folder.glob("memory/*.md")))
    return re.findall(r"^- (.*)", text, re.MULTILINE)


def owned(folder):
    return [note.removeprefix("The user owns ").removesuffix(".") for note in notes(folder)]
