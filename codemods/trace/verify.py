"""Prove a patch: run it in a rerun, against the original under autograd that copies what it saves."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from autograd_fix.trace.faults import by_write
from autograd_fix.trace.journal import Record
from autograd_fix.trace.rerun.runner import Interrupted, Rerun, Runner, plan_after

RELATIVE_TOLERANCE = 1e-4

Sketch = dict[str, Any]


@dataclass(frozen=True)
class Verdict:
    result: Literal[
        "verified", "runs, with no reference", "runs, with no fault", "could not be checked", "not verified"
    ]
    reason: str

    @property
    def allows_writing(self) -> bool:
        return self.result not in ("could not be checked", "not verified")


class Verifier:
    def __init__(self, runner: Runner, first: Record, steps: int | None) -> None:
        """`first` is the record of the user's own run."""
        self._runner, self._first, self._steps = runner, first, steps

    def verify(self, patch: Mapping[Path, bytes], *, is_safe: bool = True) -> Verdict:
        """A patch that is not safe changes the gradients by design."""
        if not self._first.faulty_starts:
            return Verdict("could not be checked", "the command that met the fault is not known")
        try:
            return self._judge(patch, is_safe)
        except Interrupted:
            return Verdict("not verified", "interrupted")
        except OSError as error:
            return Verdict("could not be checked", f"the program could not be run again: {error}")

    def _judge(self, patch: Mapping[Path, bytes], is_safe: bool) -> Verdict:
        patched = self._run(patch, copy_saved=False)
        if faults := by_write(patched.record.faults):
            where = faults[0][0].write
            return Verdict(
                "not verified", f"the patched program has a fault at {where.path.name}:{where.line}"
            )
        got_past = max(map(len, patched.record.gradients.values()), default=0) >= self._first.last_fault
        if not is_safe and not patched.failure and got_past:
            return Verdict(
                "runs, with no fault", "an unsafe fix changes the gradients, so they were not compared"
            )
        reference = self._run({}, copy_saved=True)
        if patched.failure and not reference.failure:
            return Verdict("not verified", f"the patched program fails: {patched.failure}")
        if reference.failure and not patched.failure:
            reason = f"the original fails even when autograd copies what it saves: {reference.failure}"
            return Verdict("runs, with no reference", reason)
        verdict = compare(patched.record.gradients, reference.record.gradients)
        if patched.failure:
            if verdict.result == "verified" and got_past and patched.failure == reference.failure:
                return Verdict(
                    "verified", f"{verdict.reason}; then it fails as the original does: {patched.failure}"
                )
            return Verdict(
                "could not be checked", f"a rerun fails without the patch too: {reference.failure}"
            )
        if verdict.result != "verified":
            again = self._run({}, copy_saved=True)
            if (check := compare(again.record.gradients, reference.record.gradients)).result != "verified":
                return Verdict(
                    "could not be checked",
                    f"two runs without the patch disagree too: {check.reason}"
                    if reference.record.gradients
                    else check.reason,
                )
        elif not got_past and not patched.record.stopped_by:
            return Verdict("could not be checked", "the rerun ended before the backward that had the fault")
        return verdict

    def _run(self, patch: Mapping[Path, bytes], *, copy_saved: bool) -> Rerun:
        return self._runner.run(
            self._first, plan_after(self._first, self._steps, copy_saved=copy_saved), patch
        )


def compare(
    patched: Mapping[str, list[list[Sketch]]], reference: Mapping[str, list[list[Sketch]]]
) -> Verdict:
    """Both map each process to the gradients of each of its backward passes."""
    counts = [{name: len(passes) for name, passes in run.items()} for run in (patched, reference)]
    if counts[0] != counts[1]:
        ours, theirs = (sum(each.values()) for each in counts)
        return Verdict("not verified", f"backward passes: {ours} when patched, {theirs} in the reference")
    for name, passes in patched.items():
        for number, (mine, wanted) in enumerate(zip(passes, reference[name], strict=True), 1):
            if not _agree(mine, wanted):
                return Verdict(
                    "not verified", f"the gradients of backward {number} differ from the reference"
                )
    compared = [len(gradients) for passes in patched.values() for gradients in passes if gradients]
    if not compared:
        return Verdict("not verified", "the program computed no gradient")
    passes_text = f"{len(compared)} backward pass{'es' if len(compared) > 1 else ''}"
    return Verdict(
        "verified", f"in {passes_text}, every gradient equals that of autograd copying what it saves"
    )


def _agree(mine: Sequence[Sketch], wanted: Sequence[Sketch]) -> bool:
    """In any order, since a patch changes the shape of the graph."""
    # A gradient that is zero but for rounding, as of a bias before a norm, has no scale of its own.
    largest = max((math.hypot(*sketch["sums"]) for sketch in wanted), default=0.0)
    unmatched = list(wanted)
    for sketch in mine:
        tolerance = max(RELATIVE_TOLERANCE, 2 * sketch["epsilon"]) * math.hypot(*sketch["sums"])
        tolerance += min(sketch["epsilon"], 1e-7) * largest
        alike = (other for other in unmatched if other["kind"] == sketch["kind"])
        match = next((o for o in alike if math.dist(o["sums"], sketch["sums"]) <= tolerance), None)
        if match is None:
            return False
        unmatched.remove(match)
    return not unmatched
