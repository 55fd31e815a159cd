"""Torch's functions and constructors, and those of einops, whose ops the facts cover too."""

from __future__ import annotations

from autograd_fix import facts
from autograd_fix.analysis.autograd import backward, grad_modes, op_calls
from autograd_fix.analysis.autograd.op_binding import dtype_of, is_integral
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.libraries import python_introspection
from autograd_fix.analysis.python import registry, unresolved
from autograd_fix.analysis.state import graph, views
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.references import escape
from autograd_fix.analysis.state.tensors import Data, Grad, Kind, Origin
from autograd_fix.analysis.state.values import (
    NONE,
    Arguments,
    Const,
    External,
    Instance,
    Partial,
    Scalar,
    Truth,
    Value,
    constant,
    options,
)

_WRAPS_A_MODEL = frozenset({
    "compile", "script", "weight_norm", "spectral_norm", "convert_sync_batchnorm", "trace",
})  # fmt: skip
_OF_NUMBERS = ("torch.Size", "torch.device", "torch.finfo", "torch.iinfo", "torch.cuda.", "torch.jit.is_")


@registry.package("torch", "einops")
def _torch(m: Machine, name: str, arguments: Arguments, at: Located) -> Value:
    last = name.rpartition(".")[2]
    first = arguments.values[0] if arguments.values else None
    special = _autograd(m, name, last, arguments, at)
    if special is not None:
        return special
    op_name = name.removeprefix("torch.") if name.startswith("torch.Tensor.") else name
    op_name = op_name.replace("torch.functional.", "torch.")
    if (op := facts.op(op_name)) is not None:
        return op_calls.apply(m, op_name, op, arguments, at)
    if last in ("Parameter", "Variable", "Buffer"):
        return _wrap(m, last, arguments, at)
    if last in _WRAPS_A_MODEL:
        for model in options(first or NONE):
            if isinstance(model, Instance) and last == "convert_sync_batchnorm":
                model.is_synced = True
            elif isinstance(model, Instance) and last.endswith("_norm"):
                model.has_computed_weight = True
        return first or Partial(External("torch.compile"), Arguments())
    native = registry.native_name(name)
    if native != name:
        return registry.instantiate(m, native, arguments, at)
    if last.endswith("Tensor") and last[:1].isupper():
        data = m.fresh(Kind.TENSOR, Grad.NO)
        data.dtype, data.base.fresh = dtype_of(External(name)), True
        data.precision.is_single = last in ("Tensor", "FloatTensor")
        escape(
            m,
            [value for value in arguments.values if isinstance(value, Data) and value.kind is Kind.TENSOR],
            at,
        )
        return data
    if (name.startswith(_OF_NUMBERS) and not last[:1].isupper()) or name in _OF_NUMBERS:
        return Scalar()
    if name.startswith("torch.nn.utils.rnn.") and not last[0].isupper():
        return unresolved.call(m, None, arguments, at)
    if name.startswith("torch.utils.data") or last == "load":
        escape(m, arguments.everything(), at)
        return m.fresh(Kind.UNKNOWN, Grad.NO)
    return (
        unresolved.call_escaping(m, arguments, at)
        if first is not None
        else unresolved.call(m, None, arguments, at)
    )


def _autograd(m: Machine, name: str, last: str, arguments: Arguments, at: Located) -> Value | None:
    first = arguments.values[0] if arguments.values else None
    if (mode := grad_modes.from_call(name, arguments)) is not None:
        if last == "set_grad_enabled" and unresolved.is_dropped(m, at):
            m.mode.enter(mode)
        return mode
    if name == "torch.autograd.grad":
        return backward.grad(m, arguments, at)
    if name in ("torch.autograd.backward", "torch.Tensor.backward"):
        return backward.backward(m, arguments.get(0, "tensors") or NONE, arguments.tail(), at)
    if last in ("is_grad_enabled", "is_inference_mode_enabled"):
        holds = m.paths.decide("is_grad_enabled")
        m.paths.mark_deliberate(m.guards.negate(holds))
        return Truth(holds if last == "is_grad_enabled" else m.guards.negate(holds))
    if last == "is_tensor" and first is not None:
        return python_introspection.is_instance(m, Arguments([first, External("torch.Tensor")]), at)
    if name == "torch.jit.annotate":
        return arguments.get(1)
    if name in ("torch.save", "torch._assert") or last.startswith("clip_grad"):
        unresolved.look_at(m, arguments.everything(), at)
        return m.fresh(Kind.TENSOR, Grad.NO)
    return None


def _wrap(m: Machine, kind: str, arguments: Arguments, at: Located) -> Value:
    source = arguments.get(0, "data") or m.fresh(Kind.TENSOR, Grad.NO)
    wanted = constant(arguments.get(1, "requires_grad") or Const(kind == "Parameter"))

    def wrapped(value: Value) -> Value:
        if not isinstance(value, Data):
            return m.fresh(Kind.TENSOR)
        data = views.detached(views.loose(m, value, Kind.TENSOR))
        if kind != "Variable" and not is_integral(data.dtype):
            # A model is cast as a whole, or not at all.
            data.dtype = data.dtype if data.dtype == "float64" else None
        data.is_view, data.untracked, data.base.history = False, False, ()
        if kind != "Variable":
            data.storage.origin = Origin.STATE
            data.base.is_parameter = kind == "Parameter"
        data.detached = False
        if wanted is not False:
            graph.make_leaf(m, data, at, Grad.YES if wanted is True else Grad.MAYBE)
        return data

    return m.each(source, wrapped)
