"""The cold routes: a fresh prompt, split and merged if it must be, and in safeguard mode audited."""

import asyncio
import re
from hashlib import blake2b

from msgspec.structs import replace

from onward.core.answer import TooLongError
from onward.core.budget import TASK_TOKENS
from onward.core.entries import Answer, Chunk, Route
from onward.core.errors import SummaryError
from onward.core.frames import frame
from onward.core.jsontext import to_bytes
from onward.core.script import Speech, chunks, script
from onward.core.tokens import estimate_tokens
from onward.core.usage import Usage
from onward.models.calls import CallError
from onward.models.http import Wanted
from onward.models.requests import cold_request, reasoning
from onward.summary.attempt import Attempt
from onward.summary.prompts import Guidance, prompt
from onward.threads import in_thread

PARALLEL_CALLS = 4
_SPLIT_ATTEMPTS = 4
_READ_PERCENT = 65
_FRAME_TOKENS = 12
_OPENING_TOKENS = 200


class Cold:
    def __init__(self, attempt: Attempt) -> None:
        plan, settings = attempt.plan, attempt.settings
        self.name: Route = "safeguard" if settings.mode == "safeguard" else "cold"
        self._attempt = attempt
        self._options, self._thinking = reasoning(attempt.target, attempt.limits.kind, settings.thinking_level)
        whole, noted = self.name == "safeguard", max(attempt.notes_from, plan.start)
        self._noted = script(plan.branch, plan.start, noted, whole=whole)
        """The lines that an earlier flush has covered."""
        self._lines = script(plan.branch, noted, plan.cut, whole=whole)
        self._audits = whole and attempt.guidance.form != "notes"
        rules = "\n".join(rule.text for rule in plan.previous.rules if not rule.withdrawn)
        earlier = (("earlier-summary", plan.previous.text), ("earlier-rules", rules))
        self._earlier: list[Speech] = [line for line in earlier if line[1]]

    def expected_usage(self) -> Usage:
        lines = self._earlier + self._noted + self._lines
        read = TASK_TOKENS + sum(estimate_tokens(text) + _FRAME_TOKENS for _, text in lines)
        readings = 2 if self._audits else 1
        return Usage(input_tokens=self._attempt.real(read) * readings, output_tokens=self._attempt.expected_output())

    async def write(self) -> Answer:
        """Summarise, splitting more finely whenever the provider finds a request too large."""
        attempt, shrink = self._attempt, 1
        for _ in range(_SPLIT_ATTEMPTS - 1):
            window = attempt.window
            try:
                return await self._reduce(window // shrink)
            except CallError as error:
                if error.fault.kind == "output_cap" and error.fault.limit:
                    attempt.limits.learn(error.fault, 0, 0)
                    continue
                if not error.fault.is_about_size:
                    raise
                if error.fault.kind != "body_size":
                    attempt.limits.learn(error.fault, 0, 0)
                if attempt.window >= window:
                    read = self.expected_usage().input_tokens
                    shrink = max(2 * shrink, window // read + 1)
        return await self._reduce(attempt.window // shrink)

    async def _reduce(self, window: int) -> Answer:
        attempt = self._attempt
        size = int(window / attempt.target.model.traits.tokens_per_estimate)
        cap = attempt.fit_output(min(attempt.plan.summary_tokens, size // 7), self._thinking)
        attempt.guidance = whole = replace(
            attempt.guidance, notes_tokens=min(attempt.guidance.notes_tokens, size // 10)
        )
        fresh, plain = replace(whole, saved_until=""), replace(whole, notes_tokens=0)
        room = size * _READ_PERCENT // 100 - max(estimate_tokens(whole.task([], cap)) + _OPENING_TOKENS, TASK_TOKENS)
        if room < 2 * cap + 100:
            raise SummaryError(f"its window of {window:,} tokens leaves no room for the conversation")
        if not attempt.settings.thinking_level:
            self._thinking = min(self._thinking, window // 10)
        texts = await self._chunks(self._earlier + self._noted + self._lines, room) or [""]
        if len(texts) == 1:
            guidance = whole if self._earlier or self._noted else fresh
            return await self._write(texts[0], guidance, ["removed", *attempt.continuity], cap)
        old, new = ([] if attempt.plan.extends else self._earlier) + self._noted, self._lines
        old, new = (old, new) if whole.notes_tokens else ([], old + new)
        parts = await self._write_all(await self._chunks(old, room), plain, "chunk", cap)
        noted = await self._write_all(await self._chunks(new, room), fresh, "chunk", cap)
        is_noted, parts = bool(whole.notes_tokens) and all(part.notes is not None for part in noted), parts + noted
        answers = parts.copy()
        while len(parts) > 1 and whole.form != "notes":
            parts = await self._write_all(
                chunks([("part-summary", p.summary) for p in parts], room), plain, "merge", cap
            )
            answers += parts
        return Answer(
            summary=parts[0].summary,
            rules=tuple(rule for answer in answers for rule in answer.rules),
            withdrawn=tuple(rule for answer in answers for rule in answer.withdrawn),
            notes=tuple(note for answer in answers for note in answer.notes or ()) if is_noted else None,
        )

    async def _chunks(self, lines: list[Speech], room: int) -> list[str]:
        return await in_thread(chunks, lines, room)

    async def _write_all(self, texts: list[str], guidance: Guidance, task: str, cap: int) -> list[Answer]:
        attempt = self._attempt
        slots = asyncio.Semaphore(1 if attempt.limits.one_slot else PARALLEL_CALLS)
        errors: list[SummaryError] = []
        done: dict[int, Answer] = {}

        async def write(index: int) -> None:
            async with slots:
                try:
                    if not errors:
                        done[index] = await self._write_once(texts[index], guidance, task, cap)
                        verb = "Merged" if task == "merge" else "Summarised"
                        attempt.job_store.progress(f"{verb} {len(done)} of {len(texts)} parts")
                except SummaryError as error:
                    errors.append(error)  # Calls under way still finish and are saved.

        await asyncio.gather(*map(write, range(len(texts))))
        if errors:
            raise errors[0]
        return [done[index] for index in range(len(texts))]

    async def _write_once(self, material: str, guidance: Guidance, task: str, cap: int) -> Answer:
        """Reuse the answer that an interrupted job got for the same part."""
        attempt = self._attempt
        wanted = [guidance.form, guidance.text(0), bool(guidance.notes_tokens), task]
        digest = blake2b(to_bytes([attempt.target.model.ref, self.name, wanted, material]), digest_size=16).hexdigest()
        answer = await attempt.job_store.chunk(digest)
        if answer is None or estimate_tokens(answer.summary) > cap:
            answer = await self._write(material, guidance, [task], cap)
            await attempt.job_store.save(Chunk(digest=digest, answer=answer))
        return answer

    async def _write(self, material: str, guidance: Guidance, task: list[str], cap: int) -> Answer:
        answer = await self._draft(material, guidance, task, cap)
        if not self._audits:
            return answer
        verdict, faults = await self._audit(material, answer, cap)
        if verdict == "PASS":
            return answer
        faulted = f"{material}\n{frame('faults', faults[: 3 * cap])}"
        answer = await self._draft(faulted, guidance, [*task, "correct"], cap)
        if verdict == "UNUSABLE" and (await self._audit(material, answer, cap))[0] == "UNUSABLE":
            raise SummaryError(f"the audit rejected the summary twice: {faults[:200]}")
        return answer

    async def _draft(self, material: str, guidance: Guidance, task: list[str], cap: int) -> Answer:
        async def ask(names: list[str]) -> Answer:
            text = f"{material}\n\n{guidance.task(names, cap)}"
            return guidance.read(await self._ask(text, cap, guidance.wanted(names, cap)), cap)

        try:
            return await ask(task)
        except TooLongError:
            # Reasoning may have used up the allowance.
            self._thinking = min(3 * self._thinking, max(self._attempt.window // 10, self._thinking))
            return await ask([*task, "shorter"])

    async def _audit(self, material: str, answer: Answer, cap: int) -> tuple[str, str]:
        question = prompt("audit", guidance=frame("writer-instructions", self._attempt.guidance.text(cap)))
        try:
            text = await self._ask(f"{material}\n{frame('draft', answer.summary)}\n\n{question}", cap // 2, Wanted())
        except TooLongError as error:
            text = error.text  # The verdict comes first, so a list that was cut off still serves.
        verdict = re.search(r"\b(PASS|REVISE|UNUSABLE)\b", text[:200].upper())
        return verdict[1] if verdict else "REVISE", text

    async def _ask(self, text: str, cap: int, wanted: Wanted) -> str:
        attempt = self._attempt
        while True:
            tokens, options = attempt.output_cap(cap, self._thinking), self._options
            try:
                body = cold_request(attempt.target, prompt("system"), text, tokens, options)
                return await attempt.ask(body, self.name, wanted)
            except CallError as error:
                fault = error.fault
                if fault.kind == "other" and fault.status == 400 and options and not attempt.settings.thinking_level:
                    self._options = {}  # Our own guess at how to turn reasoning down was wrong for this server.
                else:
                    raise
