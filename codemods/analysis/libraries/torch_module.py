"""`nn.Module`: its call, its hooks and the methods that all modules inherit."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from autograd_fix.analysis.index import effects, hooks
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.libraries import torch_parameters
from autograd_fix.analysis.python import (
    classes,
    computed_names,
    containers,
    functions,
    lineage,
    objects,
    registry,
    unresolved,
)
from autograd_fix.analysis.python.iteration import any_item, iterations, pairs
from autograd_fix.analysis.python.names import as_setting
from autograd_fix.analysis.state import graph, views
from autograd_fix.analysis.state.frames import Spot
from autograd_fix.analysis.state.guards import Unknown
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.references import make_state, note_passage
from autograd_fix.analysis.state.tensors import Data, Grad, Kind, Origin, Restriction
from autograd_fix.analysis.state.values import (
    NONE,
    Arguments,
    Const,
    Function,
    Instance,
    Items,
    Method,
    Partial,
    Scalar,
    Table,
    Value,
    constant,
    options,
)

Handler = Callable[[Machine, Instance, Arguments, Located], Value]
EntryPoint = Callable[[Machine, Instance, Callable[[], Value], Located], Value]
_METHODS: dict[str, Handler] = {}
_ENTRY_POINTS: dict[str, EntryPoint] = {}
_RETURN_THE_MODULE = ("train", "eval", "type", "share_memory", *objects.MOVES)
_PRE_HOOK, _HOOK = "register_forward_pre_hook", "register_forward_hook"
_HOOK_AND_ITS_HELPERS = 2
H = TypeVar("H", bound=Handler)


def method(*names: str) -> Callable[[H], H]:
    """A method that modules have unless the project's class defines it."""

    def register(handler: H) -> H:
        _METHODS.update(dict.fromkeys(names, handler))
        return handler

    return register


def entry_point(*names: str, trains: bool = False) -> Callable[[EntryPoint], EntryPoint]:
    """How a framework calls a module's method. With `trains`, it runs the backward pass too."""

    def register(handler: EntryPoint) -> EntryPoint:
        _ENTRY_POINTS.update(dict.fromkeys(names, handler))
        registry.TRAINING_METHODS.update(names if trains else ())
        return handler

    return register


@registry.native("nn.Module")
class Module(registry.Native):
    def name_of(self, dotted: str) -> str | None:
        last = dotted.rpartition(".")[2]
        if dotted == "torch.jit.ScriptModule":
            return "nn.Module"
        return f"nn.{last}" if dotted.startswith("torch.nn.") and last[0].isupper() else None

    def attribute(self, m: Machine, instance: Instance, name: str, at: Located) -> Value | None:
        children = instance.children
        if name in _METHODS or name == "forward" or (children is not None and name in containers.METHODS):
            return Method(instance, name)
        if isinstance(children, Table) and name in children.entries:
            return children.entries[name]
        if name == "training":
            return as_setting(Const(True))
        return _by_name(m, instance, at) if name == "_modules" else None

    def call_method(
        self, m: Machine, instance: Instance, name: str, arguments: Arguments, at: Located
    ) -> Value:
        if name == "forward":
            return self.forward(m, instance, arguments, at)
        if name in _METHODS or instance.children is None:
            return _METHODS[name](m, instance, arguments, at)
        result = containers.call_method(m, instance.children, name, arguments, at)
        return instance if result is NONE and isinstance(instance.children, Items) else result

    def call(self, m: Machine, instance: Instance, arguments: Arguments, at: Located) -> Value:
        inputs = m.sequence(arguments.values, "tuple") if instance.hooks else NONE
        if (given := _run_hooks(m, instance, _PRE_HOOK, [instance, inputs], at)) is not inputs:
            first = m.each(given, lambda each: any_item(m, each, at) if isinstance(each, Items) else each)
            is_whole = isinstance(given, Items) and given.exact
            values = (
                [value for _, value in given.entries] if isinstance(given, Items) and is_whole else [first]
            )
            arguments = Arguments([*values, *arguments.values[len(values) :]], arguments.keywords)
        if isinstance(replaced := instance.attributes.get("forward"), (Function, Partial)):
            result = m.call(replaced, arguments, at)
        elif own := lineage.method(m, instance.cls, "forward"):
            result = functions.call(m, own, arguments.after(instance), at)
        else:
            result = self.forward(m, instance, arguments, at)
        result = _run_hooks(m, instance, _HOOK, [instance, inputs, result], at)
        note_passage(m, [result, *arguments.values], is_layer=True)
        return _watched_by_backward_hooks(m, instance, result)

    def call_as_framework(
        self, m: Machine, instance: Instance, method: Function, run: Callable[[], Value]
    ) -> Value:
        handler = _ENTRY_POINTS.get(getattr(method.node, "name", ""))
        return run() if handler is None else handler(m, instance, run, method.node)

    def forward(self, m: Machine, instance: Instance, arguments: Arguments, at: Located) -> Value:
        """The `forward` that the library defines."""
        return classes.call_unseen(m, instance, arguments, at)


