"""One `autograd-fix run`: trace the program, repair what it proved, and show the outcome."""

from __future__ import annotations

import contextlib
import shlex
import sys
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

from autograd_fix.cli import PROGRAM, console, formats
from autograd_fix.cli.console import UsageError, display_path, emit, printable
from autograd_fix.cli.dependency_report import ways_on
from autograd_fix.cli.discovery import is_generated_file
from autograd_fix.cli.explain import answer_to_crash
from autograd_fix.cli.formats import OutputFormat
from autograd_fix.cli.patches import Patch
from autograd_fix.cli.report_file import write_report
from autograd_fix.cli.settings import SettingsFinder
from autograd_fix.cli.summary import Mode, counted
from autograd_fix.cli.text_report import Presentation
from autograd_fix.cli.writing import write_changes
from autograd_fix.findings import Finding
from autograd_fix.fixing.engine import FileChange
from autograd_fix.rules import Rule
from autograd_fix.source.errors import SourceError
from autograd_fix.trace import launch
from autograd_fix.trace.comparison import Verdict
from autograd_fix.trace.dependencies import dependencies
from autograd_fix.trace.faults import Fault, state_of_gradients
from autograd_fix.trace.journal import Plan
from autograd_fix.trace.launch import Outcome
from autograd_fix.trace.program import Program
from autograd_fix.trace.repair import Repair
from autograd_fix.trace.rerun.runner import Runner, what_is_repeated
from autograd_fix.trace.signals import Signals
from autograd_fix.trace.verify import Verifier

_STDERR = 2


@dataclass
class _Patching:
    changes: list[FileChange] = field(default_factory=list)
    verdict: Verdict | None = None
    problems: tuple[SourceError, ...] = ()

    @property
    def is_refuted(self) -> bool:
        return self.verdict is not None and not self.verdict.allows_writing


