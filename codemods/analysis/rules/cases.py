"""Gathers the faults of all runs into one case for each place."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field, replace

from autograd_fix.analysis import limits
from autograd_fix.analysis.driver.candidates import IN_A_DATASET
from autograd_fix.analysis.driver.survey import Survey
from autograd_fix.analysis.index import intent
from autograd_fix.analysis.index.source_files import Unit
from autograd_fix.analysis.rules import catalogue
from autograd_fix.analysis.rules.witnesses import Witnesses
from autograd_fix.analysis.state.faults import Doubt, Fault
from autograd_fix.analysis.state.tape import How, Write
from autograd_fix.analysis.state.tensors import Grad
from autograd_fix.rules import Rule

PASSES_OUT = "its function passes `out=`, which torch accepts only without gradient"
IN_PLACE_THROUGHOUT = "its function chooses in-place methods throughout, and nothing shows a gradient"


@dataclass
class Case:
    """One fault, however many times it was seen."""

    fault: Fault
    writes: list[Write] = field(default_factory=list)


def gather(survey: Survey) -> tuple[list[Case], list[tuple[Fault, str]]]:
    """The faults that stand, and those that callers disprove, each with the proof."""
    cases: dict[ast.AST, Case] = {}
    cleared: dict[ast.AST, tuple[Fault, str]] = {}
    callers = Witnesses(survey)
    for run in survey.runs:
        for fault in run.faults:
            placed = _at_its_place(replace(fault, saves=list(fault.saves)))
            if placed.spot.module is not survey.module:
                continue
            write = fault.write
            node = write.site.node if write is not None and write.site.how is How.METHOD else placed.spot.node
            if proof := callers.disproof(fault, run):
                cleared.setdefault(node, (placed, proof))
                continue
            case = cases.setdefault(node, Case(placed))
            case.writes += [write] if write and write not in case.writes else []
            if case.fault is not placed:
                _merge(case, placed)
    for place, reason in _written_for_no_gradient(cases, survey):
        cleared[place] = cases.pop(place).fault, reason
    return list(cases.values()), [each for node, each in cleared.items() if node not in cases]


def _written_for_no_gradient(cases: dict[ast.AST, Case], survey: Survey) -> list[tuple[ast.AST, str]]:
    """The suspects in functions whose own code shows that the presumed gradient never comes."""
    module = survey.module
    doubted = {node: case.fault for node, case in cases.items() if _only_presumes_gradient(case.fault)}
    if not doubted:
        return []
    chosen: dict[Unit, set[ast.stmt]] = {}
    for fault in doubted.values():
        if fault.write is not None and fault.write.site.how is How.METHOD and not fault.write.reshapes:
            statement = module.around(fault.spot.node)[-1].statement
            chosen.setdefault(module.unit_at(statement.lineno), set()).add(statement)
    proofs = {unit: IN_PLACE_THROUGHOUT for unit, found in chosen.items() if len(found) > limits.MISTAKES}
    for fault in doubted.values():
        if intent.loads_data(module, fault.spot.node):
            proofs[module.unit_at(fault.spot.node.lineno)] = IN_A_DATASET
    for write in (write for run in survey.runs for write in run.writes):
        if write.site.how is How.OUT and write.operand_level and write.recording and not write.deliberate:
            for spot in write.spot.chain():
                if spot.module is module:
                    proofs[module.unit_at(spot.node.lineno)] = PASSES_OUT
    found = ((node, proofs.get(module.unit_at(fault.spot.node.lineno))) for node, fault in doubted.items())
    return [(node, proof) for node, proof in found if proof]


def _only_presumes_gradient(fault: Fault) -> bool:
    return (
        fault.write is not None
        and fault.write.level < Grad.LIKELY
        and fault.doubt in (Doubt.GRADIENT, Doubt.LAYER)
        and all(save.level < Grad.LIKELY for save in fault.saves)
        and fault.rule is not Rule.LEAF_WRITTEN
    )


def _at_its_place(fault: Fault) -> Fault:
    """A layer that was only run to try it out has no call in sight, so its fault stands on its flag."""
    write = fault.write
    if (
        write is not None
        and write.flag is not None
        and not isinstance(fault.spot.node, (ast.expr, ast.AugAssign, ast.Assign))
    ):
        frame = next(spot.frame for spot in write.spot.chain())
        if frame.module is write.flag.module:
            fault.spot = replace(fault.spot, node=write.flag.node)
    return fault


def _merge(case: Case, fault: Fault) -> None:
    first = case.fault
    if _weight(fault) > _weight(first):
        case.fault, first, fault = fault, fault, first
    if first.rule is fault.rule and not all(save.presumed for save in fault.saves):
        known = {(save.node.spot.node, save.expression) for save in first.saves}
        first.saves += [save for save in fault.saves if (save.node.spot.node, save.expression) not in known]


def _weight(fault: Fault) -> tuple[int, ...]:
    stale = fault.stale
    is_traced = stale is not None and stale.holders is not None
    return fault.doubt is None, catalogue.FAULTS[fault.rule].precedence, fault.backward is not None, is_traced