def _run_hooks(m: Machine, instance: Instance, kind: str, values: list[Value], at: Located) -> Value:
    if not instance.hooks:
        return values[-1]
    path = m.path
    present = [
        (m.guards.both(path, guard), hook) for registered, guard, hook in instance.hooks if registered == kind
    ]
    for hook in m.paths.visit(present):
        if isinstance(hook, Data):
            unresolved.call_escaping(m, Arguments(values[1:]), at)
            continue
        m.frame.allowance += _HOOK_AND_ITS_HELPERS
        given = m.call(hook, Arguments(list(values)), at)
        m.frame.allowance -= _HOOK_AND_ITS_HELPERS
        given = m.each(given, lambda option: values[-1] if option is NONE else option)
        values[-1] = m.overlay(values[-1], given, path)
    return values[-1]


def _watched_by_backward_hooks(m: Machine, instance: Instance, result: Value) -> Value:
    """Such a hook passes the outputs through a custom Function, whose views refuse any write."""
    for kind, guard, spot in instance.backward_hooks:
        path = m.path
        with m.paths.only(m.guards.both(path, guard)):
            if m.path:
                hooked = m.each(result, partial(_as_hook_view, m, kind, spot))
                result = m.overlay(result, hooked, path)
    return result


def _as_hook_view(m: Machine, kind: str, spot: Spot, value: Value) -> Value:
    if not isinstance(value, Data) or not value.level or not m.mode.recording:
        return value
    view = views.view(value)
    view.restriction = Restriction(kind, spot, m.tape.tick())
    return view


def children_in_order(m: Machine, instance: Instance, at: Located) -> Items:
    children = instance.children
    if isinstance(children, Table):
        return pairs(m, children, lambda _, value: value, at)
    return children or m.sequence([])


def submodule(m: Machine, instance: Instance, target: Value | None, at: Located) -> Value:
    name = constant(target)
    if not isinstance(name, str):
        found = list(torch_parameters.modules(m, instance))
        return m.join(zip(m.guards.one_of(len(found), Unknown.GUESS), found, strict=True))
    value: Value = instance
    for part in name.split("."):
        if part.isdigit() and isinstance(value, Instance) and value.children is not None:
            value = containers.item_at(m, children_in_order(m, value, at), Const(int(part)), at)
        else:
            value = m.attribute(value, part, at)
    return value


def _by_name(m: Machine, instance: Instance, at: Located) -> Table:
    if isinstance(instance.children, Table):
        return instance.children
    table = Table(m.path)
    table.attributes_of = instance if instance.children is None else None
    for child in m.paths.visit(iterations(m, children_in_order(m, instance, at), at).items):
        containers.put_value(m, table, Scalar(), child)
    for name, value in instance.attributes.items() if instance.children is None else ():
        if value.watched or any(isinstance(option, (Instance, Data)) for option in options(value)):
            table.put(name, value)
    return table


@method(*_RETURN_THE_MODULE)
def _return_self(m: Machine, instance: Instance, arguments: Arguments, at: Located) -> Value:
    return instance


@method("__call__")
def _call(m: Machine, instance: Instance, arguments: Arguments, at: Located) -> Value:
    return m.call(m.attribute(instance, "forward", at), arguments, at)


@method("get_submodule")
def _get_submodule(m: Machine, instance: Instance, arguments: Arguments, at: Located) -> Value:
    return submodule(m, instance, arguments.get(0, "target"), at)


@method("apply")
def _apply(m: Machine, instance: Instance, arguments: Arguments, at: Located) -> Value:
    function = arguments.get(0, "fn")
    is_plain = (
        isinstance(function, Function) and not m.tape.backwards and effects.only_sets_weights(function.node)
    )
    freezes = isinstance(function, Function) and function.effects.sets_requires_grad
    if function is not None and (freezes or (m.plan.follows_models and not is_plain)):
        for module in list(torch_parameters.modules(m, instance)):
            m.call(function, Arguments([module]), at)
    return instance


