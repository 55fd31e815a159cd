"""Evaluates expressions, and keeps what each variable may hold."""

from __future__ import annotations

import ast
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.program import Program
from autograd_fix.analysis.index.source_files import Module
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.suspect.scopes import Function, Scopes
from autograd_fix.analysis.suspect.values import (
    ANY_ITEM,
    NOTHING,
    Call,
    Event,
    Key,
    Role,
    Store,
    Tests,
    Thing,
    Value,
    either,
    one,
    union,
)

_UNKNOWN = object()


@dataclass(eq=False)
class Frame:
    module: Module
    function: Function | None = None
    caller: Call | None = None
    depth: int = 0
    outer_names: set[str] = field(default_factory=set)
    results: list[Value] = field(default_factory=list)


class Evaluator(ABC):
    def __init__(self, program: Program, module: Module) -> None:
        self.program, self.scopes, self.store = program, Scopes(program), Store()
        self.frame = Frame(module)
        self.is_recording, self.copies_saves = True, False
        self.tests: Tests = frozenset()
        self.iteration: tuple[int, ...] = ()
        self.loops: tuple[Call, ...] = ()
        self.statement: ast.stmt | None = None
        self.events = 0
        self._in_arm: dict[tuple[Key, tuple[str, bool]], tuple[Value, Value]] = {}
        """What a key held at the end of an arm, and after the merge. The same test restores the first."""

    # What the passes define

    @abstractmethod
    def call(self, node: ast.Call) -> Value: ...

    @abstractmethod
    def attribute(self, owner: Value, name: str, node: Located) -> Value: ...

    @abstractmethod
    def operate(self, name: str, operands: list[tuple[Value, ast.expr | None]], node: Located) -> Value:
        """Apply the tensor's method of that name."""

    @abstractmethod
    def assign(self, target: ast.expr, value: Value) -> None: ...

    def write(self, target: Value, written: Value, node: Located, expression: ast.expr) -> Value:
        """Returns what the target holds afterwards."""
        return union([target, written.graph()])

    def is_view(self, index: ast.expr) -> bool:
        """Whether indexing with it may give a view."""
        return True

    # Variables

    @property
    def loop(self) -> Located | None:
        return next((each.node for each in self.loops[::-1] if isinstance(each.node, syntax.LOOPS)), None)

    def place(self, node: Located) -> Call:
        return Call(self.frame.module, node, self.frame.caller)

    def event(self, node: Located) -> Event:
        return Event(self.place(node), self.tests, self.iteration, self.loops)

    def unknown(self, parent: Thing | None = None) -> Value:
        thing = Thing()
        thing.parent, thing.is_given = parent, parent is not None and parent.is_given
        return one(thing)

    def get(self, key: Key) -> Value | None:
        value = self.store.values.get(key)
        for test in self.tests if value is not None else ():
            in_arm, merged = self._in_arm.get((key, test), (None, None))
            if merged is value:
                return in_arm
        return value

    def _key(self, name: str) -> Key:
        frame: object = self.frame
        while isinstance(frame, Frame) and frame.function is not None:
            if (frame, name) in self.store.values:
                return frame, name
            frame = frame.function.closure
        return self.frame.module, name

    def load(self, name: str) -> Value:
        key, module = self._key(name), self.frame.module
        if (value := self.get(key)) is not None:
            return value
        if (defined := self.scopes.definition(module, name)) is not None:
            return one(defined)
        # No branch may undo this: it is what the global holds from the start.
        value = self.store.values[key] = self.unknown()
        first = next(iter(module.bindings.get(name, ())), None)
        if isinstance(first, ast.Assign) and isinstance(first.targets[0], ast.Name):
            is_fixed = len(module.bindings[name]) == 1 and name not in module.rebound_globals
            found = self.in_frame(
                Frame(module, depth=self.frame.depth + 1), partial(self.evaluate, first.value)
            )
            value = self.store.values[key] = found if is_fixed else union([value, found])
        return value

    def in_frame(self, frame: Frame, work: Callable[[], Value]) -> Value:
        before, self.frame = (self.frame, self.is_recording, self.statement), frame
        result = work()
        self.frame, self.is_recording, self.statement = before
        return result

    def child(self, owner: Thing, name: object) -> Value:
        """An attribute or an item. One that nothing has set is the same unknown thing each time."""
        if (value := self.get((owner, name))) is None:
            value = self.store.values[owner, name] = self.unknown(owner)._replace(has_gradient=owner.is_given)
        return value

    def container(self, items: dict[object, Value]) -> Value:
        thing = Thing(Role.CONTAINER)
        for key, item in items.items():
            thing.keys[key], self.store.values[thing, key] = None, item
        return one(thing)

    def add(self, container: Thing, value: Value, key: object = ANY_ITEM) -> None:
        old = self.store.values.get((container, key), NOTHING) if key == ANY_ITEM else NOTHING
        self.store.put((container, key), union([old, value]))

    def item(self, owner: Value, key: object = ANY_ITEM) -> Value:
        """Of a tensor it is a view, and of a model's outputs one of them."""
        found = [owner.graph()]
        for thing in owner.each():
            if thing.role is Role.CONTAINER or (thing.role is Role.LAYER and thing.keys):
                keys = [key, ANY_ITEM] if key in thing.keys and key != ANY_ITEM else list(thing.keys)
                found += filter(None, (self.get((thing, each)) for each in keys))
            elif (thing.role is Role.UNKNOWN and (isinstance(key, str) and key != ANY_ITEM)) or (
                thing.role is Role.UNKNOWN and not (owner.saves or owner.is_shown) and isinstance(key, int)
            ):
                found.append(self.child(thing, key))
            elif thing.role is not Role.CONSTANT:
                found += [one(thing), *filter(None, [self.get((thing, ANY_ITEM))])]
        return union(found)

    def constant(self, value: Value) -> object:
        things = list(value.things)
        return things[0].meaning if len(things) == 1 and things[0].role is Role.CONSTANT else _UNKNOWN

    def _index(self, node: ast.expr) -> object:
        key = self.constant(self.evaluate(node))
        return key if isinstance(key, (str, int)) else ANY_ITEM

    # Expressions

    def evaluate(self, node: ast.expr) -> Value:
        if isinstance(node, ast.Name):
            return self.load(node.id)
        if isinstance(node, ast.Call):
            return self.call(node)
        if isinstance(node, ast.Constant):
            return one(Thing(Role.CONSTANT, node.value))
        if isinstance(node, ast.Attribute):
            return self.attribute(self.evaluate(node.value), node.attr, node)
        if isinstance(node, ast.Subscript):
            found = self.item(self.evaluate(node.value), self._index(node.slice))
            return found if self.is_view(node.slice) else found._replace(things=self.unknown().things)
        if isinstance(node, ast.BinOp):
            operands = [(self.evaluate(each), each) for each in (node.left, node.right)]
            if any(value.each(Role.CONTAINER) for value, _ in operands):
                return self.container({ANY_ITEM: union(self.item(value) for value, _ in operands)})
            return self.operate(f"__{syntax.OPERATORS[type(node.op)]}__", [*operands], node)
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, (ast.USub, ast.UAdd)):
            return self.operate("neg", [(self.evaluate(node.operand), node.operand)], node)
        if isinstance(node, (ast.Tuple, ast.List, ast.Set)):
            items = list(map(self.evaluate, node.elts))
            is_exact = not any(isinstance(each, ast.Starred) for each in node.elts)
            return self.container(dict(enumerate(items)) if is_exact else {ANY_ITEM: union(items)})
        return self._evaluate_other(node)

    def _evaluate_other(self, node: ast.expr) -> Value:
        if isinstance(node, ast.Dict):
            result = self.container({})
            for key, value in zip(node.keys, map(self.evaluate, node.values), strict=True):
                self.add(
                    result.each()[0],
                    value if key else self.item(value),
                    self._index(key) if key else ANY_ITEM,
                )
            return result
        if isinstance(node, (ast.ListComp, ast.SetComp, ast.GeneratorExp, ast.DictComp)):
            for clause in node.generators:
                self.assign(clause.target, self.item(self.evaluate(clause.iter)))
            return self.container(
                {ANY_ITEM: self.evaluate(node.value if isinstance(node, ast.DictComp) else node.elt)}
            )
        if isinstance(node, ast.IfExp):
            holds = self.decide(node.test)
            arms = [arm for arm, when in ((node.body, True), (node.orelse, False)) if holds in (None, when)]
            # Which items of a list are detached depends on a counter, and presumably fits the backward.
            detached = [
                arm
                for arm in arms
                if syntax.last_name(arm) == "detach" and isinstance(node.test, ast.Compare)
            ]
            return either(list(map(self.evaluate, detached or arms)))
        if isinstance(node, ast.BoolOp):
            return union(map(self.evaluate, node.values))
        if isinstance(node, ast.Starred):
            return self.item(self.evaluate(node.value))
        if isinstance(node, ast.NamedExpr):
            self.assign(node.target, value := self.evaluate(node.value))
            return value
        if isinstance(node, ast.Lambda):
            return one(Thing(Role.FUNCTION, Function(self.frame.module, node, closure=self.frame)))
        if isinstance(node, ast.Yield) and node.value is not None:
            self.frame.results.append(self.container({ANY_ITEM: self.evaluate(node.value)}))
        return self.unknown()

    def decide(self, test: ast.expr) -> bool | None:
        """Whether it holds, where a constant shows that."""
        if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            holds = self.decide(test.operand)
            return None if holds is None else not holds
        if isinstance(test, ast.Compare) and isinstance(test.ops[0], (ast.Is, ast.IsNot)):
            value = self.evaluate(test.left)
            if syntax.spelling(test.comparators[0]) is not None or not value.things:
                return None
            are_none = {each.role is Role.CONSTANT and each.meaning is None for each in value.things}
            is_known = are_none == {True} or (are_none == {False} and value.is_shown)
            return (True in are_none) == isinstance(test.ops[0], ast.Is) if is_known else None
        if isinstance(test, ast.Compare) and isinstance(test.ops[0], (ast.Eq, ast.NotEq)):
            left, right = (self.constant(self.evaluate(each)) for each in (test.left, test.comparators[0]))
            is_known = isinstance(left, str) and isinstance(right, str)
            return (left == right) == isinstance(test.ops[0], ast.Eq) if is_known else None
        if isinstance(test, ast.BoolOp):
            parts, decisive = set(map(self.decide, test.values)), isinstance(test.op, ast.Or)
            return decisive if decisive in parts else None if None in parts else not decisive
        constant = self.constant(self.evaluate(test))
        return bool(constant) if isinstance(constant, (bool, type(None))) else None
