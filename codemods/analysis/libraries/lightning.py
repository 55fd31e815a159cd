"""Lightning's modules. Their base class is often out of sight, so any module has these methods."""

from __future__ import annotations

import ast
from collections.abc import Callable

from autograd_fix.analysis.autograd import backward
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.outline import Mark
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.libraries import torch_module
from autograd_fix.analysis.python import functions, lineage, registry
from autograd_fix.analysis.python.iteration import Iterations, run_loop
from autograd_fix.analysis.state.guards import ALWAYS, NEVER, Guard
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.references import tensors_inside
from autograd_fix.analysis.state.tensors import Grad, Origin
from autograd_fix.analysis.state.values import NONE, Arguments, Instance, Items, Table, Value, constant

_OPTIMIZERS, _FROZEN = "#optimizers", "#frozen"
_WITHOUT_GRADIENT = [
    name
    for stage in ("validation", "test", "predict")
    for name in (f"{stage}_step", f"{stage}_epoch_end", f"on_{stage}_epoch_end", f"on_{stage}_batch_end")
]


@registry.method("manual_backward")
@torch_module.method("manual_backward")
def _manual_backward(m: Machine, module: Value, arguments: Arguments, at: Located) -> Value:
    return backward.backward(m, arguments.get(0, "loss") or NONE, arguments.tail(), at)


@torch_module.method("optimizers")
def _optimizers(m: Machine, module: Instance, arguments: Arguments, at: Located) -> Value:
    found = _configured(m, module, at)
    return found[0] if len(found) == 1 else m.sequence(found) if found else m.fresh(origin=Origin.STATE)


@torch_module.method("toggle_optimizer", "toggled_optimizer")
def _toggle(m: Machine, module: Instance, arguments: Arguments, at: Located) -> Value:
    """It freezes what only the other optimizers own. As a `with` block it is taken to last until the next."""
    _untoggle(m, module, arguments, at)
    own = {data for _, data in tensors_inside(m, arguments.values[:1])}
    others = [
        data for _, data in tensors_inside(m, _configured(m, module, at)) if data.grad and data not in own
    ]
    module.attributes[_FROZEN] = m.sequence(others)
    for data in others:
        data.grad = Grad.NO
    return NONE


@torch_module.method("untoggle_optimizer")
def _untoggle(m: Machine, module: Instance, arguments: Arguments, at: Located) -> Value:
    for _, data in tensors_inside(m, [module.attributes.pop(_FROZEN, NONE)]):
        data.grad = data.base.leaf.level if data.base.leaf else data.grad
    return NONE


@torch_module.entry_point(*_WITHOUT_GRADIENT)
def _evaluation(m: Machine, module: Instance, run: Callable[[], Value], at: Located) -> Value:
    with m.mode.scope(recording=False):
        return run()


@torch_module.entry_point("training_step", trains=True)
def _automatic_steps(m: Machine, module: Instance, run: Callable[[], Value], at: Located) -> Value:
    """Unless the method does so itself, Lightning sends its result backward and steps, batch after batch."""
    if not m.plan.trains or constant(module.attributes.get("automatic_optimization")) is False:
        return run()
    returns = [
        each for each in syntax.own_statements(getattr(at, "body", [])) if isinstance(each, ast.Return)
    ]
    if not returns or m.frame.module.outline.has(at, Mark.BACKWARD):
        return run()

    def step(_: Value) -> Guard:
        loss = m.each(
            run(), lambda result: result.entries.get("loss", NONE) if isinstance(result, Table) else result
        )
        backward.backward(m, loss, Arguments(), returns[-1])
        return NEVER

    run_loop(m, at, Iterations([(ALWAYS, NONE)] * 2, exact=False), step)
    return NONE


def _configured(m: Machine, module: Instance, at: Located) -> list[Value]:
    configure = lineage.method(m, module.cls, "configure_optimizers")
    if configure is not None and _OPTIMIZERS not in module.attributes:
        module.attributes[_OPTIMIZERS] = m.sequence(
            _listed(functions.call(m, configure, Arguments([module]), at, needed=True))
        )
    found = module.attributes.get(_OPTIMIZERS)
    return [optimizer for _, optimizer in found.entries] if isinstance(found, Items) else []


def _listed(configuration: Value) -> list[Value]:
    """One optimizer, a dict with one, a sequence of either, or two lists of which the first has them."""
    if isinstance(configuration, Table):
        return [configuration.entries.get("optimizer", NONE)]
    if not isinstance(configuration, Items):
        return [configuration]
    parts = [part for _, part in configuration.entries]
    if parts and isinstance(parts[0], Items):
        return _listed(parts[0])
    return [optimizer for part in parts for optimizer in _listed(part)]
