"""What tensors have beyond their ops: gradients, `.data`, hooks and metadata."""

from __future__ import annotations

import ast

from autograd_fix.analysis.autograd import backward
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.python import registry
from autograd_fix.analysis.state import graph, views
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.references import escape, read
from autograd_fix.analysis.state.tensors import Data, Grad, Kind, Origin
from autograd_fix.analysis.state.values import NONE, Arguments, Const, Scalar, Truth, Value, constant


@registry.attribute("shape")
def _shape(m: Machine, data: Data, at: Located) -> Value | None:
    data.base.has_shape = True
    return _metadata(m, data, at)


@registry.attribute("ndim", "dtype", "device", "is_cuda", "layout", "is_leaf", "training")
def _metadata(m: Machine, data: Data, at: Located) -> Value:
    read(m, m.path, data, at, only_shape=True)
    return Scalar()


@registry.attribute("requires_grad")
def _requires_grad(m: Machine, data: Data, at: Located) -> Value:
    holds = m.paths.decide(("requires_grad", data.base))
    m.paths.mark_deliberate(m.guards.negate(holds))
    return Truth(holds)


@registry.attribute("data")
def _data(m: Machine, data: Data, at: Located) -> Value | None:
    if data.kind is not Kind.TENSOR and not m.frame.module.trusts_usage:
        return None
    other = views.detached(data)
    other.untracked = True
    return other


@registry.attribute("grad")
def _grad(m: Machine, data: Data, at: Located) -> Value:
    read(m, m.path, data, at)
    data.base.grad_is_read = True
    gradient = m.fresh(Kind.TENSOR, Grad.NO, Origin.STATE)
    gradient.from_grad = True
    return gradient


@registry.setter("requires_grad")
def _set_requires_grad(m: Machine, data: Data, value: Value, at: Located) -> None:
    read(m, m.path, data, at)
    graph.set_requires_grad(m, data, constant(value), at)


@registry.setter("data")
def _set_data(m: Machine, data: Data, value: Value, at: Located) -> None:
    escape(m, [value, data], at)


@registry.setter("grad")
def _set_grad(m: Machine, data: Data, value: Value, at: Located) -> None:
    data.base.has_grad = value is not NONE
    escape(m, [value, data], at)


@registry.method("backward")
def _backward(m: Machine, receiver: Value, arguments: Arguments, at: Located) -> Value | None:
    is_computed = any(data.kind is Kind.TENSOR or data.node is not None for _, data in m.tensors(receiver))
    if not is_computed and arguments.get(0, "loss") is not None:
        return None  # the method of a trainer, which is given the loss
    return backward.backward(m, receiver, arguments, at)


@registry.method("retain_grad", "register_hook")
def _observe(m: Machine, receiver: Value, arguments: Arguments, at: Located) -> Value:
    escape(m, [receiver], at)
    return m.fresh()


@registry.method("detach_")
def _detach(m: Machine, receiver: Value, arguments: Arguments, at: Located) -> Value:
    for guard, data in m.tensors(receiver):
        read(m, guard, data, at)
        data.grad, data.node, data.detached = Grad.NO, None, True
    return receiver


@registry.method("requires_grad_")
def _requires_grad_(m: Machine, receiver: Value, arguments: Arguments, at: Located) -> Value:
    wanted = constant(arguments.get(0, "requires_grad") or Const(True))
    for guard, data in m.tensors(receiver):
        read(m, guard, data, at)
        graph.set_requires_grad(m, data.weights or data, wanted, at)
    return receiver


@registry.method("data_ptr", "untyped_storage", "storage", "share_memory_", "is_shared", "is_set_to")
def _by_address(m: Machine, receiver: Value, arguments: Arguments, at: Located) -> Value:
    """The program cares where the tensor lies, and a rewrite would put it elsewhere."""
    escape(m, [receiver, *arguments.values], at)
    is_chained = isinstance(at, ast.Call) and syntax.last_name(at) == "share_memory_"
    return receiver if is_chained else m.lost()


@registry.attribute("_version")
def _version(m: Machine, data: Data, at: Located) -> Value:
    escape(m, [data], at)
    return Scalar()


@registry.method("new")
def _new(m: Machine, receiver: Value, arguments: Arguments, at: Located) -> Value | None:
    """On a storage, it is a view of that."""
    is_on_storage = any(
        data.storage.origin is Origin.LOST for value in arguments.values for _, data in m.tensors(value)
    )
    return m.fresh(Kind.TENSOR, origin=Origin.LOST) if is_on_storage else None
