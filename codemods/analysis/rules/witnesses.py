"""Decides whether a function's callers disprove a fault that it has alone.

Losing sight clears nothing, nor does a caller that only evaluates, nor a backward of something else.
"""

from __future__ import annotations

import ast

from autograd_fix.analysis.driver import candidates
from autograd_fix.analysis.driver.runs import Run
from autograd_fix.analysis.driver.survey import Survey
from autograd_fix.analysis.index.source_files import Module
from autograd_fix.analysis.state.faults import Fault
from autograd_fix.analysis.state.tape import How, Tape, Write
from autograd_fix.analysis.state.tensors import Kind, Origin
from autograd_fix.findings import Doubt
from autograd_fix.rules import Rule

NO_TENSOR = "its callers pass no tensor"
NO_GRADIENT = "its callers pass nothing that carries gradient"
NO_RECORDING = "its callers run it without gradient"
NOTHING_SAVED = "in its callers nothing that needs gradient has saved the tensor"
NOT_NEEDED = "no backward in its callers needs the overwritten values"
NOT_REFUSED = "its callers pass a tensor that accepts the write"
OTHER_SETTINGS = "the settings that it is trained with lead elsewhere"
OTHER_WEIGHTS = "in its callers no update changes weights that a later backward needs"


class Witnesses:
    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._callers: dict[ast.AST, list[Run]] = {}
        for run in survey.runs:
            for function in run.called:
                self._callers.setdefault(function, []).append(run)
        self._known: dict[Fault, str | None] = {}

    def disproof(self, fault: Fault, run: Run) -> str | None:
        if fault not in self._known:
            self._known[fault] = ""  # a caller that comes back to it adds nothing
            self._known[fault] = self._disproof(fault, run)
        return self._known[fault]

    def _disproof(self, fault: Fault, run: Run) -> str | None:
        unit = run.root.unit
        if (
            not (fault.provisional or fault.doubt)
            or unit.function is None
            or run in self._survey.with_unseen_callers
        ):
            return None
        callers = [
            each
            for each in self._callers.get(unit.function, ())
            if each.root.unit != unit or (each.root.subclass and not run.root.subclass)
        ]
        program, proofs = self._survey.context.program, list[str | None]()
        users = program.users(unit.module.path, unit.function.name, unit.function.name)
        is_exported = not unit.classes and any(path.name == "__init__.py" for path in users)
        for caller in callers:
            if fault.doubt is Doubt.GRADIENT and self.is_unused(caller):
                proofs.append("")
                continue
            same = [
                self.disproof(each, caller) for each in caller.faults if each.spot.node is fault.spot.node
            ]
            if None in same or caller.is_stopped:
                return None
            proofs += same or [_proof(fault, caller, is_exported)] if self._may_testify(caller, run) else []
        return next(filter(None, proofs), "" if "" in proofs else None)

    def is_unused(self, run: Run) -> bool:
        """Whether it is a helper that nothing calls, and so no use of what it calls in turn."""
        unit = run.root.unit
        if unit.function is None or unit.function.name.startswith(("forward", "__")) or run.tape.backwards:
            return False
        program, name = self._survey.context.program, unit.function.name
        is_named = any(program.fact(path, _uses, name) for path in program.files_with(name))
        return not is_named and not program.reach.is_in_library(unit.module.path)

    def _may_testify(self, caller: Run, run: Run) -> bool:
        """A package has users out of sight, so a test or an example that never trains says nothing of
        them."""
        package = self._survey.context.program.imports.package_of(run.root.unit.module.path)
        return (
            package is None
            or bool(caller.tape.backwards)
            or caller.root.unit.module.path.is_relative_to(package)
        )


def _uses(module: Module, name: str) -> bool:
    return bool(module.uses(name))


