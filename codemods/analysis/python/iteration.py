"""What a loop runs over, and how its iterations are run.

A loop of unknown length runs twice: enough for one iteration to meet what the one before left behind.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from autograd_fix.analysis import limits
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.outline import Mark
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.state import views
from autograd_fix.analysis.state.frames import Loop
from autograd_fix.analysis.state.guards import ALWAYS, NEVER, Guard, Unknown
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.references import NOT_FOLLOWED, inside, lose_track, read_all, tensors_inside
from autograd_fix.analysis.state.tensors import Data
from autograd_fix.analysis.state.values import (
    MISSING,
    Const,
    Index,
    Instance,
    Items,
    Scalar,
    Table,
    Value,
    options,
)


class Counting(Scalar):
    """The numbers of a `range`. Errors take our iterations for its first ones; safety takes them for any."""

    def __init__(self, first: int) -> None:
        self.first = first


@dataclass
class Iterations:
    items: list[tuple[Guard, Value]]
    exact: bool


def iterations(m: Machine, iterable: Value, node: Located) -> Iterations:
    found = Iterations([], True)
    alternatives = m.alternatives(iterable)
    for option in m.paths.visit(alternatives):
        own = _iterations_of(m, option, node)
        found.items += [(m.guards.both(guard, m.path), item) for guard, item in own.items]
        found.exact &= own.exact and len(alternatives) == 1
    m.budget.spend(limits.VISIT_WORK * len(found.items))
    return found


def iterations_for(m: Machine, iterable: Value, node: Located, consumer: Located | None) -> Iterations:
    """For what gives one result for each item. In `a, b, c = map(f, pieces)` the targets show the length."""
    count = _count_of_targets(m.frame.statement, consumer)
    if not count or not all(map(_is_uncounted, options(iterable))):
        return iterations(m, iterable, node)
    return Iterations([(m.path, item) for item in unpack(m, iterable, count, node)], True)


def _is_uncounted(value: Value) -> bool:
    return isinstance(value.rest if isinstance(value, Items) and not value.entries else value, Data)


def _count_of_targets(statement: ast.stmt | None, consumer: Located | None) -> int:
    if not isinstance(statement, ast.Assign):
        return 0
    value, targets = statement.value, getattr(statement.targets[0], "elts", ())
    if isinstance(value, ast.Call) and syntax.dotted(value.func) in ("list", "tuple") and value.args:
        value = value.args[0]
    has_star = any(isinstance(each, ast.Starred) for each in targets)
    return len(targets) if value is consumer and not has_star else 0


def _iterations_of(m: Machine, value: Value, node: Located) -> Iterations:
    if isinstance(value, Instance):
        inner = m.attribute(value, "__items__", node)
        return _iterations_of(m, inner, node) if not isinstance(inner, Instance) else Iterations([], False)
    if isinstance(value, Table):
        value = pairs(m, value, lambda key, _: key, node)
    if isinstance(value, Items):
        if len(value.entries) > limits.CONSTANT_ITEMS and all(
            type(item) is Const for _, item in value.entries
        ):
            return Iterations([(ALWAYS, Scalar()), (ALWAYS, Scalar())], False)
        found = Iterations(list(value.entries), value.exact and value.rest is None)
        if value.rest is not None:
            more = iterations(m, value.rest, node).items
            found.items += [(ALWAYS, item) for _, item in more] if value.endless else more
        return found
    guards = optional_iterations(m, node)
    if isinstance(value, Data):
        split = object()
        return Iterations(
            [(guard, views.iterated(m, value, split, i, node)) for i, guard in enumerate(guards)], False
        )
    if isinstance(value, Counting):
        return Iterations([(guard, Index(value.first + i)) for i, guard in enumerate(guards)], False)
    is_plain = isinstance(value, (Scalar, Const))
    return Iterations([(guard, Scalar() if is_plain else m.fresh()) for guard in guards], False)


def optional_iterations(m: Machine, node: Located) -> list[Guard]:
    """Two, but one where an outer loop comes round again, or nested loops would cost exponentially."""
    count = 2
    if outermost := next(
        (loop for loop in m.stack.loops if loop.inexact and _shares_iterations(m, loop)), None
    ):
        key = m.call_key(node)
        count -= key in outermost.inner_loops
        outermost.inner_loops.add(key)
    if m.plan.trains and not _precedes_a_write(m, node):
        return [ALWAYS] * count
    first = m.guards.decision()
    # One layer of a stack meets nothing that the first or the last of two does not.
    return [first, first if m.mode.constructing else m.guards.both(first, m.guards.decision())][:count]


def _shares_iterations(m: Machine, outer: Loop) -> bool:
    """A model's loop over its layers must reach its last layer in every call."""
    return outer.spot.frame is m.frame or m.frame.is_own or m.mode.constructing


