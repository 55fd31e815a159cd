"""The methods that objects inherit from torch: those of modules, optimizers and distributions."""

from __future__ import annotations

from collections.abc import Iterator

from autograd_fix import facts
from autograd_fix.analysis.autograd import backward, op_calls
from autograd_fix.analysis.libraries import torch_layers
from autograd_fix.analysis.python import classes, containers, unresolved
from autograd_fix.analysis.state import graph, views
from autograd_fix.analysis.state.frames import Located
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.references import make_state
from autograd_fix.analysis.state.tensors import Data, Grad, Kind, Origin
from autograd_fix.analysis.state.values import (
    NONE,
    Arguments,
    Choice,
    Const,
    Holder,
    Instance,
    Items,
    Scalar,
    Table,
    Value,
    constant,
    options,
)


def call(m: Machine, instance: Instance, name: str, arguments: Arguments, at: Located) -> Value:
    if name == "__init__":
        torch_layers.initialise(m, instance, arguments, at)
        return NONE
    if instance.native == torch_layers.OPTIMIZER:
        return backward.optimizer_method(m, instance, name, arguments, at)
    if not instance.is_module:
        return _distribution_method(m, instance, name, arguments, at)
    if name == "forward":
        return torch_layers.forward(m, instance, arguments, at)
    if name == "__call__":
        return m.call(m.attribute(instance, "forward", at), arguments, at)
    if name.startswith("register_") or name == "add_module":
        return _register(m, instance, name, arguments)
    if name.endswith(("parameters", "buffers", "modules", "children")):
        return _listing(m, instance, name, at)
    if name == "get_submodule":
        return submodule(m, instance, arguments.get(0, "target"), at)
    if name in ("state_dict", "load_state_dict", "zero_grad", "requires_grad_"):
        return on_weights(m, instance, name, arguments, at)
    if name == "apply" and arguments.values and m.plan.trains:
        for module in list(modules(m, instance)):
            m.call(arguments.values[0], Arguments([module]), at)
    elif name in torch_layers.CONTAINER_METHODS:
        if isinstance(instance.children, Table):
            return containers.table_method(m, instance.children, name, arguments, at)
        if instance.children is not None:
            result = containers.items_method(m, instance.children, name, arguments, at)
            return instance if result is NONE else result
    return instance


def _register(m: Machine, instance: Instance, name: str, arguments: Arguments) -> Value:
    if name.endswith("hook"):
        m.has_hooks = True
        instance.hooks += ((name, m.path, arguments.get(0, "hook") or NONE),)
        return m.fresh()
    key = constant(arguments.get(0, "name"))
    value = (
        arguments.values[1] if len(arguments.values) > 1 else next(iter(arguments.keywords.values()), NONE)
    )
    key = key if isinstance(key, str) else f"#{m.tick()}"
    if name == "register_buffer":
        make_state(m, [value])
        instance.buffers += (key,)
    elif isinstance(instance.children, Items):
        containers.append(m, instance.children, value)
    elif isinstance(instance.children, Table):
        containers.put_value(m, instance.children, Const(key), value)
    instance.put(key, m.overlay(instance.attributes.get(key), value, instance.born))
    return NONE


def _held(instance: Instance) -> Iterator[Value]:
    """Its attributes and children, in any alternative."""
    children = instance.children
    values = list(instance.attributes.values())
    if children is not None:
        values += (
            children.entries.values() if isinstance(children, Table) else [v for _, v in children.entries]
        )
    return (option for value in values for option in options(value))


def _children(instance: Instance) -> list[Instance]:
    return list(
        dict.fromkeys(each for each in _held(instance) if isinstance(each, Instance) and each.is_module)
    )


def modules(m: Machine, instance: Instance) -> Iterator[Instance]:
    seen, pending = set(), [instance]
    while pending:
        module = pending.pop()
        if module not in seen:
            seen.add(module)
            if m.plan.trains and m.steps < m.plan.budget:
                classes.build(m, module)
            yield module
            pending += _children(module)[::-1]


def presumed_weights(m: Machine, model: Data, at: Located) -> Data:
    """One tensor for all the parameters of a model that is out of sight. They may be frozen."""
    if model.weights is None:
        model.weights = graph.parameter(m, at, Grad.MAYBE)
    return model.weights


def parameters(m: Machine, owner: Value, at: Located) -> list[Data]:
    if isinstance(owner, Data):
        return [presumed_weights(m, owner, at)]
    if not isinstance(owner, Instance) or not m.plan.trains:
        return [graph.parameter(m, at, Grad.MAYBE)]
    found: list[Data] = []
    for module in modules(m, owner):
        torch_layers.weights(m, module, at)
        for value in _held(module):
            if isinstance(value, Data) and value.base.is_parameter and not value.is_view:
                found.append(value)
            elif (
                isinstance(value, Data)
                and value.kind is Kind.UNKNOWN
                and value.storage.origin is not Origin.ARGUMENT
            ):
                found.append(presumed_weights(m, value, at))
    return list(dict.fromkeys(found))


