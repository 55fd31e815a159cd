"""Which of the rendered fixes go into one round."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from autograd_fix.findings import Edit, Span

if TYPE_CHECKING:
    from autograd_fix.fixing.workspace import Basis, Inspection

Key = tuple[Path, int]
"""A finding: its file, and its index in that file's inspection."""


class Plan:
    """The fixes of one round. A fix goes in whole or not at all, and equal edits count once."""

    def __init__(self, writable: Collection[Path]) -> None:
        self.writable = writable
        self.edits: dict[Path, list[Edit]] = {}
        self.bases: dict[Path, set[Basis]] = {}
        self.applied: dict[Key, frozenset[Path]] = {}
        self.put_off: list[Key] = []
        self.fixes: Counter[Path] = Counter()

    def add_all(self, inspections: Mapping[Path, Inspection]) -> None:
        keys = [
            (path, index) for path, inspection in sorted(inspections.items()) for index in inspection.edits
        ]
        for path, index in sorted(
            keys, key=lambda key: inspections[key[0]].findings[key[1]].severity != "error"
        ):
            self._add((path, index), inspections[path].edits[index], inspections[path].bases)

    def _add(self, key: Key, edits: list[Edit], bases: Mapping[Path, Basis]) -> None:
        if any(edit.path not in self.writable for edit in edits):
            return
        if not _accept(self.edits, edits):
            self.put_off.append(key)
            return
        touched = self.applied[key] = frozenset(edit.path for edit in edits)
        self.fixes[min(touched)] += 1
        for path in touched:
            self.bases.setdefault(path, set()).add(bases[path])


def compatible(fixes: Mapping[int, list[Edit]]) -> dict[int, list[Edit]]:
    """The fixes that overlap none of those before them."""
    accepted: dict[Path, list[Edit]] = {}
    return {index: edits for index, edits in fixes.items() if edits and _accept(accepted, edits)}


def _accept(accepted: dict[Path, list[Edit]], edits: list[Edit]) -> bool:
    new = [edit for edit in dict.fromkeys(edits) if edit not in _neighbours(accepted, edit)]
    if any(_conflict(edit.span, other.span) for edit in new for other in _neighbours(accepted, edit)):
        return False
    for edit in new:
        insort(accepted.setdefault(edit.path, []), edit, key=_start)
    return True


def _neighbours(accepted: dict[Path, list[Edit]], edit: Edit) -> list[Edit]:
    """The accepted edits do not overlap, so only those next to this one can touch it."""
    in_file = accepted.get(edit.path, [])
    index = bisect_left(in_file, _start(edit), key=_start)
    return in_file[max(0, index - 2) : index + 2]


def _start(edit: Edit) -> tuple[int, int]:
    return edit.span.line, edit.span.column


def _conflict(a: Span, b: Span) -> bool:
    a_starts_before_end_of_b = (a.line, a.column) < (b.end_line, b.end_column)
    return a == b or (a_starts_before_end_of_b and (b.line, b.column) < (a.end_line, a.end_column))
