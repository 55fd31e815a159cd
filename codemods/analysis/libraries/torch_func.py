"""`vmap`, and the transforms of `torch.func` that it is wrapped around."""

from __future__ import annotations

from autograd_fix.analysis import limits
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.python import registry, unresolved
from autograd_fix.analysis.state import views
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.tensors import Data, Kind
from autograd_fix.analysis.state.values import Arguments, Const, External, Items, Partial, Value, constant

_PACKAGES = ("torch.func", "functorch")
_MAPPED, _DIFFERENTIATED = "#vmap", "#grad"


@registry.function("torch.vmap", *(f"{package}.vmap" for package in _PACKAGES))
def _vmap(m: Machine, arguments: Arguments, at: Located) -> Value:
    given = [arguments.get(0, "func") or m.lost(), arguments.get(1, "in_dims") or Const(0)]
    return Partial(External(_MAPPED), Arguments(given))


@registry.function(*(f"{package}.{name}" for package in _PACKAGES for name in ("grad", "grad_and_value")))
def _grad(m: Machine, arguments: Arguments, at: Located) -> Value:
    return Partial(External(_DIFFERENTIATED), Arguments([arguments.get(0, "func") or m.lost()]))


@registry.function(_MAPPED)
def _call_mapped(m: Machine, arguments: Arguments, at: Located) -> Value:
    function, dimensions, *values = arguments.values
    is_listed = isinstance(dimensions, Items) and dimensions.exact and len(dimensions.entries) == len(values)
    each = [item for _, item in dimensions.entries] if isinstance(dimensions, Items) and is_listed else None
    for index, value in enumerate(values):
        if isinstance(value, Data) and type(constant(each[index] if each else dimensions)) is int:
            values[index] = batched = views.loose(m, value, Kind.TENSOR)
            batched.base.is_batched = True
    return _call_inside(
        m, function, Arguments(values, arguments.keywords, more_values=arguments.more_values), at
    )


@registry.function(_DIFFERENTIATED)
def _call_differentiated(m: Machine, arguments: Arguments, at: Located) -> Value:
    return _call_inside(m, arguments.values[0], arguments.tail(), at)


def _call_inside(m: Machine, function: Value, arguments: Arguments, at: Located) -> Value:
    """The result may be a view of what the function returns, or of an argument."""
    m.frame.allowance += limits.HELPER_DEPTH
    result = m.call(function, arguments, at)
    m.frame.allowance -= limits.HELPER_DEPTH
    return unresolved.call_escaping(m, Arguments([result, *arguments.everything()]), at)
