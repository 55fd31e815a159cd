"""The built-ins that count, collect and iterate, with their kin in `itertools`."""

from __future__ import annotations

import ast

from autograd_fix.analysis import limits
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.python import conditions, containers, operators, registry, unresolved
from autograd_fix.analysis.python.iteration import (
    Counting,
    Iterations,
    any_item,
    collected,
    iterations,
    iterations_for,
    unpack,
)
from autograd_fix.analysis.state.guards import Guard
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.references import escape, read, tensors_inside
from autograd_fix.analysis.state.tensors import Data, Kind
from autograd_fix.analysis.state.values import (
    NONE,
    Arguments,
    Const,
    Index,
    Instance,
    Items,
    Scalar,
    Table,
    Truth,
    Value,
    constant,
    options,
)


def first(m: Machine, arguments: Arguments) -> Value:
    return arguments.values[0] if arguments.values else m.sequence([])


@registry.function("range")
def range_of(m: Machine, arguments: Arguments, at: Located) -> Value:
    for _, data in tensors_inside(m, arguments.values):
        data.base.used_as_number = True
    unresolved.look_at(m, arguments.values, at)
    bounds = [constant(value) for value in arguments.values]
    numbers = [bound for bound in bounds if isinstance(bound, int)]
    items = m.sequence([], "range")
    first = 0 if len(bounds) == 1 else bounds[0] if len(bounds) == 2 else None
    items.rest = Counting(first) if isinstance(first, int) else Scalar()
    if bounds and len(numbers) == len(bounds) <= 3 and numbers[2:] != [0] and max(map(abs, numbers)) < 10**9:
        values = range(*numbers)
        is_setting = any(isinstance(value, Const) and value.is_setting for value in arguments.values)
        limit = limits.UNROLLED_RANGE if len(m.stack.loops) < limits.UNROLLED_NESTING else 1
        if len(values) <= limit and not is_setting:
            return m.sequence(map(Const, values), "range")
        items.endless = len(values) > 1 and not is_setting
    return items


@registry.function("len")
def _length(m: Machine, arguments: Arguments, at: Located) -> Value:
    value = first(m, arguments)
    value = value.children or value if isinstance(value, Instance) else value
    for guard, data in m.tensors(value):
        read(m, guard, data, at, only_shape=True)
    if isinstance(value, Items) and value.exact and value.rest is None and not value.unfollowed:
        return Const(len(value.entries))
    return Scalar()


@registry.function("bool")
def _boolean(m: Machine, arguments: Arguments, at: Located) -> Value:
    value = first(m, arguments)
    return value if value.watched else Truth(conditions.truth(m, value, at))


def _collector(type_name: str, is_ordered: bool = True) -> registry.Handler:
    def collect(m: Machine, arguments: Arguments, at: Located) -> Value:
        source = first(m, arguments)
        if isinstance(source, Scalar):
            return Scalar()
        items = collected(m, iterations(m, source, at), type_name)
        items.exact &= is_ordered
        items.is_bounded = arguments.get(1, "maxlen") not in (None, NONE)
        return items

    return collect


registry.function("list")(_collector("list"))
registry.function("tuple")(_collector("tuple"))
registry.function("set", "frozenset", "sorted", "collections.deque")(_collector("list", False))


@registry.function("iter", "itertools.cycle", "itertools.islice", "random.sample", "random.choices")
def unordered(m: Machine, arguments: Arguments, at: Located) -> Value:
    source = first(m, arguments)
    return source if isinstance(source, Data) else _collector("list", False)(m, arguments, at)


@registry.function("filter")
def _filter(m: Machine, arguments: Arguments, at: Located) -> Value:
    return unordered(m, arguments.tail(), at)


@registry.function("next", "random.choice")
def _any(m: Machine, arguments: Arguments, at: Located) -> Value:
    return any_item(m, first(m, arguments), at)


@registry.function("reversed")
def _reversed(m: Machine, arguments: Arguments, at: Located) -> Value:
    found = iterations(m, first(m, arguments), at)
    return collected(m, Iterations(found.items[::-1], found.exact))


@registry.function("enumerate")
def _enumerate(m: Machine, arguments: Arguments, at: Located) -> Value:
    found = iterations(m, first(m, arguments), arguments.nodes.get(0, at))
    start = constant(arguments.get(1, "start") or Const(0))
    pairs: list[tuple[Guard, Value]] = []
    for number, (guard, item) in enumerate(found.items):
        index: Value = Const(start + number) if isinstance(start, int) else Scalar()
        index = Index(index.value) if isinstance(index, Const) and not found.exact else index
        pairs.append((guard, m.sequence([index, item], "tuple")))
    return collected(m, Iterations(pairs, found.exact))


