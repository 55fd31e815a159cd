"""Calls whose code is out of sight, or that this run does not follow."""

from __future__ import annotations

import ast
from collections.abc import Iterable

from autograd_fix.analysis import limits
from autograd_fix.analysis.autograd.writes import overwrite, switch_by, write_at
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.outline import WRITING
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.state import graph, views
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.references import escape, inside, lose_track, read_all, tensors_inside
from autograd_fix.analysis.state.tape import How, Tensors
from autograd_fix.analysis.state.tensors import Data, Grad, Kind, Origin, Precision
from autograd_fix.analysis.state.values import (
    Arguments,
    External,
    Flag,
    Function,
    Instance,
    Items,
    Table,
    Value,
    options,
)

UNKNOWN_USE = "the flag goes to code that is out of sight"
_READERS = ("load", "read", "imread", "read_image")
"""What these return comes from a file."""
_MAY_BE_TENSORS = (Kind.TENSOR, Kind.UNKNOWN, Kind.ARRAY)


def look_at(m: Machine, values: Iterable[Value], at: Located) -> None:
    read_all(m, values, at)


def call(m: Machine, callee: Data | None, arguments: Arguments, at: Located) -> Value:
    """Its result is new, or one of its inputs. What it keeps, it does not rely on seeing overwritten."""
    first = arguments.values[0] if arguments.values else None
    flag = _take_flag(m, callee, arguments)
    if (
        flag is not None
        and first is not None
        and any(data.kind is Kind.TENSOR for _, data in m.tensors(first))
    ):
        return _in_place(m, flag, first, arguments, at)
    if callee is not None and callee.flag is not None and first is not None:
        return _in_place(m, callee.flag, first, arguments, at)
    inputs = read_all(m, arguments.everything(), at)
    result = _result(m, callee, [] if _only_keeps_statistics(callee, inputs, at) else inputs, at)
    if flag is not None:
        result.flag, result.watched = flag, flag.watched
    given = m.tensors(first) if callee is not None and first is not None else inputs
    result.storage.maybe_inputs = tuple(data.storage for _, data in given if data.kind in _MAY_BE_TENSORS)
    if callee is None:
        return result
    result.storage.is_from_a_layer = result.storage.met_a_layer = True
    result.precision = Precision(tuple(data.precision for _, data in given))
    returned = _with_its_aliases(m, callee, first, inputs, result, flag, at)
    for _, data in (*inputs, *m.tensors(returned)) if result.node is not None else ():
        data.storage.may_be_saved = True
    return returned


def _only_keeps_statistics(callee: Data | None, inputs: Tensors, at: Located) -> bool:
    """Another object's method that gets nothing but spent graphs is a meter or a tuner, and no model."""
    if callee is None or callee.weights is not None or callee.in_module or not isinstance(at, ast.Call):
        return False
    nodes = [node for _, data in inputs for node in data.nodes]
    is_method = isinstance(at.func, ast.Attribute) and syntax.root_name(at) != "self"
    return is_method and bool(nodes) and all(node.freed for node in nodes)


def _with_its_aliases(
    m: Machine,
    callee: Data,
    first: Value | None,
    inputs: Tensors,
    result: Data,
    flag: Flag | None,
    at: Located,
) -> Value:
    storage = callee.storage
    if storage.is_registry and not m.mode.constructing:
        result.storage.project_method = ""
    if storage.returned_by:
        result.base.is_from_tensors = bool(inputs)
        note_deferred(inputs, result, (*storage.returned_by, m.call_key(at)))
        _defer_saves(result, inputs)
    if storage.origin is Origin.LOST and (m.mode.constructing or flag is not None or first is None):
        result.storage.origin = Origin.LOST  # a layer of any class, so perhaps an identity
    elif first is not None and m.tensors(first) and storage.origin is Origin.LOST:
        return m.each(first, lambda data: _maybe_input(m, data, result))
    return result


def _maybe_input(m: Machine, data: Value, result: Data) -> Value:
    if not isinstance(data, Data):
        return result
    other = views.loose(m, data, Kind.UNKNOWN)
    other.node, other.grad, other.base.fresh = result.node, result.grad, False
    return other


