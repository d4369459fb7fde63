"""A session's workspace, and what Onward adds to the instructions from it."""

from collections.abc import Callable

from onward.config import AgentSettings
from onward.core.boot import FRAME, is_sent, write_boot
from onward.core.briefing import OPENING_MESSAGES
from onward.core.entries import Boot, BootFile, Flush, Saved
from onward.core.errors import WorkspaceError
from onward.core.frames import nest
from onward.core.lanes import lane_of
from onward.core.tokens import estimate_tokens
from onward.core.view import View
from onward.history.envelope import Envelope
from onward.history.lines import Conversation
from onward.store.directory import LIBRARY, Directory, Record
from onward.summary.prompts import prompt
from onward.workspace.location import Holder, find_workspace, is_same_folder
from onward.workspace.workspace import Workspace

MCP_MARK = "onward_search"
_MCP_SERVER_MARK = "mcp__onward"


class Memory:
    """With `by_default` there is a workspace even if no setting asks for one, and with `by_default=None` never."""

    def __init__(
        self,
        conversation: Conversation,
        agent: str,
        settings: AgentSettings,
        by_default: bool | None,
        on_new_account: Callable[[], None],
    ) -> None:
        self.workspace: Workspace | None = None
        self._conversation = conversation
        self._agent = agent
        self._settings = settings
        self._by_default = by_default
        self._directory = Directory(conversation.store)
        self._fitted: tuple[int, int] | None = None
        self._on_new_account = on_new_account
        self._adopt(self._directory.record(conversation.id))

    @property
    def flushes(self) -> bool:
        return self.workspace is not None and self._settings.compaction.memory_flush.enabled

    def locate(self) -> None:
        """Find the workspace of whoever owns the session now."""
        before = self.owner
        self._adopt(self._directory.record(self._conversation.id))
        if self.owner.account != before.account:
            self._on_new_account()

    def _adopt(self, record: Record) -> None:
        self.owner = record.owner
        if self._by_default is not None:
            holder = holder_of(record, self._conversation.key)
            self.workspace = find_workspace(self._agent, self._settings, holder, is_local=self._by_default)

    def boot(self, view: View, envelope: Envelope, max_tokens: int) -> Boot | None:
        """Return the files frozen for this cut, or else the files as they are now. A side call gets none."""
        if not (self.workspace and self._conversation.line.is_main):
            return None
        root, folder = view.branch.ids[0] if view.branch else 0, str(self.workspace.folder)
        frozen = self._conversation.log.boots.get((root, view.state.cut_id))
        is_outdated = frozen and frozen.id < self._conversation.log.heads.get(root, 0) and self.starts_over(view)
        is_here = frozen and is_same_folder(frozen.folder, folder)
        if frozen and is_here and not is_outdated and self._still_fits(frozen, max_tokens):
            return frozen
        text, files = (
            ("", []) if self._settings.skip_bootstrap else self._read(self.workspace, view, envelope, max_tokens)
        )
        return Boot(anchor=root, cut=view.state.cut_id, folder=folder, text=text, files=tuple(files))

    def starts_over(self, view: View) -> bool:
        """Whether this begins a new conversation with the words that began an earlier one."""
        log, branch = self._conversation.log, view.branch
        is_opening = 0 < len(branch) <= OPENING_MESSAGES and all(each.role != "assistant" for each in branch.messages)
        return is_opening and log.depths[log.heads[branch.ids[0]]] > len(branch) + 1

    def freeze(self, boot: Boot | None, view: View) -> None:
        """Log the files that a request is about to carry."""
        if boot is None or boot.id:
            return
        journal = self._conversation
        if view.state.cut > journal.log.flushes.end(view.branch) and not (journal.log.boots and self.flushes):
            # What was cut while there was no flush is not read again, at whatever price, to make notes.
            self.count_as_flushed(view.branch.ids[view.state.cut - 1])
        journal.append(boot)

    def count_as_flushed(self, through: int) -> None:
        self._conversation.append(Saved(target=self._conversation.append(Flush(anchor=through)).id))

    def appendix(self, view: View, envelope: Envelope, boot: Boot | None) -> str:
        texts = [boot.text if boot else ""]
        if self.owner.account != LIBRARY and self._conversation.line.is_main and _offers_mcp(view, envelope):
            handle = self._directory.handle(self._conversation.id, lane_of(self._conversation.log, view.branch))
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
        for name in workspace.boot_files(self._conversation.clock()):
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