def _register_hook(kind: str, m: Machine, instance: Instance, arguments: Arguments, at: Located) -> Value:
    if not (isinstance(at, ast.Call) and hooks.only_looks(m.frame.module, at)):
        m.tape.hooks.append(m.spot(at))
    instance.hooks += ((kind, m.path, arguments.get(0, "hook") or NONE),)
    return m.fresh()


def _register_backward_hook(
    kind: str, m: Machine, instance: Instance, arguments: Arguments, at: Located
) -> Value:
    m.tape.hooks.append(m.spot(at))
    instance.backward_hooks += ((kind, m.path, m.spot(at)),)
    return m.fresh()


@method("register_parameter", "add_module", "register_module")
def _register(m: Machine, instance: Instance, arguments: Arguments, at: Located) -> Value:
    key, value = _named(m, arguments)
    if isinstance(instance.children, Items):
        containers.append(m, instance.children, value)
    elif isinstance(instance.children, Table):
        containers.put_value(m, instance.children, Const(key), value)
    instance.put(key, m.overlay(instance.attributes.get(key), value, instance.born))
    return NONE


@method("register_buffer")
def _register_buffer(m: Machine, instance: Instance, arguments: Arguments, at: Located) -> Value:
    key, value = _named(m, arguments)
    make_state(m, [value])
    for _, data in m.tensors(value):
        data.base.is_buffer = True
        data.dtype = None if data.dtype == "float32" else data.dtype  # a model is cast as a whole
    instance.buffers += (key,)
    instance.put(key, m.overlay(instance.attributes.get(key), value, instance.born))
    return NONE


def _named(m: Machine, arguments: Arguments) -> tuple[str, Value]:
    given = (value for name, value in arguments.keywords.items() if name != "name")
    return computed_names.key_for(m, arguments.get(0, "name")), arguments.get(1) or next(given, NONE)


def _listing(name: str, m: Machine, instance: Instance, arguments: Arguments, at: Located) -> Value:
    found: list[Value]
    if name == "children" and instance.children is not None:
        return children_in_order(m, instance, at)
    if name.endswith("parameters"):
        found = [*torch_parameters.parameters(m, instance, at)]
    elif name.endswith("buffers"):
        found = torch_parameters.buffers(m, instance)
    else:
        found = [
            *(
                torch_parameters.modules(m, instance)
                if name.endswith("modules")
                else torch_parameters.children(instance)
            )
        ]
    return torch_parameters.listed(m, found, name.startswith("named_"))


@method("state_dict")
def _state_dict(m: Machine, instance: Instance, arguments: Arguments, at: Located) -> Value:
    state = Table(m.path)
    if m.plan.follows_models:
        for value in (*torch_parameters.parameters(m, instance, at), *torch_parameters.buffers(m, instance)):
            state.put(
                Scalar(), m.each(value, lambda data: views.detached(data) if isinstance(data, Data) else data)
            )
    if not state.entries:
        state.rest = m.fresh(Kind.CONTAINER, Grad.NO, Origin.STATE)
    return state


@method("zero_grad")
def _zero_grad(m: Machine, instance: Instance, arguments: Arguments, at: Located) -> Value:
    for data in torch_parameters.parameters(m, instance, at):
        data.base.has_grad &= constant(arguments.get(0, "set_to_none")) is False
    return instance


@method("requires_grad_")
def _requires_grad(m: Machine, instance: Instance, arguments: Arguments, at: Located) -> Value:
    for data in torch_parameters.parameters(m, instance, at):
        graph.set_requires_grad(m, data, constant(arguments.get(0, "requires_grad") or Const(True)), at)
    return instance


_METHODS["load_state_dict"] = torch_parameters.load_state
_METHODS |= {
    kind: partial(_register_backward_hook, kind)
    for kind in ("register_full_backward_hook", "register_full_backward_pre_hook")
}
_METHODS |= {kind: partial(_register_hook, kind) for kind in (_PRE_HOOK, _HOOK)}
_METHODS |= {
    prefix + name: partial(_listing, prefix + name)
    for name in ("parameters", "buffers", "modules", "children")
    for prefix in ("", "named_")
}
