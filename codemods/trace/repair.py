"""Hand traced faults to the static passes, and give each finding the fix that they have for it."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from autograd_fix.engine import Engine
from autograd_fix.findings import FAULTS, Finding, Fix
from autograd_fix.project import find_scope
from autograd_fix.selection import Selection
from autograd_fix.source.document import Contents
from autograd_fix.trace.faults import Fault, by_write, to_finding
from autograd_fix.trace.frames import is_installed
from autograd_fix.workspace import Target, Workspace


class Repair:
    def __init__(
        self,
        faults: Sequence[Fault],
        started: float,
        selection_for: Callable[[Path], Selection],
        is_generated: Callable[[Path], bool],
        overlays: Mapping[Path, Contents] | None = None,
    ) -> None:
        """`started` is the time at which the program began. `overlays` hold code that has no file."""
        self._overlays = overlays or {}
        self.off_limits: dict[Path, str] = {}
        """The files that a fix would need and may not edit, each with the reason."""
        self._started, self._is_generated = started, is_generated
        in_file: dict[Path, list[Fault]] = {}
        for fault in faults:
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
        elif self._started < os.path.getmtime(path) <= time.time():
            self.off_limits[path] = "changed while the program ran"
        elif self._is_generated(path):
            self.off_limits[path] = "is generated"
        return path not in self.off_limits


def _fix_of(fault: Fault, static: Sequence[Finding]) -> Fix | None:
    """One call may run several in-place layers, and one line may hold several writes."""

    def likeness(finding: Finding) -> tuple[bool, bool]:
        layer = fault.layer and (fault.layer.path, fault.layer.line)
        return any((r.path, r.line) == layer for r in finding.related), finding.span == fault.write.span

    write = fault.write
    here = [f for f in static if f.path == write.path and f.span.line <= write.line <= f.span.end_line]
    return max(here, key=likeness).fix if here else None
