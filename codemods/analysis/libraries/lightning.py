"""Lightning's modules. Their base class is often out of sight, so any module has these methods."""

from __future__ import annotations

from autograd_fix.analysis.autograd import backward
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.libraries import torch_module
from autograd_fix.analysis.python import functions, lineage, registry
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.tensors import Origin
from autograd_fix.analysis.state.values import NONE, Arguments, Instance, Items, Value

_OPTIMIZERS = "#optimizers"


@registry.method("manual_backward")
@torch_module.method("manual_backward")
def _manual_backward(m: Machine, module: Value, arguments: Arguments, at: Located) -> Value:
    return backward.backward(m, arguments.get(0, "loss") or NONE, arguments.tail(), at)


@torch_module.method("optimizers")
def _optimizers(m: Machine, module: Instance, arguments: Arguments, at: Located) -> Value:
    configure = lineage.method(m, module.cls, "configure_optimizers")
    if configure is not None and _OPTIMIZERS not in module.attributes:
        found = functions.call(m, configure, Arguments([module]), at, needed=True)
        if isinstance(found, Items) and found.entries and isinstance(found.entries[0][1], Items):
            found = found.entries[0][1]
        if isinstance(found, Items) and len(found.entries) == 1:
            found = found.entries[0][1]
        module.attributes[_OPTIMIZERS] = found
    return module.attributes.get(_OPTIMIZERS) or m.fresh(origin=Origin.STATE)
