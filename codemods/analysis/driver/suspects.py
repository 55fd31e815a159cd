"""Runs the def-use passes that bear on one file, and keeps what no finished proof clears."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import islice

from autograd_fix.analysis import limits
from autograd_fix.analysis.autograd.writes import UNRESOLVED
from autograd_fix.analysis.driver import outcome
from autograd_fix.analysis.driver.runs import Run
from autograd_fix.analysis.driver.survey import Survey
from autograd_fix.analysis.driver.training_survey import entries_reaching
from autograd_fix.analysis.index.outline import Mark
from autograd_fix.analysis.state.tape import Write
from autograd_fix.analysis.state.tensors import Kind, Origin
from autograd_fix.analysis.suspect import loops, writes
from autograd_fix.analysis.suspect.suspicion import Suspicion
from autograd_fix.findings import Doubt
from autograd_fix.rules import Rule


def standing(survey: Survey) -> list[Suspicion]:
    return [*_writes(survey), *_loops(survey)]


def _writes(survey: Survey) -> Iterator[Suspicion]:
    """Only a function with a write that the interpreter left open is walked."""
    module, program = survey.module, survey.context.program
    runs: dict[ast.AST, list[tuple[Run, Write]]] = {}
    for run in survey.runs:
        for write in run.writes:
            if write.spot.module is module:
                runs.setdefault(write.spot.node, []).append((run, write))
    found = {node: _left_open(seen, survey) for node, seen in runs.items()}
    stopped = {run.root.unit for run in survey.runs if run.is_stopped and run.root.unit in survey.units}
    writers = set(stopped)
    for node, seen in found.items():
        is_handed_in = any((each.reaches_caller or each.on_state) and not each.flag for _, each in runs[node])
        for write, _ in seen:
            spots = write.spot.chain() if is_handed_in else [write.spot]
            writers.update(spot.module.unit_at(spot.node.lineno) for spot in spots)
    for unit in sorted(writers, key=lambda each: (each.module is not module, each.module.path, each.line)):
        for suspicion in writes.suspicions(program, unit, writers):
            place = suspicion.event.place
            doubts = {doubt for _, each in found.get(place.node, ()) for doubt in each}
            if suspicion.doubt is Doubt.VIEW and Doubt.VIEW not in doubts:
                suspicion.doubt = Doubt.CLASS
            is_open = suspicion.doubt in doubts
            if place.module is module and (is_open or (unit in stopped and place.node not in found)):
                yield suspicion


def _left_open(seen: list[tuple[Run, Write]], survey: Survey) -> list[tuple[Write, set[Doubt]]]:
    """The executions of one write that do not prove it harmless. Where all callers ran, theirs decide."""
    unit = survey.module.unit_at(seen[0][1].spot.node.lineno)
    by_callers = [(run, write) for run, write in seen if run.root.unit != unit]
    has_all_callers = not any(run in survey.with_unseen_callers for run, _ in seen)
    deciding = by_callers if by_callers and has_all_callers else seen
    return [(write, doubts) for run, write in deciding if (doubts := _doubts(run, write))]


def _doubts(run: Run, write: Write) -> set[Doubt]:
    if not (write.level and write.recording) or write.deliberate or write.is_dead_end:
        return set()
    storage = write.target.storage
    if write.uncertain and (storage.origin is not Origin.LOCAL or storage.is_from_a_layer):
        return set()  # as likely a store into a list
    if write.flag is not None:
        return {Doubt.LAYER} if write.met_unseen_code and not write.uncertain else set()
    is_tensor, may_be_one = outcome.writes_a_tensor(write), write.kind in (Kind.TENSOR, Kind.UNKNOWN)
    is_cut_short = run.is_stopped or bool(write.unfollowed)
    is_open = {
        Doubt.LAYER: is_tensor and (write.met_unseen_code or is_cut_short),
        Doubt.VIEW: is_tensor and (write.may_alias_a_save or is_cut_short or write.uncertain),
        Doubt.CLASS: may_be_one
        and (write.met_unseen_code or write.target.is_item or write.obstacle == UNRESOLVED),
        Doubt.STATE: may_be_one and (write.on_state or write.reaches_caller),
        Doubt.ITEMS: write.kind is Kind.UNKNOWN or write.target.is_item,
    }
    return {doubt for doubt in is_open if is_open[doubt]}


def _loops(survey: Survey) -> Iterator[Suspicion]:
    module, program = survey.module, survey.context.program
    own = module.outline.units(Mark.BACKWARD) if program.training.may_be_in(module.path) else []
    walks = {unit: loops.suspicions(program, unit) for unit in own}
    names = {
        unit.name.partition(".")[0] for unit, walk in walks.items() if unit.function and not walk.is_whole
    }
    callers = program.training.importing_units(module) + (program.training.units(module) if names else [])
    others = islice(entries_reaching(program, module, names, program.training), limits.OPTIONAL_CALLERS)
    for unit in (*callers, *(root.unit for root in others)):
        if unit not in walks:
            walks[unit] = loops.suspicions(program, unit)
    found = [each for walk in walks.values() for each in walk.suspicions]
    called = {function for walk in walks.values() for function in walk.called}
    for suspicion in found:
        is_called = suspicion.doubt is Doubt.LOOP and suspicion.event.loops[0].node in called
        if suspicion.place_in(module) and not is_called and not _is_disproved(suspicion, survey):
            yield suspicion


def _is_disproved(suspicion: Suspicion, survey: Survey) -> bool:
    """Whether a run went through the step and the backward with all in sight, and met no stale save."""
    assert suspicion.backward is not None
    has_proof = False
    savers = {save.place.module.unit_at(save.place.node.lineno).function for save in suspicion.saves}
    for run in survey.runs:
        backwards = [each for each in run.tape.backwards if each.spot.node is suspicion.backward.node]
        steps = [each for each in run.tape.steps if each.spot.node is suspicion.event.place.node]
        if any(each.may_be_stale for each in backwards):
            return False
        has_proof |= (
            bool(backwards)
            and not (run.is_stopped or run.unfinished or suspicion.doubt is Doubt.LOOP)
            and (suspicion.event.frees or (bool(steps) and all(step.is_resolved for step in steps)))
            and all(each.is_in_sight for each in backwards)
            and (suspicion.rule is not Rule.CARRIED_GRAPH or savers <= {*run.called, None})
        )
    return has_proof
