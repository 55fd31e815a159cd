"""The values of the abstract machine, other than tensors."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from autograd_fix.analysis.index.effects import Effects
from autograd_fix.analysis.state.guards import ALWAYS, Guard
from autograd_fix.facts import Variant

if TYPE_CHECKING:
    from autograd_fix.analysis.index.source_files import FunctionNode, Module
    from autograd_fix.analysis.state.frames import Frame, Spot
    from autograd_fix.analysis.state.tensors import Data, Grad


class Value:
    watched = False
    """It holds a flag or a function under study, so calls that receive it must be followed."""
    holds_data = False
    """Whether there may be a tensor inside that is not state. If not, a module need not be searched."""


class Scalar(Value):
    """A number, string or shape whose value is unknown."""

    pattern = "*"
    """What is known of a string, with `*` for any text."""


class Const(Value):
    is_setting = False
    """Someone may change it: safety considers other values too, errors only this one."""

    def __init__(self, value: object) -> None:
        self.value = value


class Index(Const):
    """The number of an iteration that we run, which stands for any other too."""

    is_setting = True


class Flag(Const):
    """A literal `True` that is given as `inplace`."""

    def __init__(self, module: Module, node: ast.expr, watched: bool) -> None:
        super().__init__(True)
        self.module, self.node, self.watched = module, node, watched

    @property
    def is_swept(self) -> bool:
        """Whether a loop over some model's layers sets it, so that no one layer is sure to have it."""
        return self.node in self.module.switched_layers.values()


NONE = Const(None)
MISSING = Const(...)
"""In a `Table`, on the paths where a key is absent."""


class Truth(Scalar):
    """A boolean that is true exactly where the guard holds."""

    def __init__(self, guard: Guard) -> None:
        self.guard = guard


class Choice(Value):
    """One of several values, by path. Choices do not nest."""

    def __init__(self, options: list[tuple[Guard, Value]], within: Guard = ALWAYS) -> None:
        self.options = options
        self.within = within
        """Paths that cover those of every option, so that narrowing to them would change nothing."""
        for _, value in options:
            if value.watched:
                self.watched = True
            if not self.holds_data and value.holds_data:
                self.holds_data = True

    def without_none(self) -> Choice:
        """`None` has no attributes or items, so a program that takes one does not get here with it."""
        return Choice([(guard, option) for guard, option in self.options if option is not NONE], self.within)


class Overlay(Choice):
    """What a place holds after a store on some paths.

    Most are read on those alone, so it is joined lazily.
    """

    def __init__(self, guard: Guard, new: Value, old: Value, join: Callable[[Overlay], Value]) -> None:
        self.guard, self.new, self.old, self.join = guard, new, old, join
        self.watched, self.holds_data = new.watched or old.watched, new.holds_data or old.holds_data
        self.joined: Choice | None = None
        self.within = ALWAYS

    @property
    def options(self) -> list[tuple[Guard, Value]]:
        if self.joined is None:
            value = self.join(self)
            self.joined = value if isinstance(value, Choice) else Choice([(ALWAYS, value)])
            self.within = self.joined.within
        return self.joined.options

    @options.setter
    def options(self, widened: list[tuple[Guard, Value]]) -> None:
        self.joined = Choice(widened)


class Holder(Value):
    owners: tuple[Holder, ...] = ()
    unfollowed: tuple[int, ...] = ()
    """Calls that received it and were not followed, and so may have put things in it."""

    def __init__(self, born: Guard) -> None:
        self.born = born

    def adopt(self, value: Value) -> None:
        if type(value) is Const or type(value) is Scalar:
            return
        for option in options(value) if isinstance(value, Choice) else (value,):
            if isinstance(option, Holder) and self not in option.owners[-4:]:
                option.owners += (self,)
            if option.watched:
                self._mark("watched")
            if not self.holds_data and option.holds_data:
                self._mark("holds_data")

    def _mark(self, quality: str) -> None:
        if not getattr(self, quality):
            setattr(self, quality, True)
            for owner in self.owners:
                owner._mark(quality)


