"""The state of one abstract run.

Both arms of a branch run in turn against the same variables. A store on some paths leaves a
`Choice` behind, and a load narrows it to the paths that are running. After

    y = x
    if training:
        y = dropout(x)

`y` holds the dropout's result where `training` is true, and `x` elsewhere. Inside a later
`if training:` it is the dropout's result alone.
"""

from __future__ import annotations

import ast
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import partial

from autograd_fix.analysis import limits
from autograd_fix.analysis.index.program import Program
from autograd_fix.analysis.index.source_files import Module, Unit
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.state.budget import Budget
from autograd_fix.analysis.state.events import Events, Listener
from autograd_fix.analysis.state.frames import CallStack, Frame, Spot
from autograd_fix.analysis.state.guards import ALWAYS, Guard, Guards
from autograd_fix.analysis.state.mode import RunMode
from autograd_fix.analysis.state.paths import Paths
from autograd_fix.analysis.state.sites import SiteNotes
from autograd_fix.analysis.state.tape import Tape
from autograd_fix.analysis.state.tensors import Base, Data, Grad, Kind, Origin, Storage
from autograd_fix.analysis.state.values import (
    Arguments,
    Choice,
    Class,
    Const,
    Flag,
    Instance,
    Items,
    Mode,
    Overlay,
    Scalar,
    Table,
    Value,
)
from autograd_fix.analysis.state.widening import shorten, widen


class Scope(Enum):
    """What a run follows unasked."""

    FUNCTION = "one function"
    TRAINING = "training code and its helpers"
    MODELS = "training code with its models"


_BUDGETS = {
    Scope.FUNCTION: limits.FUNCTION_BUDGET,
    Scope.TRAINING: limits.TRAINING_BUDGET,
    Scope.MODELS: limits.MODELS_BUDGET,
}


@dataclass
class Plan:
    """Which calls a run follows. The others are deferred until a write depends on one."""

    is_studied: Callable[[Module, Located], bool]
    """Whether this run is to judge the write or the flag at that place."""
    scope: Scope = Scope.FUNCTION
    demanded: set[int] = field(default_factory=set)
    tensor_owners: set[ast.AST] = field(default_factory=set)
    """Item writes whose owner an earlier run showed, too late, to be a tensor."""
    duck_typed: dict[str, list[Unit]] = field(default_factory=dict)
    """Methods under study, by name: a call of that name on an unknown object may be a call to them."""
    assume_tensors: bool = False
    follows_hooks: bool = False
    is_entry: bool = False
    is_live: bool = False
    """The objects are those of a running program, so every call is followed and every loop unrolled."""
    skips_constructor: bool = False
    """A method runs with all its object's parts out of sight, as building them was too much."""
    tail: ast.stmt | None = None
    """The first of the root's statements after all that is under study. It runs only if a write needs it."""

    @property
    def trains(self) -> bool:
        return self.scope is not Scope.FUNCTION

    @property
    def follows_models(self) -> bool:
        return self.scope is Scope.MODELS


class Context:
    """What the runs of one check share. It must not outlive the trees that it refers to."""

    def __init__(self, program: Program, listeners: Sequence[type[Listener]]) -> None:
        self.program, self.listeners = program, listeners
        self.definitions: dict[ast.AST, Value] = {}
        self.names: dict[tuple[Module, str], Value] = {}
        self.modes: dict[ast.AST, Mode] = {}
        self.traits: dict[tuple[Class, object], bool] = {}


