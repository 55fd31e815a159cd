"""Evaluates calls and attributes, by what the callee or the owner is."""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable
from functools import partial

from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.python import (
    classes,
    computed_names,
    containers,
    functions,
    lineage,
    names,
    objects,
    passed_on,
    registry,
    unresolved,
)
from autograd_fix.analysis.python.iteration import iterations
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.references import note_passage, tensors_inside
from autograd_fix.analysis.state.tensors import Data, Kind, Origin
from autograd_fix.analysis.state.values import (
    MISSING,
    NONE,
    Arguments,
    Choice,
    Class,
    Const,
    External,
    Function,
    Instance,
    Items,
    Method,
    Mode,
    Namespace,
    Partial,
    Scalar,
    Super,
    Table,
    Value,
    options,
)


def evaluate_call(m: Machine, node: ast.Call) -> Value:
    func = node.func
    if not isinstance(func, ast.Attribute):
        return _call_by_name(m, m.evaluate(func), _container_of(m, func), _arguments(m, node), node)
    owner = m.evaluate(func.value)
    if type(owner) is Data:
        return objects.call(m, owner, func.attr, _arguments(m, node), node)
    if type(owner) is External or not isinstance(owner, (Choice, Items, Table, Scalar, Const)):
        callee = attribute(m, owner, func.attr, func)
        if not isinstance(callee, External):
            return _call_attribute(m, callee, func.attr, _arguments(m, node), node)
        name = registry.native_name(callee.name) if m.mode.constructing else None
        ignores = partial(registry.behaviour(name).ignores, name) if name else None
        return _call_noting_inputs(m, callee, _arguments(m, node, ignores), node)
    arguments = _arguments(m, node)
    if isinstance(owner, Choice):
        kinds = set(map(type, options(owner)))
        if Data in kinds and len(kinds) > 1:
            # `None` and a starting `0` have no such method, so the program does not get here with them.
            owner = m.join(pair for pair in owner.options if not isinstance(pair[1], Const))
            kinds = set(map(type, options(owner)))
        if kinds <= {Data}:
            return objects.call(m, owner, func.attr, arguments, node)
    return m.each(owner, lambda option: _call_method(m, option, func.attr, arguments, node))


def _arguments(m: Machine, node: ast.Call, ignores: Callable[[int | str], bool] | None = None) -> Arguments:
    arguments = Arguments([], {}, {})
    values, nodes = arguments.values, arguments.nodes
    for expression in node.args:
        if type(expression) is ast.Starred:
            _spread(m, arguments, m.evaluate(expression.value), expression)
        elif arguments.more_values is not None:
            _spread(m, arguments, m.sequence([m.evaluate(expression)]), expression)
        elif ignores and ignores(len(values)):
            values.append(Scalar())
        else:
            nodes[len(values)] = expression
            values.append(m.evaluate(expression))
    for keyword in node.keywords:
        if keyword.arg is None:
            _spread_keywords(m, arguments, m.evaluate(keyword.value), node)
        elif not (ignores and ignores(keyword.arg)):
            is_flag = syntax.is_true(keyword.value) and syntax.is_switch_name(keyword.arg)
            arguments.keywords[keyword.arg] = m.flag(keyword.value) if is_flag else m.evaluate(keyword.value)
            nodes[keyword.arg] = keyword.value
    return arguments


def _spread(m: Machine, arguments: Arguments, value: Value, at: Located) -> None:
    if arguments.more_values is None:
        if isinstance(value, Instance):
            value = attribute(m, value, "__items__", at)
        if isinstance(value, Items) and value.exact and (value.rest is None or value.type_name == "tuple"):
            arguments.values += [item for _, item in value.entries]
            arguments.more_values = value.rest
        else:
            arguments.more_values = value
        return
    more = m.sequence([])
    for part in (arguments.more_values, value):
        for guard, item in iterations(m, part, at).items:
            more.add(guard, item)
    more.exact, arguments.more_values = False, more


