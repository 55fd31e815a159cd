"""Assignments, of which the augmented ones and those to an item may be writes."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass

from autograd_fix import facts
from autograd_fix.analysis import limits
from autograd_fix.analysis.autograd import op_calls
from autograd_fix.analysis.autograd.op_binding import operand
from autograd_fix.analysis.autograd.writes import NO_NAME, note_possible, overwrite, write_at
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.python import (
    classes,
    containers,
    following,
    functions,
    indexing,
    lineage,
    names,
    objects,
    operators,
    registry,
)
from autograd_fix.analysis.python.iteration import collected, iterations, unpack
from autograd_fix.analysis.state import graph
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.references import escape, read_all
from autograd_fix.analysis.state.tape import How, Write
from autograd_fix.analysis.state.tensors import Data, Kind
from autograd_fix.analysis.state.values import (
    Arguments,
    Const,
    External,
    Instance,
    Items,
    Overlay,
    Scalar,
    Table,
    Value,
    options,
)

UNKNOWN_OWNER = "nothing shows whether it is a tensor or a container"
SHARED_STATEMENT = "the statement assigns to several targets"
SIDE_EFFECT = "the index has a side effect that a rewrite would move"


@dataclass
class Place:
    """An expression that has been evaluated once, and the way to assign to it, if there is one."""

    node: ast.expr
    value: Value
    put: Callable[[Value], None] | None = None
    owner: Place | None = None
    index: Value | None = None


def locate(m: Machine, node: ast.expr) -> Place:
    if isinstance(node, ast.Name):
        put = (lambda value: names.store(m, node.id, value)) if names.can_rebind(m, node.id) else None
        return Place(node, names.load(m, node), put)
    if not isinstance(node, (ast.Attribute, ast.Subscript)):
        return Place(node, m.evaluate(node))
    owner = locate(m, node.value)
    holders = options(owner.value)
    if isinstance(node, ast.Attribute):
        place = Place(node, m.attribute(owner.value, node.attr, node), owner=owner)
        if all(_can_be_assigned(m, each, node.attr) for each in holders):
            place.put = lambda value: set_attribute(m, owner.value, node, value)
    else:
        index = m.evaluate(node.slice)
        place = Place(node, indexing.item(m, owner.value, index, node), owner=owner, index=index)
        if all(
            isinstance(each, Table) or (isinstance(each, Items) and each.type_name != "tuple")
            for each in holders
        ):
            place.put = lambda value: _set_item(m, owner, index, node, value)
    return place


def _can_be_assigned(m: Machine, holder: Value, name: str) -> bool:
    return isinstance(holder, Instance) and name in holder.attributes and not classes.is_read_only(m, holder)


def assign(m: Machine, target: ast.expr, value: Value) -> None:
    if type(target) is ast.Name:
        if type(value) is Data and len(value.base.names) < limits.ALIAS_NAMES:
            value.base.names += ((target.id, m.spot(target)),)
        if m.stack.frame.function is None and m.frame.module.document.kind == "notebook":
            _assign_in_notebook(m, target, value)
        names.store(m, target.id, value)
    elif type(target) is ast.Attribute:
        set_attribute(m, m.evaluate(target.value), target, value)
    elif type(target) is ast.Subscript:
        _set_item(m, locate(m, target.value), m.evaluate(target.slice), target, value)
    elif isinstance(target, (ast.Tuple, ast.List)):
        _assign_several(m, target, value)


def _assign_in_notebook(m: Machine, target: ast.Name, value: Value) -> None:
    """Cells may run in any order, so a name's old value is not dead, and masked code may hold on to it."""
    old, statement = m.frame.variables.get(target.id), m.frame.statement
    if old is not None and statement is not None and target.id not in syntax.loaded_names(statement):
        read_all(m, [old], target)
    if target.id in m.frame.module.document.opaque_names:
        escape(m, [value], target)


def _assign_several(m: Machine, target: ast.Tuple | ast.List, value: Value) -> None:
    stars = [number for number, part in enumerate(target.elts) if isinstance(part, ast.Starred)]
    if not stars:
        for part, item in zip(target.elts, unpack(m, value, len(target.elts), target), strict=True):
            assign(m, part, item)
        return
    items = collected(m, iterations(m, value, target))
    for number, part in enumerate(target.elts):
        position = number if number <= stars[0] else number - len(target.elts)
        if isinstance(part, ast.Starred):
            bounds: list[Value] = [Const(number), Const(number + 1 - len(target.elts) or None), Const(None)]
            assign(m, part.value, containers.item_at(m, items, containers.Slice(bounds), target))
        else:
            assign(m, part, containers.item_at(m, items, Const(position), target))


