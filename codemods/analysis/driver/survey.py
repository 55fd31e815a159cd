"""Decides what to run for one file: its own units, then their callers, then the scripts that train it."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from autograd_fix.analysis.driver import candidates, roots
from autograd_fix.analysis.driver.callers import MAX_CALLERS, CallerIndex, Callers
from autograd_fix.analysis.driver.outcome import NOT_RETURNED, PROMISED
from autograd_fix.analysis.driver.roots import Root, Run
from autograd_fix.analysis.index.source_files import Module, Unit
from autograd_fix.analysis.python.assignments import UNKNOWN_OWNER
from autograd_fix.analysis.state.frames import Located
from autograd_fix.analysis.state.machine import Context, Plan
from autograd_fix.analysis.state.references import NOT_FOLLOWED
from autograd_fix.analysis.state.tape import How, Write
from autograd_fix.analysis.state.tensors import Grad, Kind

TOO_MANY_CALLERS = "the tensor is an argument, and not all callers could be followed"
_MAX_LEVELS = 6
_MAX_SOFT_LEVELS = 2
_MAX_SOFT_CALLERS = 6
_STEPS_FOR_CALLERS = 1000
_LINES_PER_STEP_FOR_CALLERS = 2
_EVERY_LEVEL = 30
_LEVELS_IN_SMALL_FILE = 3
_BUDGET_IN_SMALL_FILE = 500
_HUGE_FILE = 2000
_TRAINING_BUDGET = 4000
_HOOKING_BUDGET = 400


@dataclass
class _Job:
    focus: set[Unit] = field(default_factory=set)
    units: set[Unit] = field(default_factory=set)
    """At first, the units whose sites are judged."""
    sites: set[ast.AST] | None = None
    """The sites and faults whose fate is still open. None at first, when all are."""
    needing: set[ast.AST] = field(default_factory=set)
    """Those that write an argument, and are unsafe unless this caller is followed."""
    level: int = 0
    trains: int = 0
    """For code that trains or hooks, in which every call is followed, the budget."""
    callees: list[Run] = field(default_factory=list)


class Survey:
    """All runs that bear on one file. They depend on the project alone, not on what else is being checked."""

    def __init__(self, context: Context, module: Module | None, assume_tensors: bool) -> None:
        self.context, self.module, self.assume_tensors = context, module, assume_tensors
        self.tensor_owners: set[ast.AST] = set()
        self.runs: list[Run] = []
        self.unfinished: dict[ast.AST, str] = {}
        self._steps_left = _STEPS_FOR_CALLERS + (module.size if module else 0) // _LINES_PER_STEP_FOR_CALLERS
        self._index = CallerIndex(context.program)
        self._small_files = CallerIndex(context.program, small_files_only=True)

    @property
    def searched_names(self) -> set[str]:
        return self._index.names | self._small_files.names

    def explore(self, units: Iterable[Unit]) -> list[Run]:
        jobs = {Root(unit): _Job({unit} if unit.function else set(), {unit}) for unit in units}
        by_name = {(root.unit.classes, root.unit.function.name): root for root in jobs if root.unit.function}
        for (owner, name), root in by_name.items():
            if owner and name == "__init__" and (owner, "forward") in by_name:
                jobs[by_name[owner, "forward"]].units |= jobs.pop(root).units  # running `forward` runs both
        done: dict[tuple[Root, frozenset[Unit]], Run] = {}
        first = len(self.runs)
        while jobs:
            following: dict[Root, _Job] = {}
            for root, job in jobs.items():
                key = (root, frozenset(job.focus))
                is_new = key not in done
                run = done[key] = self._run(root, job) if is_new else done[key]
                for callee in job.callees:
                    callee.callers.append(run)
                if is_new:
                    self._excuse_what_was_not_followed(run, job)
                    self.runs.append(run)
                    self._schedule(run, job, following)
            jobs = following
        return self.runs[first:]

    def shown_by_callers(self) -> set[ast.AST]:
        """Item writes that were taken for stores into a container, until callers passed only tensors."""
        writes = [write for run in self.runs for write in run.writes if write.site.module is self.module]
        doubted = {write.site.node for write in writes if write.obstacle == UNKNOWN_OWNER}
        shown = {w.site.node for w in writes if w.site.how is How.ITEM and w.kind is Kind.TENSOR} & doubted
        shown -= {node for run in self.runs for node in run.other_kinds}
        return {
            part
            for node in shown
            for part in ast.iter_child_nodes(node)
            if isinstance(getattr(part, "ctx", None), ast.Store)
        }

    def _run(self, root: Root, job: _Job) -> Run:
        unit = root.unit
        if not job.trains and (found := {match[0] for match in candidates.TRAINS.finditer(unit.text)}):
            job.trains = _HOOKING_BUDGET if all("hook" in each for each in found) else _TRAINING_BUDGET
        plan = Plan(
            partial(self._is_studied, job), trains=bool(job.trains), assume_tensors=self.assume_tensors
        )
        plan.tensor_owners |= self.tensor_owners
        if job.trains:
            plan.allowance, plan.budget = _EVERY_LEVEL, job.trains
            if unit.module.size > _HUGE_FILE:  # a framework, whose models come from its users
                plan.allowance, plan.budget = _LEVELS_IN_SMALL_FILE, _BUDGET_IN_SMALL_FILE
        elif unit.module.is_small and unit.module is self.module:
            plan.allowance = _LEVELS_IN_SMALL_FILE
        if unit.module.is_small and not job.trains and (self.module is None or self.module.is_small):
            plan.budget = _BUDGET_IN_SMALL_FILE
        for method in sorted((each for each in job.focus if each.function and each.classes), key=_order):
            if method.function and method != unit and not method.function.name.startswith(("__", "forward")):
                plan.duck_typed.setdefault(method.function.name, []).append(method)
        if not job.level or job.trains == _TRAINING_BUDGET:
            return roots.run(self.context, root, plan, frozenset(job.focus))
        if self._steps_left <= 0:
            return Run(root, failed=True, is_cut=True)
        before = self.context.steps
        run = roots.run(self.context, root, plan, frozenset(job.focus))
        self._steps_left -= self.context.steps - before
        return run

    def _excuse_what_was_not_followed(self, run: Run, job: _Job) -> None:
        """A run may show a hazard for any site, but must be complete only for those that wait on it."""

        def waits(node: ast.AST) -> bool:
            if job.level or self.module is None or not isinstance(node, Located):
                return node in job.needing
            return run.root.unit.module is self.module and self.module.unit_at(node.lineno) in job.units

        for write in run.writes:
            if write.obstacle == NOT_FOLLOWED and not (job.trains or waits(write.site.node)):
                write.obstacle = None
        run.flag_obstacles = {
            n: why for n, why in run.flag_obstacles.items() if why != NOT_FOLLOWED or waits(n)
        }

    def _is_studied(self, job: _Job, module: Module, node: Located) -> bool:
        if module is not self.module:
            return False
        if job.trains:
            return True
        return module.unit_at(node.lineno) in job.units if job.sites is None else node in job.sites

    def _schedule(self, run: Run, job: _Job, following: dict[Root, _Job]) -> None:
        if run.failed:
            self.unfinished.update(dict.fromkeys(job.needing, TOO_MANY_CALLERS))
            for callee in job.callees:
                callee.is_cut = True
            return
        writes = [write for write in run.writes if self._is_open(write, job, run.root.unit)]
        is_unreached = job.sites is not None and not any(write.site.node in job.sites for write in run.writes)
        needing: set[ast.AST] = {
            write.site.node for write in writes if write.reaches_caller and write.obstacle is None
        }
        needing |= job.needing if is_unreached else set()
        for fault in run.faults if not run.root.unit.module.is_small else ():
            # A library's model is there to be trained, whoever else calls it.
            fault.provisional &= all(save.level < Grad.LIKELY for save in fault.saves)
        faults = {
            f.spot.node
            for f in run.faults
            if f.provisional and (job.sites is None or f.spot.node in job.sites)
        }
        flags = {flag.node for flag in (*run.flags_built, *(w.flag for w in run.writes)) if flag and flag.hot}
        is_handed_on = run.returns_hot or (is_unreached and bool(run.hot_names))
        if job.trains:
            callers = self._callers_of_training(run, job)
        elif faults or (needing and (is_handed_on or not is_unreached)):
            callers = self._index.of_function(run.root, is_handed_on)
        else:
            callers = self._soft_callers(run, job, writes, bool(flags))
        if (
            callers.too_many
            or len(callers.roots) > MAX_CALLERS
            or (job.level == _MAX_LEVELS - 1 and callers.roots)
        ):
            run.is_cut = True
            self.unfinished.update(dict.fromkeys(needing, TOO_MANY_CALLERS))
            return
        sites = (
            {write.site.node for write in writes}
            | faults
            | flags
            | (job.sites or set() if is_unreached else set())
        )
        for root in callers.roots:
            caller = following.setdefault(root, _Job(level=job.level + 1))
            caller.focus |= job.focus | callers.focus
            caller.sites = (caller.sites or set()) | sites
            caller.needing |= needing
            caller.trains = max(caller.trains, job.trains)
            caller.callees.append(run)

    def _callers_of_training(self, run: Run, job: _Job) -> Callers:
        """They bring the models and the optimizers."""
        if job.trains == _TRAINING_BUDGET:
            return self._index.of_function(run.root, True) if run.ran_backward or not job.level else Callers()
        return (
            Callers()
            if job.level > 1
            else self._small_files.of_function(run.root, True).within(lambda unit: unit.module.is_small)
        )

    def _soft_callers(self, run: Run, job: _Job, writes: list[Write], has_flags: bool) -> Callers:
        """Callers that may show a fault or a hazard, and without which the stated assumptions apply."""
        found, unit = Callers(), run.root.unit
        index = self._index if unit.module.is_small or run.returns_hot else self._small_files
        if job.level >= (_MAX_SOFT_LEVELS if unit.module.is_small else 1):
            return found
        if run.returns_hot or any(write.reaches_caller for write in writes):
            found |= index.of_function(run.root, False)
        if any(write.depends_on_caller for write in writes):
            found |= index.of_function(run.root, True).within(_may_pass_an_identity)
        if any(write.on_state for write in writes):
            found |= index.of_function(run.root, False).within(lambda each: each.classes == unit.classes)
        if run.hot_names and (has_flags or unit.function is None):
            found |= index.of_attributes(run.root, run.hot_names)
        if not unit.module.is_small:  # a library's factory functions only hand the object on
            found = found.within(
                lambda each: (
                    each.classes == unit.classes != ()
                    or (each.module.is_small and "**kwargs" not in each.text)
                    or (run.returns_hot and bool(each.classes))
                )
            )
        return Callers() if found.too_many or len(found.roots) > _MAX_SOFT_CALLERS else found

    def _is_open(self, write: Write, job: _Job, unit: Unit) -> bool:
        """Whether a caller could change the verdict on it, or show it to be a fault."""
        module = write.site.module
        if write.excused or write.site.how is How.STEP or not self._is_studied(job, module, write.site.node):
            return False
        is_plausible = write.site.how is not How.ITEM and write.obstacle is None
        if write.kind is not Kind.TENSOR and not (
            write.kind is Kind.UNKNOWN and (is_plausible or write.looks_like_tensor or module.is_small)
        ):
            return False
        if write.on_state:
            return bool(unit.classes) and not job.level and write.kind is Kind.TENSOR
        if write.reaches_caller:
            is_worth_a_look = not job.level and (module.is_small or write.obstacle == NOT_RETURNED)
            return write.recording and (
                write.obstacle is None or (is_worth_a_look and write.obstacle != PROMISED)
            )
        return write.depends_on_caller and not (write.intended or write.obstacle or write.observer)


def _may_pass_an_identity(unit: Unit) -> bool:
    is_script = unit.module.is_small and "**kwargs" not in unit.text  # and not a factory that hands all on
    return is_script or re.search(r"=(?:nn\.)?Identity|=lambda", unit.text) is not None


def _order(unit: Unit) -> tuple[Path, int]:
    return unit.module.path, unit.function.lineno if unit.function else 0
