"""The standard streams: colour, closed pipes, narrow encodings and the progress bar."""

from __future__ import annotations

import os
import re
import sys
import time
from pathlib import Path
from typing import TextIO

from autograd_fix.source.errors import SourceError

EXIT_FINDINGS = 1
EXIT_TROUBLE = 2
EXIT_INTERRUPTED = 130

_STYLES = {
    "bold": "1",
    "red": "1;31",
    "yellow": "1;33",
    "blue": "1;34",
    "cyan": "36",
    "plus": "32",
    "minus": "31",
}
# Controls, line separators and bidirectional overrides would let source text rearrange the report.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class UsageError(Exception):
    """The command cannot go on, because of a flag, a setting or its output. The exit code is 2."""


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def display_path(path: Path) -> str:
    """Relative to the working directory, if it is under it."""
    return str(path).removeprefix(os.path.join(os.getcwd(), ""))


def wants_colour(stream: TextIO | None) -> bool:
    return (
        stream is not None
        and stream.isatty()
        and not os.environ.get("NO_COLOR")
        and os.environ.get("TERM") != "dumb"
    )


def paint(text: str, style: str, colour: bool) -> str:
    return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if colour else text


def emit(content: str | bytes, stream: TextIO | None) -> None:
    """Write bytes as they are, and text in the stream's encoding. A reader that has left is no fault."""
    if stream is None or not content:
        return
    if isinstance(content, str):
        content = content.encode(stream.encoding or "utf-8", "backslashreplace")
    try:
        stream.flush()
        stream.buffer.write(content)
        stream.flush()
    except OSError as error:
        # Python flushes again at exit, and would report the same failure with a traceback.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if not isinstance(error, BrokenPipeError) and stream is not sys.stderr:
            raise UsageError(f"cannot write the output: {error.strerror}") from None


def complain(problem: str | SourceError) -> None:
    message = problem if isinstance(problem, str) else problem.describe(display_path(problem.path))
    emit(f"{paint('error:', 'red', wants_colour(sys.stderr))} {printable(message)}\n", sys.stderr)


class ProgressBar:
    """Appears on a terminal once the work has taken a while, and leaves no trace."""

    _DELAY, _INTERVAL, _WIDTH = 1.0, 0.1, 30

    def __init__(self) -> None:
        self._is_wanted = sys.stderr is not None and sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._next_drawing = time.monotonic() + self._DELAY
        self._drawn = 0

    def __call__(self, done: int, total: int) -> None:
        if done == total:
            self.clear()
        elif self._is_wanted and time.monotonic() >= self._next_drawing:
            bar = f"[{'#' * (self._WIDTH * done // total):{self._WIDTH}}] {done}/{total} files"
            emit("\r" + bar, sys.stderr)
            self._next_drawing, self._drawn = time.monotonic() + self._INTERVAL, len(bar)

    def clear(self) -> None:
        if self._drawn:
            emit(f"\r{' ' * self._drawn}\r", sys.stderr)
            self._drawn = 0