@dataclass(frozen=True)
class RunJob:
    program: Program
    plan: Plan
    mode: Mode
    verify: bool
    settings: SettingsFinder
    rules: frozenset[Rule]
    """From the flags alone: a setting or a `noqa` withholds a fix, but hides no traced fault."""
    output_format: OutputFormat
    output_file: Path | None
    upstream_patch: Path | None
    absolute_paths: bool
    statistics: bool
    exit_zero: bool
    quiet: bool

    def run(self) -> int:
        signals, rank, started = Signals(), launch.torchrun_rank(), time.time()
        runner = self._runner(signals, rank)
        stdout = _STDERR if self._keeps_stdout else None
        with contextlib.ExitStack() as holding:
            holding.enter_context(signals.held())
            try:
                if rank is None:
                    outcome = launch.run_alone(self.program, self.plan, signals, stdout)
                    holding.close()  # a rank keeps holding: torchrun ends it as soon as another fails
                else:
                    outcome = launch.run_as_rank(self.program, self.plan, signals, stdout, rank)
            except OSError as error:
                raise UsageError(f"cannot run {self.program.target}: {error}") from None
            return outcome.status if rank else self._conclude(outcome, started, runner)

    @property
    def _keeps_stdout(self) -> bool:
        """Whether standard output is for a patch or for data, so that the program's own goes to stderr."""
        return self.mode == "diff" or (not self.output_format.is_for_people and self.output_file is None)

    def _rank_refusal(self) -> str:
        return f"--verify must start the ranks itself: `{PROGRAM} run --verify -- torchrun ...`"

    def _runner(self, signals: Signals, rank: int | None) -> Runner | None:
        if not self.verify:
            return None
        if rank is not None:
            raise UsageError(self._rank_refusal())
        return Runner(signals)

    def _conclude(self, outcome: Outcome, started: float, runner: Runner | None) -> int:
        verifier = Verifier(runner, outcome.record, self.plan.steps) if runner else None
        faults = [fault for fault in outcome.record.faults if fault.rule in self.rules]
        repair = Repair(
            faults,
            started,
            self.settings.selection_for,
            is_generated_file,
            circumstances=outcome.record.circumstances,
        )
        stream = sys.stderr if self.mode == "diff" else sys.stdout
        self._report(repair.findings, faults, stream)
        patching = self._patch(repair, verifier)
        for problem in patching.problems:
            console.complain(problem)
        lines = (
            []
            if self.quiet
            else [*self._about_run(outcome, len(repair.findings)), *self._about_fixes(repair, patching)]
        )
        lines += [] if self.quiet else self._ways_on(faults)
        if self.plan.keep_going and outcome.record.faults:
            lines.append(f"With --keep-going, {state_of_gradients(outcome.record.faults)}.")
        if verifier:
            verdict = patching.verdict
            lines += [what_is_repeated()] if verdict and not self.quiet else []
            lines.append(
                f"{verdict.result}: {verdict.reason}." if verdict else "There is no patch to verify."
            )
        lines += self._about_crash(outcome)
        is_settled = self.mode != "report" or self.plan.keep_going or self.quiet
        if patching.verdict and not (is_settled or patching.is_refuted):
            lines.append("Next, add --write to apply the patch.")
        elif faults and not is_settled:
            command = shlex.join([PROGRAM, "cure", *self.program.words])
            lines.append(f"Next, `{command}` looks for a patch and proves it by running it.")
        # A working program's stdout stays its own.
        is_for_people = self.output_format.is_for_people and faults
        emit("".join(printable(line) + "\n" for line in lines), stream if is_for_people else sys.stderr)

        if patching.problems and self.mode != "report":
            return console.EXIT_TROUBLE
        if faults and not self.exit_zero:
            return console.EXIT_FINDINGS
        return 0 if faults and not outcome.failed else outcome.status

    def _report(
        self,
        findings: list[Finding],
        faults: list[Fault],
        stream: TextIO,
        shows_cures: bool = True,
        more: Mapping[str, object] | None = None,
    ) -> None:
        """`more` are further fields for each finding in JSON."""
        upstream = b"".join(each.patch for each in dependencies(tuple(faults)))
        if self.upstream_patch is not None and upstream:
            write_report(self.upstream_patch, upstream.decode(errors="replace"))
        presentation = Presentation(
            self.output_file is None and console.wants_colour(stream),
            self.absolute_paths,
            unsafe_in=self.settings.allows_unsafe_fixes,
            shows_cures=shows_cures,
            more_fields={
                **(more or {}),
                **({"upstream_patch": upstream.decode(errors="replace")} if upstream else {}),
            },
        )
        if self.statistics:
            report = formats.statistics(findings, self.output_format)
        else:
            report = formats.render(findings, self.output_format, presentation)
        if self.output_file is None:
            emit(report, stream)
        else:
            write_report(self.output_file, report)

    def _ways_on(self, faults: list[Fault]) -> list[str]:
        return list(ways_on(faults, keeps_going=self.plan.keep_going, patch_file=self.upstream_patch))

    def _about_crash(self, outcome: Outcome) -> list[str]:
        return (
            list(answer_to_crash(outcome.record.crash)) if outcome.record.untraced and outcome.failed else []
        )

    def _patch(self, repair: Repair, verifier: Verifier | None) -> _Patching:
        patching = _Patching()
        with repair.engine as engine:
            if self.mode != "report" or verifier:
                patching.changes = engine.fix()
            if verifier and patching.changes:
                contents = {change.path: change.after for change in patching.changes}
                patching.verdict = verifier.verify(
                    contents, keeps_gradients=not any(map(self._changes_training, repair.findings))
                )
            if self.mode == "diff":
                patch = Patch(patching.changes)
                emit(patch.coloured() if console.wants_colour(sys.stdout) else patch.plain(), sys.stdout)
            elif self.mode == "write" and not patching.is_refuted:
                patching.changes = write_changes(engine, patching.changes)
            patching.problems = engine.original_report().problems
        return patching

    def _changes_training(self, finding: Finding) -> bool:
        is_inexact = finding.fix is not None and not finding.fix.keeps_gradients
        return is_inexact and self.settings.selection_for(finding.path).would_apply(finding)

    def _about_run(self, outcome: Outcome, faults: int) -> Iterator[str]:
        record = outcome.record
        if faults:
            yield f"Traced {counted(faults, 'fault')}."
        elif record.faults:
            yield "Every traced fault is of a rule that --select or --ignore leaves out."
        elif record.ran_backward:
            yield "Traced no fault in the code that ran."
        elif not record.untraced:
            missing = "ran no backward pass" if record.imported_torch else "did not import torch"
            yield f"Traced no fault, but the program {missing}."
            if self.program.is_command and not record.imported_torch:
                yield "A process is not traced under `python -I`, or if PYTHONPATH loses its first entry."
        yield from (f"The program ran without the tracer: {reason}." for reason in record.untraced)
        if outcome.has_background_jobs:
            yield "The command left jobs running in the background. To trace them, end it with `wait`."
        if "fault" in record.stopped_by:
            yield "Stopped the program after its first faulty backward; --keep-going lets it run on."
        elif "steps" in record.stopped_by and self.plan.steps:
            yield f"Stopped the program after {counted(self.plan.steps, 'optimizer step')}."
        if outcome.interrupted and not record.stopped_by:
            yield "The program was interrupted."
        elif outcome.failed:
            yield f"The program failed with exit status {outcome.status}."
        yield from (f"Note: {note}." for note in record.notes)

    def _about_fixes(self, repair: Repair, patching: _Patching) -> Iterator[str]:
        safeties = [finding.fix and finding.fix.safety for finding in repair.findings]
        files = counted(len(patching.changes), "file")
        fixes = counted(sum(change.fixes for change in patching.changes), "finding")
        if self.mode == "write" and patching.is_refuted:
            yield "Wrote nothing, since the patch is not proved; `run --diff` shows it."
        elif self.mode == "write" and patching.changes:
            yield f"Fixed {fixes} in {files}. Run again: a later backward may have faults of its own."
        elif self.mode == "diff" and patching.changes:
            yield f"Would fix {fixes} in {files}."
        withheld = [
            finding
            for finding in repair.findings
            if finding.fix and not self.settings.selection_for(finding.path).would_apply(finding)
        ]
        if withheld and self.mode != "report":
            yield f"--unsafe-fixes cures {counted(len(withheld), 'fault')}, and may change what is trained."
        for path, reason in repair.off_limits.items():
            yield f"{display_path(path)} {reason}, so it gets no fix."
        if any(fault.is_recomputed and not fault.rule.is_of_training for fault in repair.faults):
            yield "Give the checkpoint a clone of that tensor as an argument, and use only that inside."
        if None in safeties:
            yield f"No fix in your code for {counted(safeties.count(None), 'fault')}."