@registry.function("zip", "itertools.zip_longest")
def zip_rows(m: Machine, arguments: Arguments, at: Located) -> Value:
    if arguments.more_values is not None or not arguments.values:
        return _transposed(m, arguments, at) or _unknown_rows(m, arguments, at)
    columns = [iterations(m, value, arguments.nodes.get(n, at)) for n, value in enumerate(arguments.values)]
    lengths = [len(column.items) for column in columns]
    exact = [length for length, column in zip(lengths, columns, strict=True) if column.exact]
    count = 0 if not min(lengths) else min(exact) if exact else max(lengths)
    rows: list[tuple[Guard, Value]] = []
    for number in range(count):
        guard = m.path
        row: list[Value] = []
        for source, column in zip(arguments.values, columns, strict=True):
            if number >= len(column.items):
                column.items += iterations(m, source, arguments.nodes.get(len(row), at)).items
            when, item = column.items[number]
            # Beside a known length, what is of unknown length is taken to be as long.
            guard = m.guards.both(guard, when) if not exact or isinstance(source, Items) else guard
            row.append(item)
        rows.append((guard, m.sequence(row, "tuple")))
    return collected(m, Iterations(rows, len(exact) == len(columns)))


def _unknown_rows(m: Machine, arguments: Arguments, at: Located) -> Value:
    """Following the calls that made them may show their length."""
    keys = (key for _, data in tensors_inside(m, arguments.everything()) for key in data.storage.returned_by)
    rows = unresolved.call_escaping(m, arguments, at)
    if isinstance(rows, Data):
        rows.storage.returned_by = tuple(dict.fromkeys(keys))
    return rows


def _transposed(m: Machine, arguments: Arguments, at: Located) -> Items | None:
    """`zip(*rows)`, for any number of rows that are tuples of one length."""
    source = arguments.more_values
    if arguments.values or not isinstance(source, Items) or source.rest is not None or source.unfollowed:
        return None
    rows = [row for _, entry in source.entries for row in options(entry)]
    lengths = {
        len(row.entries) if isinstance(row, Items) and row.exact and not row.rest else 0 for row in rows
    }
    if len(lengths) != 1 or not (count := lengths.pop()):
        return None
    cells = [(guard, unpack(m, row, count, at)) for guard, row in source.entries]
    columns = (Iterations([(guard, row[index]) for guard, row in cells], False) for index in range(count))
    return m.sequence([collected(m, column, "tuple") for column in columns])


@registry.function("itertools.chain")
def chain(m: Machine, arguments: Arguments, at: Located) -> Value:
    sources = list(arguments.values)
    if arguments.more_values is not None:
        sources += [item for _, item in iterations(m, arguments.more_values, at).items]
    items = m.sequence([])
    for source in sources:
        containers.extend(m, items, source, at)
    return items


@registry.function("itertools.chain.from_iterable")
def flatten(m: Machine, arguments: Arguments, at: Located) -> Value:
    return chain(m, Arguments(more_values=first(m, arguments)), at)


@registry.function("map")
def _map(m: Machine, arguments: Arguments, at: Located) -> Value:
    sources = arguments.tail()
    if len(sources.values) == 1:
        sources.values = [collected(m, iterations_for(m, sources.values[0], sources.nodes.get(0, at), at))]
    rows, statement = iterations(m, zip_rows(m, sources, at), at), m.frame.statement
    if (
        isinstance(statement, ast.Assign)
        and statement.value is at
        and isinstance(statement.targets[0], ast.Name)
    ):
        escape(m, sources.values, at)  # it reads them only when it is used
    results = []
    for row in m.paths.visit(rows.items):
        given = Arguments([item for _, item in row.entries] if isinstance(row, Items) else [row])
        results.append((m.path, m.call(arguments.values[0], given, at)))
    return collected(m, Iterations(results, rows.exact))


@registry.function("dict", "collections.OrderedDict")
def _dict(m: Machine, arguments: Arguments, at: Located) -> Value:
    return containers.fill(m, Table(m.path), arguments, at)


@registry.function("sum", "abs", "pow")
def _arithmetic(m: Machine, arguments: Arguments, at: Located) -> Value:
    if any(isinstance(value, Items) for value in arguments.values[1:]):
        return flatten(m, arguments, at)
    tensors = [data for _, data in tensors_inside(m, arguments.values)]
    if not tensors:
        return Scalar()
    result = operators.on_tensors(m, "add", Arguments([m.sequence(arguments.values), Scalar()]), at)
    if isinstance(result, Data):
        operators.inherit_kind(
            m, result, [data for data in tensors if data.kind is not Kind.CONTAINER] or [m.fresh()]
        )
        result.base.arithmetic = True
    return result


@registry.function("min", "max")
def _extreme(m: Machine, arguments: Arguments, at: Located) -> Value:
    unresolved.look_at(m, arguments.values, at)
    candidates = m.sequence(arguments.values) if len(arguments.values) > 1 else first(m, arguments)
    if not any(data.kind is Kind.TENSOR for _, data in tensors_inside(m, [candidates])):
        return (
            Scalar()
            if len(arguments.values) > 1 or not isinstance(candidates, Data)
            else any_item(m, candidates, at)
        )
    return any_item(m, candidates, at)
