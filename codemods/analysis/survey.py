"""Decides what to run for one file: its own units, then their callers, then the scripts that train it."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from autograd_fix.analysis import candidates, roots, syntax
from autograd_fix.analysis.callers import MAX_CALLERS, CallerIndex, Callers
from autograd_fix.analysis.frames import Located
from autograd_fix.analysis.machine import Context, Plan
from autograd_fix.analysis.modules import Module, Unit
from autograd_fix.analysis.outcome import PROMISED
from autograd_fix.analysis.program import Program
from autograd_fix.analysis.roots import Root, Run
from autograd_fix.analysis.tape import How, Write
from autograd_fix.analysis.tensors import Kind

TOO_MANY_CALLERS = "the tensor is an argument, and not all callers could be followed"
_MAX_LEVELS = 6
_MAX_SOFT_LEVELS = 2
_MAX_SOFT_CALLERS = 6
_STEPS_FOR_CALLERS = 2000
_STEPS_FOR_CALLERS_PER_LINE = 2
_SMALL_FILE = 250
"""In lines. Its calls are all followed from the start, as that costs little."""
_EVERY_LEVEL = 30
_LEVELS_IN_SMALL_FILE = 3
_TRAINING_BUDGET = 4000
_HOOKING_BUDGET = 400
_HAS_FLAG = re.compile(r"inplace\w*\W{1,4}True|(?:LU6?|Hard\w+|Dropout\w*|Mish)\([^()]*True\)")


@dataclass
class _Job:
    focus: set[Unit] = field(default_factory=set)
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
        self.runs: list[Run] = []
        self.unfinished: dict[ast.AST, str] = {}
        self._steps_left = _STEPS_FOR_CALLERS + _STEPS_FOR_CALLERS_PER_LINE * (module.size if module else 0)
        self._index = CallerIndex(context.program)

    @property
    def searched_names(self) -> set[str]:
        return self._index.names

    def explore(self, units: Iterable[Unit]) -> list[Run]:
        jobs = {Root(unit): _Job({unit} if unit.function else set()) for unit in units}
        done: dict[tuple[Root, frozenset[Unit]], Run] = {}
        first = len(self.runs)
        for level in range(_MAX_LEVELS):
            following: dict[Root, _Job] = {}
            for root, job in jobs.items():
                key = (root, frozenset(job.focus))
                is_new = key not in done
                run = done[key] = self._run(root, job) if is_new else done[key]
                for callee in job.callees:
                    callee.callers.append(run)
                if is_new:
                    self.runs.append(run)
                    self._schedule(run, job, following, is_last=level == _MAX_LEVELS - 1)
            jobs = following
        return self.runs[first:]

    def _run(self, root: Root, job: _Job) -> Run:
        unit = root.unit
        if not job.trains and (found := {match[0] for match in candidates.TRAINS.finditer(unit.text)}):
            job.trains = _HOOKING_BUDGET if all("hook" in each for each in found) else _TRAINING_BUDGET
        plan = Plan(partial(self._is_studied, unit, job), trains=bool(job.trains), assume_tensors=self.assume_tensors)
        if job.trains:
            plan.allowance, plan.budget = _EVERY_LEVEL, job.trains
        elif unit.module.size < _SMALL_FILE and unit.module is self.module:
            plan.allowance = _LEVELS_IN_SMALL_FILE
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

    def _is_studied(self, unit: Unit, job: _Job, module: Module, node: Located) -> bool:
        if module is not self.module:
            return False
        if job.trains:
            return True
        return module.unit_at(node.lineno) == unit if job.sites is None else node in job.sites

    def _schedule(self, run: Run, job: _Job, following: dict[Root, _Job], is_last: bool) -> None:
        if run.failed:
            self.unfinished.update(dict.fromkeys(job.needing, TOO_MANY_CALLERS))
            for callee in job.callees:
                callee.is_cut = True
            return
        writes = [write for write in run.writes if self._is_open(write, run, job)]
        needing = {write.site.node for write in writes if write.reaches_caller}
        faults = {
            f.spot.node
            for f in run.faults
            if f.provisional and (job.sites is None or f.spot.node in job.sites)
        }
        is_unreached = job.sites is not None and not any(write.site.node in job.sites for write in run.writes)
        is_about_object = (
            any(w.depends_on_caller for w in writes) or (is_unreached and bool(run.hot_names))
        )
        if job.trains:
            is_about_object = run.ran_backward if job.trains == _TRAINING_BUDGET else not job.callees
        needing |= job.needing if is_unreached else set()
        callers = Callers()
        if writes or faults or is_about_object or (run.returns_hot and not job.trains):
            callers = self._index.of_function(run.root, is_about_object)
        flags = {flag.node for flag in run.flags_built} | {
            w.site.node for w in run.writes if w.flag and w.flag.hot
        }
        if run.hot_names and (flags or run.root.unit.function is None):
            more = self._index.of_attributes(run.root, run.hot_names)
            callers.roots |= more.roots
            callers.focus |= more.focus
        if not (needing or faults or job.trains) and (job.level >= _MAX_SOFT_LEVELS or len(callers.roots) > _MAX_SOFT_CALLERS):
            return  # the second assumption covers what these callers could show
        is_cut = callers.too_many or len(callers.roots) > MAX_CALLERS
        if is_cut or (is_last and callers.roots):
            run.is_cut = True
            self.unfinished.update(dict.fromkeys(needing, TOO_MANY_CALLERS))
            return
        sites = {
            *(write.site.node for write in writes),
            *faults,
            *flags,
            *(job.sites or () if is_unreached else ()),
        }
        for root in callers.roots:
            caller = following.setdefault(root, _Job(sites=set()))
            caller.focus |= job.focus | callers.focus
            caller.sites = (caller.sites or set()) | sites
            caller.trains = max(caller.trains, job.trains)
            caller.needing |= needing
            caller.level = job.level + 1
            caller.callees.append(run)

    def _is_open(self, write: Write, run: Run, job: _Job) -> bool:
        """Whether a caller could change the verdict on it, or show it to be a fault."""
        if write.site.module is not self.module or write.excused or write.site.how is How.STEP:
            return False
        if job.sites is not None and write.site.node not in job.sites:
            return False
        if write.kind is not Kind.TENSOR and (
            write.kind is not Kind.UNKNOWN or not self._is_plausible(write)
        ):
            return False
        if write.reaches_caller:
            return write.recording and (write.obstacle is None or (job.sites is None and write.obstacle != PROMISED))
        return write.depends_on_caller and not (
            write.intended or write.obstacle or write.observer or write.on_state
        )

    def _is_plausible(self, write: Write) -> bool:
        is_small = write.site.module.size < _SMALL_FILE
        return (
            write.looks_like_tensor or is_small or (write.site.how is not How.ITEM and write.obstacle is None)
        )


def _order(unit: Unit) -> tuple[Path, int]:
    return unit.module.path, unit.function.lineno if unit.function else 0


def users_of_flag_factories(program: Program, module: Module) -> Iterator[Unit]:
    """Methods that may call an in-place layer that a function of another file built."""
    for path in sorted(program.imported(module.path)):
        other = program.context(path) if _HAS_FLAG.search(program.text(path)) else None
        for name, statements in other.bindings.items() if other is not None else ():
            last = statements[-1]
            if (
                name in module.bindings
                and isinstance(last, ast.FunctionDef)
                and other
                and _HAS_FLAG.search(other.text_of(last))
            ):
                for _, around in module.matches(re.compile(rf"\b{name}\(")):
                    unit = module.unit_at(around[-1].statement.lineno)
                    forward = (
                        module.members(unit.classes[-1]).definitions.get("forward") if unit.classes else None
                    )
                    yield module.unit_at(forward.lineno) if isinstance(forward, syntax.DEFINITIONS) else unit
