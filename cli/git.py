"""What the command asks of git."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path


def repository_of(folder: Path) -> Path | None:
    return next((each for each in (folder, *folder.parents) if os.path.exists(each / ".git")), None)


def output(folder: Path, *words: str) -> bytes | None:
    """None if git fails, or is not installed."""
    # A checked-out repository's own settings could name a program as its file monitor.
    command = ["git", "-c", "core.fsmonitor=false", *words]
    try:
        done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True)
    except OSError:
        return None
    return done.stdout if done.returncode == 0 else None


def names(folder: Path, command: str, *words: str) -> list[str]:
    return os.fsdecode(output(folder, command, "-z", *words) or b"").split("\0")[:-1]
