"""Builds the project's own objects, and runs its own functions where they are called."""

from __future__ import annotations

import ast
from abc import abstractmethod
from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar

from autograd_fix.analysis.index import hints, syntax
from autograd_fix.analysis.index.program import Program
from autograd_fix.analysis.index.source_files import Module, Unit
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.suspect.evaluator import Frame
from autograd_fix.analysis.suspect.scopes import Class, Function
from autograd_fix.analysis.suspect.values import (
    ANY_ITEM,
    NOTHING,
    Role,
    Save,
    Thing,
    Value,
    one,
    union,
)
from autograd_fix.analysis.suspect.walker import Walker

Operand = tuple[Value, ast.expr | None]

_OF_ANY_OBJECT = ("step", "reset", "close", "sample", "encode", "decode", "save", "load", "state_dict")
"""Libraries have these too, so a class of the project that has one shows nothing."""
_NO_GRAPH = ("data", "grad", "requires_grad", *syntax.METADATA)


@dataclass
class Arguments:
    values: list[Operand] = field(default_factory=list)
    keywords: dict[str, Operand] = field(default_factory=dict)
    more: Value | None = None

    def everything(self) -> list[Operand]:
        return [*self.values, *self.keywords.values(), *([(self.more, None)] if self.more else [])]

    def get(self, position: int, name: str) -> Value | None:
        found = self.values[position] if position < len(self.values) else self.keywords.get(name)
        return None if found is None else found[0]


