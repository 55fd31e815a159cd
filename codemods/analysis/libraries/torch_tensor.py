"""Attributes and methods of values that are, or may be, tensors."""

from __future__ import annotations

import ast

from autograd_fix import facts
from autograd_fix.analysis.autograd import backward, grad_modes, op_calls
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.libraries import torch_module
from autograd_fix.analysis.python import operators, unresolved
from autograd_fix.analysis.state import graph, views
from autograd_fix.analysis.state.frames import Located
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.references import keep, read
from autograd_fix.analysis.state.tensors import Data, Grad, Kind, Origin
from autograd_fix.analysis.state.values import (
    NONE,
    Arguments,
    Const,
    Instance,
    Method,
    Mode,
    Scalar,
    Truth,
    Value,
    constant,
    options,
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
_MOVES = frozenset({"to", "cuda", "cpu", "half", "float", "double", "bfloat16"})
_CHAINED = frozenset({"train", "eval", "share_memory"})
_KEEPERS = ("append", "extend", "add", "insert", "update", "put", "push", "store", "set", "register", "save")
_ACCESSORS = ("get", "pop", "values", "items", "copy", "update", "setdefault", "sample", "__getitem__", "to_")
_OF_CONTAINERS = frozenset({"append", "extend", "keys", "items", "get", "setdefault", "insert"})
_OF_TEXT = frozenset(
    {"startswith", "endswith", "lower", "upper", "strip", "format", "join", "rstrip", "lstrip"}
)
_METADATA = frozenset({"shape", "ndim", "dtype", "device", "is_cuda", "layout", "is_leaf", "training"})
_VIEWS = frozenset({"T", "mT", "H", "mH", "real", "imag"})


def attribute(m: Machine, data: Data, name: str, at: Located) -> Value:
    if data.attributes is not None and name in data.attributes:
        return m.narrow(data.attributes[name])
    if name in _METADATA:
        read(m, m.path, data, at, only_shape=True)
        return Scalar()
    if name == "requires_grad":
        holds = m.decide(("requires_grad", data.base))
        m.excused.append(m.guards.negate(holds))
        return Truth(holds)
    if name == "data" and (data.kind is Kind.TENSOR or m.frame.module.trusts_usage):
        other = views.detached(data)
        other.untracked = True
        return other
    if name == "grad":
        read(m, m.path, data, at)
        data.base.grad_is_read = True
        gradient = m.fresh(Kind.TENSOR, Grad.NO, Origin.STATE)
        gradient.from_grad = True
        return gradient
    if name in _VIEWS and (op := facts.op(f"Tensor.{name}")):
        return op_calls.compute(m, op_calls.prepare(m, f"Tensor.__{name}__", op, Arguments([data]), at))
    if data.kind is Kind.NUMBER:
        return Scalar()
    if data.kind is Kind.TENSOR and data.node is not None and facts.op(f"Tensor.{name}") is not None:
        return Method(data, name)
    child = views.item(m, data, name)
    child.parts = (*data.parts, (data.base.items, hash(name)))
    child.in_module, child.flag, child.hot = data.in_module, None, False
    if data.storage.origin is Origin.STATE or data.weights is not None:
        if data.attributes is None:
            data.attributes = {}
        data.attributes[name] = child
    return child


def set_attribute(m: Machine, data: Data, name: str, value: Value, at: Located) -> None:
    if name == "requires_grad":
        read(m, m.path, data, at)
        graph.set_requires_grad(m, data, constant(value), at)
        return
    if name == "grad":
        data.base.has_grad = value is not NONE
    if name in ("data", "grad"):
        keep(m, [value, data], at)
        return
    if data.storage.origin is not Origin.LOCAL or data.kind is Kind.TENSOR:
        keep(m, [value], at)
    if data.attributes is None:
        data.attributes = {}
    data.attributes[name] = m.overlay(data.attributes.get(name), value, m.frame.live)


def call(m: Machine, receiver: Value, name: str, arguments: Arguments, at: Located) -> Value:
    """`receiver` is a `Data`, or a choice between several."""
    alternatives = [data for _, data in m.tensors(receiver)]
    expression = at.func.value if isinstance(at, ast.Call) and isinstance(at.func, ast.Attribute) else None
    special = _special(m, receiver, name, arguments, at)
    if special is not None:
        return special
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
    # `model.norm(x)` passes a tensor where the tensor's `norm` takes a number.
    takes = {position for form in op.forms for position in form.tensors}
    is_object = data.kind is Kind.UNKNOWN and (data.in_module or data.storage.origin is Origin.STATE)
    if name in _MOVES or op.variadic or data.node is not None:
        return True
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


def _special(m: Machine, receiver: Value, name: str, arguments: Arguments, at: Located) -> Value | None:
    first = arguments.values[0] if arguments.values else None
    is_tensor = all(data.kind is Kind.TENSOR for _, data in m.tensors(receiver))
    if name == "backward":
        # `accelerator.backward(loss)` and its kin take the loss as their argument.
        wraps = (
            first is not None and not is_tensor and all(data.node is None for _, data in m.tensors(receiver))
        )
        return backward.backward(
            m, first if first and wraps else receiver, arguments.tail() if wraps else arguments, at
        )
    if name in ("retain_grad", "register_hook"):
        keep(m, [receiver], at)
        return m.fresh()
    if name in ("requires_grad_", "detach_"):
        for guard, data in m.tensors(receiver):
            read(m, guard, data, at)
            if name == "detach_":
                data.grad, data.node, data.detached = Grad.NO, None, True
            elif data.weights is not None:
                torch_module.on_weights(m, data, name, arguments, at)
            else:
                graph.set_requires_grad(
                    m, data, constant(arguments.get(0, "requires_grad") or Const(True)), at
                )
        return receiver
    if name in _MOVES | _CHAINED and all(_is_model(data) for _, data in m.tensors(receiver)):
        return receiver
    return None


def _is_model(data: Data) -> bool:
    return data.kind is Kind.UNKNOWN and (data.weights is not None or data.flag is not None)


def _unknown(m: Machine, data: Data, name: str, arguments: Arguments, at: Located) -> Value:
    if data.attributes is not None and not isinstance(data.attributes.get(name, data), Data):
        return m.call(data.attributes[name], arguments, at)
    found = _of_training(m, data, name, arguments, at)
    if found is not None:
        return found
    if data.kind is Kind.NUMBER or name in _OF_TEXT:
        return Scalar()
    if name in _CHAINED:
        return data
    if name == "astype":
        data.show(Kind.ARRAY)
    elif name in _OF_CONTAINERS and not data.in_module:
        data.show(Kind.CONTAINER)
    for function in m.plan.duck_typed.get(name, ()):
        m.guess_call(function, arguments, at)
    if name.startswith(_KEEPERS) or (
        unresolved.is_dropped(m, at) and not name.startswith(("log", "info", "debug"))
    ):
        keep(m, arguments.everything(), at)
    read(m, m.path, data, at)
    if data.kind is Kind.ARRAY:
        unresolved.look_at(m, arguments.everything(), at)
        array = m.fresh(Kind.ARRAY, Grad.NO) if name == "copy" else views.loose(m, data)
        array.dtype = "float32" if name == "astype" and "float32" in ast.unparse(at) else data.dtype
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
    return unresolved.call(m, callee if isinstance(callee, Data) and not is_table else None, arguments, at)


def _accessed(m: Machine, data: Data, name: str, arguments: Arguments) -> Value:
    """What a container out of sight hands back: its own content, or the default that it was given."""
    found: Value = views.item(m, data, object())
    default = arguments.values[1] if name in ("get", "pop") and len(arguments.values) > 1 else NONE
    if isinstance(default, Const) and default is not NONE and not default.hot:
        return Scalar()
    if default is not NONE:
        decision = m.guards.decision()
        found = m.join([(decision, default), (m.guards.negate(decision), found)])
    return found


def _of_training(m: Machine, data: Data, name: str, arguments: Arguments, at: Located) -> Value | None:
    """Models, optimizers and their wrappers, known only by the methods that are called on them."""
    first = arguments.values[0] if arguments.values else None
    if name in ("parameters", "named_parameters"):
        return torch_module.listed(m, [*torch_module.parameters(m, data, at)], name != "parameters")
    if name in ("load_state_dict", "zero_grad") and data.weights is not None:
        return torch_module.on_weights(m, data, name, arguments, at)
    if name == "manual_backward" and first is not None:
        return backward.backward(m, first, arguments.tail(), at)
    if name == "scale" and first is not None and len(arguments.values) == 1 and m.plan.trains:
        return operators.on_tensors(m, "mul", Arguments([first, Scalar()]), at) if m.tensors(first) else None
    if name == "prepare" and any(isinstance(value, Instance) for value in arguments.values):
        return first if len(arguments.values) == 1 else m.sequence(arguments.values, "tuple")
    if name == "enter_context" and first is not None:
        grad_modes.enter(m, first)  # the `with` of the exit stack ends it
        return m.lost()
    if name == "autocast":
        return Mode(autocast=True)
    if name == "step" and m.plan.trains:
        if first is not None and any(isinstance(option, Instance) for option in options(first)):
            return m.call(m.attribute(first, "step", at), Arguments(), at)
        if unresolved.is_dropped(m, at):
            return backward.blind_step(m, data, arguments, at)
    return None
