"""Runs one function, method or module with nothing known of its caller."""

from __future__ import annotations

import ast
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

from autograd_fix.analysis import limits
from autograd_fix.analysis.driver import outcome
from autograd_fix.analysis.index import hints, syntax
from autograd_fix.analysis.index.outline import WRITING
from autograd_fix.analysis.index.source_files import Definition, Unit
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.libraries import torch_parameters
from autograd_fix.analysis.python import classes, functions, lineage, names, registry
from autograd_fix.analysis.state.guards import ALWAYS, Unknown
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.references import inside, make_state
from autograd_fix.analysis.state.tensors import Data, Grad, Kind, Origin
from autograd_fix.analysis.state.values import (
    NONE,
    Arguments,
    Class,
    Const,
    Flag,
    Function,
    Instance,
    Items,
    Partial,
    Scalar,
    Table,
    Value,
    options,
)


@dataclass(frozen=True)
class Root:
    unit: Unit
    subclass: Unit | None = None
    """The class to run an inherited method on."""


def value_of(m: Machine, unit: Unit) -> Value:
    """A function, or with no function the class."""
    cls = names.definition(m, unit.module, unit.classes[-1]) if unit.classes else None
    if unit.function is None:
        return cls or Scalar()
    return names.definition(m, unit.module, unit.function, cls if isinstance(cls, Class) else None)


@dataclass
class Exposure:
    """How a root hands on what is under study."""

    returns_watched: bool = False
    watched_names: tuple[str, ...] = ()
    """The attributes, or for a module the globals, that hold it."""
    names_in_result: tuple[str, ...] = ()
    """The attributes that hold it in the object that a function returns."""


def enter(m: Machine, root: Root) -> Exposure:
    unit, found = root.unit, Exposure()
    if unit.function is None:
        _run_module(m, unit, found)
    else:
        function = value_of(m, unit)
        assert isinstance(function, Function)
        cls = value_of(m, root.subclass) if root.subclass else function.cls
        if isinstance(cls, Class):
            _run_method(m, cls, function, found)
        else:
            result = _enter(m, function, None)
            found.returns_watched = _exercise(m, result, unit.function)
            found.names_in_result = _watched_attributes(result) if isinstance(result, Instance) else ()
    _run_closures(m, unit)
    return found


def _run_module(m: Machine, unit: Unit, found: Exposure) -> None:
    m.frame.depth = 1
    m.execute(unit.module.tree.body)
    outcome.finish_module(m)
    held = {name: value for name, value in m.frame.variables.items() if value.watched}
    found.watched_names = tuple(
        name for name, value in held.items() if not isinstance(value, (Function, Class))
    )
    make_state(m, m.frame.variables.values())
    for name in found.watched_names:
        if not m.tape.writes:
            _exercise(m, held[name], unit.module.tree.body[0])


def _run_method(m: Machine, cls: Class, function: Function, found: Exposure) -> None:
    at = function.node
    lineage.ancestors(m, cls)
    decorators = syntax.decorators(at)
    name = getattr(at, "name", "")
    if result := registry.behaviour(cls.native).run_alone(m, cls, function):
        outcome.finish_call(m, None, result, [], len(m.tape.writes))
        return
    if "staticmethod" in decorators or "classmethod" in decorators or not at.args.args:
        found.returns_watched = _exercise(
            m, _enter(m, function, cls if "classmethod" in decorators else None), at
        )
        return
    instance = _construct(m, cls, function)
    if name != "__init__":
        result = registry.behaviour(cls.native).call_as_framework(
            m, instance, function, partial(_enter, m, function, instance)
        )
        found.returns_watched = result is not instance and _exercise(m, result, at)
    found.watched_names = _watched_attributes(instance)
    if found.watched_names:
        _run_methods(m, instance, at, function)