class Inliner(Walker):
    DEPTH: ClassVar[int]
    """How many calls deep it follows helpers that do not lead to what it looks for."""

    def __init__(self, program: Program, module: Module) -> None:
        super().__init__(program, module)
        self.saves: list[Save] = []
        self.followed: set[ast.AST] = set()
        self.is_constructing = False
        self._stand_ins: dict[tuple[Thing, Class], Thing] = {}

    @abstractmethod
    def run_model(self, model: Thing, arguments: Arguments, node: ast.Call, is_method: bool) -> Value:
        """Call what may be a model: a layer, a project's module, or something unknown."""

    @abstractmethod
    def leads_on(self, function: Function) -> bool:
        """Whether it leads to what the pass looks for."""

    def pass_over(self, function: Function, arguments: Arguments, node: Located) -> Value:
        may_cut = "detach" in function.module.vocabulary(function.node).words
        return self.unknown() if may_cut else union([self.unknown(), self.graph_of(arguments)])

    def save(self, things: frozenset[Thing], node: Located, upstream: int) -> Save:
        things = frozenset() if self.copies_saves else things
        save = Save(1 << len(self.saves), things, self.place(node), upstream, iteration=self.iteration)
        save.loop = self.loop
        self.saves.append(save)
        for thing in things:
            thing.saves |= save.bit
        return save

    def saves_in(self, bits: int) -> list[Save]:
        return [self.saves[index] for index, bit in enumerate(reversed(bin(bits))) if bit == "1"]

    def graph_of(self, arguments: Arguments) -> Value:
        given = union(self.store.inside(value) for value, _ in arguments.everything())
        return given.graph() if self.is_recording else NOTHING

    # Roots

    def root(self, unit: Unit, subclass: Class | None = None) -> Function:
        """A function as a caller out of sight would call it, on an object that was built out of sight."""
        assert unit.function is not None
        if not unit.classes or "staticmethod" in syntax.decorators(unit.function):
            return Function(unit.module, unit.function)
        cls = Class(unit.module, unit.classes[-1])
        receiver = self._instantiate(subclass or cls, Arguments(more=NOTHING), unit.function)
        if unit.function.name == "__init__":
            receiver.each()[0].build = None
        return Function(unit.module, unit.function, cls, receiver)

    # Attributes

    def attribute(self, owner: Value, name: str, node: Located) -> Value:
        if name in _NO_GRAPH:
            return Value(owner.things if name == "data" else self.unknown().things)
        found = [owner.graph()]
        for thing in owner.each():
            if thing.role in (Role.EXTERNAL, Role.NAMESPACE):
                member = self.scopes.member(thing, name)
                found.append(one(member) if member else self.unknown())
            elif isinstance(thing.meaning, Class):
                found.append(self._member(thing, thing.meaning, name, node))
            elif thing.role is Role.CONTAINER:
                found.append(self.item(one(thing), name))
            elif name in ("T", "mT", "real", "imag", "module") or thing.role in (
                Role.OPTIMIZER,
                Role.PARAMETERS,
            ):
                found.append(self.container({ANY_ITEM: Value(thing.owned)}) if thing.owned else one(thing))
            elif (
                thing.is_given and name not in thing.keys and (stand_in := self._by_member(one(thing), name))
            ):
                found.append(self.attribute(one(stand_in), name, node))
            elif thing.role is not Role.CONSTANT:
                found.append(self.child(thing, name))
        return union(found)

    def _member(
        self, thing: Thing, cls: Class, name: str, node: Located, after: Class | None = None
    ) -> Value:
        if method := self.scopes.method(cls, name, after):
            marks = syntax.decorators(method.node)
            is_bound = "classmethod" in marks or (thing.role is Role.INSTANCE and "staticmethod" not in marks)
            method = method._replace(receiver=one(thing) if is_bound else None)
            if syntax.is_property(method.node):
                return self.follow(method, Arguments(), node)
            return one(Thing(Role.FUNCTION, method))
        if name == "module":
            return one(thing)
        self.build(thing)
        return self.child(thing, name)

    def build(self, thing: Thing) -> None:
        if thing.build is not None:
            build, thing.build = thing.build, None
            build()

    # Objects and functions

    def _by_member(self, owner: Value, name: str) -> Thing | None:
        """An object that stands for an unknown one, if only one class of the project has this member."""
        things, is_common = owner.each(), name in ("forward", *_OF_ANY_OBJECT) or hasattr(dict, name)
        cls = self.scopes.only_class_with(self.frame.module, name) if things and not is_common else None
        if cls is None:
            return None
        if (things[0], cls) not in self._stand_ins:
            made = self._instantiate(cls, Arguments(more=NOTHING), cls.node).each()[0]
            made.parent, self._stand_ins[things[0], cls] = things[0], made
        return (
            self._stand_ins[things[0], cls] if self._stand_ins[things[0], cls].role is Role.INSTANCE else None
        )

    def _built_from(self, arguments: Arguments) -> Value | None:
        """Whatever is built on parameters is an optimizer."""
        first = arguments.get(0, "params")
        if first is None or first.saves or not first.each(Role.CONTAINER):
            return None
        optimizer = Thing(Role.OPTIMIZER)
        optimizer.owned = frozenset(self.store.inside(first).each(Role.PARAMETERS))
        return one(optimizer) if optimizer.owned else None

    def _instantiate(self, cls: Class, arguments: Arguments, node: Located) -> Value:
        if "Optimizer" in self.scopes.lineage(cls)[1] and (optimizer := self._built_from(arguments)):
            return optimizer
        constructor = self.scopes.method(cls, "__init__")
        if (
            constructor is None
            and not self.scopes.method(cls, "forward")
            and (arguments.values or arguments.keywords)
        ):
            names = [name for name, _ in cls.module.members(cls.node).fields]
            items = dict[object, Value](enumerate(value for value, _ in arguments.values))
            items |= zip(names, list(items.values()), strict=False)
            return self.container(items | {name: value for name, (value, _) in arguments.keywords.items()})
        thing = Thing(Role.INSTANCE, cls)
        thing.is_model = self.scopes.method(cls, "forward") is not None
        if constructor is not None:
            thing.build = partial(
                self._construct, constructor._replace(receiver=one(thing)), arguments, node, self.frame
            )
        return one(thing)

    def _construct(self, constructor: Function, arguments: Arguments, node: Located, frame: Frame) -> None:
        """As if it had run when the object was made, so that no branch undoes it."""
        around = self.tests, self.iteration, self.loops, self.is_recording
        self.tests, self.iteration, self.loops, self.is_recording = frozenset(), (), (), True
        mark = self.store.mark()
        self.in_frame(
            Frame(frame.module, None, frame.caller, frame.depth),
            partial(self.follow, constructor, arguments, node),
        )
        self.store.keep(mark)
        self.tests, self.iteration, self.loops, self.is_recording = around

    def follow(self, function: Function, arguments: Arguments, node: Located) -> Value:
        caller = None if node is function.node else self.place(node)
        calls = [] if caller is None else [each.node for each in caller.chain()][1:]
        depth = self.frame.depth + (not self.leads_on(function))
        if depth > self.DEPTH or node in calls or syntax.is_kernel(function.node):
            return self.pass_over(function, arguments, node)
        body = function.node.body
        if (
            function.receiver
            and isinstance(node, ast.Call)
            and isinstance(body, list)
            and isinstance(body[-1], ast.Raise)
            and len(body) <= 2
        ):
            # A subclass fills this in, with any model.
            model = self.child(function.receiver.each()[0], function.node).each()[0]
            return self.run_model(model, arguments, node, False)
        if function.receiver is not None:
            for thing in function.receiver.each(Role.INSTANCE):
                self.build(thing)
        frame = Frame(function.module, function, caller, depth)
        if caller is not None:
            self.followed.add(function.node)
        mark = self.store.mark()
        result = self.in_frame(frame, partial(self._run_function, function, arguments))
        self.store.forget_locals(frame, mark, keeps=bool(result.each(Role.FUNCTION)))
        return result

    def _run_function(self, function: Function, arguments: Arguments) -> Value:
        signature, frame = function.node.args, self.frame
        values = [*filter(None, [function.receiver]), *(value for value, _ in arguments.values)]
        positional, keywords = len(signature.posonlyargs) + len(signature.args), dict(arguments.keywords)
        for index, (parameter, default) in enumerate(syntax.parameters(signature)):
            if index < min(positional, len(values)):
                value = values[index]
            elif parameter.arg in keywords:
                value = keywords.pop(parameter.arg)[0]
            else:
                value = self.evaluate(default) if default else NOTHING
                if arguments.more is not None:
                    value = union([value, arguments.more, self.argument(parameter, default)])
            self.store.put((frame, parameter.arg), value)
        for extra, items in (
            (signature.vararg, dict[object, Value](enumerate(values[positional:]))),
            (signature.kwarg, dict[object, Value]({name: value for name, (value, _) in keywords.items()})),
        ):
            if extra is not None:
                self.store.put(
                    (frame, extra.arg), self.container({**items, ANY_ITEM: arguments.more or NOTHING})
                )
        self.is_recording = syntax.sets_grad(function.node, self.is_recording)
        was_constructing = self.is_constructing
        self.is_constructing |= getattr(function.node, "name", "") == "__init__" and not self.leads_on(
            function
        )
        result = self.run_body(function.node.body)
        self.is_constructing = was_constructing
        return result

    def argument(self, parameter: ast.arg, default: ast.expr | None) -> Value:
        """What a caller out of sight may pass."""
        named = parameter.annotation and self.scopes.static(self.frame.module, parameter.annotation)
        if named and isinstance(named.meaning, Class) and self.scopes.method(named.meaning, "__init__"):
            return self._instantiate(named.meaning, Arguments(more=NOTHING), named.meaning.node)
        value = self.unknown()
        is_plain = isinstance(default, ast.Constant) and default.value is not None
        is_plain |= parameter.annotation is not None and syntax.last_name(parameter.annotation) in (
            "int",
            "float",
            "bool",
            "str",
        )
        is_tensor = not (is_plain or hints.holds_integers(parameter.arg) or self.frame.function is None)
        is_tensor &= getattr(self.frame.function and self.frame.function.node, "name", "") != "__init__"
        value.each()[0].is_given = is_tensor
        return value._replace(has_gradient=is_tensor)