def set_attribute(m: Machine, owner: Value, node: ast.Attribute, value: Value) -> None:
    assigned = getattr(m.frame.statement, "value", None)
    if node.attr == "inplace" and assigned and assigned in m.frame.module.switched_layers.values():
        value = m.flag(assigned)

    def put(option: Value) -> Value:
        if isinstance(option, Instance):
            if not m.plan.trains or following.needs_building(m, option, node.attr):
                classes.build(m, option)
            if option.cls is not None and classes.intercepts(m, option.cls, node.attr):
                escape(m, [value], node)
            registry.behaviour(option.native).note_attribute(m, option, node.attr, value)
            option.put(node.attr, m.overlay(option.attributes.get(node.attr), value, option.born))
        elif isinstance(option, Data):
            objects.set_attribute(m, option, node.attr, value, node)
        else:
            escape(m, [value], node)
            m.stack.has_lost_watched |= value.watched  # it is now called by the name that it replaces
        return option

    m.each(owner, put)


def _set_item(m: Machine, owner: Place, index: Value, node: ast.Subscript, value: Value) -> None:
    def put(option: Value) -> Value:
        if isinstance(option, Data):
            if indexing.is_array(m, option, index, node):
                return _write_item(m, owner, option, (index, value), node)
            _store_out_of_sight(m, option, index, node, value)
            return option
        if isinstance(m.frame.statement, ast.Assign):
            m.sites.note_kind(m.frame.statement, Kind.CONTAINER)
        own = lineage.method(m, option.cls, "__setitem__") if isinstance(option, Instance) else None
        holder = option.children if isinstance(option, Instance) and own is None else option
        if own is not None:
            functions.call(m, own, Arguments([option, index, value]), node, needed=True)
        elif isinstance(holder, Items):
            containers.put_item(m, holder, index, value, node)
        elif isinstance(holder, Table):
            containers.put_value(m, holder, index, value)
            if holder.attributes_of is not None:
                m.call(External("setattr"), Arguments([holder.attributes_of, index, value]), node)
        else:
            escape(m, [value], node)
        return option

    _rebind(m, owner, m.each(owner.value, put))


def _holder(place: Place) -> Place:
    """The tensor to clone for a write to this place: `x` for `x[i][j] = v`."""
    while place.put is None and place.owner is not None and isinstance(place.node, ast.Subscript):
        if not all(
            isinstance(each, Data) and each.kind is Kind.TENSOR for each in options(place.owner.value)
        ):
            break
        place = place.owner
    return place


def _rebind(m: Machine, place: Place, written: Value) -> None:
    """Put the new reference where a rewrite would."""
    writes = [
        each.produced_by
        for each in options(written)
        if isinstance(each, Data) and each not in options(place.value)
    ]
    holder = _holder(place)
    if holder.put is None or not any(writes):
        return

    def renewed(old: Value) -> Value:
        if not isinstance(old, Data):
            return old
        new = old.twin()
        new.born, new.produced_by = m.tape.clock, writes[0]
        return new

    holder.put(written if holder is place else m.each(holder.value, renewed))


def _store_out_of_sight(m: Machine, owner: Data, index: Value, node: ast.Subscript, value: Value) -> None:
    statement = m.frame.statement
    if indexing.is_text(index):
        owner.show(Kind.CONTAINER)
    if statement is not None and owner.kind is Kind.UNKNOWN:
        m.sites.undecided.append((node, owner.base))
        if not isinstance(statement, ast.AugAssign):
            write = write_at(m, statement, How.ITEM, "setitem", node.value)
            write.operands = operand(m, value, None).tensors
            write.partial, write.uncertain, write.obstacle = True, True, UNKNOWN_OWNER
            note_possible(m, owner, write)
    elif statement is not None and not isinstance(statement, ast.AugAssign):
        m.sites.note_kind(statement, Kind.CONTAINER)
    read_all(m, [owner, index], node)
    escape(m, [value], node)
    if owner.attributes is None:
        owner.attributes = {}
    owner.attributes[indexing.memo_key(index)] = value


