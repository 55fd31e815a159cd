"""Optimizers, in sight or not, and the gradient scaler that steps them."""

from __future__ import annotations

from autograd_fix.analysis.autograd import steps
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.libraries import torch_parameters
from autograd_fix.analysis.python import operators, registry, unresolved
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.references import escape, read_all, tensors_inside
from autograd_fix.analysis.state.tensors import Data, Grad, Kind, Origin
from autograd_fix.analysis.state.values import (
    NONE,
    Arguments,
    Function,
    Instance,
    Items,
    Method,
    Scalar,
    Value,
    constant,
    options,
)

OPTIMIZER = "optim.Optimizer"


@registry.native(OPTIMIZER)
class Optimizer(registry.Native):
    def name_of(self, dotted: str) -> str | None:
        parts = dotted.split(".")
        is_class = parts[:2] == ["torch", "optim"] and parts[-1][0].isupper()
        return OPTIMIZER if is_class and "lr_scheduler" not in parts and "swa_utils" not in parts else None

    def initialise(self, m: Machine, instance: Instance, arguments: Arguments, at: Located) -> None:
        instance.children = m.sequence([arguments.get(0, "params") or m.fresh()])
        instance.adopt(instance.children)
        instance.repeats_closure = syntax.last_name(at) == "LBFGS"
        escape(m, [instance], at)

    def attribute(self, m: Machine, instance: Instance, name: str, at: Located) -> Value | None:
        if name == "param_groups" and instance.cls is not None and m.plan.trains:
            return _groups(m, instance, at)
        return Method(instance, name) if name in ("step", "zero_grad", "add_param_group") else None

    def call_method(
        self, m: Machine, instance: Instance, name: str, arguments: Arguments, at: Located
    ) -> Value:
        if name == "add_param_group" and isinstance(instance.children, Items):
            instance.children.add(m.path, arguments.get(0, "param_group") or NONE)
            return NONE
        owned = _owned(m, instance, at)
        if name == "zero_grad":
            for data in owned:
                data.base.has_grad &= constant(arguments.get(0, "set_to_none")) is False
            return NONE
        closure = arguments.get(0, "closure")
        result = m.call(closure, Arguments(), at) if isinstance(closure, Function) else NONE
        steps.update(m, [data for data in owned if data.base.has_grad], "step", at)
        if isinstance(closure, Function) and instance.repeats_closure:
            m.call(closure, Arguments(), at)
        unseen = [
            data for data in owned if data.base.leaf is None and data.kind is not Kind.TENSOR and data.level
        ]
        is_partial = not m.plan.follows_models and any(data.base.stands_for_model for data in owned)
        steps.note(m, at, unseen, is_resolved=bool(owned) and not unseen and not is_partial)
        return result


def _owned(m: Machine, optimizer: Instance, at: Located) -> list[Data]:
    owned = [data for _, data in tensors_inside(m, [optimizer.children or NONE])]
    for data in list(owned):
        if data.base.unbuilt_model is not None and m.plan.follows_models:
            owned += torch_parameters.parameters(m, data.base.unbuilt_model, at)
    return list(dict.fromkeys(owned))


def _groups(m: Machine, optimizer: Instance, at: Located) -> Items:
    """For one of the project's own optimizers, which writes by hand the parameters that have a gradient."""
    trained = [data for data in _owned(m, optimizer, at) if data.base.has_grad or data.base.leaf is None]
    group = m.table({"params": m.sequence(trained)})
    group.rest = m.fresh(Kind.CONTAINER, Grad.NO, Origin.STATE)
    return m.sequence([group])


@registry.native("optim.LRScheduler")
class Scheduler(registry.Native):
    """It has a `step` too, which changes no weights."""

    def name_of(self, dotted: str) -> str | None:
        is_class = (
            dotted.startswith("torch.optim.lr_scheduler.")
            and dotted.rpartition(".")[2].lstrip("_")[:1].isupper()
        )
        return "optim.LRScheduler" if is_class else None

    def attribute(self, m: Machine, instance: Instance, name: str, at: Located) -> Value | None:
        return Method(instance, name) if name == "step" else None


@registry.package("*")
def _of_another_library(m: Machine, name: str, arguments: Arguments, at: Located) -> Value | None:
    """Any class that is built on parameters is taken for an optimizer."""
    first = arguments.get(0, "params")
    if not name.rpartition(".")[2][:1].isupper() or first is None or isinstance(first, (Instance, Data)):
        return None
    is_optimizer = any(data.base.is_parameter for _, data in tensors_inside(m, [first]))
    return registry.instantiate(m, OPTIMIZER, arguments, at) if is_optimizer else None


@registry.method("step")
def _step(m: Machine, receiver: Value, arguments: Arguments, at: Located) -> Value | None:
    if not m.plan.trains:
        return None
    first = arguments.get(0, "optimizer")
    if first is not None and any(isinstance(option, Instance) for option in options(first)):
        return m.call(m.attribute(first, "step", at), Arguments(), at)  # `scaler.step(optimizer)`
    # What is handed a loss is a scheduler, or an optimizer that works out of place.
    is_given_a_loss = first is not None and any(data.kind is Kind.TENSOR for _, data in m.tensors(first))
    if is_given_a_loss or not unresolved.is_dropped(m, at):
        return None
    objects = [data for value in (receiver, *arguments.values[:1]) for _, data in m.tensors(value)]
    steps.note(m, at, objects, is_resolved=False)
    read_all(m, arguments.everything(), at)
    return NONE


@registry.method("zero_grad")
def _zero_grad(m: Machine, receiver: Value, arguments: Arguments, at: Located) -> Value:
    for _, data in m.tensors(receiver):
        if data.weights is not None:
            data.weights.base.has_grad = False
    return NONE


@registry.method("scale")
def _scale(m: Machine, receiver: Value, arguments: Arguments, at: Located) -> Value | None:
    is_loss = m.plan.trains and len(arguments.values) == 1 and m.tensors(arguments.values[0])
    if not is_loss:
        return None
    scaled = operators.on_tensors(m, "mul", Arguments([arguments.values[0], Scalar()]), at)
    for _, data in m.tensors(scaled):  # a scaler that is off returns the loss itself
        data.storage.maybe_inputs = tuple(loss.storage for _, loss in m.tensors(arguments.values[0]))
    return scaled
