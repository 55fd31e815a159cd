"""Chooses the training entries that could change a verdict in one file."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator

from autograd_fix.analysis import limits
from autograd_fix.analysis.driver.callers import CallerIndex
from autograd_fix.analysis.driver.entries import Entries, Entry
from autograd_fix.analysis.driver.roots import Root
from autograd_fix.analysis.driver.runs import Run
from autograd_fix.analysis.index.leads import Leads
from autograd_fix.analysis.index.outline import Mark
from autograd_fix.analysis.index.program import Program
from autograd_fix.analysis.index.source_files import Definition, Module, Unit
from autograd_fix.analysis.python import registry
from autograd_fix.analysis.state.tape import Write
from autograd_fix.analysis.state.tensors import Kind


class TrainingSurvey:
    def __init__(self, program: Program, entries: Entries, callers: CallerIndex, module: Module) -> None:
        self._program, self._entries, self._callers, self._module = program, entries, callers, module
        self.runs: list[Run] = []
        self.with_unseen_callers: set[Run] = set()
        self._seen: set[Entry] = set()
        self._budget = limits.ENTRIES_BUDGET

    def add_own(self, has_writes: bool) -> None:
        """The file's own training, and then the callers that bring what it leaves open."""
        program, module = self._program, self._module
        units = module.outline.units(Mark.BACKWARD) if program.training.may_be_in(module.path) else []
        units += _trained_by_a_framework(module)
        own = [Entry(Root(unit)) for unit in (*units, *program.given_losses.importing_units(module))]
        own += [Entry(Root(unit), True) for unit in (module.outline.units(Mark.HOOK) if has_writes else ())]
        self._seen.update(own)
        alone = {entry: self._entries.run(entry) for entry in own}
        self.runs += alone.values()
        for entry, run in alone.items():
            if run.leaves_training_open:
                self._add_callers(entry, run)

    def add_others(self, alone: list[Run]) -> None:
        """The entries of other files that hook this file's layers, train its state, or hand it a flag."""
        self._budget = limits.OTHER_ENTRIES_BUDGET
        for entry in self._others(alone):
            if self._budget < 0:
                break
            bearing, work = self._entries.bearing_on(self._affordable(entry), self._module.path)
            self._budget -= work
            self.runs += [bearing] if bearing else []

    def _affordable(self, entry: Entry) -> Entry:
        """The entry, or the training function that it calls if that alone takes the whole budget."""
        unit = entry.root.unit
        for inner in unit.module.outline.units(Mark.BACKWARD) if not entry.follows_hooks else ():
            is_called = inner != unit and not inner.classes and inner.name in unit.vocabulary.called
            if is_called and self._entries.work_of(Entry(Root(inner))) > limits.OTHER_ENTRIES_BUDGET:
                return Entry(Root(inner))
        return entry

    def _others(self, alone: list[Run]) -> Iterator[Entry]:
        program, module = self._program, self._module
        hooked, trained, called = set(), set(), set()
        for run in alone:
            unit = run.root.unit
            if unit.module is not module or unit.function is None:
                continue
            writes = [write for write in run.writes if write.site.module is module and not write.deliberate]
            name = unit.name.partition(".")[0]
            if run.sites.flags_built or any(map(_may_be_seen_by_a_hook, writes)):
                hooked.add(name)
            if any(map(_changes_state, writes)):
                is_forward = unit.function.name in ("forward", "__call__")
                trained.add(name) if is_forward else called.add((name, unit.function.name))
        yield from (
            Entry(root, True)
            for root in entries_reaching(program, module, hooked, program.hooking)
            if not root.unit.classes or root.unit in root.unit.module.outline.units(Mark.HOOK)
        )
        roots = itertools.chain(
            entries_reaching(program, module, trained, program.training),
            *(_calling(program, module, name, function) for name, function in sorted(called)),
            _passing_flags(program, module),
        )
        seen: set[Root] = set()
        for root in roots:
            if root not in seen:
                seen.add(root)
                yield Entry(root)

    def _add_callers(self, callee: Entry, alone: Run) -> None:
        """Outermost first, as those bring the most. The ones that they run need no run of their own."""
        covered: set[ast.AST] = set()
        is_plain = not alone.faults and not any(backward.retains for backward in alone.tape.backwards)
        never_stepping: set[tuple[ast.ClassDef, ...]] = set()
        roots, callees = self._callers_by_level(callee, alone)
        for root in reversed(roots):
            if not root.subclass and (root.unit.function in covered or self._only_wraps(root, callees)):
                continue
            if root.unit.classes in never_stepping:
                continue
            if self._budget < alone.last_work:  # a caller costs at least as much
                self.with_unseen_callers.add(alone)
                return
            run = self._run_caller(Entry(root, callee.follows_hooks))
            if callee.root.unit.function in run.called and not run.is_stopped:
                covered |= run.called
                if (
                    is_plain
                    and not (run.faults or run.tape.steps)
                    and _is_in_a_class_without_a_step(root.unit)
                ):
                    never_stepping.add(root.unit.classes)  # as a class of tests of gradients
            if is_plain and covered and alone.tape.steps:
                return  # a whole step with nothing retained is tried on one program

    def _run_caller(self, entry: Entry) -> Run:
        run = self._entries.run(entry)
        if entry not in self._seen:
            self._seen.add(entry)
            self._budget -= run.work
            self.runs.append(run)
        return run

    def _callers_by_level(self, callee: Entry, alone: Run) -> tuple[list[Root], dict[Root, list[Root]]]:
        """The outermost and nearest come last. With them, the other callers that each one calls."""
        levels = [[callee.root]]
        callees: dict[Root, list[Root]] = {}
        for _ in range(limits.TRAINING_CALLER_LEVELS):
            new: dict[Root, list[Root]] = {}
            for root in levels[-1]:
                for caller in self._callers_of(root, callee, alone):
                    if not any(caller in level for level in levels):
                        new.setdefault(caller, []).append(root)
            levels.append(list(new)[: limits.OPTIONAL_CALLERS])
            callees |= new if len(levels) > 2 and not callee.follows_hooks else {}
        return [root for level in levels[1:] for root in reversed(level)], callees

    def _only_wraps(self, root: Root, callees: dict[Root, list[Root]]) -> bool:
        """A method adds nothing to those of its class that it calls, if these are whole in themselves."""
        if not root.unit.classes or root not in callees or Entry(root) in self._seen:
            return False
        return all(
            inner.unit.classes == root.unit.classes
            and (
                self._budget < 0
                or self._only_wraps(inner, callees)
                or not self._run_caller(Entry(inner)).takes_from_its_object
            )
            for inner in callees[root]
        )

    def _callers_of(self, root: Root, callee: Entry, alone: Run) -> Iterator[Root]:
        """Subclasses are tried only for a suspicion, since a base class may have dozens."""
        leads = self._program.hooking if callee.follows_hooks else self._program.training
        has_suspicion = any(fault.doubt for fault in alone.faults)
        for caller in self._callers.of_function(root, True).roots:
            if has_suspicion if caller.subclass else caller.unit in leads.units(caller.unit.module):
                yield caller