def _spread_keywords(m: Machine, arguments: Arguments, value: Value, at: Located) -> None:
    table = value
    if not isinstance(table, Table):
        table = Table(m.path)
        containers.update(m, table, value, at)
    for key, item in table.entries.items():
        item = m.narrow(item)
        if not isinstance(key, str):
            arguments.more_keywords = unresolved.call_escaping(m, Arguments([item]), at)
        elif item is not MISSING:
            arguments.keywords[key] = item
    arguments.more_keywords = table.rest or arguments.more_keywords


def _call_method(m: Machine, receiver: Value, name: str, arguments: Arguments, at: Located) -> Value:
    if isinstance(receiver, Data):
        return objects.call(m, receiver, name, arguments, at)
    if isinstance(receiver, (Items, Table)):
        return containers.call_method(m, receiver, name, arguments, at)
    if isinstance(receiver, (Scalar, Const)):
        unresolved.look_at(m, arguments.everything(), at)
        if name in ("append", "extend"):
            unresolved.call_escaping(m, arguments, at)
        if name == "format":
            return computed_names.formatted(receiver)
        is_lower = (
            isinstance(receiver, Const) and isinstance(receiver.value, str) and receiver.value.islower()
        )
        return receiver if is_lower and name == "lower" else Scalar()
    return _call_attribute(m, attribute(m, receiver, name, at), name, arguments, at)


def _call_by_name(m: Machine, callee: Value, name: str, arguments: Arguments, at: Located) -> Value:
    result = _call_noting_inputs(m, callee, arguments, at)
    if type(callee) is not External:
        note_passage(m, [result, *arguments.values], name)
    return result


def _call_noting_inputs(m: Machine, callee: Value, arguments: Arguments, at: Located) -> Value:
    first_write = len(m.tape.writes)
    result = call(m, callee, arguments, at)
    passed_on.note(m, at, arguments, result, m.tape.writes[first_write:])
    return result


def _container_of(m: Machine, callee: ast.expr) -> str:
    """The name by which other code could replace it: `layers` for `layers[0]` and for a loop's `layer`."""
    if isinstance(callee, ast.Name) and callee.id in m.frame.variables:
        loops = (loop.spot.node for loop in m.stack.loops if isinstance(loop.spot.node, ast.For))
        own = (
            loop.iter
            for loop in loops
            if isinstance(loop, ast.For) and callee.id in syntax.stored_names(loop.target)
        )
        callee = next(
            (each for iterable in own for each in syntax.walk(iterable) if isinstance(each, ast.Attribute)),
            callee,
        )
    while isinstance(callee, ast.Subscript):
        callee = callee.value
    return syntax.last_name(callee)


def _call_attribute(m: Machine, callee: Value, name: str, arguments: Arguments, at: Located) -> Value:
    """What its class does not define may have been attached to it, by a decorator or a mixin."""
    result = _call_by_name(m, callee, name, arguments, at)
    is_missing = isinstance(callee, Data) and callee.storage.is_missing and not callee.storage.returned_by
    for function in m.plan.duck_typed.get(name, ()) if is_missing else ():
        m.guess_call(function, arguments, at)
    return objects.of_the_project(m, name, result, arguments, at) if is_missing else result


def call(m: Machine, callee: Value, arguments: Arguments, at: Located) -> Value:
    if type(callee) is External:
        return _call_external(m, callee.name, arguments, at)
    if type(callee) is Instance:
        return classes.call_instance(m, callee, arguments, at)
    if type(callee) is Partial:
        return call(m, callee.function, _merged(callee.arguments, arguments), at)
    if type(callee) is Function:
        return functions.call(m, callee, arguments, at)
    if isinstance(callee, Choice):
        usable = [(guard, option) for guard, option in callee.options if not isinstance(option, Const)]
        return m.each(Choice(usable or callee.options), lambda option: call(m, option, arguments, at))
    if type(callee) is Class:
        return classes.instantiate(m, callee, arguments, at)
    if type(callee) is Method:
        return _call_native(m, callee, arguments, at)
    if type(callee) is Mode:
        return _call_in_mode(m, callee, arguments, at)
    return unresolved.call(m, callee if isinstance(callee, Data) else m.lost(), arguments, at)