def _precedes_a_write(m: Machine, node: Located) -> bool:
    """Faults of training are shown where loops run in full. Only a rewrite must allow for shorter ones."""
    module, statement = m.frame.module, m.frame.statement
    if statement is None or module.outline.has(statement, Mark.BACKWARD):
        return False
    unit = module.unit_at(node.lineno)
    return module.outline.has_between(node.lineno, syntax.end(unit.body[-1])[0], Mark.WRITE, Mark.FLAG)


def collected(m: Machine, found: Iterations, type_name: str = "list") -> Items:
    items = m.sequence([], type_name)
    items.exact = found.exact
    for guard, item in found.items:
        items.add(guard, item)
    return items


def pairs(m: Machine, table: Table, pick: Callable[[Value, Value], Value], node: Located) -> Items:
    """A dict's keys, values or items."""
    found = Iterations([], table.rest is None)
    for key, value in table.entries.items():
        present = [(guard, option) for guard, option in m.alternatives(value) if option is not MISSING]
        anywhere = NEVER
        for guard, _ in present:
            anywhere = m.guards.either(anywhere, guard)
        found.exact &= anywhere == m.path and not isinstance(key, Value)
        found.items.append((anywhere, pick(key if isinstance(key, Value) else Const(key), m.join(present))))
    if table.rest is not None:
        found.items += [
            (guard, pick(Scalar(), item)) for guard, item in iterations(m, table.rest, node).items
        ]
    return collected(m, found)


def run_loop(m: Machine, node: Located, found: Iterations, body: Callable[[Value], Guard]) -> Guard:
    """Run the iterations.

    `body` gives the paths that leave by the loop's test. Returns those that `break`.
    """
    is_whole = found.exact or not found.items
    last = ALWAYS if is_whole else m.guards.negate(m.guards.without(m.path, found.items[-1][0]))
    loop = Loop(m.spot(node), m.tape.tick(), m.tape.clock, not found.exact, len(found.items), last)
    if m.plan.trains:
        m.paths.assume(last)  # a fault that needs one pass over the data to be shorter is not shown
    ended, events, spent = NEVER, _count_events(m), m.budget.spent

    def iterate(item: Value) -> None:
        nonlocal ended
        loop.iteration_start = m.tape.tick()
        m.events.on_iteration(loop)
        ended = m.guards.either(ended, body(item))

    m.stack.loops.append(loop)
    for number, (guard, item) in enumerate(_with_a_third_iteration(m, found, loop)):
        if number > 2 and m.budget.is_spent:
            _skip(m, loop, item, found.items[0][1])
            continue
        if (
            number
            and not found.exact
            and m.plan.trains
            and m.frame.is_own
            and events == _count_events(m)
            and _is_anonymous(item)
            and not _precedes_a_write(m, node)
        ):
            break  # a second iteration like the first has nothing to meet
        if number and not found.exact and _has_trained_at_length(m, loop, spent):
            m.stack.note_unfinished(m.frame)
            read_all(m, m.frame.variables.values(), node)  # as the next iteration may
            break
        entering = m.paths.branch(guard)
        left = m.guards.either(m.paths.run(entering, partial(iterate, item)), loop.continued)
        if left != entering:
            m.resume(m.guards.either(left, m.guards.without(m.path, entering)))
        loop.continued = NEVER
    m.stack.loops.pop()
    m.paths.rejoin(ended)
    return loop.broken


