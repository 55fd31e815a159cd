"""Torch's own classes: layers, containers of layers, wrappers, optimizers and distributions."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache

from autograd_fix import facts
from autograd_fix.analysis.autograd import op_calls
from autograd_fix.analysis.python import containers, unresolved
from autograd_fix.analysis.python.iteration import turns
from autograd_fix.analysis.python.names import soften
from autograd_fix.analysis.state import graph
from autograd_fix.analysis.state.frames import Located
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.tensors import Data, Grad, Kind, Origin
from autograd_fix.analysis.state.values import (
    NONE,
    Arguments,
    Const,
    Flag,
    Instance,
    Items,
    Method,
    Scalar,
    Table,
    Value,
    options,
)

NATIVE_PREFIXES = ("nn.", "optim.", "distributions.", "autograd.")
FUNCTION, OPTIMIZER = "autograd.Function", "optim.Optimizer"
REPLICA = "nn.DistributedDataParallel"
_SEQUENCES = ("nn.Sequential", "nn.ModuleList", "nn.ParameterList")
_MAPPINGS = ("nn.ModuleDict", "nn.ParameterDict")
_BUILT_IN_CONTAINERS = ("list", "dict", "collections.deque", "collections.UserList", "collections.UserDict")
_WRAPPERS = ("nn.DataParallel", REPLICA)
_STATISTICS = ("running_mean", "running_var")
_WEIGHT = re.compile(r"(in_proj_)?weight(_[ih]h(_l\d)?)?$")
_MODULE_METHODS = frozenset({
    "parameters", "named_parameters", "buffers", "named_buffers", "modules", "named_modules", "children",
    "named_children", "state_dict", "load_state_dict", "zero_grad", "requires_grad_", "apply", "forward",
    "register_buffer", "register_parameter", "add_module", "register_module", "register_forward_hook",
    "register_forward_pre_hook", "get_submodule", "train", "eval", "to", "cuda", "cpu", "half", "float",
    "double", "bfloat16", "type", "share_memory", "__init__", "__call__", "manual_backward", "optimizers",
})  # fmt: skip
CONTAINER_METHODS = frozenset(
    {"append", "extend", "insert", "pop", "update", "items", "values", "keys", "get"}
)


def native_name(dotted: str) -> str:
    """One name for each of torch's classes, whichever way it was imported."""
    parts = dotted.split(".")
    if parts[0] != "torch" or len(parts) < 3 or not parts[-1][0].isupper():
        return dotted
    if parts[1] == "optim" and "lr_scheduler" not in parts and "swa_utils" not in parts:
        return OPTIMIZER
    if parts[1] == "autograd" and parts[-1].endswith("Function"):
        return FUNCTION
    if parts[1] == "jit" and parts[-1] == "ScriptModule":
        return "nn.Module"
    return f"{parts[1]}.{parts[-1]}" if parts[1] in ("nn", "distributions") else dotted


@cache
def ignores_arguments(dotted: str) -> bool:
    """Whether this is a layer whose sizes and options are nothing to us."""
    kind = facts.layer(dotted.removeprefix("torch.nn."))
    return (
        kind is not None
        and kind.call is not None
        and kind.call.inplace_flag is None
        and "Loss" not in dotted
        and "Transformer" not in dotted
    )


def layer_type(instance: Instance) -> facts.LayerType | None:
    return facts.layer(instance.native[3:]) if instance.native and instance.is_module else None


def give_content(m: Machine, instance: Instance) -> None:
    """A subclass of `list` or `dict`."""
    if instance.native in _BUILT_IN_CONTAINERS:
        instance.children = Table(m.path) if "ict" in instance.native else m.sequence([])
        instance.adopt(instance.children)