def _result(m: Machine, callee: Data | None, inputs: Tensors, at: Located) -> Data:
    at_least = Grad.LAYER if callee is not None and callee.in_module and inputs else Grad.MAYBE
    if callee is not None and callee.weights is not None and inputs:
        inputs, at_least = [*inputs, (m.path, callee.weights)], Grad.LAYER
    # What it does with a gradient is out of sight, so none is shown for sure.
    node = graph.record(m, inputs, at, at_least) if inputs else None
    result = graph.output(m, node, Kind.UNKNOWN)
    if callee is None and syntax.last_name(at) in _READERS:
        result.grad, result.node = Grad.NO, None
    elif m.mode.recording:
        result.grad = Grad.MAYBE if node is None else min(node.level, Grad.LAYER)
    if node is not None and callee is not None:
        node.model = callee
        node.deferred = callee.storage.returned_by
        if callee.weights is not None and callee.weights.level:
            graph.presume_save(node, m.path, callee.weights, Grad.LIKELY, None)
    return result


def _take_flag(m: Machine, callee: Data | None, arguments: Arguments) -> Flag | None:
    """The `inplace=True` for what seems to be a layer's class. Any other flag that leaves is lost to us."""
    given = arguments.keywords.get("inplace")
    is_for_layer = callee is not None and not any(isinstance(value, Instance) for value in arguments.values)
    flags = (
        [option for option in options(given) if isinstance(option, Flag)] if given and is_for_layer else []
    )
    for value in arguments.everything():
        if isinstance(value, Function) and (value.watched or value.closure is not None) and m.frame.statement:
            _guess_callback(m, value, arguments, m.frame.statement)
        if value.watched and isinstance(value, (Flag, Table)):
            for _, part in inside(m, [value], with_watched=True):
                if isinstance(part, Flag) and part not in flags[:1]:
                    m.sites.keep_on(part, UNKNOWN_USE)
    return flags[0] if flags else None


def _guess_callback(m: Machine, function: Function, arguments: Arguments, at: Located) -> None:
    """As `tree_map` or `pool.map` may, call it on the other arguments. This counts for safety alone."""
    if m.mode.guessing or not function.module.outline.has(function.node, *WRITING):
        return
    given = tensors_inside(m, [value for value in arguments.everything() if value is not function])
    given = [(guard, data) for guard, data in given if data.kind is Kind.TENSOR or data.node is not None]
    with m.mode.scope(guessing=True):
        for data in m.paths.visit(given[: limits.GUESSED_VALUES]):
            m.call(function, Arguments([data]), at)


def _in_place(m: Machine, flag: Flag, target: Value, arguments: Arguments, at: Located) -> Value:
    inputs = read_all(m, arguments.everything(), at)
    write = switch_by(write_at(m, at, How.FLAG, "the layer", arguments.nodes.get(0)), flag)
    write.uncertain = True
    write.node = graph.record(m, inputs, at, Grad.MAYBE)
    for _, data in m.tensors(target):
        data.show(Kind.TENSOR)
    written = overwrite(m, target, write)
    return m.each(written, lambda data: views.loose(m, data) if isinstance(data, Data) else m.fresh())


def note_deferred(inputs: Tensors, result: Data, keys: tuple[int, ...]) -> None:
    """Note the calls that must be followed if any of these values is written."""
    result.storage.returned_by += keys
    for _, data in inputs:
        storage = data.storage
        if storage.origin is not Origin.STATE and keys[-1] not in storage.passed_to:
            storage.passed_to += keys


