"""Gathers the faults of all runs, and lets callers overrule what was only provisional."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from dataclasses import dataclass, field

from autograd_fix.analysis.driver.candidates import INITIALISER
from autograd_fix.analysis.driver.roots import Run
from autograd_fix.analysis.index.source_files import Module
from autograd_fix.analysis.state.tape import Fault, How, Write
from autograd_fix.analysis.state.tensors import Grad
from autograd_fix.rules import Rule


@dataclass
class Case:
    """One fault, however many times it was seen."""

    fault: Fault
    writes: list[Write] = field(default_factory=list)


def gather(runs: Iterable[Run], module: Module) -> list[Case]:
    cases: dict[ast.AST, Case] = {}
    for run in runs:
        for fault in run.faults:
            fault = _at_its_place(fault)
            if fault.spot.module is not module or not _stands(fault, run, set()):
                continue
            fault.rule = _rule(fault)
            node = (
                fault.spot.node
                if fault.write is None or fault.write.site.how is not How.METHOD
                else fault.write.site.node
            )
            case = cases.setdefault(node, Case(fault))
            case.writes += [fault.write] if fault.write else []
            if case.fault is not fault:
                _merge(case, fault)
    return list(cases.values())


def _at_its_place(fault: Fault) -> Fault:
    """A layer that was only run to try it out has no call in sight, so its fault stands on its flag."""
    write = fault.write
    if (
        write is not None
        and write.flag is not None
        and not isinstance(fault.spot.node, ast.expr | ast.AugAssign | ast.Assign)
    ):
        frame = next(spot.frame for spot in write.spot.chain())
        if frame.module is write.flag.module:
            fault.spot = fault.spot._replace(node=write.flag.node)
    return fault


def _merge(case: Case, fault: Fault) -> None:
    first = case.fault
    if _weight(fault) > _weight(first):
        case.fault, first, fault = fault, fault, first
    if first.rule is fault.rule:
        known = {(save.node.spot.node, save.expression) for save in first.saves}
        first.saves += [save for save in fault.saves if (save.node.spot.node, save.expression) not in known]


def _weight(fault: Fault) -> tuple[bool, ...]:
    is_immediate = fault.rule in (Rule.LEAF_WRITTEN, Rule.SHARED_VIEW_WRITTEN)
    return not fault.suspect, is_immediate, fault.backward is not None, fault.cure is not None


def _stands(fault: Fault, run: Run, seen: set[Run]) -> bool:
    if fault.presumes_loop:
        return not run.is_cut and not any(run.root.unit.function in caller.called for caller in run.callers)
    if not (fault.provisional or fault.suspect) or run.is_cut or run in seen:
        return True
    seen.add(run)
    node, witnesses = fault.spot.node, 0
    for caller in _witnesses(run, node, set()):
        witnesses += 1
        if any(each.spot.node is node and _stands(each, caller, seen) for each in caller.faults):
            return True
        if _is_smoke_test(caller, fault, run):
            return True
    return not witnesses and not _is_initialiser(fault, run)


def _witnesses(run: Run, node: ast.AST, seen: set[Run]) -> Iterable[Run]:
    """The nearest callers that ran this write."""
    for caller in run.callers:
        if caller not in seen:
            seen.add(caller)
            ran = (
                any(write.spot.node is node and not write.uncertain for write in caller.writes)
                or node in caller.other_kinds
            )
            if ran or any(each.spot.node is node for each in caller.faults):
                yield caller
            else:
                yield from _witnesses(caller, node, seen)


def _is_smoke_test(caller: Run, fault: Fault, run: Run) -> bool:
    """A model file that tries its model at the bottom, with no backward, says nothing of its training."""
    is_own_script = caller.root.unit.function is None and caller.root.unit.module is fault.spot.module
    is_model = run.root.unit.function is not None and run.root.unit.function.name == "forward"
    is_recorded = any(write.spot.node is fault.spot.node and write.recording for write in caller.writes)
    is_trainable = any(save.level is Grad.YES for save in fault.saves)
    return is_own_script and is_model and is_recorded and is_trainable and not caller.ran_backward


def _is_initialiser(fault: Fault, run: Run) -> bool:
    """Frameworks call these under `no_grad`, out of our sight. Names only ever hold an error back."""
    function = run.root.unit.function
    return (
        fault.rule is Rule.LEAF_WRITTEN
        and function is not None
        and INITIALISER.search(function.name) is not None
    )


def _rule(fault: Fault) -> Rule:
    write = fault.write
    if fault.rule is not Rule.SAVED_TENSOR_OVERWRITTEN or write is None:
        return fault.rule
    if write.untracked:
        return Rule.UNTRACKED_WRITE
    if any(save.by_function for save in fault.saves):
        return Rule.FUNCTION_SAVED_TENSOR
    loop = write.outlived_loop
    if (
        loop is not None
        and (write.partial or write.target.is_view)
        and any(s.node.time > loop.start for s in fault.saves)
    ):
        return Rule.SLICE_OVERWRITTEN_IN_LOOP
    return fault.rule
