"""Search for a patch that a run proves: try the plainest cure of a fault, and go on to the next fault."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from autograd_fix.findings import Finding, Fix
from autograd_fix.fixing.engine import FileChange
from autograd_fix.source.document import Contents
from autograd_fix.trace import comparison
from autograd_fix.trace.comparison import Verdict
from autograd_fix.trace.faults import Fault
from autograd_fix.trace.journal import Record
from autograd_fix.trace.repair import Candidate, Repair
from autograd_fix.trace.verify import Verifier

MAX_RERUNS = 24

Repairer = Callable[[Sequence[Fault], Mapping[Path, Contents]], Repair]
"""Gives the candidates for faults that were met with these contents in the place of the files."""


class OutOfReruns(Exception):
    pass


@dataclass(frozen=True)
class Attempt:
    """The fixes so far, each with its fault, and the files as they leave them."""

    contents: Mapping[Path, Contents] = field(default_factory=dict)
    fixed: tuple[tuple[Finding, Fix], ...] = ()
    originals: Mapping[Path, Contents] = field(default_factory=dict)

    @property
    def changes(self) -> list[FileChange]:
        pairs = sorted(self.contents.items())
        return [FileChange(path, self.originals[path].data, after.data, 1) for path, after in pairs]

    @property
    def keeps_gradients(self) -> bool:
        return all(fix.keeps_gradients for _, fix in self.fixed)

    def then(self, candidate: Candidate) -> Attempt:
        before = {path: each.before for path, each in candidate.edited.items()}
        after = {path: each.after for path, each in candidate.edited.items()}
        return Attempt({**self.contents, **after}, self.fixed + candidate.fixed, {**before, **self.originals})


@dataclass(frozen=True)
class Cured:
    attempt: Attempt
    verdict: Verdict
    frozen_parameters: int = 0
    """How many the patch leaves with no gradient."""

    @property
    def is_safe(self) -> bool:
        """Whether a comparison has proved it, or else the source has proved each of its fixes."""
        is_proved = all(fix.safety == "safe" for _, fix in self.attempt.fixed)
        return self.attempt.keeps_gradients and (self.verdict.result == "verified" or is_proved)


class Search:
    def __init__(
        self, verifier: Verifier, repairer: Repairer, first: Record, progress: Callable[[str], None]
    ) -> None:
        self._verifier, self._repairer, self._first, self._progress = verifier, repairer, first, progress
        self.reruns = 0
        self.dropped: list[tuple[str, str]] = []
        """What each candidate that failed was to do, and why it failed."""
        self._tried: set[frozenset[tuple[Path, bytes]]] = set()
        self._freezing: Cured | None = None

    def run(self, faults: Sequence[Fault]) -> Cured | None:
        """A cure after which some parameters are no longer trained is the last resort."""
        try:
            return self._cure(Attempt(), faults, self._first.last_fault) or self._freezing
        except OutOfReruns:
            return self._freezing

    def _cure(self, so_far: Attempt, faults: Sequence[Fault], backward: int) -> Cured | None:
        for attempt, candidate in self._attempts(so_far, faults):
            rerun = self._verifier.rerun({path: each.data for path, each in attempt.contents.items()})
            left = rerun.record.faults
            if not left:
                verdict = self._verifier.judge(rerun, attempt.keeps_gradients)
                reason = verdict.reason
                if verdict.allows_writing:
                    reference = self._verifier.reference().record.steps
                    frozen = comparison.frozen_parameters(rerun.record.steps, reference)
                    if attempt.keeps_gradients or not frozen:
                        return Cured(attempt, verdict)
                    if all(fix.may_freeze for _, fix in attempt.fixed):
                        self._freezing = self._freezing or Cured(attempt, verdict, frozen)
                    reason = "some parameters get no gradient after it"
            elif not _has_advanced(candidate, faults, backward, rerun.record):
                reason = "the fault is still there"
            elif attempt.keeps_gradients and self._verifier.has_strayed(rerun):
                reason = "it changes the gradients"
            elif found := self._cure(attempt, left, rerun.record.last_fault):
                return found
            else:
                reason = f"the next fault, at {left[0].write.path.name}:{left[0].write.line}, found no cure"
            self.dropped.append((candidate.description, reason))
        return None

    def _attempts(self, so_far: Attempt, faults: Sequence[Fault]) -> Iterator[tuple[Attempt, Candidate]]:
        for candidate in self._repairer(faults, so_far.contents).candidates():
            attempt = so_far.then(candidate)
            if (
                key := frozenset((path, each.data) for path, each in attempt.contents.items())
            ) in self._tried:
                continue
            if self.reruns == MAX_RERUNS:
                raise OutOfReruns
            self._tried.add(key)
            self.reruns += 1
            self._progress(f"trying cure {self.reruns} of at most {MAX_RERUNS}: {candidate.description}")
            yield attempt, candidate


def _has_advanced(candidate: Candidate, before: Sequence[Fault], backward: int, after: Record) -> bool:
    """Whether the program got further, or the same backward has fewer faults, or others than those cured."""
    if after.last_fault != backward:
        return after.last_fault > backward
    cured = {(finding.rule, finding.message) for finding, _ in candidate.fixed}
    alike = [
        sum((each.rule, each.message) in cured for each in set(faults)) for faults in (before, after.faults)
    ]
    is_refusal = all(each.backward is None for each in before)  # raised on the spot, so one hides the next
    return alike[1] < alike[0] or (is_refusal and not candidate.has_fault_on_its_lines(after.faults))
