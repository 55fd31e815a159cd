"""The project's training entries. Each is run once, whichever files it bears on."""

from __future__ import annotations

import ast
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from autograd_fix.analysis import limits
from autograd_fix.analysis.driver import runs
from autograd_fix.analysis.driver.roots import Root
from autograd_fix.analysis.driver.runs import Run
from autograd_fix.analysis.index.program import Program
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.state.events import Listener
from autograd_fix.analysis.state.machine import Context, Plan, Scope

_Key = tuple[Path, int, Path | None, int, bool]


class Entry(NamedTuple):
    root: Root
    follows_hooks: bool = False
    """Whether it is run for what its hooks see, which takes following every model."""


@dataclass(frozen=True)
class _Record:
    """What is remembered of an entry's run after the run itself has been let go. It holds no tree."""

    work: int
    used: frozenset[Path]
    touched: frozenset[Path]
    """The files with a write or a fault that it ran into."""


class Entries:
    def __init__(self, program: Program, listeners: Sequence[type[Listener]], assume_tensors: bool) -> None:
        self._program, self._listeners, self._assume_tensors = program, listeners, assume_tensors
        self._records: dict[_Key, _Record] = {}
        self._runs: OrderedDict[_Key, Run] = OrderedDict()
        self._kept_work = 0

    def run(self, entry: Entry) -> Run:
        key = _key(entry)
        if key not in self._runs:
            self._runs[key] = run = self._run(entry)
            places = (place for write in run.writes for place in (write.site, write.spot))
            touched = {each.module.path for each in (*places, *(fault.spot for fault in run.faults))}
            self._records[key] = _Record(run.work, frozenset(self._program.used), frozenset(touched))
            self._kept_work += run.work
        self._runs.move_to_end(key)
        return self._runs[key]

    def bearing_on(self, entry: Entry, path: Path) -> tuple[Run | None, int]:
        """Its run if that reaches a write in this file, and in any case what it costs."""
        record = self._record(entry)
        return self.run(entry) if path in record.touched else None, record.work

    def work_of(self, entry: Entry) -> int:
        return self._record(entry).work

    def _record(self, entry: Entry) -> _Record:
        if _key(entry) not in self._records:
            self.run(entry)
        return self._records[_key(entry)]

    def release(self, dropped: set[Path]) -> None:
        """Let go of the runs that refer to these files' trees, and of the oldest. Never during a check."""
        for key in list(self._runs) if dropped or self._kept_work > limits.CACHED_WORK else ():
            if self._kept_work > limits.CACHED_WORK or not dropped.isdisjoint(self._records[key].used):
                work = self._runs.pop(key).work
                self._kept_work -= work

    def forget(self, path: Path) -> None:
        self.release({path})
        self._records = {key: each for key, each in self._records.items() if path not in each.used}

    def _run(self, entry: Entry) -> Run:
        root, unit, program = entry.root, entry.root.unit, self._program

        def is_own(node: ast.AST) -> bool:
            return isinstance(node, Located) and unit.module.unit_at(node.lineno) == unit

        program.used = {each.module.path for each in (unit, root.subclass) if each}
        scope = Scope.MODELS if entry.follows_hooks else Scope.TRAINING
        plan = Plan(
            lambda module, node: True,
            scope,
            is_entry=True,
            assume_tensors=self._assume_tensors,
            follows_hooks=entry.follows_hooks,
        )
        run = runs.run(Context(program, self._listeners), root, plan)
        own = {write.site.node for write in run.writes if write.site.module is unit.module}
        run.answer_only_for(lambda node: node in own and is_own(node))
        return run


def _key(entry: Entry) -> _Key:
    unit, subclass = entry.root.unit, entry.root.subclass
    line = unit.line if unit.function else 0
    if subclass is None:
        return unit.module.path, line, None, 0, entry.follows_hooks
    return (unit.module.path, line, subclass.module.path, subclass.classes[-1].lineno, entry.follows_hooks)