def _merged(bound: Arguments, given: Arguments) -> Arguments:
    merged = given
    for value in reversed(bound.values):
        merged = merged.after(value)
    if bound.keywords or bound.more_keywords or bound.more_values:
        more_values, more_keywords = (
            bound.more_values or merged.more_values,
            bound.more_keywords or merged.more_keywords,
        )
        merged = Arguments(
            merged.values, bound.keywords | merged.keywords, merged.nodes, more_values, more_keywords
        )
    return merged


def _call_external(m: Machine, name: str, arguments: Arguments, at: Located) -> Value:
    if name in registry.FUNCTIONS:
        return registry.FUNCTIONS[name][0](m, arguments, at)
    library = name.partition(".")[0]
    for handler in registry.PACKAGES.get(library, []) + registry.PACKAGES.get("*", []):
        if (result := handler(m, name, arguments, at)) is not None:
            return result
    if name.rpartition(".")[2][:1].isupper():
        given = tensors_inside(m, arguments.everything())
        may_keep = any(data.kind is Kind.TENSOR and not data.base.is_parameter for _, data in given)
    else:
        may_keep = library == name or library in sys.stdlib_module_names
    return unresolved.call_escaping(m, arguments, at) if may_keep else unresolved.call(m, None, arguments, at)


def _call_native(m: Machine, method: Method, arguments: Arguments, at: Located) -> Value:
    receiver = method.receiver
    if not isinstance(receiver, Instance):
        return _call_method(m, receiver, method.name, arguments, at)
    native = registry.behaviour(receiver.native)
    if method.name == "__init__":
        native.initialise(m, receiver, arguments, at)
        return NONE
    return native.call_method(m, receiver, method.name, arguments, at)


def _call_in_mode(m: Machine, mode: Mode, arguments: Arguments, at: Located) -> Value:
    """`torch.no_grad()(function)`, and the call of what that returns."""
    if not arguments.keywords.get("#bound"):
        return Partial(mode, Arguments(arguments.values[:1], {"#bound": NONE}))
    rest = arguments.tail()
    rest.keywords = {name: value for name, value in rest.keywords.items() if name != "#bound"}
    with m.mode.scope():
        m.mode.enter(mode)
        return call(m, arguments.get(0) or NONE, rest, at)


def attribute(m: Machine, owner: Value, name: str, at: Located) -> Value:
    if type(owner) is Instance:
        return classes.attribute(m, owner, name, at)
    if type(owner) is Data:
        return objects.attribute(m, owner, name, at)
    if isinstance(owner, (External, Namespace)):
        return names.member(m, owner, name)
    if isinstance(owner, Choice):
        return m.each(owner.without_none(), lambda option: attribute(m, option, name, at))
    if isinstance(owner, Class):
        return _of_class(m, owner, name, at)
    if isinstance(owner, Super):
        return _of_super(m, owner, name, at)
    if isinstance(owner, Items) and name in owner.fields:
        return owner.entries[owner.fields.index(name)][1]
    if isinstance(owner, (Items, Table)):
        return Method(owner, name)
    if isinstance(owner, Partial) and name in ("func", "keywords"):
        return owner.function if name == "func" else m.table(owner.arguments.keywords)
    return Scalar()


def _of_class(m: Machine, cls: Class, name: str, at: Located) -> Value:
    found = lineage.find(m, cls, name)
    if found is not None:
        return classes.member(m, cls, found, at)
    if inherited := registry.behaviour(cls.native).class_attribute(m, cls, name):
        return inherited
    return Scalar() if name.startswith("__") else m.fresh(origin=Origin.STATE)


def _of_super(m: Machine, parent: Super, name: str, at: Located) -> Value:
    instance = parent.instance
    cls = instance.cls if isinstance(instance, Instance) else instance
    found = lineage.find(m, cls, name, parent.after) if isinstance(cls, Class) else None
    if found is not None:
        return classes.member(m, instance, found, at)
    if isinstance(instance, Instance) and (native := registry.behaviour(instance.native)).has_constructor:
        inherited = Method(instance, name) if name == "__init__" else native.attribute(m, instance, name, at)
        if inherited is not None:
            return inherited
    return m.fresh(origin=Origin.STATE)
