"""Attributes and methods of values that may be tensors, or objects whose class is out of sight."""

from __future__ import annotations

import ast

from autograd_fix import facts
from autograd_fix.analysis.autograd import op_calls
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.python import operators, registry, unresolved
from autograd_fix.analysis.state import views
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.references import escape, read
from autograd_fix.analysis.state.tensors import Data, Grad, Kind, Origin
from autograd_fix.analysis.state.values import (
    NONE,
    Arguments,
    Const,
    Instance,
    Method,
    Scalar,
    Value,
    constant,
)

_ARRAYS_TOO = frozenset({
    "all", "any", "argmax", "argmin", "argsort", "clip", "conj", "cumprod", "cumsum", "diagonal", "dot",
    "flatten", "item", "max", "mean", "min", "nonzero", "prod", "ravel", "repeat", "reshape", "round",
    "squeeze", "std", "sum", "swapaxes", "take", "tolist", "trace", "transpose", "var", "abs", "median",
})  # fmt: skip
_OBJECTS_TOO = frozenset({
    "add", "sub", "split", "sort", "put", "values", "indices", "resize", "log", "type", "select", "count",
    "gather", "apply_", "new", "index", "where", "unique", "set_", "storage", "map_", "equal", "pin_memory",
})  # fmt: skip
MOVES = frozenset({"to", "cuda", "cpu", "half", "float", "double", "bfloat16"})
_KEEPERS = ("append", "extend", "add", "insert", "update", "put", "push", "store", "set", "register", "save")
_ACCESSORS = ("get", "pop", "values", "items", "copy", "update", "setdefault", "sample", "__getitem__", "to_")
_OF_CONTAINERS = frozenset({"append", "extend", "keys", "items", "get", "setdefault", "insert"})
_OF_TEXT = frozenset(
    {"startswith", "endswith", "lower", "upper", "strip", "format", "join", "rstrip", "lstrip"}
)
_OF_ANY_MODEL = ("forward", "__call__")
_VIEWS = frozenset({"T", "mT", "H", "mH", "real", "imag"})


def attribute(m: Machine, data: Data, name: str, at: Located) -> Value:
    if data.attributes is not None and name in data.attributes:
        return m.narrow(data.attributes[name])
    for handler in registry.ATTRIBUTES.get(name, ()):
        if (found := handler(m, data, at)) is not None:
            return found
    if name in _VIEWS and (op := facts.op(f"Tensor.{name}")):
        return op_calls.compute(m, op_calls.prepare(m, f"Tensor.__{name}__", op, Arguments([data]), at))
    if data.kind is Kind.NUMBER:
        return Scalar()
    if data.kind is Kind.TENSOR and data.node is not None and facts.op(f"Tensor.{name}") is not None:
        return Method(data, name)
    return child(m, data, name)


def child(m: Machine, data: Data, name: str) -> Data:
    """An attribute of an object out of sight."""
    found = views.item(m, data, name)
    found.parts = (*data.parts, (data.base.items, hash(name)))
    found.in_module, found.flag, found.watched = data.in_module, None, False
    if data.storage.origin is Origin.STATE or data.weights is not None:
        if data.attributes is None:
            data.attributes = {}
        data.attributes[name] = found
    return found


def set_attribute(m: Machine, data: Data, name: str, value: Value, at: Located) -> None:
    if name in registry.SETTERS:
        registry.SETTERS[name][0](m, data, value, at)
        return
    if data.storage.origin is not Origin.LOCAL or data.kind is Kind.TENSOR:
        escape(m, [value], at)
    if data.kind is Kind.TENSOR or data.nodes:
        escape(m, [data], at)  # a new tensor would not have the attribute
    if data.attributes is None:
        data.attributes = {}
    data.attributes[name] = m.overlay(data.attributes.get(name), value, m.frame.live)


def call(m: Machine, receiver: Value, name: str, arguments: Arguments, at: Located) -> Value:
    """`receiver` is a `Data`, or a choice between several."""
    alternatives = [receiver] if type(receiver) is Data else [data for _, data in m.tensors(receiver)]
    expression = at.func.value if isinstance(at, ast.Call) and isinstance(at.func, ast.Attribute) else None
    is_known = name in registry.METHODS and not any(
        data.attributes and not isinstance(data.attributes.get(name, data), Data) for data in alternatives
    )
    for handler in registry.METHODS[name] if is_known else ():
        if (result := handler(m, receiver, arguments, at)) is not None:
            return result
    op = facts.op(f"Tensor.{name}")
    if op is None or not any(_takes_op(m, data, name, op, arguments) for data in alternatives):
        return m.each(
            receiver, lambda data: _unknown(m, data, name, arguments, at) if isinstance(data, Data) else data
        )
    is_shared = name in _ARRAYS_TOO or (name == "view" and m.frame.module.uses_numpy)
    if is_shared and not ("dim" in arguments.keywords or "keepdim" in arguments.keywords):
        call = op_calls.prepare(m, f"Tensor.__{name}__", op, arguments.after(receiver, expression), at)
        result = op_calls.compute(m, call)
        if op.aliasing == "fresh" and isinstance(result, Data):
            operators.inherit_kind(m, result, [receiver])
            result.base.arithmetic = True
        return result
    return op_calls.apply(m, f"Tensor.{name}", op, arguments.after(receiver, expression), at)


