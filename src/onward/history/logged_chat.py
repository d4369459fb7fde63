"""A client whose only history is the log. Nothing is matched, so a change of format cannot fork its line."""

from collections.abc import Sequence

from onward.core.matching.align import Match
from onward.core.message import Part, Role
from onward.history.envelope import Envelope
from onward.history.line import Line
from onward.history.lines import Lines
from onward.history.request import Request

Said = tuple[Role, Sequence[Part]]


def resume(lines: Lines, request: Request) -> Line:
    """Take up a request's model and envelope. Its messages, the newest only, are in the log already."""
    journal, main, line = lines.journal, lines.main_line, lines.main()
    is_same_format = line.envelope.wire is request.wire
    if not is_same_format or line.envelope.given != request.envelope:
        line.envelope = Envelope(request.wire, request.envelope)
        line.cached.clear()
    main.move(line.envelope, main.root, request.access)
    # Another process may have added to the line.
    is_current = main.head in (line.branch.head, line.withdrawn_head or line.branch.head)
    if line.branch.slid or not (is_same_format and is_current):
        line.restart(journal.log, main.head, journal.loader(request.wire))
    return line


def append(lines: Lines, turns: Sequence[Said]) -> None:
    """Log messages at the end of the main line."""
    journal, main, line = lines.journal, lines.main_line, lines.main()
    wire, known_length = line.envelope.wire, journal.log.length
    messages = [wire.read(payload) for role, parts in turns for payload in wire.write(role, parts)]
    ids = journal.place(wire, line.branch.head, messages, born=known_length, is_side=False)
    line.extend(Match(ids, messages))
    line.end_with()
    if not main.root and ids:
        main.move(main.envelope, ids[0], lines.main_access())
    lines.main().known_length = known_length


def withdraw(lines: Lines, count: int) -> None:
    """Go back before the last messages, so that the next reply takes their place."""
    line = lines.main()
    line.withdrawn_head = line.branch.head
    line.truncate(len(line.branch) - count)