def _construct(m: Machine, cls: Class, method: Function) -> Instance:
    instance, native = Instance(ALWAYS, cls, cls.native), registry.behaviour(cls.native)
    instance.is_root = True
    constructor = lineage.method(m, cls, "__init__")
    settles_a_suspicion = m.plan.follows_models and not m.plan.follows_hooks
    # With its models half built, such a round shows no more than the one before.
    budget = m.budget.with_no_overdraft(limits.BUILDING_BUDGET) if settles_a_suspicion else nullcontext()
    with budget, m.mode.scope(constructing=instance.is_module):
        if constructor is not None:
            key = m.call_key(constructor.node)
            if key in m.plan.demanded or _needs_constructor(m, cls, method):
                _enter(m, constructor, instance)
            else:
                instance.deferred_constructors += (key,)
        elif native.has_constructor:
            unknown = m.fresh(origin=Origin.STATE)
            native.initialise(m, instance, Arguments(more_values=unknown, more_keywords=unknown), method.node)
    if m.plan.trains and not m.plan.follows_hooks:
        m.budget.renew_calls()
    for name, value in instance.attributes.items():
        instance.attributes[name] = m.each(value, partial(_at_any_time, m, cls, name))
    return instance


def _needs_constructor(m: Machine, cls: Class, method: Function) -> bool:
    """Whether to run it at once. Else it waits until a write depends on an attribute."""
    if m.plan.skips_constructor:
        return False
    is_main = getattr(method.node, "name", "") in syntax.CALLED_ON_THE_OBJECT
    return is_main or m.plan.trains or bool(m.plan.duck_typed) or cls.watched or not method.watched


def _at_any_time(m: Machine, cls: Class, name: str, value: Value) -> Value:
    """What an attribute may hold when a method is called, given what `__init__` left there."""
    if isinstance(value, (Items, Table)) and not value.entries:
        value.rest = rest = m.fresh(origin=Origin.STATE)
        rest.storage.is_reassigned = True
    if not isinstance(value, Const) or isinstance(value, Flag):
        return value
    if not classes.is_assigned_later(m, cls, name):
        return names.as_setting(value)
    if value is not NONE and not isinstance(value.value, float):
        return Scalar()
    data = m.fresh(origin=Origin.STATE)
    data.in_module = data.storage.is_reassigned = True
    if value is NONE:
        return data
    # A float may be the start of a sum of tensors.
    return m.join(zip(m.guards.one_of(2, Unknown.CHOICE), (Scalar(), data), strict=True))


def _enter(m: Machine, function: Function, receiver: Value | None) -> Value:
    """Call it with unknown arguments, and see what is left when it returns."""
    m.paths.rejoin(ALWAYS)
    start = len(m.tape.writes)
    arguments = unknown_arguments(m, function, receiver)
    result = functions.call(m, function, arguments, function.node, needed=True)
    outcome.finish_call(m, function, result, [] if receiver is None else [receiver], start)
    return result


def unknown_arguments(m: Machine, function: Function, receiver: Value | None) -> Arguments:
    signature = function.node.args
    arguments = Arguments([] if receiver is None else [receiver])
    declared = syntax.parameters(signature)[len(arguments.values) :]
    for parameter, default in declared:
        value = functions.unknown_argument(m, function, parameter, default)
        if parameter in signature.kwonlyargs:
            arguments.keywords[parameter.arg] = value
        else:
            arguments.values.append(value)
    is_forward = isinstance(receiver, Instance) and receiver.is_module
    if is_forward and getattr(function.node, "name", "") == "forward" and declared:
        first = arguments.everything()[1]
        if isinstance(first, Data) and first.grad and hints.is_signal(declared[0][0].arg):
            first.grad = Grad.LIKELY
    if signature.vararg is not None:
        arguments.more_values = m.fresh(Kind.CONTAINER, origin=Origin.ARGUMENT)
    if signature.kwarg is not None:
        arguments.more_keywords = m.fresh(Kind.CONTAINER, origin=Origin.ARGUMENT)
    return arguments


def _watched_attributes(instance: Instance) -> tuple[str, ...]:
    found = tuple(name for name, value in instance.attributes.items() if value.watched)
    return (*found, "") if instance.children is not None and instance.children.watched else found