class Items(Holder):
    """A list, tuple or set."""

    exact = True
    """Whether positions are known: it was not filled under a condition or by a loop of unknown length."""
    rest: Value | None = None
    """An unknown iterable that stands for further items."""
    endless = False
    """There are surely further items, as in a long `range`."""
    fields: tuple[str, ...] = ()
    is_bounded = False
    """Old items fall out, as from a `deque` with a `maxlen`."""
    since = 0
    """When it was made: a loop that began earlier does not repeat what is added to it."""

    def __init__(self, born: Guard, type_name: str) -> None:
        self.born, self.type_name = born, type_name
        self.entries: list[tuple[Guard, Value]] = []

    def add(self, guard: Guard, value: Value) -> None:
        self.entries.append((guard, value))
        self.adopt(value)


class Table(Holder):
    """A dict. A key that is not a constant is stored under the value that stands for it."""

    rest: Value | None = None
    """An unknown mapping that stands for further entries."""
    factory: Value | None = None
    attributes_of: Value | None = None
    """The object whose attributes it lists, so that a store sets one."""

    def __init__(self, born: Guard) -> None:
        super().__init__(born)
        self.entries: dict[object, Value] = {}
        self.computed_keys: dict[ast.AST | None, list[object]] = {}
        """The keys that each statement has worked out and stored under."""

    def put(self, key: object, value: Value) -> None:
        self.entries[key] = value
        self.adopt(value)


@dataclass(slots=True)
class Arguments:
    values: list[Value] = field(default_factory=list)
    keywords: dict[str, Value] = field(default_factory=dict)
    nodes: dict[int | str, ast.expr] = field(default_factory=dict)
    """The expression for each position or keyword, where there is one."""
    more_values: Value | None = None
    more_keywords: Value | None = None

    def everything(self) -> list[Value]:
        found = [*self.values, *self.keywords.values()]
        if self.more_values is not None:
            found.append(self.more_values)
        if self.more_keywords is not None:
            found.append(self.more_keywords)
        return found

    def get(self, position: int, name: str = "") -> Value | None:
        return self.values[position] if position < len(self.values) else self.keywords.get(name)

    def after(self, first: Value, node: ast.expr | None = None) -> Arguments:
        nodes: dict[int | str, ast.expr] = {}
        for key, at in self.nodes.items():
            nodes[key + 1 if isinstance(key, int) else key] = at
        if node is not None:
            nodes[0] = node
        return Arguments([first, *self.values], self.keywords, nodes, self.more_values, self.more_keywords)

    def tail(self) -> Arguments:
        nodes = {key - 1 if isinstance(key, int) else key: at for key, at in self.nodes.items() if key != 0}
        return Arguments(self.values[1:], self.keywords, nodes, self.more_values, self.more_keywords)


class Function(Value):
    is_bare = False
    """It is what a decorator was given."""
    defaults: dict[str, Value] | None = None
    """For a nested function, the defaults as they were when it was defined."""

    def __init__(self, node: FunctionNode, module: Module, closure: Frame | None, cls: Class | None) -> None:
        self.node, self.module, self.closure, self.cls = node, module, closure, cls
        self.holds_data = closure is not None

    @property
    def effects(self) -> Effects:
        return self.module.effects(self.node)


class Class(Value):
    lineage: list[Class] | None = None
    native: str | None = None
    """The class out of sight that it derives from, by dotted name."""

    def __init__(self, node: ast.ClassDef, module: Module, closure: Frame | None) -> None:
        self.node, self.module, self.closure = node, module, closure
        self.definitions = module.members(node).definitions


