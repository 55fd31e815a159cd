"""Hugging Face Accelerate, and trainers that work like it: Fabric, DeepSpeed's engine."""

from __future__ import annotations

from autograd_fix.analysis.autograd import backward
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.python import registry
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.tensors import Kind
from autograd_fix.analysis.state.values import Arguments, Instance, Mode, Value


@registry.method("backward")
def _backward(m: Machine, receiver: Value, arguments: Arguments, at: Located) -> Value | None:
    loss = arguments.get(0, "loss")
    if loss is None or any(
        data.kind is Kind.TENSOR or data.node is not None for _, data in m.tensors(receiver)
    ):
        return None
    return backward.backward(m, loss, arguments.tail(), at)


@registry.method("prepare")
def _prepare(m: Machine, receiver: Value, arguments: Arguments, at: Located) -> Value | None:
    if not any(isinstance(value, Instance) for value in arguments.values):
        return None
    return arguments.values[0] if len(arguments.values) == 1 else m.sequence(arguments.values, "tuple")


@registry.method("autocast")
def _autocast(m: Machine, receiver: Value, arguments: Arguments, at: Located) -> Value:
    return Mode(autocast=True)
