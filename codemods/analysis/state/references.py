"""Who can still read a storage.

Every write is run as if it had been rewritten: its target becomes a new reference. A later read
through an older reference would then see old values, so such a read rules the rewrite out.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from autograd_fix.analysis import limits
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.state.frames import Frame
from autograd_fix.analysis.state.guards import ALWAYS, Guard
from autograd_fix.analysis.state.tensors import Data, Origin
from autograd_fix.analysis.state.values import (
    Choice,
    Class,
    Const,
    External,
    Flag,
    Function,
    Instance,
    Items,
    Method,
    Partial,
    Scalar,
    Table,
    Value,
    options,
)

if TYPE_CHECKING:
    from autograd_fix.analysis.state.machine import Machine

NOT_FOLLOWED = "it passes through code that could not be followed"
MAY_BE_ITS_INPUT = "it comes from code out of sight, which may have returned its input"


_PLAIN = frozenset({Const, Scalar})
_WITHOUT_PARTS = (Const, Scalar, External, Class)


def read(m: Machine, guard: Guard, data: Data, node: Located | None, only_shape: bool = False) -> None:
    storage = data.storage
    if not only_shape:
        if storage.origin is not Origin.STATE:
            tape = m.tape
            tape.clock = now = tape.clock + 1
            storage.reads = (*storage.reads[-limits.RECENT_READS :], now) if storage.reads else (now,)
        if data.produced_by is not None:
            data.produced_by.result_used = True
    writes = storage.unobserved
    if not writes:
        return
    for index in range(len(writes) - 1, -1, -1):
        write = writes[index]
        if write.time <= data.born:
            break
        m.budget.spend(limits.VISIT_WORK)
        if write.reshapes and (reshaped := write.target.own_object) and reshaped is not data.own_object:
            continue
        if (
            (write.reshapes or not only_shape)
            and data.overlaps(write.target)
            and m.guards.meet(guard, write.guard)
        ):
            del writes[index]
            if write.shadow_of is not None:
                write = write.shadow_of
                write.obstacle = write.obstacle or MAY_BE_ITS_INPUT
            write.observer = write.spot if node is None else m.spot(node)


def inside(
    m: Machine, values: Iterable[Value], with_watched: bool = False, with_state: bool = False
) -> list[tuple[Guard, Value]]:
    """Everything that can be reached from these values, themselves included."""
    guards, path = m.guards, m.paths.running
    pending = [(path, value) for value in values]
    found: list[tuple[Guard, Value]] = []
    seen: dict[Value, Guard] = {}
    visits = len(pending)
    while pending:
        guard, value = pair = pending.pop()
        if type(value) in _PLAIN or not guard:
            continue
        if (
            type(value) is Instance
            and not (with_state or value.holds_data or (with_watched and value.watched))
            and value.is_module
        ):
            continue
        if before := seen.get(value):
            if guards.implies(guard, before):
                continue
            guard, _ = pair = guards.at_least(guard, before), value
        seen[value] = guard
        if type(value) is Data:
            found.append(pair)
            if not value.attributes:
                continue
        elif isinstance(value, (Choice, Items)):
            parts = value.entries if isinstance(value, Items) else value.options
            is_narrowed = not isinstance(value, Items) and value.within == guard
            for when, part in parts:
                if type(part) not in _PLAIN:
                    visits += 1
                    # Paths matter only for what can be rewritten, or has a graph.
                    if when != guard and (part.holds_data or _has_graph(part)):
                        pending.append((when if is_narrowed else guards.both(guard, when), part))
                    else:
                        pending.append((guard, part))
            if not isinstance(value, Items):
                continue
            found.append(pair)
        else:
            found.append(pair)
        for part in _parts(value):
            visits += 1
            if type(part) not in _PLAIN:
                pending.append((guard, part))
    m.budget.spend(limits.VISIT_WORK * visits)
    return found


def _has_graph(value: Value) -> bool:
    return type(value) is Data and value.node is not None and value.base.leaf is None


def _parts(value: Value) -> Iterable[Value]:
    if type(value) is Data:
        return value.attributes.values() if value.attributes else ()
    if type(value) is Items:
        return () if value.rest is None else (value.rest,)
    if type(value) is Table:
        return [*value.entries.values(), *(() if value.rest is None else (value.rest,))]
    if type(value) is Instance:
        pending = value.pending[0].everything() if value.pending else []
        return [*value.attributes.values(), *pending, *(() if value.children is None else (value.children,))]
    if type(value) is Partial:
        return [value.function, *value.arguments.everything()]
    if type(value) is Method:
        return (value.receiver,)
    if type(value) is Function and value.closure is not None:
        return [*(value.defaults or {}).values(), *_captured(value, value.closure)]
    return ()


def _captured(function: Function, frame: Frame | None) -> Iterator[Value]:
    names = function.module.names_in(function.node)
    while frame is not None:
        yield from (value for name, value in frame.variables.items() if name in names)
        frame = frame.closure


def tensors_inside(m: Machine, values: Iterable[Value]) -> list[tuple[Guard, Data]]:
    found = []
    others = []
    for value in values:
        if type(value) is Data and value.attributes is None:
            found.append((m.paths.running, value))
        elif not isinstance(value, _WITHOUT_PARTS):
            others.append(value)
    if others:
        found += [(guard, value) for guard, value in inside(m, others) if type(value) is Data]
    return found


def read_all(m: Machine, values: Iterable[Value], node: Located | None) -> list[tuple[Guard, Data]]:
    found = tensors_inside(m, values)
    for guard, data in found:
        read(m, guard, data, node)
    return found


def escape(m: Machine, values: Iterable[Value], node: Located) -> None:
    """Something out of sight now holds these values, and may read them at any time."""
    found = read_all(m, values, node)
    m.tape.sinks += found
    for guard, data in found:
        data.storage.escaped = m.guards.at_least(data.storage.escaped, guard)
        data.storage.escaped_at = m.spot(node)


def note_passage(m: Machine, values: Iterable[Value], name: str = "", is_layer: bool = False) -> None:
    """These went into a callable or came out of it. Other code may hook that, or put another in its place."""
    for value in values:
        parts = [item for _, item in value.entries] if type(value) is Items else [value]
        for storage in (data.storage for part in parts for data in options(part) if type(data) is Data):
            storage.met_a_layer |= is_layer
            if name and name not in storage.passed_through:
                storage.passed_through += (name,)


def lose_track(m: Machine, value: Value, when: Guard = ALWAYS) -> None:
    """Stop tracking a value. Nothing in it can be rewritten any more."""
    if type(value) in _PLAIN:
        return
    for guard, part in inside(m, [value], with_watched=True):
        if isinstance(part, Flag):
            m.sites.keep_on(part, NOT_FOLLOWED)
        elif isinstance(part, Data):
            read(m, m.guards.both(guard, when), part, None)
            m.tape.sinks.append((guard, part))
            if part.flag is not None:
                m.sites.keep_on(part.flag, NOT_FOLLOWED)
            if part.storage.origin is not Origin.STATE:
                part.storage.origin = Origin.LOST


def make_state(m: Machine, values: Iterable[Value]) -> None:
    """These values outlive the call that is about to be run."""
    holders = [value for value in values if value.holds_data]
    for _, value in inside(m, holders) if holders else ():
        if isinstance(value, Data) and value.storage.origin is not Origin.LOST:
            value.storage.origin = Origin.STATE
        elif isinstance(value, (Instance, Items, Table)):
            value.holds_data = False
