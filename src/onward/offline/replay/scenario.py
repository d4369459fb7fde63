"""A transcript as the calls that an agent made, with their times."""

from itertools import groupby

from msgspec import Struct

from onward.core.errors import InputError
from onward.core.jsontext import Json
from onward.core.ledger.voice import user_voice
from onward.core.message import Message
from onward.core.usage import Usage
from onward.history.envelope import Envelope
from onward.history.incoming import read_message
from onward.models.catalog import Model
from onward.transcripts import Transcript
from onward.transcripts.recorded import Recorded
from onward.wire.base import Wire

ROUND_SECONDS, TURN_SECONDS = 10, 60
_START = 1_800_000_000.0
_OUTPUT_TOKENS = 32_000


class Step(Struct, frozen=True):
    """A call that sent the messages before `start` and got those up to `end`."""

    start: int
    end: int
    at: float
    billed: Usage | None


class Scenario(Struct, frozen=True, kw_only=True):
    """`assumed_tokens` stand in for instructions and tools that the file leaves out but its billed usage shows."""

    wire: Wire
    model: Model
    envelope: Json
    messages: list[Message]
    steps: list[Step]
    assumed_tokens: int
    is_timed: bool

    @classmethod
    def of(cls, transcript: Transcript, model: Model) -> "Scenario":
        wire = transcript.wire
        envelope, history = wire.split(transcript.body)
        messages = [read_message(wire, payload, index) for index, payload in enumerate(history)]
        if not (steps := _steps(messages, transcript.recorded)):
            raise InputError("The transcript has no reply to a message, so there is no call to replay.")
        envelope = wire.with_output_cap(envelope | {"model": model.id}, wire.output_cap(envelope) or _OUTPUT_TOKENS)
        scale, assumed = model.traits.tokens_per_estimate, 0
        if first := next((step for step in steps if step.billed), None):
            known = Envelope(wire, envelope).tokens + sum(each.text_tokens for each in messages[: first.start])
            assumed = max(int((first.billed or Usage()).input_tokens - known * scale), 0)
        envelope = wire.with_appendix(envelope, filler(int(assumed / scale))) if assumed else envelope
        if wire.caches_only_at_marks and "cache_control" not in envelope:
            envelope = _with_marks(envelope)
        return cls(
            wire=wire,
            model=model,
            envelope=envelope,
            messages=messages,
            steps=steps,
            assumed_tokens=assumed,
            is_timed=any(each.at for each in transcript.recorded),
        )


def _with_marks(envelope: Json) -> Json:
    """Cache as agents do: the instructions by themselves, and the whole request."""
    mark, system = {"cache_control": {"type": "ephemeral"}}, envelope.get("system")
    if isinstance(system, str) and system:
        envelope = envelope | {"system": [{"type": "text", "text": system, **mark}]}
    return envelope | mark


def filler(tokens: int) -> str:
    """Return text of about this size that holds no fact."""
    return "simulated text " * (tokens * 100 // 203 + 1)


def _steps(messages: list[Message], recorded: tuple[Recorded, ...]) -> list[Step]:
    steps: list[Step] = []
    records, start = iter(recorded), 0
    at = last = next((each.at for each in recorded if each.at), _START)
    for is_reply, group in groupby(messages, lambda message: message.role == "assistant"):
        end = start + len(list(group))
        if is_reply:
            first, *_ = (next(records, Recorded()) for _ in range(start, end))
            pause = TURN_SECONDS if user_voice(messages[start - 1]) else ROUND_SECONDS
            # By gaps, so that one wrong time spoils no others.
            at += (
                first.at - last if first.at and first.at >= last else pause * (not first.at or last - first.at > pause)
            )
            last = first.at or last + pause
            steps += [Step(start, end, at, first.usage)] * (start > 0)
        start = end
    return steps
