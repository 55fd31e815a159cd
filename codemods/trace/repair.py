"""Hand traced faults to the static passes, and give each finding the fix that they have for it."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from autograd_fix.findings import FAULTS, Edit, Finding, Fix, Span
from autograd_fix.fixing.engine import Engine
from autograd_fix.fixing.plan import compatible
from autograd_fix.fixing.selection import Selection
from autograd_fix.fixing.workspace import Basis, Edited, Target, Workspace
from autograd_fix.source.document import Contents
from autograd_fix.source.errors import SourceError
from autograd_fix.source.lines import moved_range
from autograd_fix.source.project import find_scope, is_skipped_folder
from autograd_fix.trace import out_of_place_call
from autograd_fix.trace.faults import Fault, by_write, to_finding
from autograd_fix.trace.frames import is_installed
from autograd_fix.trace.journal import Circumstances


@dataclass(frozen=True)
class Candidate:
    """A patch to try."""

    fixed: tuple[tuple[Finding, Fix], ...]
    edited: Mapping[Path, Edited]

    @property
    def description(self) -> str:
        return "; ".join(dict.fromkeys(fix.description for _, fix in self.fixed))

    def has_fault_on_its_lines(self, faults: Sequence[Fault]) -> bool:
        """Whether one of these, met after the patch, stands where a fault stood that it was to cure."""
        for finding, _ in self.fixed:
            first, last = moved_range(
                finding.span.line,
                finding.span.end_line,
                self.edited[finding.path].changes if finding.path in self.edited else [],
            )
            if any(each.write.path == finding.path and first <= each.write.line <= last for each in faults):
                return True
        return False


class Repair:
    def __init__(
        self,
        faults: Sequence[Fault],
        started: float,
        selection_for: Callable[[Path], Selection],
        is_generated: Callable[[Path], bool],
        overlays: Mapping[Path, Contents] | None = None,
        circumstances: Sequence[Circumstances] = (),
        off_limits: dict[Path, str] | None = None,
        will_write: bool = False,
    ) -> None:
        """`started` is the time at which the program began. `overlays` hold code that has no file."""
        self.faults, self._overlays = faults, overlays or {}
        self.off_limits = {} if off_limits is None else off_limits
        """The files that a fix would need and may not edit, each with the reason."""
        self._started, self._is_generated, self._will_write = started, is_generated, will_write
        scripts = [Path(each.script) for each in circumstances if each.script]
        self._roots = _project_roots([Path.cwd().resolve(), *(script.parent for script in scripts)])
        self._caches = [folder for each in circumstances for folder in each.caches]
        # A clone inside the checkpointed function or of the layer's input would only hide such a fault.
        incurable = {fault.write for fault in faults if fault.is_recomputed or fault.is_layer_state}
        in_file: dict[Path, list[Fault]] = {}
        for fault in faults:
            if fault.write in incurable and not fault.rule.is_of_training:
                continue
            in_file.setdefault(fault.write.path, []).append(fault)
        targets = [
            Target(
                path,
                find_scope(path.parent),
                selection_for(path),
                tuple({f.traced: None for f in here}),
                previews=FAULTS,
            )
            for path, here in in_file.items()
            if self._may_edit(path)
        ]
        self._targets, self._workspace = targets, Workspace(overlays)

    @cached_property
    def _fixable(self) -> list[Finding]:
        with Engine(self._targets, self._workspace) as engine:
            static = engine.report().findings
        return [each for each in static if each.fix and all(map(self._may_edit, each.fix.paths))]

    @cached_property
    def findings(self) -> list[Finding]:
        return [
            replace(to_finding(group), fix=_fix_of(group[0], self._fixable))
            for group in by_write(self.faults)
        ]

    @cached_property
    def engine(self) -> Engine:
        writable = {path for each in self._fixable if each.fix for path in each.fix.paths}
        return Engine(self._targets, self._workspace, writable=writable)

    def candidates(self) -> Iterator[Candidate]:
        """The plainest fixes of all faulty writes together, then each fix of the first fault by itself."""
        offered = [self._workspace.alternatives(target) for target in self._targets]
        found = [pair for each in offered if not isinstance(each, SourceError) for pair in each]
        options = []
        for group in by_write(self.faults):
            finding = to_finding(group)
            fixes = [pair for static, pairs in found if _is_at(static, group[0]) for pair in pairs]
            if group[0].model is not None and self._may_edit(finding.path):
                fixes[:0] = out_of_place_call.fixes(group[0], self._workspace.document(finding.path))
            options.append(
                [
                    (finding, fix, edits)
                    for fix, edits in fixes
                    if edits and all(map(self._may_edit, fix.paths))
                ]
            )
        plainest = [each[0] for each in options if each and not each[0][0].rule.is_of_training]
        fitting = compatible({index: edits for index, (_, _, edits) in enumerate(plainest)})
        together = [[plainest[index] for index in fitting]] if len(fitting) > 1 else []
        for chosen in (*together, *([option] for option in next(filter(None, options), []))):
            if candidate := self._candidate(chosen):
                yield candidate

    def _candidate(self, chosen: list[tuple[Finding, Fix, list[Edit]]]) -> Candidate | None:
        edits = [edit for _, _, each in chosen for edit in each]
        files = {}
        for path in dict.fromkeys(edit.path for edit in edits):
            before = self._workspace.document(path)
            edited = self._workspace.edit(
                path, [each for each in edits if each.path == path], {Basis.of(before)}
            )
            if isinstance(edited, SourceError):
                return None
            files[path] = edited
        return Candidate(tuple((finding, fix) for finding, fix, _ in chosen), files)

    def _may_edit(self, path: Path) -> bool:
        if path in self._overlays:
            return True
        if not path.is_file():
            self.off_limits[path] = "is not a file"
        elif is_installed(path):
            self.off_limits[path] = "is in an installed package"
        elif any(map(path.is_relative_to, self._caches)):
            self.off_limits[path] = "is in the cache of a model hub"
        elif not any(_belongs_to(path, root) for root in self._roots):
            self.off_limits[path] = "is outside the project"
        elif self._started < os.path.getmtime(path) <= time.time():
            self.off_limits[path] = "changed while the program ran"
        elif self._is_generated(path):
            self.off_limits[path] = "is generated"
        elif self._will_write and not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
            self.off_limits[path] = "is read-only"
        return path not in self.off_limits


def _project_roots(folders: Iterable[Path]) -> set[Path]:
    return {find_scope(folder).root for folder in folders if not is_installed(folder / "__main__.py")}


def _belongs_to(path: Path, root: Path) -> bool:
    """Hidden folders, such as `.cache`, hold other people's code."""
    return path.is_relative_to(root) and not any(map(is_skipped_folder, path.relative_to(root).parts[:-1]))


def _is_at(finding: Finding, fault: Fault) -> bool:
    write = fault.write
    return finding.path == write.path and finding.span == (write.span or Span(write.line, 1, write.line, 1))


def _fix_of(fault: Fault, static: Sequence[Finding]) -> Fix | None:
    """One call may run several in-place layers, and one line may hold several writes."""

    def likeness(finding: Finding) -> tuple[bool, bool]:
        layer = fault.layer and (fault.layer.path, fault.layer.line)
        return any((r.path, r.line) == layer for r in finding.related), finding.span == fault.write.span

    write = fault.write
    here = [f for f in static if f.path == write.path and f.span.line <= write.line <= f.span.end_line]
    return max(here, key=likeness).fix if here else None