class Machine(ABC):
    def __init__(self, context: Context, plan: Plan, module: Module) -> None:
        self.context, self.plan = context, plan
        self.budget = Budget(_BUDGETS[plan.scope])
        self.guards = Guards(self.budget)
        self.paths = Paths(self.guards)
        self.stack = CallStack(module)
        self.mode = RunMode()
        self.tape = Tape(self.guards, self.budget)
        self.sites = SiteNotes()
        self.events = Events(self, context.listeners)
        self._remembered: dict[object, tuple[Value, object]] = {}

    @property
    def path(self) -> Guard:
        """The paths that are running."""
        return self.paths.running

    @property
    def frame(self) -> Frame:
        return self.stack.frame

    def remembered(self, key: object, make: Callable[[], Value], about: object = None) -> Value:
        """The same value for the same key. `about` keeps the objects alive whose ids are in `key`."""
        if key not in self._remembered:
            self._remembered[key] = make(), about
        return self._remembered[key][0]

    @abstractmethod
    def evaluate(self, node: ast.expr) -> Value: ...

    @abstractmethod
    def execute(self, block: list[ast.stmt]) -> None: ...

    @abstractmethod
    def call(self, callee: Value, arguments: Arguments, node: Located) -> Value: ...

    @abstractmethod
    def attribute(self, owner: Value, name: str, node: Located) -> Value: ...

    @abstractmethod
    def assign(self, target: ast.expr, value: Value) -> None: ...

    @abstractmethod
    def build(self, instance: Instance) -> None:
        """Run the constructor that was put off."""

    @abstractmethod
    def guess_call(self, method: Unit, arguments: Arguments, node: Located) -> None:
        """Run a method that an unknown object may have. Its writes count for safety alone."""

    def evaluate_in(self, frame: Frame, node: ast.expr) -> Value:
        """Evaluate what belongs to a definition, such as a default or a base class, on every path."""
        with (
            self.stack.enter(frame, in_loops=False),
            self.paths.only(ALWAYS),
            self.mode.scope(recording=True),
        ):
            return self.evaluate(node)

    def call_key(self, node: Located) -> int:
        """Identifies a call by the chain of calls that led to it, the same in every run of one root."""
        return hash((self.stack.frame.key, id(node)))

    def spot(self, node: Located) -> Spot:
        return Spot(self.stack.frame, node)

    def fresh(
        self, kind: Kind = Kind.UNKNOWN, grad: Grad = Grad.MAYBE, origin: Origin = Origin.LOCAL
    ) -> Data:
        self.tape.clock = now = self.tape.clock + 1
        data = Data(Storage(), Base(kind, now), now)
        data.grad = grad
        if origin is not Origin.LOCAL:
            data.storage.origin = origin
        return data

    def lost(self) -> Data:
        return self.fresh(origin=Origin.LOST)

    def sequence(self, values: Iterable[Value], type_name: str = "list") -> Items:
        items = Items(self.paths.running, type_name)
        items.since = self.tape.tick()
        for value in values:
            items.add(self.paths.running, value)
        return items

    def table(self, entries: dict[str, Value]) -> Table:
        table = Table(self.path)
        for key, value in entries.items():
            table.put(key, value)
        return table

    def flag(self, node: ast.expr) -> Flag:
        # A model's own flags are judged with the model. Training code is asked only about those that it
        # passes.
        is_judged = not (self.plan.is_entry and self.mode.constructing)
        return Flag(self.frame.module, node, is_judged and self.plan.is_studied(self.frame.module, node))

    def alternatives(self, value: Value) -> list[tuple[Guard, Value]]:
        """What it may be on the paths that are running."""
        path = self.paths.running
        if not isinstance(value, Choice):
            return [(path, value)]
        both, is_intricate = self.guards.both, self.guards.is_intricate
        found, options = [], value.options
        is_narrowed = value.within == path
        for when, option in options:
            if guard := when if is_narrowed else both(when, path):
                if guard != path and is_intricate(guard, path):
                    value.options, value.within = widen(self, options), ALWAYS
                    return [(both(pick, path), each) for pick, each in value.options]
                found.append((guard, option))
        return found

    def resume(self, left: Guard) -> None:
        """Go on after a branch or an iteration.

        If what is left of it is too intricate, as if nothing had left.
        """
        if self.paths.resume(left):
            self.frame.live = self.guards.at_least(self.frame.live, self.path)

    def tensors(self, value: Value) -> list[tuple[Guard, Data]]:
        if type(value) is Data:
            return [(self.paths.running, value)]
        if not isinstance(value, Choice):
            return []
        return [(guard, option) for guard, option in self.alternatives(value) if type(option) is Data]

    def narrow(self, value: Value) -> Value:
        """Without the alternatives of the paths that are not running."""
        path = self.paths.running
        while type(value) is Overlay and value.joined is None:
            if self.guards.implies(path, value.guard):
                value = value.new if path else value.old
            elif self.guards.meet(path, value.guard):
                break
            else:
                value = value.old
        if not isinstance(value, Choice):
            return value
        left = self.alternatives(value)
        if len(left) == len(value.options) > 1:
            return value
        return Scalar() if not left else left[0][1] if len(left) == 1 else Choice(left, path)

    def each(self, value: Value, action: Callable[[Value], Value]) -> Value:
        """Run an action on each alternative, on that alternative's paths."""
        if not isinstance(value, Choice):
            return action(value)
        paths = self.paths
        results = [(paths.running, action(option)) for option in paths.visit(self.alternatives(value))]
        return self.join(results, paths.running)

    def join(self, options: Iterable[tuple[Guard, Value]], within: Guard = ALWAYS) -> Value:
        """`within` covers the paths of every option."""
        merged: dict[object, tuple[Guard, Value]] = {}
        both = self.guards.both
        for guard, value in options:
            if not isinstance(value, Choice):
                parts = [(guard, value)]
            elif (parts := value.options) and guard != value.within:
                parts = [(both(guard, inner), option) for inner, option in parts]
            for when, option in parts:
                if when:
                    key = option if type(option) is Data else _identity(option)
                    if key in merged:
                        before, other = merged[key]
                        when = self.guards.either(before, when)
                        if key is Scalar and other is not option and not _is_same_number(other, option):
                            option = Scalar()
                    merged[key] = (when, option)
        found = list(merged.values())
        self.budget.spend(limits.VISIT_WORK * len(found))
        if len(found) > limits.ALTERNATIVES:
            found = shorten(self, found)
        if len(found) < 2:
            return found[0][1] if found else Scalar()
        for guard, _ in found:
            if self.guards.is_intricate(guard, self.paths.running):
                return Choice(widen(self, found))
        return Choice(found, within)

    def overlay(self, old: Value | None, new: Value, live: Guard) -> Value:
        """What a place holds after a store on the running paths. It can be read on the `live` ones."""
        path = self.paths.running
        if old is None or path == live:
            return new
        if type(new) is Scalar and type(old) is Scalar and new.pattern in (old.pattern, Scalar.pattern):
            return new
        if self.guards.implies(live, path):
            return new
        if type(old) is Overlay and old.guard == path and old.joined is None:
            old = old.old
        return Overlay(path, new, old, partial(self._join_overlay, live))

    def _join_overlay(self, live: Guard, value: Value) -> Value:
        found, left = [], live
        while left and type(value) is Overlay and value.joined is None:
            found.append((self.guards.both(left, value.guard), value.new))
            left, value = self.guards.without(left, value.guard), value.old
        return self.join([*found, (left, value)] if left else found, live)


def _identity(value: Value) -> object:
    kind = type(value)
    if kind is Scalar or (isinstance(value, Const) and type(value.value) in (int, float)):
        return Scalar
    if isinstance(value, Const) and kind is Const and not value.is_setting:
        return type(value.value), value.value
    return value


def _is_same_number(a: Value, b: Value) -> bool:
    return (
        isinstance(a, Const) and isinstance(b, Const) and a.value == b.value and a.is_setting == b.is_setting
    )