def defer(m: Machine, key: int, arguments: Arguments, at: Located, parts: list[Value] | None = None) -> Data:
    """A call into the project that no write has asked for yet.

    With `parts`, it is a method that reaches only those attributes of its object.
    """
    values = arguments.everything()
    receiver = values[0] if values and isinstance(values[0], Instance) else None
    if receiver is not None:
        receiver.unfollowed += (key,)
        if m.mode.constructing or not receiver.holds_data:
            values = values[1:]
        elif parts is not None:
            values = [*parts, *values[1:]]
    inputs = read_all(m, values, at)
    result = _result(m, None, inputs, at)
    tensors = [data for _, data in inputs if data.kind is Kind.TENSOR]
    if (
        tensors
        and not any(data.level for data in tensors)
        and not any(isinstance(v, Instance) for v in arguments.values)
    ):
        result.grad = Grad.NO
    if receiver is not None and result.node is not None and receiver.native is not None:
        result.node.level = result.grad = Grad.LAYER
    if m.plan.trains and m.mode.recording and not m.mode.constructing:
        given = arguments.everything()
        if parts is not None and receiver is not None and not receiver.is_module:
            given[:1] = parts
        _stand_in_for_forward(m, result, inputs, given, at)
    if result.node is not None:
        result.node.deferred = (key,)
    _defer_saves(result, [*inputs, (m.path, result)])
    result.base.is_from_tensors = bool(tensors) or result.grad >= Grad.LIKELY
    note_deferred(inputs, result, (key,))
    for value in values:
        if isinstance(value, Table) or (isinstance(value, Items) and value.type_name != "tuple"):
            value.unfollowed += (key,)
    return result


def _defer_saves(result: Data, tensors: Tensors) -> None:
    """The call may have saved these, so a write to one is a reason to follow it."""
    if result.node is not None:
        for guard, data in tensors:
            graph.presume_save(result.node, guard, data, result.node.level, None).is_deferred = True


def _stand_in_for_forward(m: Machine, result: Data, inputs: Tensors, given: list[Value], at: Located) -> None:
    """A deferred call in training code may run the models that it is given, or that its objects hold."""
    models = [each for value in given for each in options(value) if isinstance(each, Instance)]
    models += [
        each
        for holder in models
        if not holder.is_module
        for each in holder.held()
        if isinstance(each, Instance)
    ]
    weights = [
        graph.presumed_weights(m, model, at)
        for model in models
        if model.is_module and (model.cls or model.children)
    ]
    if not weights:
        return
    parts: list[Instance | Data] = [model for model in models if model.is_module]
    for part in parts:  # an optimizer may own one of them alone
        held = part.held() if isinstance(part, Instance) else ()
        parts += [each for each in held if isinstance(each, (Instance, Data)) and each not in parts]
    weights += [part.weights for part in parts if part.weights is not None and part.weights not in weights]
    node = graph.record(m, [*inputs, *((m.path, each) for each in weights)], at, Grad.LAYER)
    assert node is not None
    node.level = min(node.level, Grad.LAYER)
    node.model, node.deferred = next(each for each in models if each.is_module), (m.call_key(at),)
    for each in weights:
        graph.presume_save(node, m.path, each, Grad.LIKELY, None)
    result.node, result.grad = node, node.level


def give_up(m: Machine, arguments: Arguments) -> Value:
    """A call into the project that cannot be followed."""
    for value in arguments.everything():
        if isinstance(value, Instance) and not value.watched:
            continue
        lose_track(m, value)
    return m.lost()


def lost_forward(m: Machine, function: Function, arguments: Arguments, at: Located) -> Data:
    """The result of a method whose body is a subclass's. In training code it may have run any model."""
    result = m.lost()
    if m.plan.trains and m.mode.recording:
        model = m.remembered(function.node, m.lost)
        result.node = graph.record(m, tensors_inside(m, arguments.tail().everything()), at, Grad.MAYBE)
        if result.node is not None and isinstance(model, Data):
            result.node.model = model
    return result


def call_escaping(m: Machine, arguments: Arguments, at: Located) -> Value:
    """A call that may keep its arguments or hand them back, as a container's constructor does."""
    inputs = tensors_inside(m, arguments.everything())
    _take_flag(m, None, arguments)
    # It may as well cut the graph.
    result = _result(
        m,
        None,
        []
        if m.plan.trains and any(isinstance(v, (Function, External)) for v in arguments.values)
        else inputs,
        at,
    )
    if any(data.kind is not Kind.NUMBER for _, data in inputs):
        escape(m, arguments.everything(), at)
        result.storage.origin = Origin.LOST
    return result


def is_dropped(m: Machine, at: Located) -> bool:
    statement = m.frame.statement
    return isinstance(statement, ast.Expr) and statement.value is at
