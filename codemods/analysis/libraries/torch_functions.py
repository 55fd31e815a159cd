"""Calls to what the project imports: torch, NumPy, and libraries that we know nothing of."""

from __future__ import annotations

import ast
import re
import sys

from autograd_fix import facts
from autograd_fix.analysis.autograd import backward, grad_modes, op_calls
from autograd_fix.analysis.autograd.op_binding import dtype_of
from autograd_fix.analysis.libraries import builtins, torch_layers
from autograd_fix.analysis.python import unresolved
from autograd_fix.analysis.state import graph, views
from autograd_fix.analysis.state.frames import Located
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.references import keep, read_all, tensors_inside
from autograd_fix.analysis.state.tensors import MIXED, Data, Grad, Kind, Origin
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
)

_ARRAY_LIBRARIES = ("numpy", "scipy", "pandas", "cv2", "sklearn", "skimage", "jax", "cupy", "tensorflow")
_ARRAY_VIEWS = re.compile(
    r"as|atleast|broadcast|diag|expand|flip|.*axis|.*axes|ravel|real|reshape|rot90|.*split|squeeze|transpose"
)
_WRAPS_A_MODEL = frozenset({
    "compile", "script", "weight_norm", "spectral_norm", "convert_sync_batchnorm", "trace",
})  # fmt: skip
_OF_NUMBERS = ("torch.Size", "torch.device", "torch.finfo", "torch.iinfo", "torch.cuda.", "torch.jit.is_")


def call(m: Machine, callee: External, arguments: Arguments, at: Located) -> Value:
    name = callee.name
    library = name.partition(".")[0]
    if library in ("torch", "einops"):
        return _torch(m, name, arguments, at)
    if (handler := builtins.HANDLERS.get(name)) is not None:
        return handler(m, arguments, at)
    if library in _ARRAY_LIBRARIES:
        return _array(m, name, arguments, at)
    if name in builtins.PLAIN or library in builtins.PLAIN_MODULES:
        unresolved.look_at(m, arguments.everything(), at)
        return Scalar()
    if name.rpartition(".")[2][:1].isupper():
        return _construct(m, arguments, at)
    if library == name or library in sys.stdlib_module_names:
        return unresolved.entangle(m, arguments, at)
    return unresolved.call(m, None, arguments, at)


def _construct(m: Machine, arguments: Arguments, at: Located) -> Value:
    first = arguments.values[0] if arguments.values else None
    given = [] if first is None or isinstance(first, Instance | Data) else tensors_inside(m, [first])
    if any(data.base.is_parameter for _, data in given):
        return _native(m, torch_layers.OPTIMIZER, arguments, at)
    if any(
        data.kind is Kind.TENSOR and not data.base.is_parameter
        for _, data in tensors_inside(m, arguments.everything())
    ):
        return unresolved.entangle(m, arguments, at)
    return unresolved.call(m, None, arguments, at)


def _native(m: Machine, native: str, arguments: Arguments, at: Located) -> Instance:
    instance = Instance(m.path, None, native)
    torch_layers.initialise(m, instance, arguments, at)
    if native == torch_layers.OPTIMIZER:
        keep(m, [instance], at)
    return instance


def _array(m: Machine, name: str, arguments: Arguments, at: Located) -> Value:
    given = read_all(m, arguments.everything(), at)
    if given and _ARRAY_VIEWS.match(name.rpartition(".")[2]):
        return views.detached(views.loose(m, given[0][1], Kind.ARRAY))
    array = m.fresh(Kind.ARRAY, Grad.NO)
    array.dtype = "float32" if isinstance(at, ast.Call) and "float32" in ast.unparse(at) else MIXED
    return array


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
        return first or Partial(External("torch.compile"), Arguments())
    native = torch_layers.native_name(name)
    if native.startswith(torch_layers.NATIVE_PREFIXES) and last[:1].isupper():
        return _native(m, native, arguments, at)
    if last.endswith("Tensor") and last[:1].isupper():
        data = m.fresh(Kind.TENSOR, Grad.NO)
        data.dtype, data.base.fresh = dtype_of(External(name)), True
        keep(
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
        keep(m, arguments.everything(), at)
        return m.fresh(Kind.UNKNOWN, Grad.NO)
    return (
        unresolved.entangle(m, arguments, at)
        if first is not None
        else unresolved.call(m, None, arguments, at)
    )


def _autograd(m: Machine, name: str, last: str, arguments: Arguments, at: Located) -> Value | None:
    first = arguments.values[0] if arguments.values else None
    if (mode := grad_modes.from_call(name, arguments)) is not None:
        if last == "set_grad_enabled" and unresolved.is_dropped(m, at):
            m.recording = bool(mode.grad)
        return mode
    if name == "torch.autograd.grad":
        return backward.grad(m, arguments, at)
    if name in ("torch.autograd.backward", "torch.Tensor.backward"):
        return backward.backward(m, arguments.get(0, "tensors") or NONE, arguments.tail(), at)
    if last in ("is_grad_enabled", "is_inference_mode_enabled"):
        holds = m.decide("is_grad_enabled")
        m.excused.append(m.guards.negate(holds))
        return Truth(holds if last == "is_grad_enabled" else m.guards.negate(holds))
    if last == "is_tensor" and first is not None:
        return builtins.is_instance(m, Arguments([first, External("torch.Tensor")]), at)
    if last == "checkpoint" and first is not None:
        rest = arguments.tail()
        rest.keywords = {key: value for key, value in rest.keywords.items() if "reentrant" not in key}
        return _checkpointed(m, m.call(first, rest, at), rest)
    if last == "checkpoint_sequential" and len(arguments.values) > 2:
        return m.call(arguments.values[0], Arguments([arguments.values[2]]), at)
    if name == "torch.jit.annotate":
        return arguments.get(1)
    if name in ("torch.save", "torch._assert") or last.startswith("clip_grad"):
        unresolved.look_at(m, arguments.everything(), at)
        return m.fresh(Kind.TENSOR, Grad.NO)
    return None


def _checkpointed(m: Machine, result: Value, arguments: Arguments) -> Value:
    """Whatever the function saves, a checkpoint saves its inputs, to run it again."""
    node = next((data.node for _, data in tensors_inside(m, [result]) if data.node), None)
    for position, value in enumerate(arguments.values):
        for guard, data in m.tensors(value):
            if node is not None and data.kind is Kind.TENSOR and data.base.born < node.time:
                graph.save(node, guard, data, "checkpoint", node.level, arguments.nodes.get(position))
    return result


def _wrap(m: Machine, kind: str, arguments: Arguments, at: Located) -> Value:
    source = arguments.get(0, "data") or m.fresh(Kind.TENSOR, Grad.NO)
    wanted = constant(arguments.get(1, "requires_grad") or Const(kind == "Parameter"))

    def wrapped(value: Value) -> Value:
        if not isinstance(value, Data):
            return m.fresh(Kind.TENSOR)
        data = views.detached(views.loose(m, value, Kind.TENSOR))
        data.is_view, data.untracked, data.base.history = False, False, ()
        if kind != "Variable":
            data.storage.origin = Origin.STATE
            data.base.is_parameter = kind == "Parameter"
        data.detached = False
        if wanted is not False:
            graph.make_leaf(m, data, at, Grad.YES if wanted is True else Grad.MAYBE)
        return data

    return m.each(source, wrapped)
