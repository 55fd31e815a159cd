"""The modules, parameters and buffers under a module, and the same for a model out of sight."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from autograd_fix import facts
from autograd_fix.analysis import limits
from autograd_fix.analysis.autograd import steps
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.python import classes, objects, registry, unresolved
from autograd_fix.analysis.state import graph
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.tensors import Data, Grad, Kind, Origin
from autograd_fix.analysis.state.values import NONE, Arguments, Instance, Items, Scalar, Value, constant


def layer_type(instance: Instance) -> facts.LayerType | None:
    return facts.layer(instance.native[3:]) if instance.native and instance.is_module else None


def weights(m: Machine, instance: Instance, at: Located) -> Data | None:
    """One tensor stands for all the weights of one of torch's layers."""
    kind, variant = layer_type(instance), instance.variant
    if kind is None or not (kind.has_weights if variant is None else variant.has_weights):
        return None
    if isinstance(assigned := instance.attributes.get("weight"), Data):
        return assigned
    if instance.weights is None:
        instance.weights = graph.parameter(m, at)
        if instance.gradient_limit is not None:
            instance.weights.grad = instance.gradient_limit
        if instance.weights.node is not None and instance.built_at is not None:
            instance.weights.node.spot = instance.built_at
    return instance.weights


def children(instance: Instance) -> list[Instance]:
    return list(
        dict.fromkeys(each for each in instance.held() if isinstance(each, Instance) and each.is_module)
    )


def modules(m: Machine, instance: Instance, build: bool = False) -> Iterator[Instance]:
    seen, pending = set(), [instance]
    while pending:
        module = pending.pop()
        if module not in seen:
            seen.add(module)
            m.budget.spend(limits.VISIT_WORK * (2 + len(module.attributes)))
            if (build or m.plan.follows_models) and m.budget.covers_calls:
                classes.build(m, module)
            yield module
            pending += children(module)[::-1]


def parameters(m: Machine, owner: Data | Instance, at: Located) -> list[Data]:
    if isinstance(owner, Data):
        return [graph.presumed_weights(m, owner, at)]
    if not m.plan.trains:
        stand_in = graph.parameter(m, at, Grad.MAYBE)
        stand_in.base.parameters_of = owner
        return [stand_in]
    found: list[Data] = []
    for module in modules(m, owner):
        found += filter(None, [weights(m, module, at)])
        for value in module.held():
            if isinstance(value, Data) and value.base.is_parameter and not value.is_view:
                found.append(value)
            elif (
                isinstance(value, Data)
                and value.kind is Kind.UNKNOWN
                and value.storage.origin is not Origin.ARGUMENT
            ):
                found.append(graph.presumed_weights(m, value, at))
        if not layer_type(module) and (
            module.cls or module.weights or (module is owner and not m.plan.follows_models)
        ):
            found.append(graph.presumed_weights(m, module, at))
            found[-1].base.unbuilt_model = found[-1].base.unbuilt_model or (
                module if module.pending else None
            )
    return list(dict.fromkeys(found))


def buffers(m: Machine, owner: Value) -> list[Value]:
    if not isinstance(owner, Instance):
        return []
    return [
        module.attributes[name]
        for module in modules(m, owner, build=m.plan.trains)
        for name in module.buffers
    ]


def has_buffers(m: Machine, instance: Instance) -> bool:
    """Those that a broadcast overwrites between two forwards. `SyncBatchNorm` does not save its own."""
    found = list(modules(m, instance))
    is_synced = any(module.is_synced for module in found)
    kinds = (layer_type(module) for module in found if not is_synced and module.native != "nn.SyncBatchNorm")
    return bool(buffers(m, instance)) or any(kind is not None and kind.has_buffers for kind in kinds)


def listed(m: Machine, found: list[Value], is_named: bool) -> Items:
    items = m.sequence(m.sequence([Scalar(), value], "tuple") if is_named else value for value in found)
    items.exact = False
    return items


def load_state(m: Machine, owner: Data | Instance, arguments: Arguments, at: Located) -> Value:
    unresolved.look_at(m, arguments.everything(), at)
    if constant(arguments.get(2, "assign")) is not True:  # which puts new tensors in their place
        steps.update(m, parameters(m, owner, at), "load_state_dict", at)
    return NONE


@registry.method("parameters")
def _parameters(m: Machine, model: Value, arguments: Arguments, at: Located) -> Value:
    return listed(m, [graph.presumed_weights(m, data, at) for _, data in m.tensors(model)], is_named=False)


@registry.method("named_parameters")
def _named_parameters(m: Machine, model: Value, arguments: Arguments, at: Located) -> Value:
    return listed(m, [graph.presumed_weights(m, data, at) for _, data in m.tensors(model)], is_named=True)


@registry.method("load_state_dict")
def _load_state(m: Machine, model: Value, arguments: Arguments, at: Located) -> Value:
    for _, data in m.tensors(model):
        if data.weights is not None:
            load_state(m, data, arguments, at)
    return NONE


@registry.method(*objects.MOVES)
def _move(m: Machine, model: Value, arguments: Arguments, at: Located) -> Value | None:
    found = [data for _, data in m.tensors(model)]
    is_model = all(
        data.kind is Kind.UNKNOWN and (data.weights is not None or data.flag is not None) for data in found
    )
    return model if is_model else None


@registry.method("train", "eval", "share_memory")
def _set_mode(m: Machine, model: Value, arguments: Arguments, at: Located) -> Value:
    return model


def _parameter_of_unseen_layer(name: str, m: Machine, layer: Data, at: Located) -> Value | None:
    """It is taken for a leaf that may require grad. Unless its owner is a layer, a use must show a tensor."""
    if layer.kind is not Kind.UNKNOWN or not m.frame.module.trusts_usage or layer.nodes:
        return None
    found = objects.child(m, layer, name)
    if found.base.leaf is None:
        graph.make_leaf(m, found, at, Grad.MAYBE)
    found.node = found.base.leaf
    found.show(Kind.TENSOR if layer.base.is_layer or layer.in_module else Kind.UNKNOWN)
    return found


for _name in ("weight", "bias"):
    registry.attribute(_name)(partial(_parameter_of_unseen_layer, _name))
