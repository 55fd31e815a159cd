"""Lists, tuples, sets and dicts: indexing them, and their methods."""

from __future__ import annotations

from fnmatch import fnmatchcase

from autograd_fix.analysis import limits
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.python.iteration import Iterations, any_item, collected, iterations, pairs, unpack
from autograd_fix.analysis.state import views
from autograd_fix.analysis.state.guards import NEVER, Guard, Unknown
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.references import escape, lose_track
from autograd_fix.analysis.state.tensors import Data, Kind
from autograd_fix.analysis.state.values import (
    MISSING,
    NONE,
    Arguments,
    Const,
    Holder,
    Index,
    Instance,
    Items,
    Scalar,
    Table,
    Value,
    constant,
    options,
)

METHODS = frozenset({"append", "extend", "insert", "pop", "update", "items", "values", "keys", "get"})
"""Those that a container of another class is taken to have too."""


class Slice(Scalar):
    def __init__(self, bounds: list[Value]) -> None:
        self.bounds = bounds


def key_of(value: Value) -> object:
    return value.value if isinstance(value, Const) else value


def _may_equal(stored: object, wanted: object) -> bool:
    """Whether two different keys may be equal at run time. `f"out_{name}"` cannot be `"input"`."""
    if isinstance(stored, str) and isinstance(wanted, Scalar):
        return fnmatchcase(stored, wanted.pattern.replace("[", "[[]"))
    return isinstance(stored, Value) or isinstance(wanted, Value)


def _is_unconditional(m: Machine, holder: Holder) -> bool:
    return m.guards.implies(holder.born, m.path)


def append(m: Machine, items: Items, value: Value, guard: Guard | None = None) -> None:
    items.exact &= _is_unconditional(m, items) and items.rest is None and not m.stack.is_inexact(items.since)
    m.tape.stores += isinstance(value, Instance)
    if len(items.entries) < limits.ITEMS:
        items.add(m.path if guard is None else guard, value)
    else:
        lose_track(m, value)
        items.exact, items.rest = False, items.rest or m.lost()


def extend(m: Machine, items: Items, iterable: Value, at: Located) -> None:
    found = iterations(m, iterable, at)
    if len(items.entries) + len(found.items) > limits.ITEMS:  # doubling a list adds nothing new to it
        items.entries, found = list(dict.fromkeys(items.entries)), Iterations(found.items, False)
        found.items = [each for each in dict.fromkeys(found.items) if each not in items.entries]
    for guard, value in found.items:
        append(m, items, value, guard)
    items.exact &= found.exact


def _unfollowed(m: Machine, holder: Holder) -> Data:
    data = m.fresh()
    data.storage.returned_by = holder.unfollowed
    return data


def _picks(m: Machine, items: Items, index: Value) -> list[tuple[Guard, int]]:
    """Which entry an index takes, by path."""
    count, position = len(items.entries), constant(index)
    if isinstance(position, int) and not (isinstance(index, Const) and index.is_setting):
        if items.exact and (items.rest is None or 0 <= position < count):
            return [(m.path, position % count)] if -count <= position < count else []
        if position in (0, -1) and items.rest is None and (ends := _at_an_end(m, items, position == 0)):
            return [(guard, number) for number, guard in enumerate(ends)]
    if not count:
        return []
    guards = m.paths.pick((items, key_of(index)), count, Unknown.GUESS)
    if (
        isinstance(index, Index)
        and position in (0, 1)
        and items.rest is None
        and count <= limits.ALTERNATIVES
        and (ends := _at_an_end(m, items, position == 0))
    ):
        # Faults take our iterations for the first and the last, and safety takes them for any.
        is_first = m.paths.decide("first iterations")
        m.paths.assume(is_first)
        guards = [
            m.guards.either(m.guards.both(is_first, nth), m.guards.without(other, is_first))
            for nth, other in zip(ends, guards, strict=True)
        ]
    return [(m.guards.both(m.path, guard), number) for number, guard in enumerate(guards)]