def _run_methods(m: Machine, instance: Instance, at: Located, done: Function | None = None) -> None:
    """Run whatever may use the attributes under study."""
    main = lineage.method(m, instance.cls, "forward") or lineage.method(m, instance.cls, "__call__")
    if main is not None and main is not done:
        _enter(m, main, instance)
    elif (
        main is None
        and instance.is_module
        and (instance.children is not None or torch_parameters.layer_type(instance))
    ):
        _call_layer(m, instance, at)
    is_changed = False
    wanted = set(filter(None, _watched_attributes(instance)))
    for method in lineage.methods(m, instance.cls) if instance.cls is not None and wanted else ():
        is_of_the_class = {"staticmethod", "classmethod"} & set(syntax.decorators(method.node))
        is_due = method.node not in m.stack.called and not (is_of_the_class or method.effects.is_constructor)
        if is_due and wanted & method.module.own_attributes(method.node):
            _enter(m, method, instance)
            is_changed |= method.effects.changes_own_state
    if is_changed and main is not None:
        with m.mode.scope(guessing=True):
            _enter(m, main, instance)


def _call_layer(m: Machine, layer: Value, at: Located) -> None:
    m.paths.rejoin(ALWAYS)
    start = len(m.tape.writes)
    signal = m.fresh(Kind.TENSOR, Grad.LIKELY, Origin.ARGUMENT)
    was_called = any(write.flag is not None and write.flag.watched for write in m.tape.writes)
    with m.mode.scope(guessing=m.mode.guessing or was_called):  # its real calls have shown its faults
        result = m.call(layer, Arguments([signal]), at)
    outcome.finish_call(m, None, result, [layer], start)


def _exercise(m: Machine, value: Value, at: Located, depth: int = 0) -> bool:
    """Use a result as its caller presumably will. Returns whether a caller may use it otherwise."""
    watched = [option for option in options(value) if option.watched]
    for option in watched if depth < limits.RESULT_DEPTH else ():
        if isinstance(option, Instance):
            classes.build(m, option)
            make_state(m, [option])
            forward = lineage.method(m, option.cls, "forward")
            was_called = forward is not None and forward.node in m.stack.called  # which has shown its faults
            with m.mode.scope(guessing=m.mode.guessing or was_called):
                _run_methods(m, option, at)
        elif isinstance(option, Data):
            _call_layer(m, option, at)
        elif isinstance(option, Partial) and not isinstance(option.function, Function):
            _exercise(m, m.call(option, Arguments(more_keywords=m.fresh()), at), at, depth + 1)
        elif isinstance(option, Items):
            _exercise_all(m, [item for _, item in option.entries], at, depth)
        elif isinstance(option, Table):
            _exercise_all(m, list(option.entries.values()), at, depth)
    is_open = any(
        not (isinstance(option, Instance) and lineage.method(m, option.cls, "forward")) for option in watched
    )
    return is_open or any(isinstance(option, Function) and option.closure for option in options(value))


def _exercise_all(m: Machine, values: list[Value], at: Located, depth: int) -> None:
    for value in values:
        _exercise(m, value, at, depth + 1)


def _is_handed_on(function: ast.AST, unit: Unit) -> bool:
    """Whether the code around a nested function does more with it than call it."""
    if not isinstance(function, Definition):
        return False
    nodes = syntax.walk(*unit.body)
    callees = {node.func for node in nodes if isinstance(node, ast.Call)}
    uses = (node for node in nodes if isinstance(node, ast.Name) and node.id == function.name)
    return bool(function.decorator_list) or not callees.issuperset(uses)


def _run_closures(m: Machine, unit: Unit) -> None:
    """Nested functions may be called from anywhere, so they too run with unknown arguments."""
    done: set[ast.AST] = set()
    for value in m.stack.closures:
        if not isinstance(value, (Function, Class)) or value.node in done or value.module is not unit.module:
            continue
        done.add(value.node)
        if unit.module.unit_at(value.node.lineno) != unit or not unit.module.outline.has(
            value.node, *WRITING
        ):
            continue
        make_state(m, [part for _, part in inside(m, [value])])
        if isinstance(value, Class):
            for method in lineage.methods(m, value):
                if method.cls is value and unit.module.outline.has(method.node, *WRITING):
                    _run_method(m, value, method, Exposure())
        elif value.node not in m.stack.called or _is_handed_on(value.node, unit):
            _exercise(m, _enter(m, value, None), value.node)
