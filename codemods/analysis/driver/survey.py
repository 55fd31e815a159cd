"""Decides what to run for one file.

Each function with a write or a backward runs alone first. Then come the callers and the training entries
that could change a verdict.
"""

from __future__ import annotations

import ast
import re
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from autograd_fix.analysis import limits
from autograd_fix.analysis.driver import candidates, outcome, runs
from autograd_fix.analysis.driver.callers import CallerIndex, Callers
from autograd_fix.analysis.driver.entries import Entries, Entry
from autograd_fix.analysis.driver.outcome import PROMISED
from autograd_fix.analysis.driver.roots import Root
from autograd_fix.analysis.driver.runs import Run
from autograd_fix.analysis.driver.training_survey import TrainingSurvey
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.outline import Mark
from autograd_fix.analysis.index.source_files import Definition, Module, Unit
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.python.assignments import UNKNOWN_OWNER
from autograd_fix.analysis.state.machine import Context, Plan, Scope
from autograd_fix.analysis.state.tape import How, Write
from autograd_fix.analysis.state.tensors import Data, Kind, Origin

TOO_MANY_CALLERS = "the tensor is an argument, and not all callers could be followed"
UNSEEN_CALLER = "code that may depend on the write could not be followed"
_IDENTITY = re.compile(r"=(?:(?:torch\.)?nn\.)?Identity|=lambda")