def _at_an_end(m: Machine, items: Items, is_first: bool) -> list[Guard]:
    """For each entry, the paths on which it is the first that is present, or the last.

    Empty if that is too intricate to say.
    """
    left, found = m.path, []
    for present, _ in items.entries if is_first else reversed(items.entries):
        found.append(m.guards.both(left, present))
        left = m.guards.without(left, present)
        if m.guards.is_intricate(left, m.path):
            return []
    return found if is_first else found[::-1]


def item_at(m: Machine, items: Items, index: Value, at: Located) -> Value:
    if isinstance(index, Slice):
        return _slice(m, items, index)
    is_long = len(items.entries) > limits.INDEXED_CONSTANTS and not isinstance(index, Const)
    if is_long and all(isinstance(item, (Const, Scalar)) for _, item in items.entries):
        return Scalar()
    found = [(guard, items.entries[number][1]) for guard, number in _picks(m, items, index) if guard]
    if items.rest is not None and not (len(found) == 1 and items.exact and isinstance(index, Const)):
        position = constant(index)
        if isinstance(items.rest, Data) and isinstance(position, int) and position >= 0 and not found:
            return views.iterated(m, items.rest, items.rest.base, position, at)
        found.append((m.path, any_item(m, items.rest, at)))
    if not found:
        return _unfollowed(m, items) if items.unfollowed else m.lost()
    return found[0][1] if len(found) == 1 else m.join(found)


def _slice(m: Machine, items: Items, index: Slice) -> Items:
    result = m.sequence([], items.type_name)
    result.rest = items.rest
    bounds = [constant(bound, "") for bound in index.bounds]
    if (
        items.exact
        and items.rest is None
        and all(isinstance(b, int | None) for b in bounds)
        and bounds[2] != 0
    ):
        entries = items.entries[slice(*(bound if isinstance(bound, int) else None for bound in bounds))]
    elif bounds[:2] == [None, None] and bounds[2] in (None, -1):
        entries, result.exact = items.entries[:: -1 if bounds[2] else 1], False
    elif bounds == [1, None, None] and items.rest is None and (firsts := _at_an_end(m, items, True)):
        paired = zip(items.entries, firsts, strict=True)
        entries = [
            (left, item) for (guard, item), first in paired if (left := m.guards.without(guard, first))
        ]
        result.exact = False
    else:
        entries = [
            (m.guards.both(guard, m.guards.decision(Unknown.GUESS)), item) for guard, item in items.entries
        ]
        result.exact = False
    for guard, item in entries:
        result.add(guard, item)
    return result


def put_item(m: Machine, items: Items, index: Value, value: Value, at: Located) -> None:
    if isinstance(index, Slice):
        if all(bound is NONE for bound in index.bounds):
            new = iterations(m, value, at)
            clear(m, items)
            items.exact = False
            value = collected(m, new)
        extend(m, items, value, at)
        items.exact = False
        return
    if not items.exact and len(items.entries) > limits.ALTERNATIVES and not isinstance(index, Const):
        # With a choice of its own for each entry, the next read would cost their product.
        replaced = m.guards.both(m.path, m.guards.decision(Unknown.GUESS))
        items.entries = [(m.guards.without(guard, replaced), old) for guard, old in items.entries]
        append(m, items, value)
        return
    # The one entry of a list of unknown length stands for all, and only one of them is replaced.
    picks = _picks(m, items, index) if items.exact or len(items.entries) > 1 else []
    for number in m.paths.visit(picks):
        guard, old = items.entries[number]
        items.entries[number] = (guard, m.overlay(old, value, items.born))
    items.adopt(value)
    if not picks or items.rest is not None:
        items.add(m.path, value)
        items.exact = False


def clear(m: Machine, items: Items) -> None:
    left = [(m.guards.without(guard, m.path), item) for guard, item in items.entries]
    items.entries = [(guard, item) for guard, item in left if guard]
    if not items.entries and _is_unconditional(m, items):
        items.rest = None


