"""Writing the changed files, with backups and a record from which they can be put back."""

import json
import os
from hashlib import sha256
from itertools import count
from pathlib import Path
from tempfile import NamedTemporaryFile

import msgspec

from onward.config.changes import Change, Edit, Place, differences, setting_at
from onward.config.home import setup_record
from onward.config.mixed_agents import move_to_openclaw, openclaw_places
from onward.core.errors import ConfigError
from onward.integrations.openclaw.documents import Document


class Record:
    """What was done for one `openclaw.json`."""

    def __init__(self, openclaw_file: Path) -> None:
        self.path = setup_record(openclaw_file)

    def read(self) -> list[Edit]:
        try:
            return msgspec.json.decode(self.path.read_bytes(), type=list[Edit])
        except FileNotFoundError:
            raise ConfigError("There is no set-up to undo. Name the same openclaw.json as you did then.") from None
        except (OSError, msgspec.DecodeError):
            raise ConfigError(f"{self.path} is damaged. Delete it, and restore the .before-onward files.") from None

    def write(self, documents: list[Document]) -> list[Edit]:
        """The record comes first, so that a set-up that is interrupted can be undone."""
        edits = [
            Edit(
                str(each.path),
                _back_up(each, "before-onward"),
                sha256(_text(each)).hexdigest(),
                list(differences(each.original, each.value)),
            )
            for each in documents
        ]
        _replace(self.path, msgspec.json.encode(edits))
        for document in documents:
            _replace(document.path, _text(document))
        return edits

    def undo(self) -> list[str]:
        """Return the settings that were left alone because they have been changed since."""
        edits, kept = self.read(), []
        documents = [Document(Path(edit.file), optional=True) for edit in edits]
        for edit, document in reversed(list(zip(edits, documents, strict=True))):
            kept += _take_back(edit, document)
        self.path.unlink()
        return kept


def _take_back(edit: Edit, document: Document) -> list[str]:
    mixed = openclaw_places(document.value, document.path)
    is_untouched = sha256(document.written or b"").hexdigest() == edit.digest
    kept = []
    if document.written is None or (is_untouched and edit.backup is None):
        document.path.unlink(missing_ok=True)
        return []
    if is_untouched and edit.backup and Path(edit.backup).exists():
        _replace(document.path, Path(edit.backup).read_bytes())
        document = Document(document.path)
    else:
        kept = [f"{each.place} in {edit.file}" for each in edit.changes if not each.take_back(document.value)]
    _leave_to_openclaw(document, mixed)
    if document.value != document.original:
        save(document, "before-undo")
    return kept


def _leave_to_openclaw(document: Document, mixed: list[Place]) -> None:
    """What outlasts the undo must not fall to other clients, and an empty roster must not count as a set-up."""
    move_to_openclaw(document.value, mixed)
    roster = setting_at(document.value, ("agents", "openclaw"))
    if isinstance(roster, dict) and not any(roster.values()):
        Change(("agents", "openclaw"), new=roster).take_back(document.value)


def save(document: Document, backup_label: str) -> None:
    _back_up(document, backup_label)
    _replace(document.path, _text(document))


def _text(document: Document) -> bytes:
    return json.dumps(document.value, indent=2, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"


def _back_up(document: Document, label: str) -> str | None:
    if document.written is None:
        return None
    names = (Path(f"{document.path}.{label}{f'-{number}' * (number > 1)}") for number in count(1))
    backup = next(name for name in names if not os.path.lexists(name))
    _replace(backup, document.written)
    return str(backup)


def _replace(path: Path, data: bytes) -> None:
    """A new file is readable by its owner only. One that exists keeps its permissions."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with NamedTemporaryFile(dir=path.parent, delete=False) as draft:
            draft.write(data)
            draft.flush()
            os.fsync(draft.fileno())
        if path.exists():
            Path(draft.name).chmod(path.stat().st_mode)
        Path(draft.name).replace(path)
    except OSError as error:
        raise ConfigError(
            f"Cannot write {path}: {error.strerror}. Allow it, then undo and repeat the set-up."
        ) from None
