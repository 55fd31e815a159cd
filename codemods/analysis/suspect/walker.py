"""Runs statements in order: assignments, branches and loops."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar

from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.program import Program
from autograd_fix.analysis.index.source_files import Module
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.suspect.evaluator import Evaluator
from autograd_fix.analysis.suspect.scopes import Function
from autograd_fix.analysis.suspect.values import (
    ANY_ITEM,
    NOTHING,
    Changes,
    Key,
    Role,
    Thing,
    Value,
    either,
    one,
    union,
)


@dataclass
class _Exits:
    """Where `return`, `break` or `continue` lead: what had changed by each, since `mark`."""

    mark: int
    arms: list[Changes] = field(default_factory=list)


class Walker(Evaluator):
    REPETITIONS: ClassVar[tuple[int, ...]]
    """How often a loop runs that has no loop in it, one that has one level of loops, and so on."""

    def __init__(self, program: Program, module: Module) -> None:
        super().__init__(program, module)
        self._iterations = self._nesting = 0
        self._returns: _Exits | None = None
        self._leaving: _Exits | None = None
        self._assigned_by: dict[Key, list[ast.stmt]] = {}
        """The last two statements that assigned each key."""
        self._branches: set[object] = set()

    def assign(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Name):
            is_outer = self.frame.function is None or target.id in self.frame.outer_names
            self.bind(self._key(target.id) if is_outer else (self.frame, target.id), value)
        elif isinstance(target, (ast.Tuple, ast.List)):
            is_exact = not any(isinstance(each, ast.Starred) for each in target.elts)
            for index, part in enumerate(target.elts):
                item = self.item(value, index if is_exact else ANY_ITEM)
                if value.is_shown and not value.each(Role.CONTAINER) and index:
                    item = item._replace(
                        things=self.unknown().things
                    )  # a model's outputs are different tensors
                self.assign(getattr(part, "value", part) if isinstance(part, ast.Starred) else part, item)
        elif isinstance(target, ast.Attribute):
            self.set_attribute(self.evaluate(target.value), target.attr, value)
        elif isinstance(target, ast.Subscript):
            self._set_item(target, value)

    def bind(self, key: Key, value: Value) -> None:
        self.store.put(key, value)
        if self.statement is not None:
            self._assigned_by[key] = [*self._assigned_by.get(key, ())[-1:], self.statement]

    def set_attribute(self, owner: Value, name: str, value: Value) -> None:
        owners = owner.each(Role.UNKNOWN, Role.INSTANCE, Role.LAYER)
        for thing in owners if name not in ("data", "grad") else ():
            if thing.role is Role.INSTANCE:
                for part in self.store.inside(value).each(
                    Role.UNKNOWN, Role.INSTANCE, Role.LAYER, Role.PARAMETERS
                ):
                    if part.parent is None and not value.saves and part not in thing.lineage():
                        part.parent = thing
            old = self.store.values.get((thing, name), NOTHING) if len(owners) > 1 else NOTHING
            self.bind((thing, name), union([old, value]))

    def _set_item(self, target: ast.Subscript, value: Value) -> None:
        owner, key = self.evaluate(target.value), self._index(target.slice)
        for thing in owner.each(Role.CONTAINER, Role.LAYER, Role.UNKNOWN):
            if thing.role is not Role.UNKNOWN or (isinstance(key, str) and key != ANY_ITEM):
                # Under a computed key a loop usually replaces each entry in turn.
                self.store.put((thing, key), value)
        if owner.each(Role.UNKNOWN) and not (isinstance(key, str) and key != ANY_ITEM):
            assert self.statement is not None
            self.rebind(target.value, self.write(owner, value, self.statement, target.value))

    def rebind(self, written: ast.expr, after: Value) -> None:
        """The variable or attribute that holds a written tensor gets the graph of what was written."""
        while isinstance(written, ast.Subscript):
            written = written.value
        if isinstance(written, ast.Name):
            self.store.put(self._key(written.id), union([self.load(written.id), after.graph()]))
        elif isinstance(written, ast.Attribute) and syntax.dotted(written):
            self.assign(written, union([self.evaluate(written), after.graph()]))

    def run(self, block: list[ast.stmt]) -> bool:
        """Whether its end is reached."""
        for statement in block:
            self.statement = statement
            if not self._run(statement):
                return False
        return True

    def _run(self, statement: ast.stmt) -> bool:
        if isinstance(statement, (ast.Assign, ast.AnnAssign)) and statement.value is not None:
            value = self.evaluate(statement.value)
            for target in statement.targets if isinstance(statement, ast.Assign) else [statement.target]:
                self.assign(target, value)
        elif isinstance(statement, ast.Expr):
            self.evaluate(statement.value)
        elif isinstance(statement, ast.AugAssign):
            self._augment(statement)
        elif isinstance(statement, ast.If):
            return self._branch(statement)
        elif isinstance(statement, syntax.LOOPS):
            self._loop(statement)
        elif isinstance(statement, (ast.With, ast.AsyncWith)):
            was_recording, was_copying = self.is_recording, self.copies_saves
            self.copies_saves |= any(syntax.mentions(each, "saved_tensors_hooks") for each in statement.items)
            self.is_recording = syntax.sets_grad(statement, was_recording)
            reaches_end = self.run(statement.body)
            self.is_recording, self.copies_saves = was_recording, was_copying
            return reaches_end
        elif isinstance(statement, ast.Try):
            return self.run([*statement.body, *statement.orelse, *statement.finalbody])
        elif isinstance(statement, (ast.Return, ast.Break, ast.Continue, ast.Raise)):
            self._leave(statement)
            return False
        else:
            self._declare(statement)
        return True

    def _declare(self, statement: ast.stmt) -> None:
        frame, module = self.frame, self.frame.module
        if isinstance(statement, (ast.Global, ast.Nonlocal)):
            frame.outer_names.update(statement.names)
        elif isinstance(statement, ast.Delete):
            for target in statement.targets:
                for thing in (
                    self.evaluate(target.value).each(Role.CONTAINER)
                    if isinstance(target, ast.Subscript)
                    else ()
                ):
                    self.clear(thing)
        elif isinstance(statement, ast.FunctionDef) and frame.function is not None:
            self.store.put(
                (frame, statement.name), one(Thing(Role.FUNCTION, Function(module, statement, closure=frame)))
            )
        elif isinstance(statement, (ast.Import, ast.ImportFrom)) and frame.function is not None:
            for name in (alias.asname or alias.name.partition(".")[0] for alias in statement.names):
                if name != "*" and (bound := self.scopes.bound_by(module, statement, name)):
                    self.store.put((frame, name), one(bound))
        elif isinstance(statement, ast.Match):
            self._merge([self._arm(case.body) for case in statement.cases])

    def clear(self, container: Thing) -> None:
        for key in list(container.keys):
            self.store.put((container, key), NOTHING)

    def _augment(self, statement: ast.AugAssign) -> None:
        target, value = self.evaluate(statement.target), self.evaluate(statement.value)
        if containers := target.each(Role.CONTAINER):
            for thing in containers:
                self.add(thing, self.item(value))
            return
        name = f"__i{syntax.OPERATORS[type(statement.op)]}__"
        result = self.operate(name, [(target, statement.target), (value, statement.value)], statement)
        if isinstance(statement.target, ast.Subscript) and not self.evaluate(statement.target.value).each(
            Role.CONTAINER
        ):
            self.rebind(statement.target, result)
        else:
            self.assign(
                statement.target, result if result.each(Role.UNKNOWN) else union([result, self.unknown()])
            )

    def _leave(self, statement: ast.stmt) -> None:
        if isinstance(statement, ast.Return):
            self.frame.results.append(self.evaluate(statement.value or ast.Constant(None)))
        exits = self._returns if isinstance(statement, ast.Return) else self._leaving
        if exits is not None and not isinstance(statement, ast.Raise):
            exits.arms.append(self.store.changes(exits.mark))

    def _arm(self, block: list[ast.stmt], test: tuple[str, bool] | None = None) -> Changes | None:
        mark, tests = self.store.mark(), self.tests
        self.tests = tests | {test} if test else tests
        changes = self.store.changes(mark) if self.run(block) else None
        self.store.undo(mark)
        self.tests = tests
        return changes

    def _merge(self, arms: list[Changes | None]) -> bool:
        alive = [arm for arm in arms if arm is not None]
        self.store.merge(alive)
        return bool(alive)

    def _branch(self, statement: ast.If) -> bool:
        if (holds := self.decide(statement.test)) is not None:
            return self.run(statement.body if holds else statement.orelse)
        test, is_plain = statement.test, True
        if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            test, is_plain = test.operand, False
        text = ast.unparse(test)
        if (text, True) in self.tests or (text, False) in self.tests:
            return self.run(statement.body if (text, is_plain) in self.tests else statement.orelse)
        has_run = bool(self.loops) and (statement, self.frame.caller) in self._branches
        self._branches.add((statement, self.frame.caller))
        tests = [(text, is_plain), (text, not is_plain)]
        arms = [
            self._arm(block, each)
            for block, each in zip((statement.body, statement.orelse), tests, strict=True)
        ]
        if has_run and arms[0] is not None and arms[1] is not None and self._is_invariant(test):
            # Under a setting, a statement that ran in the last iteration runs in this one too.
            for taken, other in (arms, arms[::-1]):
                assert taken is not None and other is not None
                other.update(
                    {key: taken[key] for key in taken if key not in other and self._is_set_by(key, statement)}
                )
        reaches_end = self._merge(arms)
        for arm, each in zip(arms, tests, strict=True):
            for key, value in (arm or {}).items():
                self._in_arm[key, each] = value, self.store.values[key]
        return reaches_end

    def _is_set_by(self, key: Key, branch: ast.If) -> bool:
        """Whether nothing outside the branch has assigned it since the last time."""
        return key in self._assigned_by and all(
            syntax.contains(branch, each) for each in self._assigned_by[key]
        )

    def _is_invariant(self, test: ast.expr) -> bool:
        """Whether it reads nothing that the loops around it assign, such as a counter or a cache."""
        read = {syntax.dotted(each) for each in syntax.walk(test) if isinstance(each, ast.expr)}
        scopes = [loop.node for loop in self.loops if loop.module is self.frame.module]
        scopes += [self.frame.function.node] if self.frame.function and self.frame.function.owner else []
        return all(read.isdisjoint(self.frame.module.assigned_in(each)) for each in scopes)

    def _loop(self, loop: ast.For | ast.AsyncFor | ast.While) -> None:
        items = NOTHING if isinstance(loop, ast.While) else self.evaluate(loop.iter)
        self.repeat(loop, self.REPETITIONS, partial(self._iterate, loop, items))
        self.run(loop.orelse)

    def _iterate(self, loop: ast.For | ast.AsyncFor | ast.While, items: Value, number: int) -> bool:
        if not isinstance(loop, ast.While):
            self.statement = loop
            self.assign(loop.target, self.element(items, loop.iter, number))
        return self.run(loop.body)

    def element(self, items: Value, expression: ast.expr, number: int) -> Value:
        """What a loop gets in one iteration. The items of something unknown are different objects."""
        if any(each.role is not Role.UNKNOWN or ANY_ITEM in each.keys for each in items.things):
            return self.item(items)
        return union([items.graph(), *(self.child(thing, (ANY_ITEM, number)) for thing in items.each())])

    def repeat(self, loop: Located, repetitions: tuple[int, ...], body: Callable[[int], bool]) -> None:
        """A body with no write or backward runs once."""
        around, events, nesting = (self.iteration, self.loops, self._leaving), self.events, self._nesting
        self.loops += (self.place(loop),)
        self._nesting, number, times = 0, 0, 1
        while number < times:
            self._iterations += 1
            self.iteration, self._leaving = (*around[0], self._iterations), _Exits(self.store.mark())
            self._finish(self._leaving, body(number))
            if not number and self.events > events and self._nesting < len(repetitions):
                times = repetitions[self._nesting]
            number += 1
        self.iteration, self.loops, self._leaving = around
        self._nesting = max(nesting, self._nesting + (self.events > events))

    def _finish(self, exits: _Exits, reaches_end: bool) -> None:
        if exits.arms:
            arms = [*exits.arms, *([self.store.changes(exits.mark)] if reaches_end else [])]
            self.store.undo(exits.mark)
            self.store.merge(arms)

    def run_body(self, body: list[ast.stmt] | ast.expr) -> Value:
        """Run the frame's function, and return what it may return."""
        if isinstance(body, ast.expr):
            return self.evaluate(body)
        around, self._returns, self._leaving = (self._returns, self._leaving), _Exits(self.store.mark()), None
        self._finish(self._returns, self.run(body))
        self._returns, self._leaving = around
        return either(self.frame.results)