def buffers(m: Machine, owner: Value) -> list[Value]:
    if not isinstance(owner, Instance):
        return []
    return [module.attributes[name] for module in modules(m, owner) for name in module.buffers]


def has_buffers(m: Machine, instance: Instance) -> bool:
    kinds = (torch_layers.layer_type(module) for module in modules(m, instance))
    return bool(buffers(m, instance)) or any(kind is not None and kind.has_buffers for kind in kinds)


def _listing(m: Machine, instance: Instance, name: str, at: Located) -> Items:
    found: list[Value]
    if name.endswith("children") and instance.children is not None:
        ordered = torch_layers.children_of(m, instance, at)
        if name == "children" and isinstance(ordered, Items):
            return ordered
    if name.endswith("parameters"):
        found = [*parameters(m, instance, at)]
    elif name.endswith("buffers"):
        found = buffers(m, instance)
    else:
        found = [*(modules(m, instance) if name.endswith("modules") else _children(instance))]
    return listed(m, found, name.startswith("named_"))


def listed(m: Machine, found: list[Value], is_named: bool) -> Items:
    items = m.sequence(m.sequence([Scalar(), value], "tuple") if is_named else value for value in found)
    items.exact = False
    return items


def submodule(m: Machine, instance: Instance, target: Value | None, at: Located) -> Value:
    name = constant(target)
    if not isinstance(name, str):
        found = list(modules(m, instance))
        return m.join(zip(m.guards.one_of(len(found), guess=True), found, strict=True))
    value: Value = instance
    for part in name.split("."):
        if part.isdigit() and isinstance(value, Instance) and value.children is not None:
            value = torch_layers.sliced(m, value, Const(int(part)), at)
        else:
            value = m.attribute(value, part, at)
    return value


def on_weights(m: Machine, owner: Value, name: str, arguments: Arguments, at: Located) -> Value:
    """Methods that go over all parameters, of a module in sight or not."""
    found = parameters(m, owner, at)
    if name == "state_dict":
        state = Table(m.path)
        for value in (*found, *buffers(m, owner)) if m.plan.trains else ():
            state.put(Scalar(), m.each(value, lambda d: views.detached(d) if isinstance(d, Data) else d))
        if not state.entries:
            state.rest = m.fresh(Kind.CONTAINER, Grad.NO, Origin.STATE)
        return state
    if name == "load_state_dict":
        unresolved.look_at(m, arguments.everything(), at)
        backward.update(m, found, "load_state_dict", at)
        return NONE
    for data in found:
        if name == "zero_grad":
            data.base.has_grad = False
        else:
            graph.set_requires_grad(m, data, constant(arguments.get(0, "requires_grad") or Const(True)), at)
    return owner


def _distribution_method(
    m: Machine, instance: Instance, name: str, arguments: Arguments, at: Located
) -> Value:
    found = facts.distribution((instance.native or "").partition(".")[2])
    given = instance.children
    if found is None or name not in found.methods or not isinstance(given, Table):
        result = unresolved.call(m, None, arguments.after(given or NONE), at)
        return views.detached(result) if name == "sample" and isinstance(result, Data) else result
    bound = Arguments(keywords={str(key): value for key, value in given.entries.items()})
    if name == "log_prob" and (value := arguments.get(0, "value")):
        bound.keywords["value"] = value
        bound.nodes = {"value": arguments.nodes[0]} if 0 in arguments.nodes else {}
    return op_calls.compute(m, op_calls.prepare(m, name, found.methods[name], bound, at))


def copied(m: Machine, value: Value, at: Located, copies: dict[Value, Value]) -> Value:
    """`copy.deepcopy`."""
    if value in copies:
        return copies[value]
    if isinstance(value, Choice):
        return Choice([(guard, copied(m, option, at, copies)) for guard, option in value.options])
    if isinstance(value, Data):
        new = copies[value] = m.fresh(value.kind, min(value.grad, Grad.MAYBE))
        new.dtype, new.flag, new.hot, new.in_module = value.dtype, value.flag, value.hot, value.in_module
        new.storage.sources = value.storage.sources
        if value.base.leaf is not None:
            graph.make_leaf(m, new, at, value.grad).base.is_parameter = value.base.is_parameter
            new.storage.origin = value.storage.origin
        return new
    if not isinstance(value, Holder):
        return value
    holder = copies[value] = object.__new__(type(value))
    holder.__dict__.update(value.__dict__, owners=())
    if isinstance(holder, Items):
        holder.entries = [(guard, copied(m, item, at, copies)) for guard, item in holder.entries]
    elif isinstance(holder, Table):
        holder.entries = {key: copied(m, item, at, copies) for key, item in holder.entries.items()}
    elif isinstance(holder, Instance):
        holder.attributes = {name: copied(m, item, at, copies) for name, item in holder.attributes.items()}
        children = None if holder.children is None else copied(m, holder.children, at, copies)
        holder.children = children if isinstance(children, Items | Table) else None
    return holder
