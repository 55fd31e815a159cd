"""`--output-file`: it may replace an earlier report, and never the user's own work."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from autograd_fix.cli.console import UsageError

_SOURCE_SUFFIXES = (".py", ".pyi", ".pyw", ".pyx", ".ipynb", ".sh", ".toml", ".cfg", ".yaml", ".yml")
_HEAD_BYTES = 4096


def check_report_path(path: Path, inputs: Iterable[Path]) -> None:
    """Raise before any work is done, if a report must not go there."""
    if path.is_dir():
        raise UsageError(f"{path}: cannot be written: it is a folder")
    if path.is_file() and (what := _work_in(path, inputs)):
        raise UsageError(f"--output-file would overwrite {path}, which is {what}; name another file")


def _work_in(path: Path, inputs: Iterable[Path]) -> str | None:
    if any(os.path.isfile(each) and path.samefile(each) for each in inputs):
        return "being checked"
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError:
        return "not readable"
    if head.startswith(b"#!") or {path.suffix.lower(), path.resolve().suffix.lower()} & {*_SOURCE_SUFFIXES}:
        return "source code or settings"
    return "not a text file" if b"\0" in head else None


def write_report(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise UsageError(f"{path}: cannot be written: {error.strerror}") from None
