"""From a file of a project to its findings."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from autograd_fix.analysis.driver import candidates
from autograd_fix.analysis.driver.entries import Script, scripts_reaching, training_units, try_script
from autograd_fix.analysis.driver.survey import Survey
from autograd_fix.analysis.fixes import cures, faulty_writes, out_of_place, traced_faults
from autograd_fix.analysis.fixes.faulty_writes import Remedy
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.program import Program
from autograd_fix.analysis.index.source_files import Module, Unit
from autograd_fix.analysis.rules import faults, messages
from autograd_fix.analysis.rules.verdicts import TOO_COMPLEX, UNKNOWN_KIND, Verdict, judge
from autograd_fix.analysis.state.frames import Spot
from autograd_fix.analysis.state.machine import Context
from autograd_fix.analysis.state.tape import How, Write
from autograd_fix.findings import Declined, Edit, FileReport, Finding, Fix, Safety, Span, TracedFault
from autograd_fix.options import Options
from autograd_fix.project import Project
from autograd_fix.rules import Rule

_OF_TRAINING = (Rule.STALE_STEP, Rule.CARRIED_GRAPH, Rule.DDP_DOUBLE_FORWARD, Rule.FREED_GRAPH)


class Checker:
    """`check` depends only on what the project's files hold, whatever was checked before."""

    def __init__(self, project: Project, options: Options) -> None:
        self.options = options
        self.program = Program(project)
        self._scripts: dict[Path, Script] = {}

    def check(self, path: Path, traced: Sequence[TracedFault] = ()) -> FileReport:
        self.program.trim()
        check = _Check(self, self.program.module(path), has_trace=bool(traced))
        return check.traced_report(traced) if traced else check.report()

    def forget(self, path: Path) -> None:
        self.program.forget(path)
        text = self.program.text(path)
        self._scripts = {
            script: known
            for script, known in self._scripts.items()
            if path not in known.used and not any(name in text for name in known.searched_names)
        }

    def survey(self, context: Context, module: Module, assume_tensors: bool) -> Survey:
        survey = Survey(context, module, assume_tensors)
        units: list[Unit] = []
        if candidates.is_relevant(module, assume_tensors):
            units = [*candidates.units(module), *candidates.users_of_flag_factories(self.program, module)]
        for path in scripts_reaching(self.program, module.path):
            if path not in self._scripts:
                self._scripts[path] = try_script(self.program, path)
            if module.path in self._scripts[path].touched and (script := self.program.context(path)):
                units += training_units(script)
        survey.explore(dict.fromkeys(units))
        if shown := survey.shown_by_callers():
            survey = Survey(context, module, assume_tensors)
            survey.tensor_owners = shown
            survey.explore(dict.fromkeys(units))
        return survey


