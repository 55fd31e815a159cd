"""The findings and the notes of one file, each with its fix."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import partial

from autograd_fix.analysis.driver import suspects
from autograd_fix.analysis.driver.entries import Entries
from autograd_fix.analysis.driver.survey import Survey
from autograd_fix.analysis.fixes import cures, faulty_writes, out_of_place, training_loops
from autograd_fix.analysis.fixes.cures import Repair
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.source_files import Module
from autograd_fix.analysis.python.unresolved import UNKNOWN_USE
from autograd_fix.analysis.rules import catalogue, evidence, suspicions
from autograd_fix.analysis.rules.cases import GETS_DATA, IN_PLACE_THROUGHOUT, Case, gather, passing_out
from autograd_fix.analysis.safety.clones import CloneProof
from autograd_fix.analysis.safety.verdicts import (
    HALF_OVERWRITTEN,
    PUBLIC,
    UNKNOWN_KIND,
    Surroundings,
    Verdict,
    judge,
)
from autograd_fix.analysis.state.faults import Fault
from autograd_fix.analysis.state.machine import Context
from autograd_fix.analysis.state.tape import How, Write
from autograd_fix.analysis.suspect.suspicion import Suspicion
from autograd_fix.analysis.suspect.values import Call
from autograd_fix.findings import Edit, FileReport, Finding, Fix, Note, Span
from autograd_fix.options import Options
from autograd_fix.rules import Rule

OUT_OF_BUDGET = "the budget ran out before all of it and its calls were followed"

_REFUSALS = (Rule.LEAF_WRITTEN, Rule.SHARED_VIEW_WRITTEN)


class FileCheck:
    def __init__(
        self,
        context: Context,
        entries: Entries,
        surroundings: Surroundings,
        options: Options,
        module: Module,
        has_trace: bool,
    ) -> None:
        self.context, self.module, self.options = context, module, options
        self._entries, self._surroundings = entries, surroundings
        self.assume_tensors = options.assume_tensors or has_trace
        self.survey = Survey(context, entries, module, self.assume_tensors)
        self._verdicts = {module: judge(self.survey, surroundings)}
        self._clone_proof = CloneProof(self.survey, surroundings.interference, self._is_safe)

    def verdicts(self, module: Module) -> dict[ast.AST, Verdict]:
        """A flag in another file is judged as that file's own check would judge it."""
        if module not in self._verdicts:
            self._verdicts[module] = judge(
                Survey(self.context, self._entries, module, self.options.assume_tensors),
                self._surroundings,
            )
        return self._verdicts[module]

    def faults(self) -> tuple[list[Finding], set[ast.AST], list[tuple[Fault, str]]]:
        """The errors and suspects, the writes that they stand on, and the faults that a proof has cleared."""
        cases, cleared = gather(self.survey)
        errors = self._errors(cases)
        faulty: set[ast.AST] = {
            write.site.node
            for case in cases
            for write in case.writes
            if not write.flag or write.flag.is_swept
        }
        without_gradient = passing_out(self.survey) | {
            self.module.unit_at(fault.spot.node.lineno)
            for fault, proof in cleared
            if proof in (IN_PLACE_THROUGHOUT, GETS_DATA)
        }
        taken = {case.fault.spot.node for case in cases} | faulty
        taken |= {case.fault.backward.spot.node for case in cases if case.fault.stale and case.fault.backward}
        for suspicion in suspects.standing(self.survey):
            if suspicion.event.place.module.unit_at(suspicion.event.place.node.lineno) in without_gradient:
                continue
            place = suspicion.place_in(self.module)
            backward = suspicion.backward if suspicion.rule.is_of_training else None
            if place is not None and taken.isdisjoint({place.node, backward and backward.node}):
                taken.add(place.node)
                faulty.add(place.node)
                errors.append(self._suspect(suspicion, place))
        return errors, faulty, cleared

    def report(self) -> FileReport:
        errors, faulty, cleared = self.faults()
        warnings: list[tuple[Verdict, Finding]] = []
        declined: list[tuple[Verdict, Note]] = []
        for verdict in self.verdicts(self.module).values():
            if verdict.site.node not in faulty and verdict.is_ours(self.assume_tensors):
                outcome = self._warning(verdict)
                if isinstance(outcome, Finding):
                    warnings.append((verdict, outcome))
                else:
                    declined.append((verdict, outcome))
        unreached = (flag for flag in self.module.literal_flags if flag not in self.verdicts(self.module))
        unused = [
            Note(self.module.path, self.module.span(flag), "declined", UNKNOWN_USE) for flag in unreached
        ]
        staying = {w.target.storage for verdict, _ in declined for w in verdict.writes if w.reaches_caller}
        for pair in [each for each in warnings if any(w.target.storage in staying for w in each[0].writes)]:
            warnings.remove(pair)
            declined.append((pair[0], Note(self.module.path, pair[1].span, "declined", HALF_OVERWRITTEN)))
        proofs = [(fault.spot.node, proof, fault.rule.code) for fault, proof in cleared]
        proofs += [(function, proof, function.name) for function, proof in self.survey.never_recorded]
        disproved = (
            Note(self.module.path, self.module.span(node), "cleared", proof, detail)
            for node, proof, detail in proofs
        )
        findings = [*errors, *(finding for _, finding in warnings)]
        notes = [*(note for _, note in declined), *unused, *self._unfinished(), *disproved]
        return FileReport(
            tuple(sorted(findings, key=lambda each: each.span)),
            tuple(sorted(notes, key=lambda each: each.span)),
            bool(errors) or self._may_free_a_write([verdict for verdict, _ in warnings], declined),
        )

    def _may_free_a_write(self, rewritten: list[Verdict], declined: list[tuple[Verdict, Note]]) -> bool:
        """A rewrite changes who shares the memory that it wrote, and lifts no obstacle on any other."""
        edited = {self.module.unit_at(each.site.node.lineno) for each in rewritten}
        written = {write.target.storage for each in rewritten for write in each.writes}
        shared = written.union(*(storage.united for storage in written))
        return any(
            # Callers show the dtypes, and run only while they have writes of their own.
            note.reason == out_of_place.OTHER_DTYPE
            or (self.module.unit_at(note.span.line) in edited and not verdict.is_blocked_outside(shared))
            for verdict, note in declined
        )

    def _unfinished(self) -> Iterator[Note]:
        module = self.module
        units = {unit for run in self.survey.runs for unit in run.unfinished if unit.module is module}
        units |= {
            run.root.unit for run in self.survey.runs if run.unfinished and run.root.unit.module is module
        }
        for unit in units:
            yield Note(module.path, Span(unit.line, 1, unit.line, 1), "unfinished", OUT_OF_BUDGET, unit.name)

    def _warning(self, verdict: Verdict) -> Finding | Note:
        site, module = verdict.site, self.module
        span = module.span(site.node)
        first = self._start_of_run(verdict)
        if verdict.needs_assumption() and not self.assume_tensors:
            would_help = first.obstacle() is None or verdict.writes[0].uncertain
            return Note(module.path, span, "declined", UNKNOWN_KIND, needs_assume_tensors=would_help)
        if module.document.kind == "fragment":
            return Note(module.path, span, "declined", "in a fragment, other references may be out of sight")
        if (obstacle := first.obstacle()) is not None:
            return Note(module.path, span, "declined", *obstacle)
        if site.node in module.switched_layers.values():
            return Note(module.path, span, "declined", UNKNOWN_USE)
        if first.has_callers_outside:
            return Note(module.path, span, "declined", PUBLIC)
        repair = out_of_place.repair(first, self.options.keep_dtype, is_error=False)
        if repair is None:
            return Note(
                module.path, span, "declined", str(out_of_place.rewrite(first, self.options.keep_dtype))
            )
        kind = catalogue.WARNINGS[site.how]
        message = f"{kind.describe(verdict)}; {repair.description}"
        return Finding(module.path, span, kind.rule, "warning", message, as_fix(repair))

    def _start_of_run(self, verdict: Verdict) -> Verdict:
        """One clone serves a run of item assignments, so each takes the fix of the first."""
        verdicts, seen = self.verdicts(self.module), {verdict.site.node}
        while verdict.site.how is How.ITEM:
            before = {write.follows and write.follows.site.node for write in verdict.writes}
            earlier = verdicts.get(next(iter(before)) or verdict.site.node) if len(before) == 1 else None
            if earlier is None or earlier.site.node in seen or earlier.site.how is not How.ITEM:
                break
            if (
                not earlier.is_ours(self.assume_tensors)
                or earlier.obstacle()
                or earlier.writes[0].outlived_loop
            ):
                break
            verdict = earlier
            seen.add(verdict.site.node)
        return verdict

    def _errors(self, cases: list[Case]) -> list[Finding]:
        found: list[tuple[Case, Repair | None]] = []
        rebound: set[ast.AST] = set()
        for case in sorted(cases, key=lambda case: syntax.end(case.fault.spot.node)):
            fault, write = case.fault, case.fault.write
            before = None if write is None else write.target.produced_by
            if fault.rule in _REFUSALS and write and before and before.site.node in rebound:
                rebound.add(write.site.node)  # once that write is rebound, this one meets a new tensor
                continue
            repair = self._repair(case)
            if repair is not None and repair.rebinds and write is not None:
                rebound.add(write.site.node)
            found.append((case, repair))
        return [self._error(case, repair) for case, repair in faulty_writes.with_shared_no_grad(found)]

    def _repair(self, case: Case) -> Repair | None:
        fault = case.fault
        if fault.rule.is_of_training:
            return cures.in_turn(
                training_loops.for_proof(fault.stale, self.context.program) if fault.stale else []
            )
        assert fault.write is not None
        site = fault.write.site
        verdict = self.verdicts(site.module).get(site.node)
        if verdict is None:
            return faulty_writes.protect(fault.saves, fault.write, self._clone_proof)
        faulty = case.writes
        if site.module is not self.module:
            places = {write.spot.node for write in case.writes}
            faulty = [write for write in verdict.writes if write.spot.node in places]
        return faulty_writes.choose(fault, verdict, faulty, self.options.keep_dtype, self._clone_proof)

    def _is_safe(self, write: Write) -> bool:
        verdict = self.verdicts(write.site.module).get(write.site.node)
        return verdict is not None and verdict.obstacle() is None

    def _error(self, case: Case, repair: Repair | None) -> Finding:
        fault = case.fault
        return Finding(
            self.module.path,
            self.module.span(fault.spot.node),
            fault.rule,
            "suspect" if fault.doubt else "error",
            _message(fault, repair),
            None if repair is None else as_fix(repair),
            evidence.related(fault),
            saved_by=fault.saves[0].op if fault.saves else None,
        )

    def _suspect(self, suspicion: Suspicion, place: Call) -> Finding:
        verdicts = self.verdicts(self.module)
        at_this_place = (
            each for each in verdicts.values() if any(w.spot.node is place.node for w in each.writes)
        )
        verdict = verdicts.get(place.node) or next(at_this_place, None)
        repair = verdict and faulty_writes.for_suspect(
            suspicion, verdict, self.options.keep_dtype, self._clone_proof
        )
        if suspicion.rule.is_of_training:
            repair = cures.in_turn(training_loops.for_suspect(suspicion, self.context.program))
        return Finding(
            self.module.path,
            self.module.span(place.node),
            suspicion.rule,
            "suspect",
            f"{suspicions.describe(suspicion)}. {suspicion.doubt.value}",
            as_fix(repair) if repair else None,
            suspicions.related(suspicion, place),
            saved_by=next((save.op.strip("_").removeprefix("nn.") for save in suspicion.saves), None),
        )


def _message(fault: Fault, repair: Repair | None) -> str:
    """It fits a line. The cure has its own lines in a report, but what changes the training is said here."""
    what = catalogue.FAULTS[fault.rule].describe(fault)
    if fault.doubt:
        return f"{what}. {fault.doubt.value}"
    return f"{what}; unsafe fix: {repair.description}" if repair and not repair.is_proved else what


def as_fix(repair: Repair) -> Fix:
    return Fix(
        "safe" if repair.is_proved else "unsafe",
        repair.description,
        frozenset(cure.module.path for cure in repair.cures),
        partial(_render, repair.cures),
        repair.rebinds,
        fallbacks=tuple(map(as_fix, repair.fallbacks)),
        keeps_gradients=repair.keeps_gradients,
        may_freeze=repair.may_freeze,
    )


def _render(found: list[cures.Cure]) -> list[Edit]:
    from autograd_fix.passes import render

    return render(found)