def items_method(m: Machine, items: Items, name: str, arguments: Arguments, at: Located) -> Value:
    values = arguments.values
    if name in ("append", "add") and values:
        if items.is_bounded:
            thin_out(m, items)
        append(m, items, values[0])
    elif name in ("extend", "update") and values:
        extend(m, items, values[0], at)
    elif name in ("insert", "appendleft") and values:
        position = constant(values[0]) if name == "insert" else 0
        append(m, items, values[-1])
        items.exact &= isinstance(position, int)
        items.entries.insert(position if isinstance(position, int) else 0, items.entries.pop())
    elif name in ("pop", "popleft"):
        return _pop(m, items, values[0] if values else Const(-1 if name == "pop" else 0), at)
    elif name == "clear":
        clear(m, items)
        items.exact &= not items.entries
    elif name == "reverse":
        items.entries.reverse()
        items.exact &= _is_unconditional(m, items)
    elif name in ("sort", "remove", "discard"):
        items.exact = False
    elif name in ("index", "count"):
        return Scalar()
    else:
        result = collected(m, iterations(m, items, at), items.type_name)
        for value in arguments.everything():
            append(m, result, value)
            result.exact = False
        return result
    return NONE


def _pop(m: Machine, items: Items, index: Value, at: Located) -> Value:
    """From a list whose length is unknown nothing is taken out: any iteration may find any item."""
    if not (items.exact and isinstance(index, Const) and _is_unconditional(m, items)) or m.stack.is_inexact(
        items.since
    ):
        items.exact = False
        return any_item(m, items, at)
    value = item_at(m, items, index, at)
    for _, number in _picks(m, items, index):
        del items.entries[number]
    return value


def value_at(m: Machine, table: Table, key: Value, default: Value | None, at: Located) -> Value:
    wanted = key_of(key)
    found: list[tuple[Guard, Value]] = []
    absent = NEVER
    for guard, option in m.alternatives(table.entries.get(wanted, MISSING)):
        if option is MISSING:
            absent = guard
        else:
            found.append((guard, option))
    if absent and table.factory is not None and default is None:
        default = m.call(table.factory, Arguments(), at)
        table.put(wanted, m.join([*found, (m.guards.negate(m.guards.without(m.path, absent)), default)]))
    if absent:
        others = [v for k, v in table.entries.items() if k != wanted and _may_equal(k, wanted)]
        others = [option for value in others for option in options(value) if option is not MISSING]
        if (
            len(others) > limits.GUESSED_VALUES
            and not m.plan.follows_models
            and not any(each.watched or each.holds_data for each in others)
        ):
            others = [Scalar() if all(isinstance(each, (Const, Scalar)) for each in others) else m.lost()]
        if isinstance(table.rest, Data):
            others.append(views.item(m, table.rest, wanted))
        if default is not None:
            others.append(default)
        if not others:
            others.append(_unfollowed(m, table) if table.unfollowed else m.lost())
        is_lookup = isinstance(wanted, Value) and not any(isinstance(each, Value) for each in table.entries)
        kind = Unknown.SETTING if is_lookup else Unknown.GUESS
        picks = m.paths.pick(
            (table, wanted), len(others), kind if default is None or len(others) > 2 else Unknown.CHOICE
        )
        found += [(m.guards.both(absent, guard), other) for guard, other in zip(picks, others, strict=True)]
    return found[0][1] if len(found) == 1 else m.join(found)


def put_value(m: Machine, table: Table, key: Value, value: Value) -> None:
    wanted = key_of(key)
    if isinstance(key, Data) and key.kind is Kind.TENSOR and m.frame.statement is not None:
        escape(m, [key], m.frame.statement)  # tensors are hashed by identity
    if m.plan.trains and (isinstance(key, Index) or type(key) is Scalar):
        _may_replace_earlier(m, table, wanted, value)
    table.put(wanted, m.overlay(table.entries.get(wanted, MISSING), value, table.born))


