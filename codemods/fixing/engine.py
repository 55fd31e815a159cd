"""Check files, and fix them in memory in rounds until they settle. Nothing here writes to disk."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from autograd_fix.findings import SEVERITIES, Edit, Finding, Note, Place, Span
from autograd_fix.fixing.plan import Key, Plan
from autograd_fix.fixing.workspace import Edited, Inspection, Rendering, Target, Workspace
from autograd_fix.source.document import Contents, SourceError
from autograd_fix.source.lines import Change, moved_range

if TYPE_CHECKING:
    from autograd_fix.fixing.workers import Pool, Task

__all__ = ["Engine", "FileChange", "Report", "Target", "automatic_jobs"]

MAX_ROUNDS = 8
_MAX_AUTOMATIC_JOBS = 8
_BYTES_PER_JOB = 500_000

_FAILED = Inspection()

T = TypeVar("T")
Review = Callable[[Mapping[Path, Inspection], Collection[Key]], Mapping[Path, Mapping[int, list[Edit]]]]


@dataclass(frozen=True)
class Report:
    findings: tuple[Finding, ...] = ()
    """Errors first, then by place."""
    notes: tuple[Note, ...] = ()
    problems: tuple[SourceError, ...] = ()
    unchecked: frozenset[Path] = frozenset()
    """The files that could not be read, parsed or analysed."""

    def notes_of(self, kind: str) -> list[Note]:
        return [note for note in self.notes if note.kind == kind]


@dataclass(frozen=True)
class FileChange:
    path: Path
    before: bytes = field(repr=False)
    after: bytes = field(repr=False)
    fixes: int
    """How many findings the change cures."""
    partners: frozenset[Path] = frozenset()
    """The other files that hold a part of one of these fixes."""


def automatic_jobs(paths: Sequence[Path]) -> int:
    """One process for each core, as far as there is enough work to pay for it."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    size = sum(os.path.getsize(path) for path in paths if os.path.isfile(path))
    return max(1, min(cores, _MAX_AUTOMATIC_JOBS, size // _BYTES_PER_JOB))


class Engine:
    """Use it in a `with` block: `report()` alone, or `fix()` and then `report()` or `original_report()`."""

    def __init__(
        self,
        targets: Iterable[Target],
        workspace: Workspace | None = None,
        *,
        writable: Collection[Path] | None = None,
        jobs: int = 1,
        progress: Callable[[int, int], None] | None = None,
        narrow: Callable[[Inspection], Inspection] = lambda inspection: inspection,
    ) -> None:
        """Fixes may edit the `writable` files, by default the targets. `progress` gets (done, total).

        `narrow` leaves out what is not wanted of each file's findings.
        """
        self._narrow = narrow
        self._targets = {target.path: target for target in sorted(targets, key=lambda each: each.path)}
        self.workspace = workspace or Workspace()
        self.writable = frozenset(self._targets if writable is None else writable)
        self._progress = progress
        self._first: dict[Path, Inspection] = {}
        self._latest: dict[Path, Inspection] = {}
        self._stale = set(self._targets)
        self._cured_at_first: dict[Key, frozenset[Path]] = {}
        self._applied: Collection[Key] = ()
        self._changes: dict[Path, FileChange] = {}
        self._original_targets = dict(self._targets)
        self._original_overlays = dict(self.workspace.overlays)
        self._failures: dict[Path, SourceError] = {}
        self._rendering: Rendering = "none"
        """After `fix`, a report tries the fixes that are left, so that it offers none that was withdrawn."""
        self._unsettled: set[Path] = set()
        self._pool: Pool | None = None
        if min(jobs, len(self._targets)) > 1:
            from autograd_fix.fixing.workers import Pool

            self._pool = Pool(min(jobs, len(self._targets)), self.workspace)

    def __enter__(self) -> Engine:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool:
            self._pool.close()

    def fix(self, review: Review | None = None) -> list[FileChange]:
        """Apply the fixes to the workspace. In a round, every file is judged against the same snapshot.

        `review` gets a round's inspections and the findings that the round before has fixed. It says which
        edits each finding is to have in fact.
        """
        pending = set(self._targets)
        for _ in range(MAX_ROUNDS):
            if pending:
                self._inspect(pending, render="allowed")
                if review:
                    self._review(review, pending)
                pending = self._apply_round(pending)
        self._rendering, self._unsettled = "allowed", pending
        for problem in list(self._failures.values()):
            self.abandon(problem)
        return [change for _, change in sorted(self._changes.items()) if change.before != change.after]

    def _review(self, review: Review, paths: set[Path]) -> None:
        for path, edits in review(
            {path: self._latest[path] for path in sorted(paths)}, self._applied
        ).items():
            is_first = self._latest[path] is self._first[path]
            if self._latest[path] is not _FAILED:
                self._latest[path] = replace(self._latest[path], edits=edits)
            if is_first:
                self._first[path] = self._latest[path]

    def abandon(self, problem: SourceError) -> set[Path]:
        """Take back the change to a file that failed, and to those that share a fix with it. Returns them."""
        path = problem.path
        self._failures[path] = problem
        change = self._changes.pop(path, None)
        if change is None:
            return set()
        self._replace(path, self._original_overlays.get(path))
        owners = {owner for (owner, _), paths in self._cured_at_first.items() if path in paths}
        self._stale |= ({path} | owners) & self._targets.keys()
        self._cured_at_first = {
            key: paths for key, paths in self._cured_at_first.items() if path not in paths
        }
        if path in self._targets:
            self._targets[path] = self._original_targets[path]
        abandoned = {path}
        for partner in sorted(change.partners - self._failures.keys()):
            abandoned |= self.abandon(
                SourceError(partner, f"shares a fix with {path.name}, so it is left alone")
            )
        return abandoned

    def report(self) -> Report:
        """What is left to report in the workspace as it is now."""
        self._inspect(set(self._stale), render=self._rendering)
        return self._gather(self._latest, ())

    def original_report(self, *, with_fixed: bool = True) -> Report:
        """The findings from before `fix`, at their original lines."""
        self._inspect(self._targets.keys() - self._first.keys(), render="none")
        return self._gather(self._first, () if with_fixed else self._cured_at_first)

    def _gather(self, inspections: Mapping[Path, Inspection], omitted: Collection[Key]) -> Report:
        ordered = sorted(inspections.items())
        findings = [
            finding
            for path, inspection in ordered
            for index, finding in enumerate(inspection.findings)
            if (path, index) not in omitted
        ]
        problems = [problem for _, each in ordered for problem in each.problems] + list(
            self._failures.values()
        )
        problems += (
            SourceError(path, f"its fixes did not settle in {MAX_ROUNDS} rounds; review it and run again")
            for path in sorted(self._unsettled)
            if self._latest[path].edits or path in self._stale
        )
        return Report(
            tuple(sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity))),
            tuple(note for _, each in ordered for note in each.notes),
            tuple(sorted(problems, key=lambda problem: problem.path)),
            frozenset(path for path, each in self._first.items() if each is _FAILED),
        )

    def _run(self, method: Callable[..., T | SourceError], tasks: Sequence[Task]) -> dict[Path, T]:
        """The results of the tasks that succeed. A file that fails is not edited again."""
        if self._pool:
            outcomes = self._pool.run(method, tasks)
        else:
            outcomes = ((path, method(self.workspace, *arguments)) for path, arguments in tasks)
        results = {}
        for done, (path, outcome) in enumerate(outcomes, 1):
            if isinstance(outcome, SourceError):
                self._failures.setdefault(path, outcome)
            else:
                results[path] = outcome
            if self._progress:
                self._progress(done, len(tasks))
        return results

    def _inspect(self, paths: Collection[Path], *, render: Rendering) -> None:
        tasks = [(path, (self._targets[path], render)) for path in sorted(paths)]
        results = self._run(Workspace.inspect, tasks)
        for path, _ in tasks:
            self._latest[path] = self._narrow(results[path]) if path in results else _FAILED
            self._first.setdefault(path, self._latest[path])
            self._stale.discard(path)

    def _apply_round(self, paths: set[Path]) -> set[Path]:
        """Apply the rendered fixes of these files, and return the files that need another round."""
        plan, edited = self._plan_and_edit(paths)
        self._applied = plan.applied.keys()
        for path, (before, after, changes) in edited.items():
            earlier = self._changes.get(path) or FileChange(path, before.data, before.data, 0)
            self._changes[path] = replace(earlier, after=after.data, fixes=earlier.fixes + plan.fixes[path])
            self._replace(path, after)
            if path in self._targets:
                self._move_line_ranges(path, changes)
        for (owner, index), touched in plan.applied.items():
            for path in touched:
                change = self._changes[path]
                self._changes[path] = replace(change, partners=change.partners | (touched - {path}))
            if self._latest[owner] is self._first[owner]:
                self._cured_at_first[owner, index] = touched

        owners = {owner for owner, _ in plan.applied}
        again = {owner for owner, _ in plan.put_off}
        again |= {owner for owner in owners if self._latest[owner].needs_second_look}
        again |= {path for (owner, _), touched in plan.applied.items() for path in touched - {owner}}
        for path in self._targets:
            if self._targets[path].traced and not self._keep_put_off_faults(path, plan, edited):
                again.discard(path)
            self._drop_cured(path, plan, edited)
        again &= self._targets.keys()
        self._stale |= again
        return again if edited else set()

    def _plan_and_edit(self, paths: set[Path]) -> tuple[Plan, dict[Path, Edited]]:
        """If a file fails, plan again without it, so that no fix is applied in part."""
        done: dict[Path, tuple[list[Edit], Edited]] = {}
        while True:
            plan = Plan(self.writable - self._failures.keys())
            plan.add_all({path: self._latest[path] for path in paths})
            tasks = [
                (path, (path, edits, plan.bases[path]))
                for path, edits in sorted(plan.edits.items())
                if path not in done or done[path][0] != edits
            ]
            results = self._run(Workspace.edit, tasks)
            done.update((path, (plan.edits[path], result)) for path, result in results.items())
            if len(results) == len(tasks):
                return plan, {path: done[path][1] for path in plan.edits}

    def _replace(self, path: Path, contents: Contents | None) -> None:
        self.workspace.replace(path, contents)
        if self._pool:
            self._pool.tell(path, contents)

    def _move_line_ranges(self, path: Path, changes: Sequence[Change]) -> None:
        target = self._targets[path]
        if target.selection.line_ranges:
            ranges = tuple(moved_range(first, last, changes) for first, last in target.selection.line_ranges)
            self._targets[path] = replace(target, selection=replace(target.selection, line_ranges=ranges))

    def _drop_cured(self, path: Path, plan: Plan, edited: Mapping[Path, Edited]) -> None:
        """Keep what remains of a file's inspection, and note whether its lines are out of date."""
        inspection = self._latest[path]
        left = tuple(
            each for index, each in enumerate(inspection.findings) if (path, index) not in plan.applied
        )
        mentioned = {place for each in left for place in (path, *(related.path for related in each.related))}
        if (len(left) < len(inspection.findings) and left) or any(each in edited for each in mentioned):
            self._stale.add(path)
        notes = inspection.notes
        if path in edited and any(each.cell for each in notes):
            self._stale.add(path)
        elif path in edited:
            notes = tuple(replace(each, span=_moved_span(each.span, edited[path].changes)) for each in notes)
        self._latest[path] = replace(inspection, findings=left, notes=notes, edits={})

    def _keep_put_off_faults(self, path: Path, plan: Plan, edited: Mapping[Path, Edited]) -> bool:
        """Only a new run could show that a traced fault is gone, so follow those not yet dealt with."""
        findings = self._latest[path].findings
        spans = [findings[index].span for owner, index in plan.put_off if owner == path]

        def moved(place: Place) -> Place:
            if place.path not in edited:
                return place
            changes = edited[place.path].changes
            line = moved_range(place.line, place.line, changes)[1]
            span = place.span
            is_intact = span and not any(
                each.start < span.end_line and span.line <= each.stop for each in changes
            )
            return Place(place.path, line, _moved_span(span, changes) if span and is_intact else None)

        faults = tuple(
            replace(
                each,
                write=moved(each.write),
                save=each.save and moved(each.save),
                layer=each.layer and moved(each.layer),
            )
            for each in self._targets[path].traced
            if any(span.line <= each.write.line <= span.end_line for span in spans)
        )
        if faults:
            self._targets[path] = replace(self._targets[path], traced=faults)
        return bool(faults)


def _moved_span(span: Span, changes: Sequence[Change]) -> Span:
    line, end_line = moved_range(span.line, span.end_line, changes)
    return Span(line, span.column, end_line, span.end_column)
