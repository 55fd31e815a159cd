"""Hand traced faults to the static passes, and give each finding the fix that they have for it."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from autograd_fix.findings import FAULTS, Finding, Fix
from autograd_fix.fixing.engine import Engine
from autograd_fix.fixing.selection import Selection
from autograd_fix.fixing.workspace import Target, Workspace
from autograd_fix.source.document import Contents
from autograd_fix.source.project import find_scope, is_skipped_folder
from autograd_fix.trace.faults import Fault, by_write, to_finding
from autograd_fix.trace.frames import is_installed
from autograd_fix.trace.journal import Circumstances


class Repair:
    def __init__(
        self,
        faults: Sequence[Fault],
        started: float,
        selection_for: Callable[[Path], Selection],
        is_generated: Callable[[Path], bool],
        overlays: Mapping[Path, Contents] | None = None,
        circumstances: Sequence[Circumstances] = (),
    ) -> None:
        """`started` is the time at which the program began. `overlays` hold code that has no file."""
        self.faults, self._overlays = faults, overlays or {}
        self.off_limits: dict[Path, str] = {}
        """The files that a fix would need and may not edit, each with the reason."""
        self._started, self._is_generated = started, is_generated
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
        workspace = Workspace(overlays)
        with Engine(targets, workspace) as engine:
            static = engine.report().findings
        fixable = [each for each in static if each.fix and all(map(self._may_edit, each.fix.paths))]
        writable = {path for each in fixable if each.fix for path in each.fix.paths}
        self.engine = Engine(targets, workspace, writable=writable)
        self.findings = [
            replace(to_finding(group), fix=_fix_of(group[0], fixable)) for group in by_write(faults)
        ]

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
        return path not in self.off_limits


def _project_roots(folders: Iterable[Path]) -> set[Path]:
    return {find_scope(folder).root for folder in folders if not is_installed(folder / "__main__.py")}


def _belongs_to(path: Path, root: Path) -> bool:
    """Hidden folders, such as `.cache`, hold other people's code."""
    return path.is_relative_to(root) and not any(map(is_skipped_folder, path.relative_to(root).parts[:-1]))


def _fix_of(fault: Fault, static: Sequence[Finding]) -> Fix | None:
    """One call may run several in-place layers, and one line may hold several writes."""

    def likeness(finding: Finding) -> tuple[bool, bool]:
        layer = fault.layer and (fault.layer.path, fault.layer.line)
        return any((r.path, r.line) == layer for r in finding.related), finding.span == fault.write.span

    write = fault.write
    here = [f for f in static if f.path == write.path and f.span.line <= write.line <= f.span.end_line]
    return max(here, key=likeness).fix if here else None
