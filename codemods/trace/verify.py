"""Prove a patch: run it on a copy, against the original under autograd that copies what it saves."""

from __future__ import annotations

import math
import os
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from autograd_fix.trace import boot, launch
from autograd_fix.trace.faults import by_write
from autograd_fix.trace.journal import Plan
from autograd_fix.trace.launch import Outcome, Signals
from autograd_fix.trace.mirror import Project, TooLarge, mirrored
from autograd_fix.trace.program import Program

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


class _Interrupted(Exception):
    pass


class Verifier:
    def __init__(self, program: Program, steps: int | None, signals: Signals) -> None:
        """Make this before the traced run, which moves the position of standard input."""
        self._program, self._steps, self._signals = program, steps, signals
        Project(program)  # refuse now, rather than after a long run
        try:
            self._input_start: int | None = os.lseek(0, 0, os.SEEK_CUR)
        except OSError:  # a pipe or a terminal cannot be read again
            self._input_start = None

    def verify(self, patch: Mapping[Path, bytes], *, is_safe: bool = True) -> Verdict:
        """A patch that is not safe changes the gradients by design."""
        patch = {path.resolve(): content for path, content in patch.items()}
        try:
            with self._signals.held():
                return self._judge(patch, Project(self._program), is_safe)
        except _Interrupted:
            return Verdict("not verified", "interrupted")
        except (TooLarge, OSError) as error:
            return Verdict("could not be checked", f"the project could not be copied: {error}")

    def _judge(self, patch: Mapping[Path, bytes], project: Project, is_safe: bool) -> Verdict:
        patched, our_words = self._run(project, patch, copy_saved=False)
        if faults := by_write(patched.record.faults):
            where = faults[0][0].write
            return Verdict(
                "not verified", f"the patched program has a fault at {where.path.name}:{where.line}"
            )
        if not is_safe and not patched.failed and patched.record.ran_backward:
            return Verdict(
                "runs, with no fault", "an unsafe fix changes the gradients, so they were not compared"
            )
        reference, their_words = self._run(project, {}, copy_saved=True)
        if patched.failed and not reference.failed:
            return Verdict("not verified", f"the patched program fails: {our_words}")
        if reference.failed and not patched.failed:
            reason = f"the original fails even when autograd copies what it saves: {their_words}"
            return Verdict("runs, with no reference", reason)
        verdict = compare(patched.record.gradients, reference.record.gradients)
        if patched.failed:
            if verdict.result == "verified" and our_words == their_words:
                return Verdict(
                    "verified", f"{verdict.reason}; then it fails as the original does: {our_words}"
                )
            return Verdict("could not be checked", f"the copy fails without the patch too: {their_words}")
        if verdict.result != "verified":
            again = self._run(project, {}, copy_saved=True)[0]
            if (check := compare(again.record.gradients, reference.record.gradients)).result != "verified":
                return Verdict(
                    "could not be checked",
                    f"two runs without the patch disagree too: {check.reason}"
                    if reference.record.gradients
                    else check.reason,
                )
        return verdict

    def _run(self, project: Project, patch: Mapping[Path, bytes], *, copy_saved: bool) -> tuple[Outcome, str]:
        if self._signals.received:
            raise _Interrupted
        plan = Plan(self._steps, record_gradients=True, copy_saved=copy_saved)
        with tempfile.TemporaryDirectory(prefix="autograd-fix-", ignore_cleanup_errors=True) as name:
            journal, log = Path(name, "journal"), Path(name, "log")
            journal.mkdir()
            program, cwd = project.copy_to(Path(name, "copy"), patch)
            for path, content in patch.items():
                target = mirrored(journal / boot.PATCHED, path)
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(content)
            if self._input_start is not None:
                os.lseek(0, self._input_start, os.SEEK_SET)
            with log.open("wb") as errors:
                outcome = launch.run(
                    program,
                    plan,
                    journal,
                    self._signals,
                    cwd=cwd,
                    environment={"PYTHONHASHSEED": "0", "PWD": str(cwd)},
                    stdin=subprocess.DEVNULL if self._input_start is None else None,
                    stdout=subprocess.DEVNULL,
                    stderr=errors,
                )
            if outcome.interrupted:
                raise _Interrupted
            text = log.read_bytes()[-4000:].decode(errors="replace").replace(str(Path(name, "copy")), "")
            lines = text.strip().splitlines()
            return outcome, lines[-1] if lines else f"exit status {outcome.status}"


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
    compared = [len(gradients) for passes in patched.values() for gradients in passes]
    if not sum(compared):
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