@dataclass
class _Job:
    origins: set[Unit]
    """The functions on whose behalf it runs, and to whose budgets it is charged."""
    focus: set[Unit] = field(default_factory=set)
    sites: set[ast.AST] | None = None
    """The sites and faults whose fate is still open. None at first, when all of the origins' are."""
    needing: set[ast.AST] = field(default_factory=set)
    """Those that write an argument, and are unsafe unless this caller is followed."""
    level: int = 0
    callees: list[Run] = field(default_factory=list)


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
        units = candidates.units(context.program, module, assume_tensors)
        self.never_recorded = candidates.unrecorded_functions(context.program, module, units)
        self._explore(units)
        if shown := self._shown_by_callers():
            self._tensor_owners, self.runs, self.unsafe, self._spent = shown, [], {}, Counter()
            self._explore(units)
        self._add_entries(has_writes=bool(units))

    def _explore(self, units: list[Unit]) -> None:
        jobs = {Root(unit): _Job({unit}, {unit} if unit.function else set()) for unit in units}
        by_name = {(root.unit.classes, root.unit.function.name): root for root in jobs if root.unit.function}
        for (owner, name), root in by_name.items():
            if owner and name == "__init__" and (owner, "forward") in by_name:
                jobs[by_name[owner, "forward"]].origins |= jobs.pop(
                    root
                ).origins  # running `forward` runs both
        done: set[tuple[Root, frozenset[Unit]]] = set()
        while jobs:
            following: dict[Root, _Job] = {}
            for root, job in jobs.items():
                if (key := (root, frozenset(job.focus))) not in done:
                    done.add(key)
                    run = self._run(root, job)
                    if run is None or run.is_stopped:
                        if job.level == 1:  # it may reach in for a layer, or show a dtype
                            self.unsafe.update(dict.fromkeys(job.sites or (), UNSEEN_CALLER))
                        self._leave_open(job.callees, job.needing)
                    else:
                        self._leave_open([], job.needing if run.misses_a_call(job.focus) else set())
                        self._schedule(run, job, following)
            jobs = following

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

    def _run(self, root: Root, job: _Job) -> Run | None:
        unit = root.unit
        trains = unit in unit.module.outline.units(Mark.BACKWARD) or (
            job.level and unit in self._program.training.units(unit.module)
        )
        is_own_entry = job.origins == {unit} and not job.level
        if trains and is_own_entry and self._still_holds(run := self._entries.run(Entry(root))):
            self.runs.append(run)
            return run
        if job.level and all(callee.last_work > limits.ENTRIES_BUDGET for callee in job.callees):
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
        plan = Plan(partial(self._is_studied, job), scope, assume_tensors=self.assume_tensors)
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

    def _waits(self, job: _Job, unit: Unit, node: ast.AST) -> bool:
        if job.level or not isinstance(node, Located):
            return node in job.needing
        return self._is_studied(job, unit.module, node)

    def _is_studied(self, job: _Job, module: Module, node: Located) -> bool:
        if module is not self.module:
            return False
        return module.unit_at(node.lineno) in job.origins if job.sites is None else node in job.sites

    def _schedule(self, run: Run, job: _Job, following: dict[Root, _Job]) -> None:
        assert run.exposure is not None
        writes = [write for write in run.writes if self._is_open(write, job, run.root.unit)]
        is_unreached = job.sites is not None and not any(write.site.node in job.sites for write in run.writes)
        needing: set[ast.AST] = {
            write.site.node for write in writes if write.reaches_caller and write.obstacle is None
        }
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
            callers = self._optional_callers(run, job, writes, bool(flags))
        if not job.level and (overridable := self._overridable(run, job)):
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
            | (self._rewritable(run, job) if self._replaced_layers(run, job) else set())
            | (job.sites or set() if is_unreached else set())
        )
        for root in callers.roots:
            caller = following.setdefault(root, _Job(set(), level=job.level + 1))
            caller.origins |= job.origins
            caller.focus |= job.focus | callers.focus
            caller.sites = (caller.sites or set()) | sites
            caller.needing |= needing
            caller.callees.append(run)

    def _overridable(self, run: Run, job: _Job) -> dict[ast.AST, set[str]]:
        """The sites that a subclass can make unsafe or faulty, each with the names that it would define."""
        unit = run.root.unit
        if not unit.classes or unit.function is None:
            return {}
        called = {getattr(node, "name", "") for node in run.called if node is not unit.function}
        names = (called - {"__init__"}) & {
            name
            for node in run.called
            if isinstance(node, Definition) and unit.module.unit_at(node.lineno).classes == unit.classes
            for name in unit.module.own_attributes(node)
        }
        names |= {name for name in unit.module.own_attributes(unit.function) if f"self.{name}(" in unit.text}
        stubs = {getattr(node, "name", "") for node in run.stubs}
        found: dict[ast.AST, set[str]] = {}
        for write in run.writes:
            is_from_a_stub = write.target.storage.origin is Origin.LOST and not write.intended
            wanted = names if write.is_rewritable else stubs if is_from_a_stub else set()
            wanted = wanted or names & {write.target.storage.project_method}
            if wanted and write.level and self._is_studied(job, write.site.module, write.site.node):
                found[write.site.node] = wanted
        return found

    def _optional_callers(self, run: Run, job: _Job, writes: list[Write], has_flags: bool) -> Callers:
        """Callers that may show a fault or a hazard, and without which the stated assumptions apply."""
        found, index, unit, exposure = Callers(), self._near_callers, run.root.unit, run.exposure
        if job.level >= limits.OPTIONAL_CALLER_LEVELS or exposure is None:
            return found
        if exposure.returns_watched or any(map(_takes_dtype_from_caller, writes)):
            found |= index.of_function(run.root, False)
        elif any(write.reaches_caller for write in writes):
            # These are asked only for a fault, and a dataset has no gradient to show one.
            found |= index.of_function(run.root, False).within(
                lambda each: not candidates.only_loads_data(each)
            )
        if any(write.depends_on_caller for write in writes):
            found |= index.of_function(run.root, True).within(_may_pass_an_identity)
        if any(map(_is_from_a_given_layer, writes)):
            found |= index.of_function(run.root, True).within(_builds_layers)
        if any(write.on_state for write in writes):
            found |= index.of_function(run.root, False).within(lambda each: each.classes == unit.classes)
        if exposure.watched_names and (has_flags or unit.function is None):
            found |= index.of_attributes(run.root, exposure.watched_names)
        if replaced := self._replaced_layers(run, job):
            found |= index.of_attributes(run.root, replaced)
        if exposure.names_in_result and has_flags:
            found |= index.of_result(unit, exposure.names_in_result)
        found = found.within(lambda each: not _hands_all_on(each))
        return found.nearest(limits.OPTIONAL_CALLERS)

    def _replaced_layers(self, run: Run, job: _Job) -> tuple[str, ...]:
        """Those of a method's layers that a user of the class may have made to return their input."""
        unit = run.root.unit
        if job.level or not unit.classes or unit.function is None or not self._rewritable(run, job):
            return ()
        used = unit.module.own_attributes(unit.function)
        return tuple(sorted(used & self._program.replaced_by_identity()))

    def _rewritable(self, run: Run, job: _Job) -> set[ast.AST]:
        sites = (write.site for write in run.writes if write.level and write.is_rewritable)
        return {site.node for site in sites if self._is_studied(job, site.module, site.node)}

    def _is_open(self, write: Write, job: _Job, unit: Unit) -> bool:
        """Whether a caller could change the verdict on it, or show it to be a fault."""
        if (
            write.deliberate
            or write.site.how is How.STEP
            or not self._is_studied(job, write.site.module, write.site.node)
        ):
            return False
        if write.kind not in (Kind.TENSOR, Kind.UNKNOWN):
            return False
        if write.on_state:
            return bool(unit.classes) and not job.level and write.kind is Kind.TENSOR
        if write.reaches_caller:
            is_near = job.level < (limits.OPTIONAL_CALLER_LEVELS if outcome.may_be_tensor(write) else 1)
            return write.recording and (write.obstacle is None or (is_near and write.obstacle != PROMISED))
        if _is_from_a_given_layer(write) and not job.level:
            return True
        return (write.depends_on_caller or _takes_dtype_from_caller(write)) and not (
            write.intended or write.obstacle or write.observer
        )

    def _add_entries(self, has_writes: bool) -> None:
        found = TrainingSurvey(self._program, self._entries, self._near_callers, self.module)
        found.add_own(has_writes)
        found.add_others(self.runs)
        self.with_unseen_callers |= found.with_unseen_callers
        self.runs = list(dict.fromkeys([*self.runs, *found.runs]))