def _skip(m: Machine, loop: Loop, item: Value, first: Value) -> None:
    """What was written into the first item may be written into this one, whose readers we do not see."""
    m.stack.note_exhausted(m.frame)
    m.stack.has_lost_watched = True  # this iteration alone may make a call
    lose_track(m, item)
    written = {data.storage for _, data in tensors_inside(m, [first])}
    for write in m.tape.writes if written else ():
        if write.time > loop.start and write.target.storage in written:
            write.obstacle = write.obstacle or NOT_FOLLOWED


def _has_trained_at_length(m: Machine, loop: Loop, spent: int) -> bool:
    """A loop over epochs that is too costly to repeat, and whose inner loop has already met itself.

    With a write that could be rewritten it goes on, as the next iteration may read the old tensor.
    """
    if m.budget.spent - spent < limits.EPOCH_WORK:
        return False
    backwards = [each.spot.node for each in m.tape.backwards if each.time > loop.start]
    writes = (
        each for each in m.tape.writes if each.time > loop.start and not (each.intended or each.on_state)
    )
    return len(set(backwards)) < len(backwards) and not any(
        each.level and each.target.base.born < loop.start and not each.uncertain for each in writes
    )


def _count_events(m: Machine) -> int:
    return len(m.tape.backwards) + len(m.tape.steps) + len(m.tape.writes) + m.tape.stores


def _is_anonymous(item: Value) -> bool:
    """It stands for any item, and is not a particular layer, parameter or loss."""
    if isinstance(item, Items):
        return all(_is_anonymous(part) for _, part in item.entries)
    return isinstance(item, (Scalar, Const)) or (
        isinstance(item, Data) and not item.nodes and not item.watched
    )


def _with_a_third_iteration(m: Machine, found: Iterations, loop: Loop) -> Iterator[tuple[Guard, Value]]:
    """A training loop's first state has no graph, so what its second iteration saves is spoilt in a third."""
    yield from found.items
    if not found.exact and len(found.items) == 2 and m.tape.backwards:
        around = m.tape.backwards[-1].loops
        is_retained = around and around[-1][0] is loop and m.tape.backwards[-1].retains
        if is_retained and not _holds_a_model_or_a_graph(m, found.items[1][1]):
            yield found.items[1]


def _holds_a_model_or_a_graph(m: Machine, item: Value) -> bool:
    """Such an item cannot stand for the next one too, which has weights and saves of its own."""
    parts = [part for _, part in inside(m, [item], with_state=True)]
    has_a_graph = any(isinstance(each, Data) and each.nodes for each in parts)
    return has_a_graph or any(isinstance(each, Instance) and each.native for each in parts)


def unpack(m: Machine, value: Value, count: int, node: Located) -> list[Value]:
    """The values that `a, b = value` binds."""
    columns: list[list[tuple[Guard, Value]]] = [[] for _ in range(count)]
    for option in m.paths.visit(m.alternatives(value)):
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
        present = [(guard, item) for guard, item in value.entries if m.guards.meet(guard, m.path)]
        if value.rest is None and len(present) == count:
            return [item for _, item in present]
        if value.exact and value.rest is None:
            return []  # this alternative cannot be unpacked, so it is not what arrives
        return [any_item(m, value, node) for _ in range(count)]
    if isinstance(value, Data):
        return [views.iterated(m, value, value.base, index, node) for index in range(count)]
    if isinstance(value, Const) and value.value is None and not value.is_setting:
        return []
    return [Scalar() if isinstance(value, (Scalar, Const, Table)) else m.fresh() for _ in range(count)]


def any_item(m: Machine, iterable: Value, node: Located) -> Value:
    """One of its items; we cannot tell which."""
    items = [item for guard, item in iterations(m, iterable, node).items if guard]
    if not items:
        return m.lost()
    return m.join(zip(m.guards.one_of(len(items), Unknown.GUESS), items, strict=True))
