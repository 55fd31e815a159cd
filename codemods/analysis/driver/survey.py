"""Decides what to run for one file.

Each function with a write or a backward runs alone first. Then come the callers and the training entries
that could change a verdict.
"""

from __future__ import annotations

import ast
from collections import Counter
from functools import partial
from pathlib import Path

from autograd_fix.analysis import limits
from autograd_fix.analysis.driver import candidates, jobs, runs
from autograd_fix.analysis.driver.callers import CallerIndex, Callers, callers_in_bases
from autograd_fix.analysis.driver.entries import Entries, Entry
from autograd_fix.analysis.driver.jobs import Job
from autograd_fix.analysis.driver.roots import Root
from autograd_fix.analysis.driver.runs import Run
from autograd_fix.analysis.driver.training_survey import TrainingSurvey
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.outline import Mark
from autograd_fix.analysis.index.source_files import Module, Unit
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.python.assignments import UNKNOWN_OWNER
from autograd_fix.analysis.state.machine import Context, Plan, Scope
from autograd_fix.analysis.state.tape import How
from autograd_fix.analysis.state.tensors import Kind

TOO_MANY_CALLERS = "the tensor is an argument, and not all callers could be followed"
UNSEEN_CALLER = "code that may depend on the write could not be followed"


class Survey:
    """All runs that bear on one file. They depend on the project alone, not on what else is being checked."""

    def __init__(self, context: Context, entries: Entries, module: Module, assume_tensors: bool) -> None:
        self.context, self.module, self.assume_tensors = context, module, assume_tensors
        self.runs: list[Run] = []
        self.with_unseen_callers: set[Run] = set()
        self.unsafe: dict[ast.AST, str] = {}
        """Sites that a limit keeps from being judged safe."""
        self._entries, self._program = entries, context.program
        self._tensor_owners: set[ast.AST] = set()
        self._earlier: dict[object, Run] = {}
        self._spent: Counter[Unit] = Counter()
        self._spent_on_entries: Counter[Unit] = Counter()
        self._all_callers = CallerIndex(context.program)
        self._near_callers = CallerIndex(context.program, nearest_only=True)
        self.units = units = candidates.units(context.program, module, assume_tensors)
        self.never_recorded = candidates.unrecorded_functions(context.program, module, units)
        self._explore(units)
        if shown := self._shown_by_callers():
            self._tensor_owners, self.runs, self.unsafe, self._spent = shown, [], {}, Counter()
            self._explore(units)
        self._add_entries(has_writes=bool(units))

    def _explore(self, units: list[Unit]) -> None:
        waiting = {Root(unit): Job(self.module, {unit}, {unit} if unit.function else set()) for unit in units}
        by_name = {
            (root.unit.classes, root.unit.function.name): root for root in waiting if root.unit.function
        }
        for (owner, name), root in by_name.items():
            if owner and name == "__init__" and (owner, "forward") in by_name:
                waiting[by_name[owner, "forward"]].origins |= waiting.pop(
                    root
                ).origins  # running `forward` runs both
        done: set[tuple[Root, frozenset[Unit]]] = set()
        while waiting:
            following: dict[Root, Job] = {}
            for root, job in waiting.items():
                if (key := (root, frozenset(job.focus))) not in done:
                    done.add(key)
                    run = self._run(root, job)
                    if run is None or run.is_stopped:
                        if job.level == 1:  # it may reach in for a layer, or show a dtype
                            self.unsafe.update(dict.fromkeys(job.sites or (), UNSEEN_CALLER))
                        self._leave_open(job.callees, job.needing)
                    else:
                        self._leave_open([], job.needing if run.misses_a_call(job) else set())
                        self._schedule(run, job, following)
            waiting = following

    def _leave_open(self, callees: list[Run], needing: set[ast.AST]) -> None:
        self.with_unseen_callers.update(callees)
        self.unsafe.update(dict.fromkeys(needing, TOO_MANY_CALLERS))

    def _shown_by_callers(self) -> set[ast.AST]:
        """Item writes that were taken for stores into a container, until callers passed only tensors."""
        writes = [write for run in self.runs for write in run.writes if write.site.module is self.module]
        doubted = {write.site.node for write in writes if write.obstacle == UNKNOWN_OWNER}
        shown = {w.site.node for w in writes if w.site.how is How.ITEM and w.kind is Kind.TENSOR} & doubted
        shown -= {node for run in self.runs for node in run.sites.other_kinds}
        parts = (part for node in shown for part in ast.iter_child_nodes(node))
        return {part for part in parts if isinstance(getattr(part, "ctx", None), ast.Store)}

    def _run(self, root: Root, job: Job) -> Run | None:
        unit = root.unit
        trains = unit in unit.module.outline.units(Mark.BACKWARD) or (
            job.level and unit in self._program.training.units(unit.module)
        )
        is_own_entry = job.origins == {unit} and not job.level
        if trains and is_own_entry and self._still_holds(run := self._entries.run(Entry(root))):
            self.runs.append(run)
            return run
        allowed = limits.ENTRIES_BUDGET if job.needing else limits.CALLERS_BUDGET
        if job.level and all(callee.last_work > allowed for callee in job.callees):
            return None  # a caller costs at least as much
        if trains and job.sites and not self._tensor_owners:
            if all(self._spent_on_entries[each] > limits.ENTRIES_BUDGET for each in job.origins):
                return None
            run = self._entries.run(Entry(root))
            self.runs.append(run)
            self._spent_on_entries.update(dict.fromkeys(job.origins, run.work))
            has_run = job.sites <= {write.site.node for write in run.writes} - run.incomplete
            # An entry watches nothing, so the function may have gone to a helper that it did not follow.
            may_miss = run.has_lost_watched or run.skipped or any(each.function is None for each in job.focus)
            if has_run and not (job.needing and may_miss):
                return run
            self._spent.update(dict.fromkeys(job.origins, run.work))  # a second run would cost as much
        if job.level and all(self._spent[each] > limits.CALLERS_BUDGET for each in job.origins):
            return None
        scope = Scope.TRAINING if trains else Scope.FUNCTION
        plan = Plan(job.is_studied, scope, assume_tensors=self.assume_tensors)
        plan.tail = None if job.level or job.origins != {unit} else _tail(unit)
        plan.tensor_owners |= self._tensor_owners
        for method in sorted((each for each in job.focus if each.classes and each != unit), key=_order):
            if method.function and not method.function.name.startswith(("__", "forward")):
                plan.duck_typed.setdefault(method.function.name, []).append(method)
        key = root, *map(frozenset, (job.focus, job.origins, job.sites or (), job.needing))
        if key not in self._earlier or not self._still_holds(self._earlier[key]):
            self._earlier[key] = runs.run(self.context, root, plan, frozenset(job.focus))
        run = self._earlier[key]
        run.answer_only_for(partial(self._waits, job, unit))
        self._spent.update(dict.fromkeys(job.origins if job.level else (), run.work))
        self.runs.append(run)
        return run

    def _still_holds(self, run: Run) -> bool:
        """Whether it meets none of the writes that callers have since shown to be to a tensor."""
        parts = (part for write in run.writes for part in ast.iter_child_nodes(write.site.node))
        return not self._tensor_owners or self._tensor_owners.isdisjoint(parts)

    def _waits(self, job: Job, unit: Unit, node: ast.AST) -> bool:
        if job.level or not isinstance(node, Located):
            return node in job.needing
        return job.is_studied(unit.module, node)

    def _schedule(self, run: Run, job: Job, following: dict[Root, Job]) -> None:
        assert run.exposure is not None
        writes = [write for write in run.writes if jobs.is_open(write, job, run.root.unit)]
        is_unreached = job.sites is not None and not any(write.site.node in job.sites for write in run.writes)
        needing: set[ast.AST] = {
            write.site.node for write in writes if write.reaches_caller and write.obstacle is None
        }
        needing |= {write.site.node for write in writes if jobs.is_shown_by_callers(write) and not job.level}
        needing |= job.needing if is_unreached else set()
        faults = {
            fault.spot.node
            for fault in run.faults
            if fault.provisional
            and job.level < limits.OPTIONAL_CALLER_LEVELS + 1
            and not fault.rule.is_of_training
            and (job.sites is None or fault.spot.node in job.sites)
        }
        built = (*run.sites.flags_built, *(write.flag for write in run.writes))
        flags = {flag.node for flag in built if flag and flag.watched}
        is_handed_on = run.exposure.returns_watched or (is_unreached and bool(run.exposure.watched_names))
        if needing and run.root.unit.function is None:
            callers = self._all_callers.of_attributes(run.root, run.exposure.watched_names)
        elif faults or (needing and (is_handed_on or not is_unreached)):
            callers = self._all_callers.of_function(run.root, is_handed_on)
        else:
            callers = jobs.optional_callers(self._near_callers, run, job, writes, bool(flags))
        if faults or needing or any(write.reaches_caller for write in writes):
            callers |= callers_in_bases(self.context, run.root)
        if needing and not is_unreached:
            callers |= self._all_callers.by_dispatch(run.root)
        if job.level < limits.SUBCLASS_LEVELS and (overridable := jobs.overridable(run, job)):
            overriding = self._all_callers.overriding(
                run.root, {name for names in overridable.values() for name in names}
            )
            callers |= overriding
            needing |= overridable.keys() if overriding.roots or overriding.too_many else set()
        is_last_level = job.level == limits.CALLER_LEVELS - 1
        if callers.too_many or len(callers.roots) > limits.CALLERS or (is_last_level and callers.roots):
            self._leave_open([run], needing)
            return
        sites = (
            needing
            | {write.site.node for write in writes}
            | faults
            | flags
            | (job.sites or set() if is_unreached else set())
        )
        for caller in self._jobs_for(callers, sites, job, following):
            caller.needing |= needing
            caller.callees.append(run)
        if not job.level:
            users, asked = jobs.users_that_may_save(self._near_callers, run, writes)
            for caller in self._jobs_for(users, asked, job, following):
                caller.callees += [] if run in caller.callees else [run]

    def _jobs_for(
        self, callers: Callers, sites: set[ast.AST], callee: Job, following: dict[Root, Job]
    ) -> list[Job]:
        found = [
            following.setdefault(root, Job(self.module, set(), level=callee.level + 1))
            for root in callers.roots
        ]
        for caller in found:
            caller.origins |= callee.origins
            caller.focus |= callee.focus | callers.focus
            caller.sites = (caller.sites or set()) | sites
        return found

    def _add_entries(self, has_writes: bool) -> None:
        found = TrainingSurvey(self._program, self._entries, self._near_callers, self.module)
        found.add_own(has_writes)
        found.add_others(self.runs)
        self.with_unseen_callers |= found.with_unseen_callers
        self.runs = list(dict.fromkeys([*self.runs, *found.runs]))


def _order(unit: Unit) -> tuple[Path, int]:
    return unit.module.path, unit.line


def _tail(unit: Unit) -> ast.stmt | None:
    outline, last = unit.module.outline, syntax.end(unit.body[-1])[0]
    if (
        unit.function is None
        or not outline.has(unit.function, Mark.WRITE)
        or outline.has(unit.function, Mark.FLAG, Mark.HOOK, Mark.BACKWARD)
    ):
        return None
    return next((each for each in unit.body if not outline.has_between(each.lineno, last, Mark.WRITE)), None)