def _write_item(
    m: Machine, owner: Place, data: Data, given: tuple[Value, Value], node: ast.Subscript
) -> Value:
    statement, holder = m.frame.statement, _holder(owner)
    assert statement is not None
    reads_target = any(m.frame.value_times[0] < time < m.frame.value_times[1] for time in data.storage.reads)
    index, value = operand(m, given[0], node.slice), operand(m, given[1], None)
    read_all(m, [data, *given], statement)
    write = write_at(m, statement, How.ITEM, "setitem", holder.node)
    write.operands, write.partial = value.tensors, True
    if not data.untracked:
        write.node = graph.record(m, [(m.path, data), *value.tensors], statement)
    if write.node is not None:
        for guard, part in index.tensors:
            if part.kind is Kind.TENSOR:
                graph.save(
                    write.node,
                    guard,
                    part,
                    "the item assignment",
                    write.node.level,
                    op_calls.expression_for(index, part),
                )
    is_alone = isinstance(statement, ast.AugAssign) or (
        isinstance(statement, ast.Assign) and statement.targets == [node]
    )
    if holder.put is None or not syntax.is_repeatable(holder.node):
        write.obstacle = NO_NAME
    elif not is_alone:
        write.obstacle = SHARED_STATEMENT
    if isinstance(statement, (ast.Assign, ast.AugAssign)):
        reads_target = reads_target or syntax.uses_value_of(statement.value, holder.node)
        if reads_target and isinstance(statement, ast.AugAssign) and not syntax.is_repeatable(node):
            write.obstacle = write.obstacle or SIDE_EFFECT
    write.reads_target = reads_target
    return overwrite(m, data, write)


def augmented(m: Machine, statement: ast.AugAssign) -> None:
    place = locate(m, statement.target)
    since = m.tape.tick()
    value = m.evaluate(statement.value)
    m.frame.value_times = since, m.tape.tick()
    owner, target = place.owner, statement.target
    if owner is not None and place.index is not None and isinstance(target, ast.Subscript):
        tensors = [data for _, data in m.tensors(owner.value)]
        if any(indexing.is_array(m, data, place.index, target) for data in tensors):
            _set_item(m, owner, place.index, target, _item_operation(m, statement, place.value, value))
            return
        m.sites.undecided += [(target, data.base) for data in tensors]
    if isinstance(target, ast.Name) and isinstance(statement.op, ast.Add) and _grow_tuple(m, target, value):
        m.sites.note_kind(statement, Kind.CONTAINER)
        return
    result = m.each(place.value, lambda option: _augment(m, statement, place, option, value))
    if isinstance(target, ast.Name):
        names.store(m, target.id, result)
    elif owner is not None and isinstance(target, ast.Attribute):
        if place.put is not None or not isinstance(result, Data):
            set_attribute(m, owner.value, target, result)
    elif owner is not None and place.index is not None and isinstance(target, ast.Subscript):
        _set_item(m, owner, place.index, target, result)


def _grow_tuple(m: Machine, target: ast.Name, more: Value) -> bool:
    """In a loop, one tuple with optional items stands for all its lengths, which would else multiply."""
    old, held = m.frame.variables.get(target.id), m.frame.live
    if isinstance(old, Overlay) and m.guards.implies(m.path, old.guard):
        held, old = old.guard, old.new
    if not (isinstance(old, Items) and old.type_name == "tuple" and m.stack.is_inexact(old.since)):
        return False
    grown = m.sequence([], "tuple")
    grown.born, grown.since, grown.exact, grown.rest = old.born, old.since, False, old.rest
    for guard, item in old.entries:
        grown.add(guard, item)
    containers.extend(m, grown, more, target)
    with m.paths.only(held):
        names.store(m, target.id, grown)
    return True


def _item_operation(m: Machine, statement: ast.AugAssign, part: Value, value: Value) -> Value:
    """What `x[i] += v` assigns. The op works on the item in place, so it saves as an in-place op does."""
    name = f"Tensor.__i{syntax.OPERATORS[type(statement.op)]}__"
    op = facts.op(name)
    arguments = Arguments([part, value], nodes={1: statement.value})
    if op is None:
        return operators.binary(m, statement.op, arguments, statement)
    call = op_calls.prepare(m, name, op, arguments, statement)
    return graph.output(m, op_calls.record_in_place(m, call, call.form.saves))


