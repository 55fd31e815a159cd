"""The state of one abstract run.

Both arms of a branch run in turn against the same variables. A store on some paths leaves a
`Choice` behind, and a load narrows it to the paths that are running.
"""

from __future__ import annotations

import ast
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from autograd_fix.analysis.index.program import Program
from autograd_fix.analysis.index.source_files import Module, Unit
from autograd_fix.analysis.state.frames import Frame, Located, Loop, Spot
from autograd_fix.analysis.state.guards import ALWAYS, Guard, Guards
from autograd_fix.analysis.state.tape import Backward, Fault, Save, Write
from autograd_fix.analysis.state.tensors import Base, Data, Grad, Kind, Origin, Storage
from autograd_fix.analysis.state.values import (
    Arguments,
    Choice,
    Const,
    Flag,
    Function,
    Instance,
    Items,
    Mode,
    Scalar,
    Table,
    Value,
)
from autograd_fix.analysis.state.widening import MAX_OPTIONS, shorten, widen

T = TypeVar("T")


@dataclass
class Plan:
    """Which calls a run follows. The others are assumed harmless until a write depends on one."""

    is_studied: Callable[[Module, Located], bool]
    """Whether this run is to judge the write or the flag at that place."""
    demanded: set[int] = field(default_factory=set)
    tensor_owners: set[ast.AST] = field(default_factory=set)
    """Item writes whose owner an earlier run showed, too late, to be a tensor."""
    duck_typed: dict[str, list[Unit]] = field(default_factory=dict)
    """Methods under study, by name: a call of that name on an unknown object may be a call to them."""
    allowance: int = 0
    budget: int = 160
    """How many statements of callees may run."""
    trains: bool = False
    assume_tensors: bool = False


