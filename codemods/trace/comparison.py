"""Compares the gradients that two reruns have recorded."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

RELATIVE_TOLERANCE = 1e-4

Sketch = dict[str, Any]
Steps = Mapping[str, list[dict[str, Any]]]
"""For each process, what `steps.record` has told of each step."""


@dataclass(frozen=True)
class Verdict:
    result: Literal[
        "verified", "runs, with no reference", "runs, with no fault", "could not be checked", "not verified"
    ]
    reason: str

    @property
    def allows_writing(self) -> bool:
        return self.result not in ("could not be checked", "not verified")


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
            if not _agree_in_any_order(mine, wanted):
                return Verdict(
                    "not verified", f"the gradients of backward {number} differ from the reference"
                )
    compared = [len(gradients) for passes in patched.values() for gradients in passes if gradients]
    if not compared:
        return Verdict("not verified", "the program computed no gradient")
    passes_text = f"{len(compared)} backward pass{'es' if len(compared) > 1 else ''}"
    return Verdict("verified", f"in {passes_text}, every gradient equals that of the program as written")


def compare_steps(patched: Steps, reference: Steps, last_fault: int) -> Verdict:
    """For a patch that changes what a backward computes, and not what the optimizers get."""
    if place := first_difference(patched, reference):
        return Verdict("not verified", f"the step at {place} gets other gradients than in the reference")
    mine, wanted = _by_optimizer(patched), _by_optimizer(reference)
    # A rerun is stopped at a backward, which a step may have been moved past.
    is_whole = mine.keys() == wanted.keys() and all(
        abs(len(mine[key]) - len(wanted[key])) <= 1 for key in mine
    )
    compared = [step for key in mine.keys() & wanted.keys() for step in wanted[key][: len(mine[key])]]
    if not is_whole or not any(step["backwards"] >= last_fault for step in compared):
        return Verdict("not verified", "it does not make the same optimizer steps as the reference")
    steps_text = f"{len(compared)} optimizer steps" if len(compared) > 1 else "optimizer step"
    return Verdict(
        "verified", f"in the first {steps_text}, every gradient equals that of the program as written"
    )


def first_difference(patched: Steps, reference: Steps) -> str | None:
    """The place of a step that got other gradients, as far as both runs went."""
    wanted = _by_optimizer(reference)
    for key, steps in _by_optimizer(patched).items():
        for mine, theirs in zip(steps, wanted.get(key, ()), strict=False):
            largest = _largest([each for each in theirs["gradients"] if each])
            pairs = list(zip(mine["gradients"], theirs["gradients"], strict=False))
            if not all(_is_close(a, b, largest) if a and b else a is b for a, b in pairs):
                return str(theirs["place"])
    return None


def frozen_parameters(patched: Steps, reference: Steps) -> int:
    """How many had a gradient in the reference's first step, and have none after the patch's first."""
    wanted, count = _by_optimizer(reference), 0
    for key, steps in _by_optimizer(patched).items():
        for index, first in enumerate(wanted[key][0]["gradients"] if key in wanted else ()):
            count += first is not None and not any(step["gradients"][index] for step in steps[1:] or steps)
    return count


def _by_optimizer(steps: Steps) -> dict[tuple[str, int], list[dict[str, Any]]]:
    found: dict[tuple[str, int], list[dict[str, Any]]] = {}
    for process, records in steps.items():
        for record in records:
            found.setdefault((process, record["optimizer"]), []).append(record)
    return found


def _agree_in_any_order(mine: Sequence[Sketch], wanted: Sequence[Sketch]) -> bool:
    """A patch changes the shape of the graph, and so the order in which its leaves are found."""
    largest, unmatched = _largest(wanted), list(wanted)
    for sketch in mine:
        match = next((other for other in unmatched if _is_close(sketch, other, largest)), None)
        if match is None:
            return False
        unmatched.remove(match)
    return not unmatched


def _largest(sketches: Sequence[Sketch]) -> float:
    return max((math.hypot(*sketch["sums"]) for sketch in sketches), default=0.0)


def _is_close(mine: Sketch, wanted: Sketch, largest: float) -> bool:
    """A gradient that is zero but for rounding, as of a bias before a norm, is judged by the `largest`."""
    tolerance = max(RELATIVE_TOLERANCE, 2 * mine["epsilon"]) * math.hypot(*mine["sums"])
    tolerance += min(mine["epsilon"], 1e-7) * largest
    return bool(mine["kind"] == wanted["kind"] and math.dist(wanted["sums"], mine["sums"]) <= tolerance)
