"""One run of the main command: find the files, check or fix them, and show the outcome."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, TextIO

from autograd_fix.cli import console, formats
from autograd_fix.cli.console import UsageError, emit
from autograd_fix.cli.discovery import Discovery
from autograd_fix.cli.formats import OutputFormat
from autograd_fix.cli.patches import Patch
from autograd_fix.cli.report_file import check_report_path, write_report
from autograd_fix.cli.review import Interview, Silencer
from autograd_fix.cli.settings import SettingsFinder
from autograd_fix.cli.summary import Mode, Summary, note_lines
from autograd_fix.cli.text_report import Presentation
from autograd_fix.findings import FAULTS, SEVERITIES, Severity
from autograd_fix.fixing.engine import Engine, FileChange, Report, automatic_jobs
from autograd_fix.fixing.workspace import Inspection, Workspace
from autograd_fix.source.document import Contents, Document, SourceError, is_notebook
from autograd_fix.source.project import Scope


@dataclass(frozen=True)
class Job:
    mode: Mode
    paths: Sequence[Path]
    settings: SettingsFinder
    stdin: bytes | None = None
    stdin_filename: Path | None = None
    line_ranges: tuple[tuple[int, int], ...] | None = None
    jobs: int | None = None
    output_format: OutputFormat = OutputFormat.full
    output_file: Path | None = None
    absolute_paths: bool = False
    statistics: bool = False
    exit_zero: bool = False
    verbose: bool = False
    quiet: bool = False
    silent: bool = False
    review: Literal["interactive", "add-noqa"] | None = None
    since: str | None = None

    def run(self) -> tuple[int, bytes | None]:
        """The exit code, and what standard input has become."""
        found = Discovery(self.settings)
        overlays = self._discover(found)
        targets = [replace(target, previews=self._previews) for target in found.targets.values()]
        workspace = Workspace(overlays)
        jobs = self.jobs or automatic_jobs(list(found.targets))
        progress = console.ProgressBar()
        try:
            narrow = self._narrowing(workspace)
            with Engine(
                targets, workspace, jobs=jobs, progress=None if self.silent else progress, narrow=narrow
            ) as engine:
                reviewer = self._reviewer(engine)
                changes, report = self._work(engine, reviewer)
        finally:
            progress.clear()
        report = replace(report, problems=(*found.problems, *report.problems))
        if not self.verbose and all(target.selection.options.minimal for target in targets):
            report = replace(report, notes=(*report.notes_of("unfinished"), *report.notes_of("withdrawn")))
        # The patch is not applied, so its report quotes the files as they are.
        sources = engine.workspace if self.mode == "write" else Workspace(overlays)
        self._show(
            report,
            changes,
            Presentation(
                False,
                self.absolute_paths,
                sources.document,
                engine.writable,
                self.settings.allows_unsafe_fixes,
            ),
            found,
            reviewer.silenced if reviewer else 0,
        )
        return self._exit_code(report, changes), changes[0].after if changes else self.stdin

    @property
    def _previews(self) -> tuple[Severity, ...]:
        if self.review == "interactive":
            return SEVERITIES
        return (
            FAULTS if self.output_format is OutputFormat.full and not (self.silent or self.statistics) else ()
        )

    def _narrowing(self, workspace: Workspace) -> Callable[[Inspection], Inspection]:
        if self.since is None:
            return lambda inspection: inspection
        from autograd_fix.cli.since import Since

        return Since(self.since, self.paths or [self.stdin_filename or Path()], workspace).narrow

    def _reviewer(self, engine: Engine) -> Silencer | None:
        if self.review != "interactive":
            return Silencer(engine.workspace) if self.review else None
        stream = sys.stdout if self.mode == "write" and self.output_format.is_for_people else sys.stderr
        presentation = Presentation(
            console.wants_colour(stream),
            self.absolute_paths,
            writable=engine.writable,
            unsafe_in=self.settings.allows_unsafe_fixes,
        )
        return Interview(engine.workspace, presentation, stream)

    def _discover(self, found: Discovery) -> dict[Path, Contents]:
        overlays = self._add_stdin(found, self.stdin) if self.stdin is not None else {}
        found.add_all(self.paths)
        if self.output_file:
            check_report_path(self.output_file, found.targets)
        if self.line_ranges:
            if len(found.targets) > 1 or any(os.path.isdir(path) for path in self.paths):
                raise UsageError("--line-ranges takes one file")
            for path, target in found.targets.items():
                if is_notebook(path):
                    raise UsageError("--line-ranges does not apply to notebooks")
                found.targets[path] = replace(
                    target, selection=replace(target.selection, line_ranges=self.line_ranges)
                )
        return overlays

    def _add_stdin(self, found: Discovery, data: bytes) -> dict[Path, Contents]:
        path = Path(os.path.realpath(self.stdin_filename or "-"))
        if found.is_forced_out(path):
            return {}
        try:
            document = _stdin_document(path, data)
        except SourceError as problem:
            found.problems.append(problem)
            return {}
        found.add(path)
        if self.stdin_filename is None:
            found.targets[path] = replace(found.targets[path], scope=Scope.alone(path))
        return {path: document.contents}

    def _work(self, engine: Engine, reviewer: Silencer | None) -> tuple[list[FileChange], Report]:
        if self.mode == "report":
            return [], engine.report()
        changes = engine.fix(reviewer)
        if self.mode == "diff":
            return changes, engine.original_report(with_fixed=False)
        if self.stdin is None:
            from autograd_fix.cli.writing import write_changes

            changes = write_changes(engine, changes)
        return changes, engine.report()

    def _show(
        self,
        report: Report,
        changes: list[FileChange],
        presentation: Presentation,
        found: Discovery,
        silenced: int,
    ) -> None:
        notes: list[str] = note_lines(report, presentation) if self.verbose else []
        if self.mode == "diff":
            patch = Patch(changes)
            emit(patch.coloured() if console.wants_colour(sys.stdout) else patch.plain(), sys.stdout)
            notes += [] if self.quiet or self.silent else patch.counts()
            notes += patch.directions()

        stdout_is_taken = self.mode == "diff" or (self.mode == "write" and self.stdin is not None)
        stream = sys.stderr if stdout_is_taken else sys.stdout
        self._show_findings(report, presentation, stream)
        if self.silent:
            return
        for problem in report.problems:
            console.complain(problem)
        if not self.quiet:
            arguments = [str(path) for path in self.paths] if self.stdin is None else ["-"]
            files, generated = len(found.targets), len(found.generated)
            notes += Summary(
                self.mode, report, changes, presentation, files, arguments, generated, self.verbose, silenced
            ).lines()
        emit(
            "".join(note + "\n" for note in notes), stream if self.output_format.is_for_people else sys.stderr
        )

    def _show_findings(self, report: Report, presentation: Presentation, stream: TextIO) -> None:
        if self.statistics:
            text = formats.statistics(report.findings, self.output_format)
        else:
            colour = self.output_file is None and console.wants_colour(stream)
            text = formats.render(report.findings, self.output_format, replace(presentation, colour=colour))
        if self.output_file is not None:
            write_report(self.output_file, text)
        elif not self.silent:
            emit(text, stream)

    def _exit_code(self, report: Report, changes: list[FileChange]) -> int:
        if report.problems:
            return console.EXIT_TROUBLE
        remains = any(map(self.settings.fails_on, report.findings)) or (changes and self.mode == "diff")
        return console.EXIT_FINDINGS if remains and not self.exit_zero else 0


def _stdin_document(path: Path, data: bytes) -> Document:
    """An editor may send UTF-8 whatever the file's coding line says."""
    try:
        return Document.from_bytes(path, data, "utf-8")
    except SourceError:
        return Document.from_bytes(path, data)
