"""Keeps a `Choice` short, by treating several of its alternatives as one."""

from __future__ import annotations

from functools import reduce
from typing import TYPE_CHECKING

from autograd_fix.analysis import limits
from autograd_fix.analysis.state.guards import NEVER, Guard, Unknown
from autograd_fix.analysis.state.references import lose_track, read
from autograd_fix.analysis.state.tape import Node
from autograd_fix.analysis.state.tensors import Data, Layout, Precision, Storage
from autograd_fix.analysis.state.values import Const, Scalar, Value

if TYPE_CHECKING:
    from autograd_fix.analysis.state.machine import Machine

Options = list[tuple[Guard, Value]]


def shorten(m: Machine, options: Options) -> Options:
    """The first few stay as they are, so that faults can still be shown on them."""
    groups: dict[object, list[tuple[Guard, Data]]] = {}
    found, plain = options[: limits.EXACT_ALTERNATIVES], []
    for guard, value in options[limits.EXACT_ALTERNATIVES :]:
        if (
            isinstance(value, Data)
            and not value.attributes
            and value.weights is None
            and value.base.leaf is None
        ):
            key = (
                value.storage.origin,
                value.storage.name,
                value.kind,
                value.is_item,
                value.flag and value.flag.node,
            )
            groups.setdefault(key, []).append((guard, value))
        elif type(value) is Scalar or (type(value) is Const and value.value is not None):
            plain.append(guard)
        else:
            found.append((guard, value))
    for group in groups.values():
        found.append((_anywhere(m, [guard for guard, _ in group]), _merge(m, group)))
    if plain:
        found.append((_anywhere(m, plain), Scalar()))
    if len(found) > limits.OBJECT_ALTERNATIVES:
        found, dropped = found[: limits.OBJECT_ALTERNATIVES // 2], found[limits.OBJECT_ALTERNATIVES // 2 :]
        for guard, value in dropped:
            lose_track(m, value, guard)
        found.append((_anywhere(m, [guard for guard, _ in dropped]), m.lost()))
    return found


def _anywhere(m: Machine, guards: list[Guard]) -> Guard:
    return reduce(m.guards.either, guards, NEVER)


def _merge(m: Machine, group: list[tuple[Guard, Data]]) -> Data:
    """One reference that may be any of them. Their storages count as one from now on."""
    first = group[0][1]
    if len(group) == 1:
        return first
    for guard, data in group:
        read(m, guard, data, None)
    merged = m.fresh(first.kind, max(data.level for _, data in group))
    merged.storage = _unite(m, [data.storage for _, data in group])
    merged.flag, merged.watched, merged.is_item, merged.in_module = (
        first.flag,
        first.watched,
        first.is_item,
        first.in_module,
    )
    merged.base.alternatives = tuple((guard, data.base) for guard, data in group)
    merged.base.born = min(data.base.born for _, data in group)
    merged.layout = next((data.layout for _, data in group if data.layout is not Layout.DENSE), Layout.DENSE)
    dtypes = {data.dtype for _, data in group}
    merged.dtype = first.dtype if len(dtypes) == 1 else None
    merged.precision = Precision(tuple(data.precision for _, data in group))
    parents = [(guard, node) for guard, data in group for node in data.nodes]
    if parents:
        merged.node = Node(m.tape.tick(), parents[0][1].spot, m.path, merged.grad, parents)
    return merged


def _unite(m: Machine, storages: list[Storage]) -> Storage:
    """They come to share one `__dict__`, so that what happens to any happens to all."""
    members = list(dict.fromkeys(member for each in storages for member in each.united or (each,)))
    whole = Storage()
    whole.origin, whole.name, whole.united = members[0].origin, members[0].name, (whole, *members)
    writes = {write for each in members for write in each.unobserved or ()}
    whole.unobserved = sorted(writes, key=lambda write: write.time)
    whole.returned_by = tuple({key for each in members for key in each.returned_by})
    whole.passed_to = tuple({key for each in members for key in each.passed_to})
    whole.maybe_inputs = tuple({other: None for each in members for other in each.maybe_inputs})
    whole.passed_through = tuple({name: None for each in members for name in each.passed_through})
    for each in members:
        whole.escaped, whole.escaped_at = (
            m.guards.at_least(whole.escaped, each.escaped),
            whole.escaped_at or each.escaped_at,
        )
        whole.met_a_layer |= each.met_a_layer
        whole.project_method = whole.project_method or each.project_method
        whole.foreign_items |= each.foreign_items
    for each in members:
        each.__dict__ = whole.__dict__
    return whole


def widen(m: Machine, options: Options) -> Options:
    """Forget which path has which value. That only makes fixes and errors rarer."""
    picks = m.guards.one_of(len(options), Unknown.GUESS)
    return [(pick, _renewed(m, *option)) for pick, option in zip(picks, options, strict=True)]


def _renewed(m: Machine, guard: Guard, value: Value) -> Value:
    """A reference that missed only the writes of other paths must not seem out of date."""
    if not isinstance(value, Data) or not value.storage.unobserved:
        return value
    missed = [write for write in value.storage.unobserved if write.time > value.born]
    if not missed or any(m.guards.meet(guard, write.guard) for write in missed):
        return value
    renewed = value.twin()
    renewed.born = m.tape.tick()
    return renewed
