"""The work on one file, which runs in this process or in a worker: judge it, or apply edits to it."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeVar

from autograd_fix.findings import Edit, Finding, Fix, Note, Preview, Related, Severity, Span, TracedFault
from autograd_fix.fixing.deep_stack import on_deep_stack
from autograd_fix.fixing.selection import Selection
from autograd_fix.fixing.trial import try_fixes
from autograd_fix.options import Options
from autograd_fix.source.document import Contents, Document, SourceError
from autograd_fix.source.errors import TOO_DEEP
from autograd_fix.source.lines import Change, line_changes
from autograd_fix.source.project import CACHED_BYTES, Project, Scope
from autograd_fix.source.soundness import Seams

if TYPE_CHECKING:
    from autograd_fix.analysis.check import Checker

_MAX_OPEN_PROJECTS = 4

T = TypeVar("T")
Rendering = Literal["none", "allowed", "all"]
"""Which fixes to make edits of: "allowed" leaves out the unsafe ones unless the options ask for them."""


@dataclass(frozen=True)
class Target:
    """A file to report on."""

    path: Path
    """Absolute, with symbolic links resolved."""
    scope: Scope
    selection: Selection = field(default_factory=Selection)
    traced: tuple[TracedFault, ...] = ()
    """Faults with their write in this file. If there are any, they are all that is reported and fixed."""
    previews: tuple[Severity, ...] = ()
    """The findings whose fixes come with their lines before and after."""


class Basis(NamedTuple):
    """A file as it was when edits of it were rendered."""

    digest: bytes
    seams: Seams

    @classmethod
    def of(cls, document: Document) -> Basis:
        return cls(hashlib.sha256(document.data).digest(), document.seams)


@dataclass(frozen=True)
class Inspection:
    """Findings are placed in the file or its cells. Edits are placed in the documents' text."""

    findings: tuple[Finding, ...] = ()
    notes: tuple[Note, ...] = ()
    problems: tuple[SourceError, ...] = ()
    edits: Mapping[int, list[Edit]] = field(default_factory=dict)
    """The rendered fixes, by the index of their finding."""
    bases: Mapping[Path, Basis] = field(default_factory=dict)
    needs_second_look: bool = False

    def narrowed(self, is_wanted: Callable[[Finding | Note], bool]) -> Inspection:
        kept = [index for index, finding in enumerate(self.findings) if is_wanted(finding)]
        return replace(
            self,
            findings=tuple(self.findings[index] for index in kept),
            notes=tuple(filter(is_wanted, self.notes)),
            edits={new: self.edits[old] for new, old in enumerate(kept) if old in self.edits},
        )


class Edited(NamedTuple):
    before: Contents
    after: Contents
    changes: list[Change]
    """In lines of the file, unless it is a notebook."""


def as_problem(path: Path, error: Exception) -> SourceError:
    if isinstance(error, SourceError):
        return error.with_traceback(None)
    if isinstance(error, RecursionError):
        return SourceError(path, TOO_DEEP)
    if isinstance(error, MemoryError):
        return SourceError(path, "needs more memory than there is")
    return SourceError(path, f"internal error, so it is left alone: {type(error).__name__}: {error}"[:300])