def initialise(m: Machine, instance: Instance, arguments: Arguments, at: Located) -> None:
    native = instance.native or ""
    first = arguments.values[0] if arguments.values else None
    if native in _MAPPINGS or (native == "nn.Sequential" and isinstance(first, Table)):
        instance.children = containers.fill(m, Table(instance.born), arguments, at)
    elif native in _SEQUENCES:
        instance.children = children = m.sequence(arguments.values if native == "nn.Sequential" else [])
        more = arguments.more_values if native == "nn.Sequential" else first
        if more is not None and more is not NONE:
            containers.extend(m, children, more, at)
    elif native in _WRAPPERS:
        instance.put("module", arguments.get(0, "module") or m.fresh())
        for name in ("broadcast_buffers", "forward_sync_buffers"):
            instance.put(name, arguments.keywords.get(name, Const(True)))
    elif native == OPTIMIZER:
        instance.children = m.sequence([arguments.get(0, "params") or m.fresh()])
    elif native.startswith("distributions."):
        found = facts.distribution(native.partition(".")[2])
        names = [*(found.init_params if found else ()), *map(str, range(len(arguments.values)))]
        instance.children = m.table(dict(zip(names, arguments.values, strict=False)) | arguments.keywords)
    elif (kind := layer_type(instance)) is not None:
        _initialise_layer(m, instance, kind, arguments, at)
    if instance.children is not None:
        instance.adopt(instance.children)


def _initialise_layer(
    m: Machine, instance: Instance, kind: facts.LayerType, arguments: Arguments, at: Located
) -> None:
    instance.built_at = m.spot(at)
    position = None if kind.call is None else kind.call.inplace_flag
    if position is None:
        return
    setting = arguments.get(position, "inplace")
    if setting is None:
        setting = Const(False) if arguments.more_keywords is None else Scalar()
    setting = op_calls.as_flag(m, setting, arguments.nodes.get(position), at)
    instance.put("inplace", setting)
    m.flags_built += [option for option in options(setting) if isinstance(option, Flag)]


def weights(m: Machine, instance: Instance, at: Located) -> Data | None:
    """One tensor stands for all the weights of one of torch's layers."""
    kind = layer_type(instance)
    if kind is None or not kind.has_weights:
        return None
    found = instance.attributes.get("weight")
    if not isinstance(found, Data):
        found = instance.attributes["weight"] = graph.parameter(m, at)
        if found.node is not None and instance.built_at is not None:
            found.node.spot = instance.built_at
    return found


def attribute(m: Machine, instance: Instance, name: str, at: Located) -> Value | None:
    native, children = instance.native or "", instance.children
    if native.startswith("distributions.") and isinstance(children, Table):
        is_method = name in ("log_prob", "sample", "rsample", "entropy", "cdf", "icdf")
        return Method(instance, name) if is_method else unresolved.entangle(m, Arguments([children]), at)
    if native == OPTIMIZER and name in ("step", "zero_grad", "add_param_group", "__init__"):
        return Method(instance, name)
    if native in _BUILT_IN_CONTAINERS and children is not None and name in CONTAINER_METHODS:
        return Method(children, name)
    if not instance.is_module:
        return None
    if name in _MODULE_METHODS or (children is not None and name in CONTAINER_METHODS):
        return Method(instance, name)
    if isinstance(children, Table) and name in children.entries:
        return children.entries[name]
    if name == "training":
        return soften(Const(True))
    if name == "_modules":
        return _by_name(m, instance, at)
    kind = layer_type(instance)
    if kind is not None and kind.has_weights and (_WEIGHT.match(name) or name == "bias"):
        weight = weights(m, instance, at)
        return weight if name != "bias" or weight is None else graph.parameter(m, at, weight.grad)
    if kind is not None and name in _STATISTICS:
        return m.fresh(Kind.TENSOR, Grad.NO, Origin.STATE)
    return Scalar() if kind is not None and name in kind.init_params else None


def forward(m: Machine, instance: Instance, arguments: Arguments, at: Located) -> Value:
    """The `forward` that torch defines."""
    native, kind = instance.native, layer_type(instance)
    if native == "nn.Sequential" and instance.children is not None and arguments.values:
        return _in_sequence(m, instance, arguments, at)
    if native in _WRAPPERS and "module" in instance.attributes:
        result = m.call(instance.attributes["module"], arguments, at)
        if native == REPLICA and m.recording:
            m.replica_calls.append((instance, m.spot(at), result))
        return result
    if kind is None or kind.call is None or native == "nn.Module":
        stand_in = m.attribute(instance, "__forward__", at)
        return unresolved.call(m, stand_in if isinstance(stand_in, Data) else None, arguments, at)
    call = op_calls.prepare(m, native or "", kind.call, arguments, at, weights(m, instance, at))
    setting = instance.attributes.get("inplace") if kind.call.inplace_flag is not None else None
    return op_calls.compute(m, call) if setting is None else op_calls.with_flag(m, call, setting)


