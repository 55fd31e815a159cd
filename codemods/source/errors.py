"""The error for input that the tool cannot take, and the limits past which it refuses."""

from __future__ import annotations

from pathlib import Path

MEGABYTE = 1024 * 1024
MAX_CODE_SIZE = 4 * MEGABYTE
MAX_NOTEBOOK_SIZE = 128 * MEGABYTE
MAX_PUNCTUATION = 300_000
NOT_PYTHON = "cannot be parsed"
TOO_DEEP = "is nested too deeply to analyse"


class SourceError(Exception):
    """A file, or one cell of it, cannot be read, parsed or written."""

    def __init__(self, path: Path, cause: str, line: int | None = None, cell: int | None = None) -> None:
        super().__init__(path, cause, line, cell)
        self.path, self.cause, self.line, self.cell = path, cause, line, cell

    def describe(self, name: str) -> str:
        """The message, with the file called `name`."""
        cell = f":cell {self.cell}" if self.cell else ""
        line = f":{self.line}" if self.line else ""
        return f"{name}{cell}{line}: {self.cause}"

    def __str__(self) -> str:
        return self.describe(str(self.path))


def check_size(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise SourceError(path, f"is too large: the limit is {limit // MEGABYTE} MB")


def check_density(path: Path, code: str) -> None:
    """A tree takes up to a kilobyte for each operator, and a table of numbers is little else."""
    if len(code) > MAX_PUNCTUATION and sum(map(code.count, "+-*/%@&|^~<>=,.;([{")) > MAX_PUNCTUATION:
        raise SourceError(
            path, f"is too large: the limit is {MAX_PUNCTUATION:,} operators, commas and brackets"
        )


def check_not_wide(path: Path, data: bytes) -> None:
    """Neither Python nor Jupyter reads UTF-16, which PowerShell's `>` writes."""
    if data[:2] in (b"\xff\xfe", b"\xfe\xff") or data[:4] == b"\0\0\xfe\xff" or data[1:6:2] == b"\0\0\0":
        raise SourceError(path, "is saved as UTF-16 or UTF-32; save it as UTF-8")
