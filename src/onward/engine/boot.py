"""A session's workspace, and what Onward adds to the instructions from it."""

from onward.config import AgentSettings
from onward.core.boot import FRAME, is_sent, write_boot
from onward.core.briefing import OPENING_MESSAGES
from onward.core.entries import Boot, BootFile
from onward.core.errors import WorkspaceError
from onward.core.frames import nest
from onward.core.keys import agent_of
from onward.core.lanes import lane_of
from onward.core.tokens import estimate_tokens
from onward.core.view import View
from onward.history.envelope import Envelope
from onward.history.line import Line
from onward.history.lines import Lines
from onward.store.directory import LIBRARY, Directory, Owner, Record
from onward.summary.prompts import prompt
from onward.workspace.location import Holder, find_workspace, has_workspace, is_same_folder
from onward.workspace.workspace import Workspace

MCP_MARK = "onward_search"
_MCP_SERVER_MARK = "mcp__onward"


class Booter:
    """Finds a session's workspace and reads it into the instructions. Every method belongs in a step.

    Unless it `allows_workspace` there is none. The local user has one even if the settings ask for none.
    """

    def __init__(self, lines: Lines, settings: AgentSettings, allows_workspace: bool, *, is_local: bool) -> None:
        self.workspace: Workspace | None = None
        self.owner: Owner | None = None
        wants_workspace = allows_workspace and has_workspace(settings, is_local=is_local)
        self.flushes = wants_workspace and settings.compaction.memory_flush.enabled
        self._journal, self._log, self._main = lines.journal, lines.log, lines.main_line
        self._settings = settings
        self._has_workspace, self._is_local = wants_workspace, is_local
        self._directory = Directory(lines.journal.store)
        self._fitted: tuple[int, int] | None = None
        lines.journal.on_served_elsewhere.append(self.locate)

    def locate(self) -> Workspace | None:
        """Find the workspace of whoever owns the session now."""
        key, record = self._journal.key, self._directory.record(self._journal.id)
        if self.owner and record.owner.account != self.owner.account:
            self._main.endpoint = None  # It holds the other account's key.
        self.owner = record.owner
        if self._has_workspace:
            holder = holder_of(record, key)
            self.workspace = find_workspace(agent_of(key), self._settings, holder, is_local=self._is_local)
        return self.workspace

    def boot(self, line: Line, view: View, max_tokens: int) -> Boot | None:
        """Return the files frozen for this cut, or else the files as they are now. A side call gets none."""
        if not (self.workspace and line.is_main):
            return None
        root, folder = view.branch.ids[0] if view.branch else 0, str(self.workspace.folder)
        frozen = self._log.boots.get((root, view.state.cut_id))
        is_outdated = frozen and frozen.id < self._log.heads.get(root, 0) and self.starts_over(view)
        is_here = frozen and is_same_folder(frozen.folder, folder)
        if frozen and is_here and not is_outdated and self._still_fits(frozen, max_tokens):
            return frozen
        text, files = "", list[BootFile]()
        if not self._settings.skip_bootstrap:
            text, files = self._read(self.workspace, view, line.envelope, max_tokens)
        return Boot(anchor=root, cut=view.state.cut_id, folder=folder, text=text, files=tuple(files))

    def starts_over(self, view: View) -> bool:
        """Whether this begins a new conversation with the words that began an earlier one."""
        log, branch = self._log, view.branch
        is_opening = 0 < len(branch) <= OPENING_MESSAGES and all(each.role != "assistant" for each in branch.messages)
        return is_opening and log.depths[log.heads[branch.ids[0]]] > len(branch) + 1

    def freeze(self, boot: Boot | None, view: View) -> None:
        """Log the files that a request is about to carry."""
        if boot is None or boot.id:
            return
        journal = self._journal
        if view.state.cut > journal.log.flushes.end(view.branch) and not (journal.log.boots and self.flushes):
            # What was cut while there was no flush is not read again, at whatever price, to make notes.
            journal.count_as_flushed(view.branch.ids[view.state.cut - 1])
        journal.append(boot)

    def appendix(self, line: Line, view: View, boot: Boot | None) -> str:
        texts = [boot.text if boot else ""]
        if self.owner and self.owner.account != LIBRARY and line.is_main and _offers_mcp(view, line.envelope):
            handle = self._directory.handle(self._journal.id, lane_of(self._log, view.branch))
            texts.append(nest("session", prompt("handle", handle=handle)))
        return "\n\n".join(filter(None, texts))

    def _still_fits(self, boot: Boot, max_tokens: int) -> bool:
        """It may not after a switch to a smaller model, which has no cache to keep."""
        if self._fitted is None or self._fitted[0] != boot.id:
            self._fitted = (boot.id, estimate_tokens(boot.text))
        return self._fitted[1] <= (0 if self._settings.skip_bootstrap else 2 * max(max_tokens, 0))

    def _read(
        self, workspace: Workspace, view: View, envelope: Envelope, max_tokens: int
    ) -> tuple[str, list[BootFile]]:
        opening = [shown.message.text for shown in view.shown[:OPENING_MESSAGES] if shown.position >= 0]
        opening += [message.text for message in view.briefing]
        given = (FRAME.sub("", text) for text in (*envelope.wire.instructions(envelope.body), *opening))
        sent = " ".join(word for text in given for word in text.split())
        texts, skipped = {}, []
        for name in workspace.boot_files(self._journal.clock()):
            try:
                text = workspace.read(name).strip()
            except WorkspaceError as error:
                skipped.append(BootFile(name=name, characters=0, shown=0, reason=str(error)))
                continue
            if text and is_sent(text, sent):
                skipped.append(BootFile(name=name, characters=len(text), shown=0, reason="the client sends it"))
            elif text:
                texts[name] = text
        text, files = write_boot(
            texts,
            file_characters=self._settings.bootstrap_max_chars,
            total_characters=self._settings.bootstrap_total_max_chars,
            max_tokens=max_tokens,
        )
        return text, files + skipped


def holder_of(record: Record, key: str) -> Holder:
    end_user = record.owner.end_user if record.is_named else b""
    if record.owner.account == LIBRARY:
        return Holder(b"", end_user, key)
    # In the gateway, a key that has been freed may next be another person's.
    return Holder(record.owner.account, end_user, f"{key} {record.created_at!r}")


def _offers_mcp(view: View, envelope: Envelope) -> bool:
    """Some clients define MCP tools only on demand, and name them or their server in a first or a system message."""
    if not view.branch:
        return False
    if envelope.mentions(MCP_MARK) or envelope.mentions(_MCP_SERVER_MARK):
        return True
    naming = [view.branch.messages[0], *(shown.message for shown in view.shown if shown.message.role == "system")]
    return any(f"__{MCP_MARK}" in part.text or _MCP_SERVER_MARK in part.text for each in naming for part in each.parts)
