"""Tries the fixes of a file's faults on a copy, and withdraws those that do not cure."""

from __future__ import annotations

import builtins
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from autograd_fix.findings import Edit, Finding, Fix, Note, Span
from autograd_fix.fixing.plan import compatible
from autograd_fix.fixing.unbound import maybe_unbound
from autograd_fix.source.document import Document
from autograd_fix.source.lines import Change, line_changes, moved_range

CANNOT_BE_WRITTEN = "it does not fit the layout of these lines"
SURVIVES = "the fault is still there after it"
BRINGS_A_FAULT = "it brings another fault"
LEAVES_UNBOUND = "it leaves a name unbound"

Recheck = Callable[[Mapping[Path, Document]], Sequence[Finding]]
"""Gives the file's faults as they are with these documents in the place of the project's."""


class _Candidate(NamedTuple):
    fix: Fix
    edits: list[Edit]
    fallbacks: list[_Candidate]


class Tried(NamedTuple):
    findings: list[Finding]
    edits: dict[int, list[Edit]]
    withdrawn: list[Note]


def try_fixes(
    findings: list[Finding], indices: list[int], document_at: Callable[[Path], Document], recheck: Recheck
) -> Tried:
    """Try those of the findings at these indices. A fix that fails gives way to its next fallback."""
    # A check of the copy lets go of the trees, so everything is rendered first.
    candidates = {index: _rendered(fix) for index in indices if (fix := findings[index].fix)}
    findings, withdrawn = list(findings), []
    while failures := _failures(findings, candidates, document_at, recheck):
        for index, reason in failures.items():
            finding, fallbacks = findings[index], candidates.pop(index).fallbacks
            if fallbacks:
                candidates[index] = fallbacks[0]._replace(fallbacks=fallbacks[1:])
            else:
                withdrawn.append(Note(finding.path, finding.span, "withdrawn", reason))
            rest = tuple(each.fix for each in fallbacks[1:])
            findings[index] = replace(
                finding, fix=replace(fallbacks[0].fix, fallbacks=rest) if fallbacks else None
            )
    return Tried(findings, {index: each.edits for index, each in candidates.items()}, withdrawn)


def _rendered(fix: Fix) -> _Candidate:
    return _Candidate(fix, fix.render() if fix.render else [], list(map(_rendered, fix.fallbacks)))


def _failures(
    findings: list[Finding],
    candidates: dict[int, _Candidate],
    document_at: Callable[[Path], Document],
    recheck: Recheck,
) -> dict[int, str]:
    """Fixes that overlap an earlier one are left for the round in which they are applied."""
    if blank := [index for index, each in candidates.items() if not each.edits]:
        return dict.fromkeys(blank, CANNOT_BE_WRITTEN)
    tried = compatible({index: each.edits for index, each in sorted(candidates.items())})
    if not tried:
        return {}
    changes, documents = _applied([edit for edits in tried.values() for edit in edits], document_at)
    if any(_adds_unbound(document_at(path), after) for path, after in documents.items()):
        alone = ((index, _applied(edits, document_at)[1]) for index, edits in tried.items())
        guilty = [
            index
            for index, edited in alone
            if any(_adds_unbound(document_at(path), after) for path, after in edited.items())
        ]
        return dict.fromkeys(guilty or tried, LEAVES_UNBOUND)
    path = findings[0].path
    moved = changes.get(path, [])
    expected = Counter(
        (each.rule, moved_range(each.span.line, each.span.end_line, moved)[1])
        for index, each in enumerate(findings)
        if index not in tried
    )
    unexpected = Counter((each.rule, each.span.end_line) for each in recheck(documents)) - expected
    failures = {}
    for index, edits in tried.items():
        spans = [findings[index].span, *(edit.span for edit in edits if edit.path == path)]
        rules = {rule for rule, line in unexpected if any(_covers(span, moved, line) for span in spans)}
        if rules:
            failures[index] = SURVIVES if findings[index].rule in rules else BRINGS_A_FAULT
    return failures


def _applied(
    edits: list[Edit], document_at: Callable[[Path], Document]
) -> tuple[dict[Path, list[Change]], dict[Path, Document]]:
    changes = {
        path: line_changes(document_at(path).lines, [edit for edit in edits if edit.path == path])
        for path in sorted({edit.path for edit in edits})
    }
    return changes, {path: document_at(path).changed(each) for path, each in changes.items()}


def _adds_unbound(before: Document, after: Document) -> bool:
    new = maybe_unbound(after.parse()) - maybe_unbound(before.parse())
    is_whole = before.kind == "module"  # a cell or an excerpt may use what was imported elsewhere
    return any(not hasattr(builtins, name) and (is_whole or name != "torch") for _, name in new)


def _covers(span: Span, changes: list[Change], line: int) -> bool:
    """Whether this line of the new text stands where the span was, or was inserted beside it."""
    before, after = span.line - 1, span.end_line + 1
    return moved_range(before, before, changes)[1] < line < moved_range(after, after, changes)[0]