class _Check:
    def __init__(self, checker: Checker, module: Module, has_trace: bool) -> None:
        self.checker, self.module, self.options = checker, module, checker.options
        self.context = Context(checker.program)
        self.assume_tensors = self.options.assume_tensors or has_trace
        self.survey = checker.survey(self.context, module, self.assume_tensors)
        self._verdicts = {module: judge(self.survey)}

    def verdicts(self, module: Module) -> dict[ast.AST, Verdict]:
        """A flag in another file is judged as that file's own check would judge it."""
        if module not in self._verdicts:
            self._verdicts[module] = judge(
                self.checker.survey(self.context, module, self.options.assume_tensors)
            )
        return self._verdicts[module]

    def report(self) -> FileReport:
        cases = faults.gather(self.survey.runs, self.module)
        errors = self._errors(cases)
        faulty = {
            write.site.node for case in cases for write in case.writes if write.site.how is not How.FLAG
        }
        warnings, declined = [], []
        for verdict in self.verdicts(self.module).values():
            if verdict.site.node not in faulty and verdict.is_ours(self.assume_tensors):
                outcome = self._warning(verdict)
                warnings.append(outcome) if isinstance(outcome, Finding) else declined.append(outcome)
        for unit in dict.fromkeys(run.root.unit for run in self.survey.runs if run.failed and not run.is_cut):
            if unit.module is self.module and unit.module.may_write(
                unit.function or unit.module.tree.body[0]
            ):
                line = unit.function.lineno if unit.function else 1
                declined.append(Declined(self.module.path, Span(line, 1, line, 1), TOO_COMPLEX))
        edited = {self.module.unit_at(finding.span.line) for finding in warnings}
        may_change = bool(errors) or any(self.module.unit_at(each.span.line) in edited for each in declined)
        return FileReport(
            tuple(sorted([*errors, *warnings], key=lambda finding: finding.span)),
            tuple(sorted(declined, key=lambda each: each.span)),
            may_change,
        )

    def _warning(self, verdict: Verdict) -> Finding | Declined:
        site, module = verdict.site, self.module
        span = module.span(site.node)
        first = self._start_of_run(verdict)
        if verdict.needs_assumption() and not self.assume_tensors:
            would_help = first.obstacle() is None or verdict.writes[0].uncertain
            return Declined(module.path, span, UNKNOWN_KIND, needs_assume_tensors=would_help)
        if module.document.kind == "fragment":
            return Declined(module.path, span, "in a fragment, other references may be out of sight")
        if (obstacle := first.obstacle()) is not None:
            reason, spot = obstacle
            is_known = spot is not None and spot.node is not site.node
            where = "" if spot is None or spot.module is module else f"{spot.module.path.name}, "
            return Declined(module.path, span, reason, where + _line(spot) if spot and is_known else "")
        remedy = faulty_writes.rewritten(first, self.options.keep_dtype, is_error=False)
        if remedy is None:
            return Declined(module.path, span, str(out_of_place.rewrite(first, self.options.keep_dtype)))
        assert isinstance(site.how.value, Rule)
        message = f"{messages.warning(verdict)}; {remedy.description}"
        return Finding(module.path, span, site.how.value, "warning", message, _fix("safe", remedy))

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

    def _errors(self, cases: list[faults.Case]) -> list[Finding]:
        found: list[tuple[faults.Case, Remedy | None]] = []
        rebound: set[ast.AST] = set()
        for case in sorted(cases, key=lambda case: syntax.start(case.fault.spot.node)):
            fault, write = case.fault, case.fault.write
            before = None if write is None else write.target.produced_by
            if fault.rule is Rule.LEAF_WRITTEN and write and before and before.site.node in rebound:
                rebound.add(write.site.node)  # once that write is rebound, this one no longer meets the leaf
                continue
            remedy = self._remedy(case)
            if remedy is not None and remedy.rebinds and write is not None:
                rebound.add(write.site.node)
            found.append((case, remedy))
        return [self._error(case, remedy) for case, remedy in _one_no_grad_for_neighbours(found)]

    def _remedy(self, case: faults.Case) -> Remedy | None:
        fault = case.fault
        if fault.rule in _OF_TRAINING:
            return (
                None
                if fault.cure is None or fault.suspect
                else Remedy([fault.cure], messages.of_cure(fault.cure))
            )
        assert fault.write is not None
        site = fault.write.site
        verdict = self.verdicts(site.module).get(site.node)
        if verdict is None:
            return faulty_writes.protect(fault.saves, fault.write, self._is_safe)
        faulty = case.writes
        if site.module is not self.module:
            places = {write.spot.node for write in case.writes}
            faulty = [write for write in verdict.writes if write.spot.node in places]
        return faulty_writes.choose(fault, verdict, faulty, self.options.keep_dtype, self._is_safe)

    def _is_safe(self, write: Write) -> bool:
        verdict = self.verdicts(write.site.module).get(write.site.node)
        return verdict is not None and verdict.obstacle() is None

    def _error(self, case: faults.Case, remedy: Remedy | None) -> Finding:
        fault = case.fault
        return Finding(
            self.module.path,
            self.module.span(fault.spot.node),
            fault.rule,
            "suspect" if fault.suspect else "error",
            messages.error(fault, None if remedy is None else remedy.description),
            None if remedy is None else _fix("unsafe" if fault.rule in _OF_TRAINING else "safe", remedy),
            messages.evidence(fault),
            saved_by=fault.saves[0].op if fault.saves else None,
        )

    def traced_report(self, proven: Sequence[TracedFault]) -> FileReport:
        """Each traced fault, and the static errors of its rule in its function."""
        module = self.module
        static = [
            each for each in self._errors(faults.gather(self.survey.runs, module)) if each.severity == "error"
        ]
        wanted = {(fault.rule, module.unit_at(fault.write.line)) for fault in proven}
        found = [each for each in static if (each.rule, module.unit_at(each.span.line)) in wanted]
        for fault in proven:
            same = [each for each in static if each.span.line <= fault.write.line <= each.span.end_line]
            cured = [each for each in same if each.fix is not None]
            found = [each for each in found if each not in same] + (cured or [self._traced_error(fault)])
        return FileReport(tuple(sorted(dict.fromkeys(found), key=lambda each: each.span)), (), True)

    def _traced_error(self, fault: TracedFault) -> Finding:
        span = fault.write.span or Span(fault.write.line, 1, fault.write.line, 1)
        remedy = None if fault.rule in _OF_TRAINING else self._traced_remedy(fault)
        message = "the running program showed that this write breaks the backward pass"
        finding = Finding(self.module.path, span, fault.rule, "error", message)
        return finding if remedy is None else replace(finding, fix=_fix("safe", remedy))

    def _traced_remedy(self, fault: TracedFault) -> Remedy | None:
        place, program = fault.layer or fault.write, self.checker.program
        module = program.context(place.path)
        statement = None if module is None else traced_faults.statement_at(module, place)
        sites = [] if module is None or statement is None else [
            verdict
            for verdict in self.verdicts(module).values()
            if syntax.contains(statement, verdict.site.node)
            and traced_faults.is_at(module, verdict.site.node, place)
            and (fault.layer is None or verdict.site.how is How.FLAG)
        ]  # fmt: skip
        verdict = sites[0] if len(sites) == 1 else None
        if verdict is not None and (
            remedy := traced_faults.remedy_at_write(fault, verdict, self.options.keep_dtype)
        ):
            return remedy
        saver = None if fault.save is None else program.context(fault.save.path)
        names = {name for write in (verdict.writes if verdict else ()) for name, _ in write.target.base.names}
        written = traced_faults.statement_at(self.module, fault.write)
        return (
            None
            if saver is None
            else traced_faults.protect(saver, fault, names | traced_faults.written_names(written))
        )


