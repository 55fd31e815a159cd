"""What a loop runs over, and how its turns are run.

A loop of unknown length runs twice: enough for one turn to meet what the turn before left behind.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from autograd_fix.analysis.python.names import soften
from autograd_fix.analysis.rules import carried
from autograd_fix.analysis.state import views
from autograd_fix.analysis.state.frames import Located, Loop
from autograd_fix.analysis.state.guards import ALWAYS, NEVER, Guard
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.references import lose
from autograd_fix.analysis.state.tensors import Data
from autograd_fix.analysis.state.values import MISSING, Const, Instance, Items, Scalar, Table, Value

_MAX_NESTED_TWICE = 4
_MAX_PLAIN_ITEMS = 6


class Counting(Scalar):
    """The numbers of a `range`. Errors take our turns for its first ones; safety takes them for any."""

    def __init__(self, first: int) -> None:
        self.first = first


@dataclass
class Turns:
    items: list[tuple[Guard, Value]]
    exact: bool


def turns(m: Machine, iterable: Value, node: Located) -> Turns:
    found = Turns([], True)
    alternatives = m.alternatives(iterable)
    for option in m.visit(alternatives):
        own = _turns_of(m, option, node)
        found.items += [(m.guards.both(guard, m.path), item) for guard, item in own.items]
        found.exact &= own.exact and len(alternatives) == 1
    return found


def _turns_of(m: Machine, value: Value, node: Located) -> Turns:
    if isinstance(value, Instance):
        inner = m.attribute(value, "__items__", node)
        return _turns_of(m, inner, node) if not isinstance(inner, Instance) else Turns([], False)
    if isinstance(value, Table):
        value = pairs(m, value, lambda key, _: key, node)
    if isinstance(value, Items):
        if len(value.entries) > _MAX_PLAIN_ITEMS and all(type(item) is Const for _, item in value.entries):
            return Turns([(ALWAYS, Scalar()), (ALWAYS, Scalar())], False)
        found = Turns(list(value.entries), value.exact and value.rest is None)
        if value.rest is not None:
            more = turns(m, value.rest, node).items
            found.items += [(ALWAYS, item) for _, item in more] if value.endless else more
        return found
    guards = optional_turns(m)
    if isinstance(value, Data):
        split = object()
        return Turns(
            [(guard, views.iterated(m, value, split, i, node)) for i, guard in enumerate(guards)], False
        )
    if isinstance(value, Counting):
        return Turns([(guard, soften(Const(value.first + i))) for i, guard in enumerate(guards)], False)
    is_plain = isinstance(value, Scalar | Const)
    return Turns([(guard, Scalar() if is_plain else m.fresh()) for guard in guards], False)


def optional_turns(m: Machine) -> list[Guard]:
    first = m.guards.decision()
    limit = _MAX_NESTED_TWICE if m.frame.module.is_small or m.plan.trains else 1 if m.constructing else 2
    if sum(loop.inexact for loop in m.loops) >= limit:
        return [first]
    return [first, m.guards.both(first, m.guards.decision())]


def collected(m: Machine, found: Turns, type_name: str = "list") -> Items:
    items = m.sequence([], type_name)
    items.exact = found.exact
    for guard, item in found.items:
        items.add(guard, item)
    return items


def pairs(m: Machine, table: Table, pick: Callable[[Value, Value], Value], node: Located) -> Items:
    """A dict's keys, values or items."""
    found = Turns([], table.rest is None)
    for key, value in table.entries.items():
        present = [(guard, option) for guard, option in m.alternatives(value) if option is not MISSING]
        anywhere = NEVER
        for guard, _ in present:
            anywhere = m.guards.either(anywhere, guard)
        found.exact &= anywhere == m.path and not isinstance(key, Value)
        found.items.append((anywhere, pick(key if isinstance(key, Value) else Const(key), m.join(present))))
    if table.rest is not None:
        found.items += [(guard, pick(Scalar(), item)) for guard, item in turns(m, table.rest, node).items]
    return collected(m, found)


def run_loop(m: Machine, node: Located, found: Turns, body: Callable[[Value], Guard]) -> Guard:
    """Run the turns. `body` gives the paths that leave by the loop's test. Returns those that `break`."""
    last_turn = (
        ALWAYS
        if found.exact or not found.items
        else m.guards.negate(m.guards.without(m.path, found.items[-1][0]))
    )
    loop = Loop(m.spot(node), m.tick(), m.clock, not found.exact, len(found.items), last_turn)
    m.loops.append(loop)
    if m.plan.trains:
        m.assume(
            last_turn
        )  # a fault that needs one pass over the data to be shorter than another is not shown
    ended = NEVER
    for number, (guard, item) in enumerate(_with_a_third_turn(m, found, loop)):
        if number > 1 and m.frame.depth and m.steps > 2 * m.plan.budget:
            lose(m, item)
            continue
        entered, m.path = m.path, m.branch(guard)
        skipped = m.guards.without(entered, m.path)
        if m.path:
            loop.turn_start = m.tick()
            if m.backwards and m.backwards[-1].time > loop.start:
                loop.held = carried.snapshot(m)
            ended = m.guards.either(ended, body(item))
        m.resume(m.guards.either(m.guards.either(m.path, loop.continued), skipped), entered)
        loop.continued = NEVER
    m.loops.pop()
    m.path = m.guards.either(m.path, ended)
    return loop.broken


def _with_a_third_turn(m: Machine, found: Turns, loop: Loop) -> Iterator[tuple[Guard, Value]]:
    """A training loop's first state has no graph, so what its second turn saves is spoilt only in a third."""
    yield from found.items
    if not found.exact and len(found.items) == 2 and m.backwards:
        around = m.backwards[-1].loops
        if around and around[-1][0] is loop and m.backwards[-1].retains:
            yield found.items[1]


def unpack(m: Machine, value: Value, count: int, node: Located) -> list[Value]:
    """The values that `a, b = value` binds."""
    columns: list[list[tuple[Guard, Value]]] = [[] for _ in range(count)]
    for option in m.visit(m.alternatives(value)):
        for column, item in zip(columns, _unpack(m, option, count, node), strict=False):
            column.append((m.path, item))
    return [
        column[0][1] if len(column) == 1 else m.join(column) if column else m.lost() for column in columns
    ]


def _unpack(m: Machine, value: Value, count: int, node: Located) -> list[Value]:
    if isinstance(value, Instance):
        value = m.attribute(value, "__items__", node)
    if isinstance(value, Items):
        if not value.entries and value.rest is not None:
            return unpack(m, value.rest, count, node)
        present = [(guard, item) for guard, item in value.entries if m.guards.both(guard, m.path)]
        if value.rest is None and len(present) == count:
            return [item for _, item in present]
        if value.exact and value.rest is None:
            return []  # this alternative cannot be unpacked, so it is not what arrives
        return [any_item(m, value, node) for _ in range(count)]
    if isinstance(value, Data):
        return [views.iterated(m, value, value.base, index, node) for index in range(count)]
    if isinstance(value, Const) and value.value is None and not value.soft:
        return []
    return [Scalar() if isinstance(value, Scalar | Const | Table) else m.fresh() for _ in range(count)]


def any_item(m: Machine, iterable: Value, node: Located) -> Value:
    """One of its items; we cannot tell which."""
    items = [item for guard, item in turns(m, iterable, node).items if guard]
    if not items:
        return m.lost()
    return m.join(zip(m.guards.one_of(len(items), guess=True), items, strict=True))