def _may_pass_an_identity(unit: Unit) -> bool:
    """A model that builds its parts hands on what it was given, unless it spells one out."""
    return not unit.classes or _IDENTITY.search(unit.text) is not None


def _is_from_a_given_layer(write: Write) -> bool:
    """Whether it writes the result of a layer that its object's constructor was handed."""
    layer = write.target.node.model if write.target.node else None
    is_given = isinstance(layer, Data) and layer.storage.origin is Origin.STATE and bool(layer.storage.name)
    return is_given and write.recording and not write.intended


def _builds_layers(unit: Unit) -> bool:
    return unit.function is None or unit.module.effects(unit.function).mentions_a_model


def _hands_all_on(unit: Unit) -> bool:
    """A factory, which passes its arguments to a constructor and returns the object unused."""
    return not unit.classes and unit.function is not None and unit.function.args.kwarg is not None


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


def _takes_dtype_from_caller(write: Write) -> bool:
    """Whether its operand is an argument that the target was not computed from, such as a mask."""
    if (
        write.site.how not in (How.AUGMENTED, How.METHOD)
        or write.partial
        or write.kind is not Kind.TENSOR
        or write.changes_dtype
        or not write.level
    ):
        return False
    function = write.spot.frame.function
    first = [each.arg for each in function.node.args.args if each.arg != "self"][:1] if function else []
    given = (data.storage for _, data in write.operands if data.dtype is None)
    return any(each.origin is Origin.ARGUMENT and each.name not in first for each in given)