def _one_no_grad_for_neighbours(
    found: list[tuple[faults.Case, Remedy | None]],
) -> list[tuple[faults.Case, Remedy | None]]:
    """Updates that follow one another share one `with torch.no_grad():`."""
    groups: list[list[int]] = []
    last: ast.stmt | None = None
    for index, (_, remedy) in enumerate(found):
        if remedy is not None and isinstance(cure := remedy.cures[0], cures.WithoutGrad):
            block, place = cure.module.around(cure.statements[0])[-1]
            if not (place and block[place - 1] is last):
                groups.append([])
            groups[-1].append(index)
            last = cure.statements[0]
    for group in groups:
        own = [remedy for index in group if (remedy := found[index][1])]
        parts = [cure for remedy in own for cure in remedy.cures if isinstance(cure, cures.WithoutGrad)]
        shared = replace(
            own[0], cures=[replace(parts[0], statements=tuple(cure.statements[0] for cure in parts))]
        )
        for index in group:
            found[index] = found[index][0], shared
    return found


def _line(spot: Spot) -> str:
    cell, line = spot.module.document.locate(spot.node.lineno)
    return f"line {line}" if cell is None else f"cell {cell}, line {line}"


def _fix(safety: Safety, remedy: Remedy) -> Fix:
    paths = frozenset(cure.module.path for cure in remedy.cures)
    return Fix(safety, remedy.description, paths, partial(_render, remedy.cures))


def _render(found: list[cures.Cure]) -> list[Edit]:
    from autograd_fix.passes import render

    return render(found)
