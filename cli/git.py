"""What the command asks of git."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path


def repository_of(folder: Path) -> Path | None:
    return next((each for each in (folder, *folder.parents) if os.path.exists(each / ".git")), None)


class GitError(Exception):
    """Its text is git's own message."""


def ask(folder: Path, *words: str) -> bytes:
    # A checked-out repository's own settings could name a program as its file monitor.
    command = ["git", "-c", "core.fsmonitor=false", *words]
    try:
        done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True)
    except OSError as error:
        raise GitError(f"git cannot be run: {error.strerror}") from None
    if done.returncode:
        raise GitError(" ".join(done.stderr.decode(errors="replace").split()))
    return done.stdout


def output(folder: Path, *words: str) -> bytes | None:
    """None if git fails, or is not installed."""
    try:
        return ask(folder, *words)
    except GitError:
        return None


def names(folder: Path, command: str, *words: str) -> list[str]:
    return split(output(folder, command, "-z", *words) or b"")


def split(listing: bytes) -> list[str]:
    """The entries of what git prints under `-z`."""
    return os.fsdecode(listing).split("\0")[:-1]
