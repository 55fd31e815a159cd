"""`Sequential`, and the lists and dicts of modules and parameters."""

from __future__ import annotations

from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.libraries import torch_module
from autograd_fix.analysis.python import containers, registry
from autograd_fix.analysis.python.iteration import iterations
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.tensors import Data, Kind, Origin
from autograd_fix.analysis.state.values import NONE, Arguments, Instance, Items, Table, Value, options


@registry.native("nn.ModuleList", "nn.ParameterList")
class ModuleList(torch_module.Module):
    def initialise(self, m: Machine, instance: Instance, arguments: Arguments, at: Located) -> None:
        _fill(m, instance, [], arguments.get(0, "modules"), at)

    def item(self, m: Machine, instance: Instance, index: Value, at: Located) -> Value:
        items = torch_module.children_in_order(m, instance, at)
        found = containers.item_at(m, items, index, at)
        if not (isinstance(index, containers.Slice) and isinstance(found, Items)):
            return found
        part = Instance(m.path, None, instance.native)
        part.children = found
        part.adopt(found)
        return part


@registry.native("nn.ModuleDict", "nn.ParameterDict")
class ModuleDict(torch_module.Module):
    def initialise(self, m: Machine, instance: Instance, arguments: Arguments, at: Located) -> None:
        _fill_by_name(m, instance, arguments, at)


@registry.native("nn.Sequential")
class Sequential(ModuleList):
    def initialise(self, m: Machine, instance: Instance, arguments: Arguments, at: Located) -> None:
        if isinstance(arguments.get(0), Table):
            _fill_by_name(m, instance, arguments, at)
        else:
            _fill(m, instance, arguments.values, arguments.more_values, at)

    def note_attribute(self, m: Machine, instance: Instance, name: str, value: Value) -> None:
        """It also runs the layers that are assigned to it as attributes."""
        if (
            isinstance(instance.children, Items)
            and name not in instance.attributes
            and any(map(_may_be_layer, options(value)))
        ):
            containers.append(m, instance.children, value)

    def forward(self, m: Machine, instance: Instance, arguments: Arguments, at: Located) -> Value:
        if instance.children is None or not arguments.values:
            return super().forward(m, instance, arguments, at)
        path, value, nodes = m.path, arguments.values[0], arguments.nodes
        layers = iterations(m, torch_module.children_in_order(m, instance, at), at).items
        frame, key = m.frame, m.frame.key
        for number, (guard, child) in enumerate(layers):
            frame.key = hash((key, number))
            with m.paths.only(m.paths.branch(guard)):
                if m.path:
                    result = m.call(child, Arguments([m.narrow(value)], nodes=nodes), at)
                    # Only the first layer is handed what the call's argument spells.
                    nodes = nodes if result is value else {}
                    value = m.overlay(value, result, path)
        frame.key = key
        return m.narrow(value)


def _fill(m: Machine, instance: Instance, first: list[Value], more: Value | None, at: Located) -> None:
    instance.children = children = m.sequence(first)
    if more is not None and more is not NONE:
        containers.extend(m, children, more, at)
    instance.adopt(children)


def _fill_by_name(m: Machine, instance: Instance, arguments: Arguments, at: Located) -> None:
    instance.children = containers.fill(m, Table(instance.born), arguments, at)
    instance.adopt(instance.children)


def _may_be_layer(value: Value) -> bool:
    if isinstance(value, Data):
        is_built_here = value.storage.origin in (Origin.LOCAL, Origin.LOST) and not value.base.operands
        return value.kind is Kind.UNKNOWN and is_built_here
    return isinstance(value, Instance) and value.is_module
