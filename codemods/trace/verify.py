"""Prove a patch: run it in a rerun, against the original under autograd that copies what it saves."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from autograd_fix.trace import comparison
from autograd_fix.trace.comparison import Verdict
from autograd_fix.trace.faults import by_write
from autograd_fix.trace.journal import Record
from autograd_fix.trace.rerun.runner import Interrupted, Rerun, Runner, plan_after


class Verifier:
    def __init__(
        self,
        runner: Runner,
        first: Record,
        steps: int | None,
        progress: Callable[[str], None] = lambda _: None,
    ) -> None:
        """`first` is the record of the user's own run. `progress` is told of each run of the original."""
        self._runner, self._first, self._steps, self._progress = runner, first, steps, progress
        self._last_fault = first.last_fault
        self._references: dict[int, list[Rerun]] = {}
        self._moves_gradients = any(fault.rule.is_of_training for fault in first.faults)

    def verify(self, patch: Mapping[Path, bytes], *, keeps_gradients: bool = True) -> Verdict:
        if not self._first.faulty_starts:
            return Verdict("could not be checked", "the command that met the fault is not known")
        try:
            return self.judge(self.rerun(patch), keeps_gradients)
        except Interrupted:
            return Verdict("not verified", "interrupted")
        except OSError as error:
            return Verdict("could not be checked", f"the program could not be run again: {error}")

    def rerun(self, patch: Mapping[Path, bytes]) -> Rerun:
        """Later reruns go on past any fault that this one meets."""
        found = self._run(patch, copy_saved=False)
        self._last_fault = max(self._last_fault, found.record.last_fault)
        self._moves_gradients |= any(fault.rule.is_of_training for fault in found.record.faults)
        return found

    def reference(self, number: int = 0) -> Rerun:
        """A run of the program as written. A second one shows whether two such runs agree."""
        runs = self._references.setdefault(self._last_fault, [])
        while len(runs) <= number:
            self._progress("running the program as written, to get its gradients")
            runs.append(self._run({}, copy_saved=True))
        return runs[number]

    def has_strayed(self, patched: Rerun) -> bool:
        """Whether a rerun that met a further fault had got other gradients before it."""
        if not (self._moves_gradients and patched.record.steps):
            return False
        known = next(iter(self._references.values()), None) or [self.reference()]
        return comparison.first_difference(patched.record.steps, known[0].record.steps) is not None

    def judge(self, patched: Rerun, keeps_gradients: bool) -> Verdict:
        if faults := by_write(patched.record.faults):
            where = faults[0][0].write
            return Verdict(
                "not verified", f"the patched program has a fault at {where.path.name}:{where.line}"
            )
        got_past = max(map(len, patched.record.gradients.values()), default=0) >= self._last_fault
        if not keeps_gradients and not patched.failure and got_past:
            return Verdict("runs, with no fault", "the fix changes the gradients, so they were not compared")
        reference = self.reference()
        if patched.failure not in (None, reference.failure) and not (reference.failure and got_past):
            return Verdict("not verified", f"the patched program fails: {patched.failure}")
        if reference.failure and not patched.failure:
            if self.has_strayed(patched):
                return self._compare(patched, reference)
            reason = (
                f"the program as written has no gradients to compare: {reference.failure.partition('. ')[0]}"
            )
            return Verdict("runs, with no reference", reason)
        verdict = self._compare(patched, reference)
        if patched.failure:
            if verdict.result == "verified" and got_past and patched.failure == reference.failure:
                return Verdict(
                    "verified", f"{verdict.reason}; then it fails as the original does: {patched.failure}"
                )
            return Verdict(
                "could not be checked", f"a rerun fails without the patch too: {reference.failure}"
            )
        if verdict.result != "verified":
            if (check := self._compare(self.reference(1), reference)).result != "verified":
                disagree = f"two runs without the patch disagree too: {check.reason}"
                return Verdict(
                    "could not be checked", disagree if reference.record.gradients else check.reason
                )
        elif not got_past and not patched.record.stopped_by:
            return Verdict("could not be checked", "the rerun ended before the backward that had the fault")
        return verdict

    def _compare(self, patched: Rerun, reference: Rerun) -> Verdict:
        mine, wanted = patched.record, reference.record
        by_backward = comparison.compare(mine.gradients, wanted.gradients)
        if not (self._moves_gradients and wanted.steps):
            return by_backward
        by_step = comparison.compare_steps(mine.steps, wanted.steps, self._last_fault)
        agrees = by_backward.result == "verified" and not comparison.first_difference(
            mine.steps, wanted.steps
        )
        return by_backward if agrees and by_step.result != "verified" else by_step

    def _run(self, patch: Mapping[Path, bytes], *, copy_saved: bool) -> Rerun:
        plan = replace(
            plan_after(self._first, self._steps, copy_saved=copy_saved), last_fault=self._last_fault
        )
        return self._runner.run(self._first, plan, patch)
