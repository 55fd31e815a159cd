"""The findings of one file for the faults that the tracer proved, each with the fixes that may cure it."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import replace

from autograd_fix.analysis.file_check import FileCheck, as_fix
from autograd_fix.analysis.fixes import cures, out_of_place, traced_faults, traced_training
from autograd_fix.analysis.fixes.cures import Repair
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.safety.verdicts import Verdict
from autograd_fix.analysis.state.tape import How
from autograd_fix.findings import FileReport, Finding, Fix, Span, TracedFault

_MESSAGE = "the running program showed that this write breaks the backward pass"


def report(check: FileCheck, proven: Sequence[TracedFault], is_checked_by_a_run: bool) -> FileReport:
    """Each traced fault. Unless runs will find them in turn, also the errors of its rule in its function."""
    module, static = check.module, check.faults()[0]
    wanted = {(fault.rule, module.unit_at(fault.write.line)) for fault in proven if not is_checked_by_a_run}
    found = [
        each
        for each in static
        if each.severity == "error" and (each.rule, module.unit_at(each.span.line)) in wanted
    ]
    groups: dict[object, list[TracedFault]] = {}
    for fault in proven:
        groups.setdefault((fault.write, fault.layer), []).append(fault)
    for group in groups.values():
        fault = group[0]
        same = [each for each in static if each.span.line <= fault.write.line <= each.span.end_line]
        found = [each for each in found if each not in same or each.message == _MESSAGE]
        span = fault.write.span or Span(fault.write.line, 1, fault.write.line, 1)
        fixes = _fixes(check, group, same, is_checked_by_a_run)
        fix = replace(fixes[0], fallbacks=tuple(fixes[1:])) if fixes else None
        related = next((each.related for each in same if each.fix and fix and each.fix == fixes[0]), ())
        found.append(Finding(module.path, span, fault.rule, "error", _MESSAGE, fix, related))
    return FileReport(tuple(sorted(found, key=lambda each: each.span)), (), True)


def _fixes(
    check: FileCheck, group: list[TracedFault], static: list[Finding], is_checked_by_a_run: bool
) -> list[Fix]:
    fault, layer = group[0], group[0].layer
    if len(static) > 1:  # one call may run several in-place layers, and one line may hold several writes
        static = [
            each
            for each in static
            if (
                any((r.path, r.line) == (layer.path, layer.line) for r in each.related)
                if layer
                else each.span == fault.write.span
            )
        ] or static
    known = [fix for each in static if each.fix for fix in (each.fix, *each.fix.fallbacks)]
    if fault.rule.is_of_training:
        own = list(map(as_fix, traced_training.repairs(group, check.context.program, is_checked_by_a_run)))
        is_proved = any(each.severity == "error" for each in static)
        fixes = known + own if is_proved and not is_checked_by_a_run else own + known
        return sorted(fixes, key=lambda fix: not fix.keeps_gradients) if _is_one_update(fault) else fixes
    own = list(map(as_fix, _for_write(check, group, is_checked_by_a_run)))
    fixes = sorted(known + own, key=lambda fix: fix.safety != "safe")
    return fixes if is_checked_by_a_run else fixes[:1]


def _is_one_update(fault: TracedFault) -> bool:
    return fault.training is not None and not fault.training.is_freed


def _for_write(check: FileCheck, group: list[TracedFault], is_checked_by_a_run: bool) -> Iterator[Repair]:
    fault, program, keep_dtype = group[0], check.context.program, check.options.keep_dtype
    verdict = _verdict_at(check, fault)
    if verdict is not None and (repair := traced_faults.repair_at_write(fault, verdict, keep_dtype)):
        yield repair
    names = {name for write in (verdict.writes if verdict else ()) for name, _ in write.target.base.names}
    names |= traced_faults.written_names(traced_faults.statement_at(check.module, fault.write))
    for written in (names, None) if is_checked_by_a_run else (names,):
        savers = ((program.context(each.save.path) if each.save else None, each) for each in group)
        clones = [traced_faults.protect(saver, each, written) if saver else None for saver, each in savers]
        if all(clones) and clones[0]:
            found = dict.fromkeys(cure for each in filter(None, clones) for cure in each.cures)
            yield replace(clones[0], cures=list(found))
    if is_checked_by_a_run:
        yield from (replace(each, is_proved=False) for each in _unproved(check, fault, verdict))


def _unproved(check: FileCheck, fault: TracedFault, verdict: Verdict | None) -> Iterator[Repair]:
    """The rewrites that lack a proof of ownership. A run cannot check one whose write outlives the call."""
    if verdict is not None and verdict.site.how is not How.FLAG:
        is_local = not any(write.on_state or write.reaches_caller for write in verdict.writes)
        if is_local and (repair := out_of_place.repair(verdict, check.options.keep_dtype)):
            yield repair
        return
    place = fault.layer or fault.write
    module = check.context.program.context(place.path)
    call = module and traced_faults.expression_at(module, place)
    for keyword in call.keywords if module and isinstance(call, ast.Call) else ():
        if keyword.arg == "inplace" and module:
            yield Repair([cures.TurnOff(module, keyword.value)], "turn `inplace` off", rebinds=True)
            return
    if verdict is not None and (repair := out_of_place.repair(verdict, check.options.keep_dtype)):
        yield repair


def _verdict_at(check: FileCheck, fault: TracedFault) -> Verdict | None:
    place = fault.layer or fault.write
    module = check.context.program.context(place.path)
    statement = None if module is None else traced_faults.statement_at(module, place)
    if module is None or statement is None:
        return None
    sites = [
        verdict
        for verdict in check.verdicts(module).values()
        if syntax.contains(statement, verdict.site.node)
        and traced_faults.is_at(module, verdict.site.node, place)
        and (fault.layer is None or verdict.site.how is How.FLAG)
    ]
    return sites[0] if len(sites) == 1 else None
