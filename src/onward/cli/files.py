"""Writing a conversation to a file or to stdout."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

from onward.cli.output import json_for_terminal
from onward.core.errors import InputError


def write_out(lines: Iterable[bytes], out: Path | None) -> None:
    """Write lines of JSON. A file is readable by its owner only, and appears whole or not at all."""
    try:
        if out is None:
            sys.stdout.buffer.writelines(map(json_for_terminal, lines) if sys.stdout.isatty() else lines)
            sys.stdout.flush()
        elif out.exists() and not out.is_file():
            with out.open("wb") as device:
                device.writelines(lines)
        else:
            _replace(out.resolve(), lines)
    except BrokenPipeError:
        sys.stdout = None  # The reader, such as `head`, has had enough.
    except OSError as error:
        raise InputError(
            f"Cannot write {out or 'the output'}: {error.strerror}. Choose another place with -o."
        ) from None


def _replace(path: Path, lines: Iterable[bytes]) -> None:
    with TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        draft.touch(mode=0o600)
        with draft.open("wb") as file:
            file.writelines(lines)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
