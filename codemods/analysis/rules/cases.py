"""Gathers the faults of all runs into one case for each place."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field, replace

from autograd_fix.analysis import limits
from autograd_fix.analysis.driver.candidates import IN_A_DATASET
from autograd_fix.analysis.driver.survey import Survey
from autograd_fix.analysis.index import hints, intent, syntax
from autograd_fix.analysis.index.source_files import Definition, Module, Unit
from autograd_fix.analysis.rules import catalogue
from autograd_fix.analysis.rules.witnesses import Witnesses
from autograd_fix.analysis.state.faults import Fault
from autograd_fix.analysis.state.tape import How, Write
from autograd_fix.analysis.state.tensors import Grad
from autograd_fix.findings import Doubt
from autograd_fix.rules import Rule

PASSES_OUT = "its function passes `out=`, which torch accepts only without gradient"
INTEGERS = "its name shows that it holds integers"
GETS_DATA = "it writes to the input of a model that the project trains, which is data"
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
    for run in sorted(survey.runs, key=lambda run: bool(run.faults) and callers.is_unused(run)):
        for fault in run.faults:
            placed = _at_its_place(replace(fault, saves=list(fault.saves)))
            if placed.spot.module is not survey.module:
                continue
            if fault.stale is not None and fault.stale.is_freed and fault.doubt:
                continue  # the results of a call that was not followed may each have a graph of their own
            write = fault.write
            node = write.site.node if write is not None and write.site.how is How.METHOD else placed.spot.node
            if proof := callers.disproof(fault, run):
                cleared.setdefault(node, (placed, proof))
                continue
            if node in cleared and fault.doubt is Doubt.GRADIENT and callers.is_unused(run):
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
        elif fault.doubt is Doubt.GRADIENT and _is_in_an_outermost_model(survey, fault):
            proofs[module.unit_at(fault.spot.node.lineno)] = GETS_DATA
    proofs |= dict.fromkeys(passing_out(survey), PASSES_OUT)
    found = (
        (
            node,
            INTEGERS if _is_named_as_integers(fault) else proofs.get(module.unit_at(fault.spot.node.lineno)),
        )
        for node, fault in doubted.items()
    )
    return [(node, proof) for node, proof in found if proof]


def _is_named_as_integers(fault: Fault) -> bool:
    target = fault.write.expression if fault.write else None
    return target is not None and not fault.saves and hints.holds_integers(syntax.root_name(target) or "")


def passing_out(survey: Survey) -> set[Unit]:
    """The functions that pass `out=`, which torch accepts only without gradient."""
    writes = (write for run in survey.runs for write in run.writes if write.site.how is How.OUT)
    return {
        survey.module.unit_at(spot.node.lineno)
        for write in writes
        if write.operand_level and write.recording and not write.deliberate
        for spot in write.spot.chain()
        if spot.module is survey.module
    }


def _is_in_an_outermost_model(survey: Survey, fault: Fault) -> bool:
    """Whether the project trains its class and no class holds that as a layer, so that its input is data."""
    program, module = survey.context.program, survey.module
    cls = next(iter(module.unit_at(fault.spot.node.lineno).classes), None)
    constructor = cls and module.members(cls).definitions.get("__init__")
    if cls is None or not isinstance(constructor, Definition) or program.reach.is_installable(module.path):
        return False
    users = (module.path, *program.users(module.path, cls.name, cls.name))
    naming = program.reach.alongside(module.path, program.files_with(cls.name))
    return (
        module.effects(constructor).mentions_a_model
        and not any(program.fact(path, _is_used_by_a_model, cls.name) for path in users)
        and any(
            program.fact(path, _uses, cls.name)
            and any(map(program.training.may_be_in, program.reach.users(path)))
            for path in naming
        )
    )


def _is_used_by_a_model(module: Module, name: str) -> bool:
    classes = (cls for use in module.uses(name) for cls in module.unit_at(use.statement.lineno).classes)
    return any(cls.name != name and "forward" in module.members(cls).definitions for cls in classes)


def _uses(module: Module, name: str) -> bool:
    return any(use.call or use.receiver for use in module.uses(name))


def _only_presumes_gradient(fault: Fault) -> bool:
    return (
        fault.write is not None
        and fault.write.level < Grad.LAYER
        and fault.doubt in (Doubt.GRADIENT, Doubt.LAYER)
        and all(save.level < Grad.LAYER for save in fault.saves)
        and fault.rule is not Rule.LEAF_WRITTEN
    )


def _at_its_place(fault: Fault) -> Fault:
    """A layer that was only run to try it out has no call in sight, so its fault stands on its flag.

    So does that of a loop which turns on the flags of many layers.
    """
    write = fault.write
    is_called = isinstance(fault.spot.node, (ast.expr, ast.AugAssign, ast.Assign))
    if write is not None and write.flag is not None and (write.flag.is_swept or not is_called):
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