def _takes_op(m: Machine, data: Data, name: str, op: facts.Op, arguments: Arguments) -> bool:
    """Whether this is the tensor's method of that name, and not some other object's."""
    if data.attributes is not None and name in data.attributes:
        return False
    if data.kind is Kind.ARRAY:
        return name in _ARRAYS_TOO or name == "view"
    if data.kind not in (Kind.TENSOR, Kind.UNKNOWN):
        return False
    if data.kind is Kind.UNKNOWN:
        if name in _OBJECTS_TOO and not (name in ("log", "split") and _is_plain_use(name, arguments)):
            return False
        if any(op.position(keyword) is None for keyword in arguments.keywords):
            return False
    if (
        data.node is not None
        or name in MOVES
        or op.variadic
        or name.startswith("add")
        or not arguments.values
    ):
        return True
    # `model.norm(x)` passes a tensor where the tensor's `norm` takes a number.
    takes = {position for form in op.forms for position in form.tensors}
    is_object = data.kind is Kind.UNKNOWN and (data.in_module or data.storage.origin is Origin.STATE)
    others = (
        other
        for at, value in enumerate(arguments.values, 1)
        if at not in takes
        for _, other in m.tensors(value)
    )
    if any(other.kind is Kind.TENSOR or (is_object and other.node) for other in others):
        return op.aliasing != "fresh" and data.kind is Kind.TENSOR
    return True


def _is_plain_use(name: str, arguments: Arguments) -> bool:
    if name == "log":
        return not arguments.everything()
    return "dim" in arguments.keywords or any(
        isinstance(constant(value), int) for value in arguments.values[:1]
    )


def _unknown(m: Machine, data: Data, name: str, arguments: Arguments, at: Located) -> Value:
    if data.attributes is not None and not isinstance(data.attributes.get(name, data), Data):
        return m.call(data.attributes[name], arguments, at)
    if data.kind is Kind.NUMBER or name in _OF_TEXT:
        return Scalar()
    if name == "astype":
        data.show(Kind.ARRAY)
    elif name in _OF_CONTAINERS and not data.in_module:
        data.show(Kind.CONTAINER)
    for function in m.plan.duck_typed.get(name, ()):
        m.guess_call(function, arguments, at)
    if name.startswith(_KEEPERS) or (
        unresolved.is_dropped(m, at) and not name.startswith(("log", "info", "debug"))
    ):
        escape(m, arguments.everything(), at)
    read(m, m.path, data, at)
    if data.kind is Kind.ARRAY:
        unresolved.look_at(m, arguments.everything(), at)
        array = m.fresh(Kind.ARRAY, Grad.NO) if name == "copy" else views.loose(m, data)
        array.dtype = "float32" if name == "astype" and syntax.mentions(at, "float32") else data.dtype
        return array
    if name.startswith(_ACCESSORS) or facts.op(f"Tensor.{name}") is not None:
        unresolved.look_at(m, arguments.everything(), at)
        return _accessed(m, data, name, arguments)
    callee = attribute(m, data, name, at) if data.weights is None else data
    if data.node is not None or data.kind is Kind.TENSOR:
        arguments = Arguments(arguments.values, {**arguments.keywords, "": data}, arguments.nodes)
    is_table = (
        unresolved.is_dropped(m, at) or syntax.root_name(at) is None if isinstance(at, ast.expr) else False
    )
    result = unresolved.call(m, callee if isinstance(callee, Data) and not is_table else None, arguments, at)
    for _, each in m.tensors(result):
        each.storage.is_from_an_argument = data.storage.origin is Origin.ARGUMENT
    if data.storage.returned_by:
        return result
    return of_the_project(m, name, result, arguments, at)


def _accessed(m: Machine, data: Data, name: str, arguments: Arguments) -> Value:
    """What a container out of sight hands back: its own content, or the default that it was given."""
    found: Value = views.item(m, data, object())
    default = arguments.values[1] if name in ("get", "pop") and len(arguments.values) > 1 else NONE
    if isinstance(default, Const) and default is not NONE and not default.watched:
        return Scalar()
    if default is not NONE:
        decision = m.guards.decision()
        found = m.join([(decision, default), (m.guards.negate(decision), found)])
    return found


def of_the_project(m: Machine, name: str, result: Value, arguments: Arguments, at: Located) -> Value:
    """The project has a method of this name, which may return or keep anything."""
    if name not in _OF_ANY_MODEL and m.context.program.defines_method(name):
        escape(m, [value for value in arguments.values if not isinstance(value, Instance)], at)
        for _, data in m.tensors(result):
            data.storage.project_method = name
    return result