def _augment(m: Machine, statement: ast.AugAssign, place: Place, target: Value, value: Value) -> Value:
    name = f"Tensor.__i{syntax.OPERATORS[type(statement.op)]}__"
    op = facts.op(name)
    arguments = Arguments([target, value], nodes={0: statement.target, 1: statement.value})
    is_container = all(
        isinstance(option, (Items, Table)) or indexing.is_text(option) for option in options(value)
    )
    if isinstance(target, Data) and is_container:
        target.show(Kind.CONTAINER)
    if (
        not isinstance(target, Data)
        or target.kind in (Kind.NUMBER, Kind.CONTAINER)
        or op is None
        or not op.writes
    ):
        is_plain = isinstance(target, (Scalar, Const)) or (
            isinstance(target, Data) and target.kind is Kind.NUMBER
        )
        m.sites.note_kind(statement, Kind.NUMBER if is_plain else Kind.CONTAINER)
        return _augment_other(m, statement, arguments)
    call = op_calls.prepare(m, name, op, arguments, statement)
    write = op_calls.write_of(m, call, How.AUGMENTED)
    write.arithmetic = not isinstance(
        statement.op, (ast.Add, ast.Sub, ast.Mult, ast.BitOr, ast.BitAnd, ast.BitXor)
    )
    write.arithmetic |= _shows_arithmetic(statement, value)
    if not isinstance(statement.target, ast.Name) and (
        place.put is None or not syntax.is_repeatable(place.node)
    ):
        is_item = isinstance(statement.target, ast.Subscript) and place.put is None
        write.obstacle = UNKNOWN_OWNER if is_item else NO_NAME
    result = op_calls.in_place(m, call, write, call.form.saves)
    if isinstance(result, Data) and any(data.kind is Kind.TENSOR for _, data in m.tensors(value)):
        result.base.operands += tuple(data.base for _, data in m.tensors(value))
    return result


def _shows_arithmetic(statement: ast.AugAssign, value: Value) -> bool:
    """A number on the right rules out a list, except that a list can be multiplied by an integer."""
    numbers = [option.value for option in options(value) if isinstance(option, Const)]
    if isinstance(statement.op, ast.Mult):
        return any(isinstance(number, float) for number in numbers) or isinstance(
            statement.value, ast.Compare
        )
    return any(isinstance(number, (int, float)) for number in numbers)


def _augment_other(m: Machine, statement: ast.AugAssign, arguments: Arguments) -> Value:
    target, value = arguments.values
    if isinstance(target, Items) and target.type_name != "tuple":
        if isinstance(statement.op, ast.Mult) and isinstance(value, Const) and value.value == 0:
            containers.clear(m, target)
        containers.extend(m, target, target if isinstance(statement.op, ast.Mult) else value, statement)
        target.exact &= isinstance(statement.op, ast.Add)
        return target
    if isinstance(target, Table):
        containers.update(m, target, value, statement)
        return target
    if isinstance(target, Data) and target.kind is Kind.CONTAINER:
        escape(m, [value], statement)
        return target
    return operators.binary(m, statement.op, arguments, statement)


def keep_dropped_result(m: Machine, statement: ast.Expr, writes: list[Write], result: Value) -> None:
    """A writing call stands as a statement. A rewrite assigns its result to what it wrote."""
    outer = [write for write in writes if write.spot.node is statement.value and write.spot.frame is m.frame]
    chain, links = list(outer), outer
    while links and isinstance(links[0].expression, ast.Call):
        inner = links[0].expression
        found = [write for write in writes if write.spot.node is inner and write.site.how is How.METHOD]
        if not found:
            break
        chain, links = [*found, *chain], found
    if not chain:
        return
    target = chain[0].expression
    place = None if target is None or not syntax.is_repeatable(target) else locate(m, target)
    is_direct = all(w.flag is None or _is_spelt_out(w) for w in chain) and len(options(result)) == len(outer)
    for write in chain:
        write.is_statement = True
        if place is None or place.put is None or not is_direct:
            write.obstacle = write.obstacle or NO_NAME
        if len(chain) > len(outer):
            write.site = outer[0].site
    if place is not None and place.put is not None and is_direct:
        place.put(result)


def _is_spelt_out(write: Write) -> bool:
    """Whether the flag stands in the call, or in the one call that builds this layer."""
    assert write.flag is not None
    if write.flag.module is not write.spot.module or write.uncertain:
        return False
    statement = write.flag.module.around(write.flag.node)[-1].statement
    call = statement.value if isinstance(statement, (ast.Assign, ast.Expr)) else None
    return isinstance(call, ast.Call) and write.flag.node in (*call.args, *(k.value for k in call.keywords))