class Context:
    """What the runs of one check share. It must not outlive the trees that it refers to."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.definitions: dict[ast.AST, Value] = {}
        self.names: dict[tuple[Module, str], Value] = {}
        self.steps = 0
        self.modes: dict[ast.AST, Mode] = {}


class Machine(ABC):
    def __init__(self, context: Context, plan: Plan, module: Module) -> None:
        self.context = context
        self.plan = plan
        self.guards = Guards()
        self.path: Guard = ALWAYS
        self.frame = Frame(module, ALWAYS)
        self.module_frames = {module: self.frame}
        self.loops: list[Loop] = []
        self.clock = 1
        self.steps = 0
        self.exhausted = False
        self.recording = True
        self.autocast = False
        self.constructing = 0
        self.guessing = 0
        self.value_times = 0, 0
        """When the right-hand side of the current assignment began and ended."""
        self.has_hooks = False
        self.in_function_backward = False
        self.assumed: Guard = ALWAYS
        """The settings are as the code shows them."""
        self.excused: list[Guard] = []
        """Paths on which the author asked for in-place work, or tested that there is no gradient."""
        self.decisions: dict[object, tuple[Guard, object]] = {}
        self.equalities: dict[Value, list[Guard]] = {}
        self.computed: dict[object, tuple[Scalar, Value, Value]] = {}
        self.picks: dict[tuple[Value, object, int], list[Guard]] = {}
        self.writes: list[Write] = []
        self.other_kinds: dict[ast.AST, set[Kind]] = {}
        """Sites that were seen to write a number or a container."""
        self.undecided: list[tuple[ast.AST, Base]] = []
        self.overwritten: list[Save] = []
        self.spoiling: dict[ast.AST, Guard] = {}
        """For each write, the paths on which it reached a saved tensor."""
        self.faults: list[Fault] = []
        self.backwards: list[Backward] = []
        self.blind_steps: list[tuple[int, Spot]] = []
        """Steps of optimizers whose parameters are out of sight."""
        self.model_calls: list[tuple[int, Data]] = []
        self.replica_calls: list[tuple[Instance, Spot, Value]] = []
        self.flag_obstacles: dict[ast.AST, str] = {}
        self.flags_built: list[Flag] = []
        """The flags that reached one of torch's layers."""
        self.called: set[ast.AST] = set()
        self.closures: list[Value] = []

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
    def guess_call(self, method: Unit, arguments: Arguments, node: Located) -> None:
        """Run a method that an unknown object may have. Its writes count for safety alone."""

    @abstractmethod
    def may_reach_hot(self, instance: Instance, method: Function) -> bool: ...

    def evaluate_in(self, frame: Frame, node: ast.expr) -> Value:
        """Evaluate what belongs to a definition, such as a default or a base class, on every path."""
        saved = self.frame, self.path
        self.frame, self.path = frame, ALWAYS
        try:
            return self.evaluate(node)
        finally:
            self.frame, self.path = saved

    def tick(self) -> int:
        self.clock += 1
        return self.clock

    def call_key(self, node: Located) -> int:
        """Identifies a call by the chain of calls that led to it, the same in every run of one root."""
        return hash((self.frame.key, id(node)))

    def spot(self, node: Located) -> Spot:
        return Spot(self.frame, node)

    def fresh(
        self, kind: Kind = Kind.UNKNOWN, grad: Grad = Grad.MAYBE, origin: Origin = Origin.LOCAL
    ) -> Data:
        self.clock = now = self.clock + 1
        data = Data(Storage(), Base(kind, now), now)
        data.grad = grad
        if origin is not Origin.LOCAL:
            data.storage.origin = origin
        return data

    def lost(self) -> Data:
        return self.fresh(origin=Origin.LOST)

    def sequence(self, values: Iterable[Value], type_name: str = "list") -> Items:
        items = Items(self.path, type_name)
        items.since = self.tick()
        for value in values:
            items.add(self.path, value)
        return items

    def table(self, entries: dict[str, Value]) -> Table:
        table = Table(self.path)
        for key, value in entries.items():
            table.put(key, value)
        return table

    def flag(self, node: ast.expr) -> Flag:
        return Flag(self.frame.module, node, self.plan.is_studied(self.frame.module, node))

    def decide(self, key: object, about: object = None) -> Guard:
        """The same question gets the same answer. `about` keeps the objects alive whose ids are in `key`."""
        if key not in self.decisions:
            self.decisions[key] = (self.guards.decision(), about)
        return self.decisions[key][0]

    def assume(self, guard: Guard) -> None:
        """Show errors only where this holds, unless that leaves nowhere or costs too much."""
        assumed = self.guards.both(self.assumed, guard)
        if assumed and not self.guards.is_intricate(assumed, self.assumed):
            self.assumed = assumed

    def alternatives(self, value: Value) -> list[tuple[Guard, Value]]:
        """What it may be on the paths that are running."""
        path = self.path
        if type(value) is not Choice:
            return [(path, value)]
        both, is_intricate = self.guards.both, self.guards.is_intricate
        found = []
        for when, option in value.options:
            if guard := both(when, path):
                if is_intricate(guard, path):
                    value.options = widen(self, value.options)
                    return [(both(pick, path), each) for pick, each in value.options]
                found.append((guard, option))
        return found

    def branch(self, holds: Guard) -> Guard:
        """The running paths on which a guard holds, or some of them if that is too intricate to say."""
        guards, path = self.guards, self.path
        holds = guards.both(holds, path)
        if guards.is_intricate(holds, path) or (
            holds != path and guards.is_intricate(guards.without(path, holds), path)
        ):
            return guards.both(guards.decision(), path)
        return holds

    def resume(self, left: Guard, entered: Guard) -> None:
        """Go on after a branch or a turn. If what is left of it is too intricate, as if nothing had left."""
        self.path = left
        if left != entered and self.guards.is_intricate(left, entered):
            self.path, self.frame.live = entered, self.guards.at_least(self.frame.live, entered)

    def tensors(self, value: Value) -> list[tuple[Guard, Data]]:
        if type(value) is Data:
            return [(self.path, value)]
        return [(guard, option) for guard, option in self.alternatives(value) if type(option) is Data]

    def narrow(self, value: Value) -> Value:
        if type(value) is not Choice:
            return value
        left = self.alternatives(value)
        if len(left) == len(value.options):
            return value
        return Scalar() if not left else left[0][1] if len(left) == 1 else Choice(left)

    def visit(self, options: Iterable[tuple[Guard, T]]) -> Iterator[T]:
        """Each item in turn, with its own paths running."""
        path = self.path
        for guard, item in options:
            if guard:
                self.path = guard
                yield item
        self.path = path

    def each(self, value: Value, action: Callable[[Value], Value]) -> Value:
        """Run an action on each alternative, on that alternative's paths."""
        if type(value) is not Choice:
            return action(value)
        return self.join([(self.path, action(option)) for option in self.visit(self.alternatives(value))])

    def join(self, options: Iterable[tuple[Guard, Value]]) -> Value:
        merged: dict[object, tuple[Guard, Value]] = {}
        for guard, value in options:
            for inner, option in value.options if type(value) is Choice else ((ALWAYS, value),):
                if when := self.guards.both(guard, inner):
                    key = _identity(option)
                    if key in merged:
                        before, other = merged[key]
                        when = self.guards.either(before, when)
                        if key is Scalar and other is not option and not _is_same_number(other, option):
                            option = Scalar()
                    merged[key] = (when, option)
        found = list(merged.values())
        if len(found) > MAX_OPTIONS:
            found = shorten(self, found)
        if len(found) < 2:
            return found[0][1] if found else Scalar()
        if any(self.guards.is_intricate(guard, self.path) for guard, _ in found):
            found = widen(self, found)
        return Choice(found)

    def overlay(self, old: Value | None, new: Value, live: Guard) -> Value:
        """What a place holds after a store on the running paths. It can be read on the `live` ones."""
        if old is None or self.path == live:
            return new
        if type(new) is Scalar and type(old) is Scalar:
            return new
        elsewhere = self.guards.without(live, self.path)
        return self.join([(self.path, new), (elsewhere, old)]) if elsewhere else new

    def is_inexact(self, since: int = 0) -> bool:
        """Whether the running code stands for an unknown number of turns of a loop."""
        return any(loop.inexact and loop.start >= since for loop in self.loops)


def _identity(value: Value) -> object:
    kind = type(value)
    if kind is Scalar or (isinstance(value, Const) and type(value.value) in (int, float)):
        return Scalar
    if isinstance(value, Const) and kind is Const and not value.soft:
        return type(value.value), value.value
    return value


def _is_same_number(a: Value, b: Value) -> bool:
    return isinstance(a, Const) and isinstance(b, Const) and a.value == b.value and a.soft == b.soft
