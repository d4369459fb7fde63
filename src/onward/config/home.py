"""The home folder, and the files in it that bear on the settings."""

import os
from hashlib import sha256
from pathlib import Path


def home_folder() -> Path:
    return Path(os.environ.get("ONWARD_HOME") or "~/.onward").expanduser()


def config_path() -> Path:
    return home_folder() / "onward.json"


def setup_record(openclaw_file: Path) -> Path:
    name = sha256(os.fsencode(openclaw_file.resolve())).hexdigest()[:12]
    return home_folder() / f"openclaw-setup-{name}.json"


def setup_records() -> list[Path]:
    return sorted(home_folder().glob("openclaw-setup-*.json"))