def _is_in_a_class_without_a_step(unit: Unit) -> bool:
    return bool(unit.classes) and not unit.module.outline.has(unit.classes[-1], Mark.STEP, Mark.UPDATE)


def _may_be_seen_by_a_hook(write: Write) -> bool:
    """A hook can keep what a layer is given or returns, and a rewrite would change what it holds."""
    if write.reaches_caller and write.flag:
        return True
    return write.is_rewritable and write.kind is Kind.TENSOR


def _changes_state(write: Write) -> bool:
    """Only a training run can show whether an earlier call has saved it."""
    return write.on_state and write.kind is Kind.TENSOR and not write.in_constructor


def _calling(program: Program, module: Module, imported: str, function: str) -> Iterator[Root]:
    """The entries that call the function by its name."""
    for path in filter(program.training.may_be_in, program.users(module.path, imported, imported)):
        if program.has_word(path, function) and (entry := program.context(path)):
            yield from (
                Root(unit) for unit in program.training.units(entry) if function in unit.vocabulary.called
            )


def entries_reaching(program: Program, module: Module, names: set[str], leads: Leads) -> Iterator[Root]:
    """The entries in other files that may use these top-level names, directly or not, nearest first."""
    for users in program.users_by_level(module.path, names) if names and leads.exist else ():
        for path in users:
            if leads.may_be_in(path) and (entry := program.context(path)):
                units = leads.units(entry)
                direct = [unit for unit in units if not unit.vocabulary.words.isdisjoint(users[path])]
                yield from map(Root, direct or units[::-1][: limits.OPTIONAL_CALLERS])


def _passing_flags(program: Program, module: Module) -> Iterator[Root]:
    """The entries that use this file and build an in-place layer, which its code may be the one to call."""
    users = program.imports.importers(module.path) if module.uses_torch else []
    for path in filter(program.training.may_be_in, users):
        factories = (
            name for source in program.imports.imported(path) for name in program.flag_factories(source)
        )
        entry = program.context(path)
        if entry and (entry.outline.lines(Mark.FLAG) or any(map(entry.calls, factories))):
            yield from map(Root, program.training.units(entry)[::-1][: limits.OPTIONAL_CALLERS])


def _trained_by_a_framework(module: Module) -> Iterator[Unit]:
    """Its loop is sound, so these have a fault only if their class keeps a graph from step to step."""
    for name in sorted(registry.TRAINING_METHODS):
        for unit in module.methods_named(name):
            methods = module.members(unit.classes[-1]).definitions.values() if unit.classes else ()
            effects = [module.effects(each) for each in methods if isinstance(each, Definition)]
            if any(each.builds_a_graph if each.is_constructor else each.keeps_a_graph for each in effects):
                yield unit