def _may_replace_earlier(m: Machine, table: Table, key: object, value: Value) -> None:
    """A statement that works its key out may come to one that it has used before."""
    earlier = table.computed_keys.setdefault(m.frame.statement, [])
    for other in earlier[-limits.GUESSED_VALUES :]:
        if other != key:
            old = table.entries[other]
            either = m.join(zip(m.guards.one_of(2, Unknown.GUESS), (old, value), strict=True))
            table.put(other, m.overlay(old, either, table.born))
    earlier += [] if key in earlier else [key]


def update(m: Machine, table: Table, source: Value, at: Located) -> None:
    for option in m.paths.visit(m.alternatives(source)):
        if isinstance(option, Data):
            table.rest = option
        elif isinstance(option, Table):
            table.rest, table.unfollowed = option.rest or table.rest, table.unfollowed + option.unfollowed
            for key, value in list(option.entries.items()):
                for present in m.paths.visit(m.alternatives(value)):
                    if present is not MISSING:
                        put_value(m, table, key if isinstance(key, Value) else Const(key), present)
        elif not isinstance(option, Const):
            for pair in m.paths.visit(iterations(m, option, at).items):
                put_value(m, table, *unpack(m, pair, 2, at))


def table_method(m: Machine, table: Table, name: str, arguments: Arguments, at: Located) -> Value:
    values = arguments.values
    if name in ("get", "pop", "setdefault") and values:
        default = values[1] if len(values) > 1 else None if name == "pop" else NONE
        node = arguments.nodes.get(1)
        if constant(values[0]) == "inplace" and node is not None and syntax.is_true(node):
            default = m.flag(node)
        value = value_at(m, table, values[0], default, at)
        if name != "get":
            put_value(m, table, values[0], MISSING if name == "pop" else value)
        return value
    if name in ("keys", "values"):
        return pairs(m, table, lambda key, value: key if name == "keys" else value, at)
    if name == "items":
        return pairs(m, table, lambda key, value: m.sequence([key, value], "tuple"), at)
    if name == "clear":
        for key in table.entries:
            put_value(m, table, key if isinstance(key, Value) else Const(key), MISSING)
        return NONE
    if name == "update":
        fill(m, table, arguments, at)
        return NONE
    result = Table(m.path)
    update(m, result, table, at)
    return result if name == "copy" else any_item(m, table_method(m, result, "items", Arguments(), at), at)


def fill(m: Machine, table: Table, arguments: Arguments, at: Located) -> Table:
    """As `dict(...)` and `update(...)` do."""
    for source in (*arguments.values, arguments.more_keywords):
        if source is not None:
            update(m, table, source, at)
    update(m, table, m.table(arguments.keywords), at)
    return table


def delete(m: Machine, owner: Value, index: Value) -> None:
    for option in m.paths.visit(m.alternatives(owner)):
        holder = option.children if isinstance(option, Instance) else option
        if isinstance(holder, Table):
            put_value(m, holder, index, MISSING)
        elif isinstance(holder, Items):
            if isinstance(index, Slice) and all(bound is NONE for bound in index.bounds):
                clear(m, holder)
            thin_out(m, holder)


def thin_out(m: Machine, items: Items) -> None:
    """Some of its items are gone, and we cannot tell which."""
    items.entries = [
        (m.guards.both(guard, m.guards.decision(Unknown.GUESS)), item) for guard, item in items.entries
    ]
    items.exact = False


def entry(m: Machine, holder: Items | Table, index: Value, at: Located) -> Value:
    return (
        value_at(m, holder, index, None, at) if isinstance(holder, Table) else item_at(m, holder, index, at)
    )


def call_method(m: Machine, holder: Items | Table, name: str, arguments: Arguments, at: Located) -> Value:
    if isinstance(holder, Table):
        return table_method(m, holder, name, arguments, at)
    return items_method(m, holder, name, arguments, at)