class Instance(Holder):
    """An object of one of the project's classes, of one of torch's, or of both."""

    pending: tuple[Arguments, Spot] | None = None
    """Construction is put off until something looks inside."""
    children: Items | Table | None = None
    """The content of a `Sequential` or another container module, or an optimizer's parameters."""
    hooks: tuple[tuple[str, Guard, Value], ...] = ()
    backward_hooks: tuple[tuple[str, Guard, Spot], ...] = ()
    buffers: tuple[str, ...] = ()
    variant: Variant | None = None
    """What one of torch's layers does differently for an option that it was built with."""
    repeats_closure = False
    """L-BFGS runs its closure again after it has updated."""
    has_computed_weight = False
    """After `spectral_norm` or `weight_norm`, its `weight` is no parameter."""
    is_synced = False
    """Its batch norms have been converted to `SyncBatchNorm`."""
    is_lost = False
    """The budget did not allow for running its constructor."""
    key = 0
    """Of the call that constructs it."""
    deferred_constructors: tuple[int, ...] = ()
    built_at: Spot | None = None
    weights: Data | None = None
    """One tensor for its parameters: those of a layer, or of a module in the calls that are not followed."""
    gradient_limit: Grad | None = None
    """Set when its parameters are frozen or thawed, which holds for those that are yet to be built too."""
    is_root = False
    """Made up to run a method, so that its real class may be a subclass."""

    def __init__(self, born: Guard, cls: Class | None, native: str | None) -> None:
        super().__init__(born)
        self.cls = cls
        self.native = native
        self.is_module = native is not None and native.startswith("nn.")
        self.attributes: dict[str, Value] = {}

    @property
    def is_optimizer(self) -> bool:
        return self.native == "optim.Optimizer"

    def held(self) -> list[Value]:
        """Its attributes, its children and what its constructor is still to get, in any alternative."""
        values = [*self.attributes.values(), *(self.pending[0].everything() if self.pending else ())]
        if isinstance(self.children, Table):
            values += self.children.entries.values()
        elif self.children is not None:
            values += (value for _, value in self.children.entries)
        found: list[Value] = []
        for value in values:
            if isinstance(value, Choice):
                found += options(value)
            else:
                found.append(value)
        return found

    def put(self, name: str, value: Value) -> None:
        self.attributes[name] = value
        self.adopt(value)


class Method(Value):
    """A method of something whose code is out of sight, with its receiver."""

    def __init__(self, receiver: Value, name: str) -> None:
        self.receiver, self.name, self.watched, self.holds_data = (
            receiver,
            name,
            receiver.watched,
            receiver.holds_data,
        )


class Partial(Value):
    """A `functools.partial`, or a function bound to its object."""

    def __init__(self, function: Value, arguments: Arguments) -> None:
        self.function, self.arguments = function, arguments
        self.holds_data = function.holds_data or any(v.holds_data for v in arguments.everything())
        self.watched = function.watched or any(value.watched for value in arguments.everything())


class Super(Value):
    def __init__(self, instance: Value, after: Class) -> None:
        self.instance, self.after = instance, after


class External(Value):
    """Something imported from outside the project, or built in, by dotted name."""

    def __init__(self, name: str) -> None:
        self.name = name


class Namespace(Value):
    """A module of the project, or a package's folder."""

    def __init__(self, path: Path) -> None:
        self.path = path


class Mode(Value):
    """A context manager or decorator that sets the gradient mode or autocast, or that expects a write's
    error."""

    def __init__(
        self,
        grad: bool | None = None,
        autocast: bool | None = None,
        tolerates_writes: bool = False,
        is_sure: bool = False,
        copies_saves: bool = False,
    ) -> None:
        self.copies_saves = copies_saves
        self.grad, self.autocast, self.tolerates_writes = grad, autocast, tolerates_writes
        self.is_sure = is_sure
        """Whether autocast is on whatever the settings are."""


UNCHANGED = Mode()


def options(value: Value) -> list[Value]:
    """Every value that it may be, on any path."""
    return [option for _, option in value.options] if isinstance(value, Choice) else [value]


def constant(value: Value | None, default: object = None) -> object:
    return value.value if isinstance(value, Const) else default
