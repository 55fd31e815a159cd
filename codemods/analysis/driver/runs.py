"""Runs a root again and again, following more calls, until nothing depends on one that was deferred."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from autograd_fix.analysis import limits
from autograd_fix.analysis.driver import models, outcome, roots
from autograd_fix.analysis.driver.roots import Exposure, Root
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.source_files import Unit
from autograd_fix.analysis.python.interpreter import Interpreter
from autograd_fix.analysis.state.budget import BudgetExhaustedError
from autograd_fix.analysis.state.faults import Fault
from autograd_fix.analysis.state.machine import Context, Machine, Plan
from autograd_fix.analysis.state.references import NOT_FOLLOWED
from autograd_fix.analysis.state.sites import SiteNotes
from autograd_fix.analysis.state.tape import How, Node, Tape, Write
from autograd_fix.analysis.state.tensors import Data, Grad, Kind, Origin

if TYPE_CHECKING:
    from autograd_fix.analysis.driver.jobs import Job


@dataclass(eq=False)
class Run:
    """What the last round showed."""

    root: Root
    tape: Tape
    sites: SiteNotes
    faults: list[Fault]
    called: set[ast.AST]
    skipped: set[ast.AST]
    """The functions with a call that it did not follow to the end."""
    unfinished: set[Unit]
    """The functions that a limit kept from being followed to their end."""
    exposure: Exposure | None
    """None if the run was stopped. What it had proved by then stands, and nothing is safe."""
    has_lost_watched: bool = False
    stubs: set[ast.AST] = field(default_factory=set)
    """The functions that it called, and that leave their work to a subclass."""
    work: int = 0
    """Of all rounds."""
    last_work: int = 0
    """Of the last round."""
    incomplete: set[ast.AST] = field(default_factory=set)
    """The sites that it ran, and cannot vouch for."""

    @property
    def writes(self) -> list[Write]:
        return self.tape.writes

    @property
    def is_stopped(self) -> bool:
        return self.exposure is None

    @property
    def leaves_training_open(self) -> bool:
        """Whether a caller can bring a model, an optimizer, a graph or the loop, and so change a verdict."""
        tape, function = self.tape, self.root.unit.function
        if function is None:
            return False
        if (
            any(fault.rule.is_of_training and (fault.doubt or fault.provisional) for fault in self.faults)
            or tape.hooks
            or not tape.backwards
        ):
            return True
        is_given = (
            bool(syntax.parameters(function.args))
            or any(isinstance(each, ast.Global) for each in function.body)
            or bool(self.root.unit.module.effects(function).called_variables)
        )
        return any(
            backward.retains
            or any(node.leaf is None and node.spot.frame.function is None for node in backward.reached)
            or (
                is_given
                and (
                    not tape.steps or not backward.reached or any(map(_comes_from_outside, backward.reached))
                )
            )
            for backward in tape.backwards
        )

    @property
    def takes_from_its_object(self) -> bool:
        """Whether a method that runs before it may bring a graph or an optimizer."""
        tape = self.tape
        return (
            not tape.backwards
            or not all(step.is_resolved for step in tape.steps)
            or any(
                not each.reached or any(node.has_outside_input for node in each.reached)
                for each in tape.backwards
            )
        )

    def misses_a_call(self, job: Job) -> bool:
        """Whether it left out a call of what the job is about, or did not see that a name leads there."""
        called = self.root.unit.vocabulary.called if job.level else set()
        callees = (run.root.unit for run in job.callees)
        named = (unit.function for unit in callees if unit.function and not unit.classes)
        if any(function.name in called and function not in self.called for function in named):
            return True
        return self.has_lost_watched or any(unit.function in self.skipped for unit in job.focus)

    def answer_only_for(self, waits: Callable[[ast.AST], bool]) -> None:
        """A run may show a hazard for any site, but must be complete only for those that wait on it."""
        for write in self.writes:
            if write.obstacle == NOT_FOLLOWED and not waits(write.site.node):
                write.obstacle = None
                self.incomplete.add(write.site.node)
        obstacles = self.sites.flag_obstacles.items()
        self.sites.flag_obstacles = {
            node: why for node, why in obstacles if why != NOT_FOLLOWED or waits(node)
        }


def _comes_from_outside(node: Node) -> bool:
    is_given = isinstance(node.model, Data) and node.model.storage.origin is Origin.ARGUMENT
    return is_given or node.has_outside_input


def run(context: Context, root: Root, plan: Plan, focus: frozenset[Unit] = frozenset()) -> Run:
    work, earlier = 0, None
    for _ in range(limits.ROUNDS):
        m = Interpreter(context, plan, root.unit.module)
        found = _run_once(m, root, focus)
        work += m.budget.spent
        if found.is_stopped and earlier is not None:
            # Looking closer ran out, which clears nothing.
            proved = {fault.spot.node for fault in found.faults}
            earlier.faults = found.faults + [each for each in earlier.faults if each.spot.node not in proved]
            earlier.unfinished |= found.unfinished
            found = earlier
            break
        scope = plan.scope
        if (
            found.is_stopped
            or not _ask_for_more(m, root, plan)
            or (m.stack.is_exhausted and plan.scope is scope)
        ):
            break
        if work > limits.ROUNDS_BUDGET:
            found.unfinished.add(root.unit)
            break
        earlier = found
    if _is_method_alone(found, plan) and (found.is_stopped or _has_lost_a_write(m, found)):
        work += _add_faults_without_parts(context, found, plan, focus)
    found.work, found.last_work = work, m.budget.spent
    return found


def _has_lost_a_write(m: Machine, run: Run) -> bool:
    """Whether the budget left the target of a write under study unknown, with no fault shown for it."""
    faulty = {fault.write.site.node for fault in run.faults if fault.write}
    return m.stack.is_exhausted and any(
        write.obstacle == NOT_FOLLOWED
        and write.level
        and not write.intended
        and write.site.how is not How.FLAG
        and write.site.node not in faulty
        and m.plan.is_studied(write.site.module, write.site.node)
        for write in run.writes
    )


def _is_method_alone(cut_short: Run, plan: Plan) -> bool:
    """Whether the run was for this very method, and has built its object."""
    unit = cut_short.root.unit
    if (
        plan.trains
        or not unit.classes
        or unit.function is None
        or not plan.is_studied(unit.module, unit.function)
    ):
        return False
    return unit.function.name != "__init__" and any(
        getattr(each, "name", "") == "__init__" for each in cut_short.called
    )


def _add_faults_without_parts(context: Context, cut_short: Run, plan: Plan, focus: frozenset[Unit]) -> int:
    """A method whose object is too large to follow is still judged on its own statements.

    Returns the work.
    """
    bare = replace(
        plan,
        demanded=set(),
        skips_constructor=True,
    )
    m = Interpreter(context, bare, cut_short.root.unit.module)
    found, proved = _run_once(m, cut_short.root, focus), {fault.spot.node for fault in cut_short.faults}
    cut_short.faults = cut_short.faults + [each for each in found.faults if each.spot.node not in proved]
    return m.budget.spent


def _run_once(m: Machine, root: Root, focus: frozenset[Unit]) -> Run:
    watched, exposure = [roots.value_of(m, unit) for unit in focus], None
    try:
        for value in watched:
            value.watched = True
        exposure = roots.enter(m, root)
    except (BudgetExhaustedError, RecursionError):
        m.stack.unfinished.add(root.unit)
    finally:
        m.budget.grant(m.budget.spent)  # reading the results must not run out
        for value in watched:
            value.watched = False
    outcome.settle(m, is_finished=exposure is not None)
    m.guards.forget()
    stack = m.stack
    found = Run(
        root, m.tape, m.sites, m.events.faults, stack.called, stack.skipped, stack.unfinished, exposure
    )
    found.has_lost_watched, found.stubs = stack.has_lost_watched, stack.stubs
    return found


def _ask_for_more(m: Machine, root: Root, plan: Plan) -> bool:
    before = len(plan.demanded), len(plan.tensor_owners), plan.scope
    for write in m.tape.writes:
        if write.unfollowed and not write.deliberate and outcome.may_be_tensor(write):
            plan.demanded.update(_needed_for(write, plan, root.unit))
    plan.demanded |= m.tape.wanted
    for node, base in m.sites.undecided:
        kind = outcome.settled_kind(base)
        if kind is Kind.TENSOR or (plan.assume_tensors and kind is Kind.UNKNOWN):
            plan.tensor_owners.add(node)
    if plan.trains:
        models.ask_for_models(m, plan)
    return (len(plan.demanded), len(plan.tensor_owners), plan.scope) != before


def _needed_for(write: Write, plan: Plan, unit: Unit) -> tuple[int, ...]:
    """What will not be rewritten matters only for a fault, and `Tape.wanted` has the calls for that."""
    is_own = write.spot.module.unit_at(write.spot.node.lineno) == unit
    if write.on_state:
        # A method under `no_grad` is run only if one that records calls it, and may have saved this state.
        is_in_a_helper = is_own and unit.function is not None and syntax.turns_grad_off(unit.function)
        may_spoil = write.recording or write.has_spoilt or plan.trains or is_in_a_helper
        is_asked = (is_own or not plan.is_entry) and may_spoil
        return write.target.storage.returned_by if is_asked else ()
    if is_own:
        return write.unfollowed if write.flag or (write.level and not write.intended) else ()
    is_in_helper = (
        write.spot.frame.called_at is not None
        and write.spot.frame.called_at.frame.is_own
        and (write.level >= Grad.LIKELY or (write.level and write.kind is Kind.TENSOR))
        and not write.intended
    )
    return write.unfollowed if write.flag or not plan.is_entry or write.reaches_caller or is_in_helper else ()
