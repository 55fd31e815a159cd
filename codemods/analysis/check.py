"""From a file of a project to its findings."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from autograd_fix.analysis import libraries, limits, traced_check
from autograd_fix.analysis.driver.entries import Entries
from autograd_fix.analysis.file_check import FileCheck
from autograd_fix.analysis.index.program import Program
from autograd_fix.analysis.rules import catalogue
from autograd_fix.analysis.safety.verdicts import (
    Surroundings,
)
from autograd_fix.analysis.state.machine import Context
from autograd_fix.findings import FileReport, TracedFault
from autograd_fix.options import Options
from autograd_fix.source.project import Project

libraries.load()


class Checker:
    """`check` depends only on what the project's files hold, whatever was checked before."""

    def __init__(self, project: Project, options: Options, is_in_a_worker: bool = False) -> None:
        self.options, self._is_in_a_worker = options, is_in_a_worker
        self.program = Program(project)
        self.surroundings = Surroundings(self.program)
        self.listeners = list(catalogue.FAULTS.values())
        self.entries = Entries(self.program, self.listeners, options.assume_tensors)

    def check(
        self, path: Path, traced: Sequence[TracedFault] = (), is_checked_by_a_run: bool = False
    ) -> FileReport:
        lines = limits.CACHED_LINES_OF_A_WORKER if self._is_in_a_worker else limits.CACHED_LINES
        self.entries.release(self.program.trim(lines))
        module = self.program.module(path)
        context = Context(self.program, self.listeners)
        check = FileCheck(
            context, self.entries, self.surroundings, self.options, module, has_trace=bool(traced)
        )
        return traced_check.report(check, traced, is_checked_by_a_run) if traced else check.report()

    def forget(self, path: Path) -> None:
        self.program.forget(path)
        self.entries.forget(path)
        self.surroundings.forget(path)
