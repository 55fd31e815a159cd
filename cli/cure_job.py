"""One `autograd-fix cure`: trace the program, search for a proved patch, and say what came of it."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from autograd_fix.cli import PROGRAM, console
from autograd_fix.cli.console import UsageError, display_path, emit, printable
from autograd_fix.cli.discovery import is_generated_file
from autograd_fix.cli.patches import Patch
from autograd_fix.cli.run_job import RunJob
from autograd_fix.cli.summary import counted
from autograd_fix.cli.writing import write_together
from autograd_fix.findings import Finding
from autograd_fix.source.document import Contents, SourceError
from autograd_fix.trace.cure import MAX_RERUNS, Cured, Search
from autograd_fix.trace.faults import Fault, to_findings
from autograd_fix.trace.launch import Outcome
from autograd_fix.trace.repair import Repair
from autograd_fix.trace.rerun.runner import Interrupted, Runner, what_is_repeated
from autograd_fix.trace.verify import Verifier


class CureJob(RunJob):
    """Standard output gets the patch alone, or the report if that is data."""

    @property
    def _keeps_stdout(self) -> bool:
        return True

    def _rank_refusal(self) -> str:
        return f"cure must start the ranks itself: `{PROGRAM} cure -- torchrun ...`"

    def _conclude(self, outcome: Outcome, started: float, runner: Runner | None) -> int:
        assert runner is not None
        record = outcome.record
        faults = [fault for fault in record.faults if fault.rule in self.rules]
        if not faults:
            self._report([], faults, sys.stdout)
            end = (
                "That failure is not one that cure can mend" if outcome.failed else "There is nothing to cure"
            )
            self._say([*self._about_run(outcome, 0), f"{end}, so no file was changed."])
            self._say(self._about_crash(outcome))
            return outcome.status
        off_limits: dict[Path, str] = {}

        def repairer(met: Sequence[Fault], overlays: Mapping[Path, Contents]) -> Repair:
            selection_for, known = self.settings.selection_for, record.circumstances
            return Repair(
                met,
                started,
                selection_for,
                is_generated_file,
                overlays,
                known,
                off_limits,
                self.mode == "write",
            )

        findings = to_findings(faults)
        if self.output_format.is_for_people:
            self._report(findings, faults, sys.stderr, shows_cures=False)
        verifier = Verifier(runner, record, self.plan.steps, self._show_progress)
        search = Search(verifier, repairer, record, self._show_progress)
        try:
            cured = search.run(faults) if record.faulty_starts else None
        except Interrupted:
            self._say(["Interrupted, so no file was changed."], always=True)
            return console.EXIT_INTERRUPTED
        except OSError as error:
            raise UsageError(f"cannot run {self.program.target} again: {error}") from None
        patch = Patch(cured.attempt.changes if cured else [])
        if not self.output_format.is_for_people:
            text = patch.plain().decode(errors="replace") or None
            fixed = [_with_its_fix(each, cured) for each in findings]
            self._report(fixed, faults, sys.stdout, more={"patch": text})
        if self.output_format.is_for_people or self.output_file is not None:
            emit(patch.coloured() if console.wants_colour(sys.stdout) else patch.plain(), sys.stdout)
        if cured is None:
            self._say([*self._about_failure(search, off_limits), *self._ways_on(faults)], always=True)
            return 0 if self.exit_zero else console.EXIT_FINDINGS
        self._say([*self._about_cure(cured, verifier), what_is_repeated()])
        try:
            self._say([self._apply(cured), *patch.directions()], always=True)
        except SourceError as problem:
            console.complain(problem)
            return console.EXIT_TROUBLE
        return 0 if self.exit_zero else console.EXIT_FINDINGS

    def _apply(self, cured: Cured) -> str:
        changes = cured.attempt.changes
        is_allowed = all(self.settings.allows_unsafe_fixes(each.path) for each in changes)
        if not (cured.is_safe or is_allowed):
            return "No file was changed. If this is the training that you meant, add --write --unsafe-fixes."
        if self.mode != "write" and "--write" in self.program.words:
            return "No file was changed, as --write went to your program. Put it before the program's name."
        if self.mode != "write":
            return "No file was changed. To apply the patch, add --write or pipe it to `git apply`."
        write_together(changes)
        return f"Applied the patch to {', '.join(display_path(each.path) for each in changes)}."

    def _about_cure(self, cured: Cured, verifier: Verifier) -> Iterator[str]:
        for finding, fix in cured.attempt.fixed:
            yield f"What was wrong: at {display_path(finding.path)}:{finding.span.line}, {finding.message}."
            yield f"What the patch does: {fix.description}."
        verdict = cured.verdict
        if verdict.result == "verified":
            yield f"The cure is exact: {verdict.reason}."
        elif cured.attempt.keeps_gradients:
            yield f"The patched program runs with no fault, but {verdict.reason.rstrip('.')}."
        else:
            yield "The patched program runs with no fault."
            yield "The patch changes what is trained, so no gradients were compared."
        if cured.frozen_parameters:
            frozen = counted(cured.frozen_parameters, "parameter")
            yield f"After the first step, {frozen} will get no gradient."
        steps = (step for each in verifier.reference().record.steps.values() for step in each)
        leaks = dict.fromkeys((leak, step["place"]) for step in steps for leak in step["leaks"])
        for backward, step in (
            leaks if any(each.rule.is_of_training for each, _ in cured.attempt.fixed) else ()
        ):
            yield (
                f"Note: the backward at {backward} also adds to the gradients of the step at {step}, with or "
                "without the patch. If you did not mean that, detach what enters that loss, as in "
                "`fake.detach()`."
            )

    def _about_failure(self, search: Search, off_limits: Mapping[Path, str]) -> Iterator[str]:
        yield from (f"Tried to {description}, but {reason}." for description, reason in search.dropped)
        yield from (
            f"{display_path(path)} {reason}, so it gets no fix." for path, reason in off_limits.items()
        )
        why = f" in {MAX_RERUNS} reruns" if search.reruns == MAX_RERUNS else ""
        yield f"Found no cure that a run could prove{why}, so no file was changed."

    def _show_progress(self, what: str) -> None:
        self._say([f"{PROGRAM}: {what} ..."])

    def _say(self, lines: Sequence[str], always: bool = False) -> None:
        if always or not self.quiet:
            emit("".join(printable(line) + "\n" for line in lines), sys.stderr)


def _with_its_fix(finding: Finding, cured: Cured | None) -> Finding:
    """A patch is safe as a whole, or not at all."""
    fixed = cured.attempt.fixed if cured else ()
    own = [fix for each, fix in fixed if (each.path, each.span) == (finding.path, finding.span)]
    fix = next(iter(own or [fix for _, fix in fixed]), None)
    return replace(finding, fix=fix and replace(fix, safety="safe" if cured and cured.is_safe else "unsafe"))