class Workspace:
    """The files as the tool sees them, and the checkers that keep what they learnt about them."""

    def __init__(self, overlays: Mapping[Path, Contents] | None = None, is_in_a_worker: bool = False) -> None:
        self.overlays, self._is_in_a_worker = dict(overlays or {}), is_in_a_worker
        self._open: dict[tuple[Scope, Options], tuple[Project, Checker]] = {}

    def replace(self, path: Path, contents: Contents | None) -> None:
        """Put contents in the place of a file, or with None go back to what is on disk."""
        if contents is None:
            self.overlays.pop(path, None)
        else:
            self.overlays[path] = contents
        for project, checker in self._open.values():
            project.replace(path, contents)
            checker.forget(path)

    def catch_up(self, *, look_for_new_files: bool) -> bool:
        """Forget what has changed on disk, and say whether anything has."""
        has_changed = False
        for key, (project, checker) in list(self._open.items()):
            if look_for_new_files and project.has_other_files():
                del self._open[key]
                has_changed = True
                continue
            for path in project.changed_on_disk():
                project.replace(path, None)
                checker.forget(path)
                has_changed = True
        return has_changed

    def document(self, path: Path) -> Document:
        contents = self.overlays.get(path)
        return Document.read(path) if contents is None else Document.from_bytes(path, *contents)

    def inspect(self, target: Target, render: Rendering) -> Inspection | SourceError:
        return self._guarded(target.path, lambda: self._inspect(target, render))

    def alternatives(
        self, target: Target
    ) -> list[tuple[Finding, list[tuple[Fix, list[Edit]]]]] | SourceError:
        """For each traced fault all its fixes, plainest first, for a run to check."""
        return self._guarded(target.path, lambda: self._alternatives(target))

    def edit(self, path: Path, edits: list[Edit], bases: set[Basis]) -> Edited | SourceError:
        """What the file would become, verified. The workspace does not change."""
        return self._guarded(path, lambda: self._edit(path, edits, bases))

    def _guarded(self, path: Path, work: Callable[[], T]) -> T | SourceError:
        try:
            return on_deep_stack(work)
        except Exception as error:
            if not isinstance(error, SourceError):
                self._open.clear()  # an analysis that was cut short must not colour the next file
            return as_problem(path, error)

    def _opened(self, target: Target) -> tuple[Project, Checker]:
        from autograd_fix.analysis.check import Checker

        key = target.scope, target.selection.options
        if key not in self._open:
            if len(self._open) >= _MAX_OPEN_PROJECTS:
                del self._open[next(iter(self._open))]
            project = Project(*target.scope, room=CACHED_BYTES // (8 if self._is_in_a_worker else 1))
            for path, contents in self.overlays.items():
                project.replace(path, contents)
            self._open[key] = project, Checker(project, target.selection.options, self._is_in_a_worker)
        return self._open[key]

    def _inspect(self, target: Target, render: Rendering) -> Inspection:
        project, checker = self._opened(target)
        document, selection = project.document(target.path), target.selection
        report = checker.check(target.path, target.traced)
        findings = sorted(
            selection.wanted(report.findings, document), key=lambda each: (each.span, each.rule.code)
        )
        wanted = [
            index
            for index, finding in enumerate(findings)
            if finding.fix and (render == "all" or (render == "allowed" and selection.would_apply(finding)))
        ]
        faults = [index for index in wanted if findings[index].severity != "warning" and not target.traced]
        shown = [index for index, finding in enumerate(findings) if finding.severity in target.previews]
        edits = {
            index: fix.render()
            for index in {*wanted, *shown}.difference(faults)
            if (fix := findings[index].fix) and fix.render
        }
        findings, tried, withdrawn = try_fixes(
            findings, faults, project.document, partial(self._recheck, target)
        )
        edits |= tried
        for index in shown:
            if fix := findings[index].fix:
                previews = tuple(_previews(edits.get(index, []), project))
                findings[index] = replace(findings[index], fix=replace(fix, previews=previews))
        edits = {index: edits[index] for index in wanted if index in edits}
        edited_paths = {edit.path for group in edits.values() for edit in group}
        edited_paths |= {target.path} if findings and render != "none" else set()
        notes = (each for each in (*report.notes, *withdrawn) if selection.covers(each.span, document))
        return Inspection(
            findings=tuple(_placed(finding, document, project) for finding in findings),
            notes=tuple(_placed_note(each, document) for each in notes),
            problems=document.broken_cells,
            edits={index: group for index, group in edits.items() if group},
            bases={
                path: Basis.of(document if path == target.path else project.document(path))
                for path in edited_paths
            },
            needs_second_look=report.needs_second_look,
        )

    def _alternatives(self, target: Target) -> list[tuple[Finding, list[tuple[Fix, list[Edit]]]]]:
        project, checker = self._opened(target)
        report = checker.check(target.path, target.traced, is_checked_by_a_run=True)
        return [
            (
                each,
                [
                    (fix, fix.render())
                    for fix in ((each.fix, *each.fix.fallbacks) if each.fix else ())
                    if fix.render
                ],
            )
            for each in target.selection.wanted(report.findings, project.document(target.path))
        ]

    def _recheck(self, target: Target, edited: Mapping[Path, Document]) -> list[Finding]:
        project, checker = self._opened(target)
        try:
            for path, document in edited.items():
                project.replace(path, document.contents)
                checker.forget(path)
            found = target.selection.wanted(
                checker.check(target.path).findings, project.document(target.path)
            )
            return [each for each in found if each.severity != "warning"]
        finally:
            for path in edited:
                project.replace(path, self.overlays.get(path))
                checker.forget(path)

    def _edit(self, path: Path, edits: list[Edit], bases: set[Basis]) -> Edited:
        before = self.document(path)
        if {each.digest for each in bases} != {Basis.of(before).digest}:
            raise SourceError(path, "changed while it was being analysed, so it is left alone")
        changes = line_changes(before.lines, edits)
        after = before.changed(changes)
        after.verify(before, changes, max(each.seams for each in bases))
        return Edited(
            before.contents, after.contents, [change.shifted(-before.parts[0].start) for change in changes]
        )


def _previews(edits: list[Edit], project: Project) -> Iterator[Preview]:
    for path in sorted({edit.path for edit in edits}):
        document = project.document(path)
        lines = document.lines
        for start, stop, new in line_changes(lines, [edit for edit in edits if edit.path == path]):
            following = () if start < stop else tuple(filter(str.strip, lines[stop : stop + 1]))
            yield Preview(path, *document.locate(start + 1), tuple(lines[start:stop]), tuple(new), following)


def _located(span: Span, document: Document) -> tuple[int | None, Span]:
    cell, line = document.locate(span.line)
    return cell, Span(line, span.column, line + span.end_line - span.line, span.end_column)


def _placed(finding: Finding, document: Document, project: Project) -> Finding:
    """The finding as users see it, without the closure that cannot leave this process."""
    cell, span = _located(finding.span, document)
    fix = finding.fix and _without_closures(finding.fix)
    related = tuple(_placed_related(each, project) for each in finding.related)
    return replace(finding, cell=cell, span=span, fix=fix, related=related)


def _without_closures(fix: Fix) -> Fix:
    return replace(fix, render=None, fallbacks=tuple(map(_without_closures, fix.fallbacks)))


def _placed_related(related: Related, project: Project) -> Related:
    try:
        cell, line = project.document(related.path).locate(related.line)
    except SourceError:
        return related  # the tracer may name code that has no file
    return replace(related, cell=cell, line=line)


def _placed_note(note: Note, document: Document) -> Note:
    if document.kind == "module":
        return note
    cell, span = _located(note.span, document)
    return replace(note, cell=cell, span=span)