def _proof(fault: Fault, caller: Run, is_exported: bool) -> str | None:
    """Why the fault does not happen in a run that lacks it, if that run shows why."""
    node, tape = (fault.inner or fault.spot).node, caller.tape
    writes = [write for write in caller.writes if write.spot.node is node and not write.uncertain]
    if fault.rule.is_of_training:
        return OTHER_WEIGHTS if _is_sound(fault, caller, writes) else None
    tensors = [write for write in writes if write.kind in (Kind.TENSOR, Kind.UNKNOWN)]
    if not tensors:
        if writes or node in caller.sites.other_kinds:
            return NO_TENSOR
        return OTHER_SETTINGS if fault.doubt is Doubt.SETTING and tape.backwards else None
    assert fault.write is not None
    if fault.write.recording and not any(write.recording for write in tensors):
        if is_exported and fault.write.site.how in (How.AUGMENTED, How.ITEM) and fault.saves:
            return None
        is_presumed = fault.doubt is Doubt.GRADIENT or fault.rule is Rule.LEAF_WRITTEN
        return NO_RECORDING if is_presumed or (fault.doubt and tape.backwards) else None
    if not any(write.level for write in tensors) and node not in tape.spoiling:
        return NO_GRADIENT
    if any(map(_comes_from_out_of_sight, tensors)):
        return None
    if (
        fault.saves
        and not is_exported
        and all(write.is_dead_end for write in tensors)
        and not candidates.only_loads_data(caller.root.unit)
    ):
        return NOT_NEEDED
    if not fault.saves:
        targets = [write.target for write in tensors if write.level]
        is_plain = all(
            each.nodes
            and each.storage.origin is Origin.LOCAL
            and not each.is_item
            and each.restriction is None
            and each.base.leaf is None
            for each in targets
        )
        return NOT_REFUSED if is_plain else None
    if node not in tape.spoiling:
        # A caller that was given the tensor itself knows no more of it than the function does.
        is_handed_on = fault.doubt is None and any(write.reaches_caller for write in tensors)
        return None if is_handed_on or any(write.unfollowed for write in tensors) else NOTHING_SAVED
    if fault.doubt is Doubt.SETTING:
        return OTHER_SETTINGS if tape.backwards else None
    is_needless = fault.doubt or any(_is_trained(write, tape) for write in tensors)
    return NOT_NEEDED if is_needless and not caller.unfinished and not _may_be_needed(tensors, tape) else None


def _comes_from_out_of_sight(write: Write) -> bool:
    """Whether its target was made by code of the project that the run did not follow."""
    storage = write.target.storage
    return storage.origin is Origin.LOST or bool(storage.returned_by) or storage.project_method is not None


def _may_be_needed(writes: list[Write], tape: Tape) -> bool:
    """Whether a later backward reaches what they spoilt, on whatever paths."""
    return any(
        save.node in backward.reached
        and (not save.presumed or save.data.base.is_parameter)
        and (save.node.last_backward is backward or backward.retains)
        for save in tape.overwritten
        for _, write in save.overwritten
        if write in writes
        for backward in tape.backwards
        if backward.time > write.time
    )


def _is_sound(fault: Fault, caller: Run, writes: list[Write]) -> bool:
    """Whether the caller ran this training with all of it in sight."""
    node, tape = (fault.inner or fault.spot).node, caller.tape
    if fault.stale is None:
        return any(
            backward.spot.node is fault.backward.spot.node for backward in tape.backwards if fault.backward
        )
    later = [backward for backward in tape.backwards if backward.spot.node is fault.stale.backward.spot.node]
    if not any(each.leaf is not None for backward in later for each in backward.reached):
        return False
    if fault.stale.is_freed:
        return True
    steps = [step for step in tape.steps if step.spot.node is node]
    return bool(steps or writes) and not _may_be_needed(writes, tape)


def _is_trained(write: Write, tape: Tape) -> bool:
    """Whether a backward goes through what the call around this write computed."""
    frame = write.spot.frame
    return any(
        node.spot.seen_from(frame) is not None for backward in tape.backwards for node in backward.reached
    )