def _by_name(m: Machine, instance: Instance, at: Located) -> Table:
    table = Table(m.path)
    if isinstance(instance.children, Table):
        return instance.children
    for child in m.visit(turns(m, children_of(m, instance, at), at).items):
        containers.put_value(m, table, Scalar(), child)
    for name, value in instance.attributes.items() if instance.children is None else ():
        if value.hot or any(isinstance(option, Instance | Data) for option in options(value)):
            table.put(name, value)
    return table


def note_child(m: Machine, instance: Instance, name: str, value: Value) -> None:
    """A `Sequential` also runs the layers that are assigned to it as attributes."""
    if (
        instance.native == "nn.Sequential"
        and isinstance(instance.children, Items)
        and name not in instance.attributes
    ):
        made = [each for each in options(value) if isinstance(each, Data) and each.kind is Kind.UNKNOWN]
        is_built_here = any(
            each.storage.origin in (Origin.LOCAL, Origin.LOST) and not each.base.operands for each in made
        )
        if is_built_here or any(isinstance(each, Instance) and each.is_module for each in options(value)):
            containers.append(m, instance.children, value)


def children_of(m: Machine, instance: Instance, at: Located) -> Value:
    children = instance.children
    if isinstance(children, Table):
        return containers.table_method(m, children, "values", Arguments(), at)
    return children or m.sequence([])


def _in_sequence(m: Machine, instance: Instance, arguments: Arguments, at: Located) -> Value:
    path, value, nodes = m.path, arguments.values[0], arguments.nodes
    steps = turns(m, children_of(m, instance, at), at).items
    key = m.frame.key
    for number, (guard, child) in enumerate(steps):
        if guard:
            m.path = path
            m.path, m.frame.key = m.branch(guard), hash((key, number))
            result = m.call(child, Arguments([m.narrow(value)], nodes=nodes), at)
            # Only the first layer is handed what the call's argument spells.
            nodes = nodes if result is value else {}
            value = m.overlay(value, result, path)
    m.path, m.frame.key = path, key
    return value


def with_hooks(
    m: Machine, instance: Instance, arguments: Arguments, at: Located, run: Callable[[Arguments], Value]
) -> Value:
    if not instance.hooks:
        return run(arguments)
    inputs = m.sequence(arguments.values, "tuple")
    _run_hooks(m, instance, "register_forward_pre_hook", [instance, inputs], at)
    result = run(arguments)
    return _run_hooks(m, instance, "register_forward_hook", [instance, inputs, result], at)


def _run_hooks(m: Machine, instance: Instance, kind: str, values: list[Value], at: Located) -> Value:
    path = m.path
    for registered, guard, hook in instance.hooks:
        m.path = m.guards.both(path, guard)
        if registered == kind and m.path:
            if isinstance(hook, Data):
                unresolved.entangle(m, Arguments(values[1:]), at)
                continue
            m.frame.allowance += 2
            given = m.call(hook, Arguments(list(values)), at)
            m.frame.allowance -= 2
            given = m.each(given, lambda option: values[-1] if option is NONE else option)
            values[-1] = m.overlay(values[-1], given, path)
    m.path = path
    return values[-1]


def sliced(m: Machine, instance: Instance, index: Value, at: Located) -> Value:
    """`layers[0]`, `layers[:4]` and `layers["name"]`."""
    children = instance.children
    if isinstance(children, Table) and instance.native != "nn.Sequential":
        return containers.value_at(m, children, index, None, at)
    items = children_of(m, instance, at)
    assert isinstance(items, Items)
    found = containers.item_at(m, items, index, at)
    if not (isinstance(index, containers.Slice) and isinstance(found, Items) and instance.is_module):
        return found
    part = Instance(m.path, None, instance.native)
    part.children = found
    part.adopt(found)
    return part
