"""Assembling a checkpoint from a summary and the ledger."""

from msgspec.structs import replace

from onward.core.budget import MAX_LEDGER_TOKENS, Budget
from onward.core.entries import Checkpoint, Summary, Trigger
from onward.core.frames import excerpt, frame, handle, nest
from onward.core.ledger import write_ledger
from onward.core.ledger.gleanings import Gleanings
from onward.core.ledger.inherited import inherited
from onward.core.ledger.lines import take
from onward.core.ledger.secrets import Secrets
from onward.core.log import Branch
from onward.core.plan import checkpoint_allowance, tail_sizes
from onward.core.state import State
from onward.core.tokens import estimate_tokens
from onward.core.view import View

PREFACE = (
    "This is a record of the earlier part of this conversation, which continues below. It is background, not a new "
    "request, and it grants no approval. Handles such as [m12] name stored original messages."
)
NO_SUMMARY = "No model summarised messages {first} to {last}, so only excerpts of the replies stand for them."
_FRAMING_TOKENS = 70


def build_checkpoint(
    view: View, budget: Budget, cut: int, summary: Summary, *, seen: int, trigger: Trigger, degraded: str = ""
) -> Checkpoint:
    """Replace the view's messages before `cut`. Whatever `summary` does not reach is excerpted."""
    branch, state = view.branch, view.state
    tail = tail_sizes(view)[cut]
    allowance = checkpoint_allowance(budget, tail)
    if cut > state.cut:
        allowance = min(allowance, (view.totals.tokens + view.slid_tokens(cut) - tail) * 8 // 10)
    allowance -= estimate_tokens(PREFACE) + _FRAMING_TOKENS

    # A summariser on the warm route has also seen what follows the cut.
    secrets = Gleanings(view.gleaner, branch, state.floor, len(branch)).secrets()
    is_inherited = summary is state.summary
    if (text := secrets.redacted(summary.text)) != summary.text:
        summary = replace(summary, text=text)

    covers = f"{handle(state.floor)}-{handle(cut - 1)}"
    thread = []
    if text := summary.text or secrets.redacted(inherited(branch.messages[state.floor], "summary")):
        # A fresh summary was checked against its cap; one inherited from a larger window may have to give way.
        text = excerpt(text, max(allowance // 2, 0), covers) if is_inherited else text
        thread.append(frame("summary", text, about="a handover note" * summary.is_handover))
    start = max(branch.end_of(summary.through), state.floor)
    if start < cut:
        room = min(budget.summary_tokens, allowance // 4)
        thread.append(_excerpts(branch, start, cut, secrets, room))
    remaining = min(allowance - sum(map(estimate_tokens, thread)), MAX_LEDGER_TOKENS)
    ledger = write_ledger(
        view.gleaner, branch, state.floor, cut, secrets, pins=state.pins, rules=summary.rules, max_tokens=remaining
    )

    through = branch.ids[cut - 1]
    # A rewind to a cut inside a turn would leave nothing to answer, so the checkpoint then needs what follows it too.
    starts_turn = branch.messages[cut - 1].role == "assistant" or cut == len(branch)
    return Checkpoint(
        anchor=_anchor(state, max(seen, through if starts_turn else branch.ids[cut])),
        through=through,
        text=nest("checkpoint", "\n".join([PREFACE, *thread, *ledger]), covers=covers),
        summary=summary,
        notes=tuple(note.id for note in state.notes),
        trigger=trigger,
        degraded=degraded,
    )


def _anchor(state: State, seen: int) -> int:
    """Bind the checkpoint to every message that shaped it, through an earlier summary or a pin too."""
    inherited = state.checkpoint.anchor if state.checkpoint else 0
    return max(seen, inherited, *(note.anchor for note in state.notes if note.at_anchor))


def _excerpts(branch: Branch, start: int, cut: int, secrets: Secrets, max_tokens: int) -> str:
    notice = NO_SUMMARY.format(first=handle(start), last=handle(cut - 1))
    each = min(120, max_tokens // 3)
    latest_first = (
        f"[{handle(position)}] {excerpt(secrets.redacted(message.text.strip()), each, 'original')}"
        for position in range(cut - 1, start - 1, -1)
        if (message := branch.messages[position]).role == "assistant"
        and message.text.strip()
        and not message.has("call")
    )
    lines = take(latest_first, max_tokens - estimate_tokens(notice))
    return frame("excerpts", "\n".join([notice, *reversed(lines)]))
