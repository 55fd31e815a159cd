"""Turn edits of spans into replacements of whole lines, and give new lines their endings."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from autograd_fix.findings import Edit

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


class Change(NamedTuple):
    """Replace the lines `[start:stop]`, counted from 0. The new lines have no endings."""

    start: int
    stop: int
    lines: list[str]

    def shifted(self, by: int) -> Change:
        return Change(self.start + by, self.stop + by, self.lines)


def split_lines(text: str) -> list[str]:
    """Split where Python does, keeping the ends. `str.splitlines` also splits at form feeds and U+2028."""
    return _LINE.findall(text)


def normalized(text: str) -> str:
    """The text with a line feed after every line."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text if not text or text.endswith("\n") else text + "\n"


def line_changes(lines: list[str], edits: Iterable[Edit]) -> list[Change]:
    """The effect of edits that do not overlap, in order."""
    groups: list[list[Edit]] = []
    for edit in sorted(set(edits)):
        if groups and edit.span.line <= groups[-1][-1].span.end_line:
            groups[-1].append(edit)
        else:
            groups.append([edit])
    changes = (_change_of(lines, group) for group in groups)
    return [change for change in changes if change.lines or change.start < change.stop]


def _change_of(lines: list[str], edits: list[Edit]) -> Change:
    start, stop = edits[0].span.line - 1, edits[-1].span.end_line
    old = lines[start:stop]
    old += [""] * (stop - start - len(old))  # an edit may stand after the last line
    new = list(old)
    for edit in reversed(edits):
        span = edit.span
        first, last = span.line - 1 - start, span.end_line - 1 - start
        joined = new[first][: span.column - 1] + edit.text + new[last][span.end_column - 1 :]
        new[first : last + 1] = joined.split("\n")
    while old and new and old[-1] == new[-1]:
        del old[-1], new[-1]
    same = 0
    while same < min(len(old), len(new)) and old[same] == new[same]:
        same += 1
    return Change(start + same, start + len(old), new[same:])


def splice_lines(old: Sequence[str], changes: Sequence[Change]) -> list[str]:
    """Apply changes to lines that have their endings. New lines end as their neighbours do."""
    lines = list(old)
    lacks_last_ending = bool(lines) and not _ending(lines[-1])
    if lacks_last_ending:
        lines[-1] += _ending(lines[-2]) if len(lines) > 1 else "\n"
    ended = lines[:] or ["\n"]
    for start, stop, new in reversed(changes):
        last = min(max(start, stop - 1), len(ended) - 1)
        kept = {line.rstrip("\r\n"): line for line in lines[start:stop]}
        lines[start:stop] = [
            kept.get(line, line + _ending(ended[min(start + index, last)])) for index, line in enumerate(new)
        ]
    if lacks_last_ending and lines:
        lines[-1] = lines[-1].rstrip("\r\n")
    return lines


def _ending(line: str) -> str:
    return line[len(line.rstrip("\r\n")) :]


def moved_range(first: int, last: int, changes: Sequence[Change]) -> tuple[int, int]:
    """Where the lines `first` to `last`, counted from 1, are after the changes."""
    new_first, new_last = first, last
    for start, stop, lines in changes:
        growth = len(lines) - (stop - start)
        if stop < first:
            new_first += growth
        elif start < first:
            new_first += min(0, start + len(lines) - first)
        if start < last:
            new_last += growth if stop <= last else min(0, start + len(lines) - last)
    return new_first, new_last
