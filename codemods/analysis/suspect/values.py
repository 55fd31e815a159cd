"""What the def-use passes know of a value: which objects it may be, and which saves its backward needs."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from autograd_fix.analysis.index.source_files import Module
from autograd_fix.analysis.index.syntax import Located

ANY_ITEM = "*"
Tests = frozenset[tuple[str, bool]]
"""The conditions of the `if`s around a statement, as text, each with whether it holds there."""


class Role(Enum):
    UNKNOWN = "a tensor, a model or anything else"
    CONSTANT = "a literal, in `meaning`"
    CONTAINER = "a list, tuple or dict"
    EXTERNAL = "something imported from outside the project, whose dotted name is in `meaning`"
    NAMESPACE = "a module of the project, whose path is in `meaning`"
    FUNCTION = "a function of the project"
    CLASS = "a class of the project"
    INSTANCE = "an object of the class in `meaning`"
    LAYER = "one of torch's layers, whose class is named in `meaning`"
    PARAMETERS = "the weights of its `parent`, or one of them"
    OPTIMIZER = "what was built on the `PARAMETERS` in `owned`"


class Thing:
    """One object. Tensors that may share memory are one thing."""

    parent: Thing | None = None
    """What it is an attribute or an item of."""
    is_given = False
    """It is an argument of the function under study, or a part of one."""
    is_model = False
    ends_in_activation = False
    works_in_place = False
    owned: frozenset[Thing] = frozenset()
    saves = 0
    """A bit for each save that a write to it would spoil."""
    build: Callable[[], None] | None = None
    """Runs its constructor, which is put off until something looks inside."""

    def __init__(self, role: Role = Role.UNKNOWN, meaning: object = None) -> None:
        self.role, self.meaning = role, meaning
        self.number = next(_NUMBERS)
        """Keeps the order of work, and so the output, the same in every run."""
        self.keys: dict[object, None] = {}

    def lineage(self) -> Iterator[Thing]:
        thing: Thing | None = self
        while thing is not None:
            yield thing
            thing = thing.parent

    def overlaps(self, other: Thing) -> bool:
        """Whether one of two models is a part of the other."""
        return self in other.lineage() or other in self.lineage()


class Call(NamedTuple):
    """A place in the code, with the calls that led to it."""

    module: Module
    node: Located
    caller: Call | None

    def chain(self) -> Iterator[Call]:
        call: Call | None = self
        while call is not None:
            yield call
            call = call.caller


@dataclass(eq=False)
class Save:
    bit: int
    things: frozenset[Thing]
    place: Call
    upstream: int
    """The saves of what the op was given."""
    op: str = ""
    expression: ast.expr | None = None
    """What to clone so that no write reaches it, if that is surely a tensor which nobody keeps."""
    is_result: bool = False
    is_presumed: bool = False
    returns_an_input: bool = False
    """Under some setting, the call that saves hands back what it was given, as an identity does."""
    iteration: tuple[int, ...] = ()
    loop: Located | None = None
    """The innermost around it."""


@dataclass(eq=False)
class Event:
    """A write, a step or a backward that frees."""

    place: Call
    tests: Tests
    iteration: tuple[int, ...]
    loops: tuple[Call, ...]
    frees: bool = False
    is_presumed: bool = False
    target: ast.expr | None = None


class Value(NamedTuple):
    things: frozenset[Thing] = frozenset()
    saves: int = 0
    """A bit for each save that a backward from it reads."""
    spoilt: frozenset[tuple[Event, int]] = frozenset()
    """The events that have reached some of those saves, on a way to here."""
    has_gradient: bool = False
    is_shown: bool = False
    """Its gradient comes from a layer, and not only from an argument."""

    def graph(self) -> Value:
        return self._replace(things=frozenset())

    def each(self, *roles: Role) -> list[Thing]:
        return sorted(
            (thing for thing in self.things if not roles or thing.role in roles),
            key=lambda thing: thing.number,
        )


NOTHING = Value()
_NUMBERS = itertools.count()


def one(thing: Thing) -> Value:
    return Value(frozenset({thing}))


def union(values: Iterable[Value]) -> Value:
    things, saves, spoilt, has_gradient, is_shown = NOTHING
    for value in values:
        things = things | value.things if things else value.things
        spoilt = spoilt | value.spoilt if spoilt else value.spoilt
        saves |= value.saves
        has_gradient |= value.has_gradient
        is_shown |= value.is_shown
    return Value(things, saves, spoilt, has_gradient, is_shown)


Key = tuple[object, object]
"""A frame and the name of a variable, or a thing and the name of its attribute or item."""
Changes = dict[Key, Value]


@dataclass
class Store:
    """Every variable, attribute and item. Each arm of a branch is run and undone, and then all merge."""

    values: dict[Key, Value] = field(default_factory=dict)
    _trail: list[tuple[Key, Value | None]] = field(default_factory=list)

    def put(self, key: Key, value: Value) -> None:
        self._trail.append((key, self.values.get(key)))
        self.values[key] = value
        if isinstance(key[0], Thing):
            key[0].keys[key[1]] = None

    def mark(self) -> int:
        return len(self._trail)

    def changes(self, mark: int) -> Changes:
        return {key: self.values[key] for key, _ in self._trail[mark:] if key in self.values}

    def undo(self, mark: int) -> None:
        while len(self._trail) > mark:
            key, old = self._trail.pop()
            if old is None:
                self.values.pop(key, None)
            else:
                self.values[key] = old

    def keep(self, mark: int) -> None:
        """Make the changes since then part of the starting state."""
        del self._trail[mark:]

    def forget_locals(self, frame: object, mark: int, keeps: bool) -> None:
        """Drop the variables of a call that has returned, unless a closure `keeps` them."""
        if not keeps:
            own = [key for key, _ in self._trail[mark:] if key[0] is frame]
            self._trail[mark:] = [entry for entry in self._trail[mark:] if entry[0][0] is not frame]
            for key in own:
                self.values.pop(key, None)

    def merge(self, arms: list[Changes]) -> None:
        for key in dict.fromkeys(key for arm in arms for key in arm):
            old = self.values.get(key, NOTHING)
            self.put(key, either([arm.get(key, old) for arm in arms]))

    def spoil(self, event: Event, saves: int) -> None:
        """Mark each value whose backward reads one of these saves."""
        for key, value in [pair for pair in self.values.items() if pair[1].saves & saves]:
            self.put(key, spoilt_by(value, event, saves))

    def inside(self, value: Value) -> Value:
        """The value together with all that its containers hold."""
        found, pending = [value], [thing for thing in value.things if thing.role is Role.CONTAINER]
        seen = set(pending)
        for thing in pending:
            for part in filter(None, (self.values.get((thing, key)) for key in thing.keys)):
                found.append(part)
                new = [each for each in part.things if each.role is Role.CONTAINER and each not in seen]
                seen.update(new)
                pending += new
        return union(found) if pending else value


def either(arms: list[Value]) -> Value:
    """One of several alternatives.

    After `if c: x = layer(x)`, `x` is the layer's input only where the layer has not saved it.
    """
    if len(arms) == 1:
        return arms[0]
    whole, things = union(arms), set()
    for thing in whole.each():
        own = (
            union(arm for arm in arms if thing in arm.things).saves
            if thing.saves & whole.saves
            else whole.saves
        )
        if thing.role is Role.UNKNOWN and (foreign := thing.saves & whole.saves & ~own):
            thing = copy(thing)
            thing.number, thing.saves = next(_NUMBERS), thing.saves & ~foreign
        things.add(thing)
    return whole._replace(things=frozenset(things))


def spoilt_by(value: Value, event: Event, saves: int) -> Value:
    """Only the first event to reach a save is its fault. A step goes before a backward that only freed it."""
    new = value.saves & saves
    for earlier, reached in value.spoilt:
        if event.frees or not earlier.frees:
            new &= ~reached
    return value._replace(spoilt=value.spoilt | {(event, new)}) if new else value
