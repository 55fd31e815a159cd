"""Runs one function, method or module with nothing known of its caller."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass, field, replace
from functools import partial

from autograd_fix.analysis.driver import outcome
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.source_files import Unit
from autograd_fix.analysis.libraries import torch_custom_function, torch_layers
from autograd_fix.analysis.python import classes, functions, names
from autograd_fix.analysis.python.interpreter import Interpreter
from autograd_fix.analysis.state.frames import Located
from autograd_fix.analysis.state.guards import ALWAYS, TooComplexError
from autograd_fix.analysis.state.machine import Context, Machine, Plan
from autograd_fix.analysis.state.references import inside, make_state
from autograd_fix.analysis.state.tape import Fault, Write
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
from autograd_fix.rules import Rule

_MAX_ROUNDS = 6
_STEPS_PER_RUN = 30
_MAX_EXERCISE_DEPTH = 3
_NOT_A_SIGNAL = re.compile(r"ids?$|idx|ind(ex|ices)|mask|label|target|token|pos|len|size|shape|step|text|^t$")


@dataclass(frozen=True)
class Root:
    unit: Unit
    subclass: Unit | None = None
    """The class to run an inherited method on."""


@dataclass(eq=False)
class Run:
    """What one run showed."""

    root: Root
    writes: list[Write] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    other_kinds: dict[ast.AST, set[Kind]] = field(default_factory=dict)
    flag_obstacles: dict[ast.AST, str] = field(default_factory=dict)
    flags_built: list[Flag] = field(default_factory=list)
    returns_hot: bool = False
    hot_names: tuple[str, ...] = ()
    """The attributes, or for a module the globals, that hold what is under study."""
    ran_backward: bool = False
    called: set[ast.AST] = field(default_factory=set)
    has_hooks: bool = False
    failed: bool = False
    callers: list[Run] = field(default_factory=list)
    is_cut: bool = False
    """It has callers that were not run."""


def run(context: Context, root: Root, plan: Plan, focus: frozenset[Unit]) -> Run:
    """Run it again and again, following more calls, until no write depends on one that was not followed."""
    found = Run(root, failed=True)
    earlier_faults: list[Fault] = []
    for _ in range(_MAX_ROUNDS):
        m = Interpreter(context, plan, root.unit.module)
        hot = [_value_of(m, unit) for unit in focus]
        try:
            for value in hot:
                value.hot = True
            found = _run_once(m, root)
        except (TooComplexError, RecursionError):
            if not plan.allowance:
                return Run(root, faults=earlier_faults, failed=True)
            m.exhausted = True
        finally:
            context.steps += m.steps + _STEPS_PER_RUN
            for value in hot:
                value.hot = False
        if m.exhausted and not plan.allowance:
            break
        if not _ask_for_more(m, plan) and not (m.exhausted and plan.allowance and found.failed):
            break
        if m.exhausted and plan.allowance:
            plan.allowance, earlier_faults = 0, found.faults
    found.faults += earlier_faults
    return found


def _ask_for_more(m: Machine, plan: Plan) -> bool:
    before = len(plan.demanded) + len(plan.tensor_owners), m.exhausted and plan.allowance > 0
    is_asking = False
    for write in m.writes:
        is_moot = write.intended and (write.on_state or write.target.base.fresh)
        if write.unfollowed and not is_moot and not write.excused and outcome.may_be_tensor(write):
            plan.demanded.update(write.unfollowed)
            is_asking = True
    for node, base in m.undecided:
        kind = outcome.settled_kind(base)
        if kind is Kind.TENSOR or (plan.assume_tensors and kind is Kind.UNKNOWN):
            plan.tensor_owners.add(node)
    return len(plan.demanded) + len(plan.tensor_owners) > before[0] or (is_asking and before[1])


def _value_of(m: Machine, unit: Unit) -> Value:
    """A function, or with no function the class."""
    cls = names.definition(m, unit.module, unit.classes[-1]) if unit.classes else None
    if unit.function is None:
        return cls or Scalar()
    return names.definition(m, unit.module, unit.function, cls if isinstance(cls, Class) else None)


def _run_once(m: Machine, root: Root) -> Run:
    unit, found = root.unit, Run(root)
    m.frame.allowance = m.plan.allowance + 1 if m.plan.allowance else 0
    if unit.function is None:
        _run_module(m, unit, found)
    else:
        function = _value_of(m, unit)
        assert isinstance(function, Function)
        cls = _value_of(m, root.subclass) if root.subclass else function.cls
        if isinstance(cls, Class):
            _run_method(m, cls, function, found)
        else:
            found.returns_hot = _exercise(m, _enter(m, function, None), unit.function)
    _run_closures(m, unit)
    outcome.settle(m)
    found.writes, found.faults, found.other_kinds = m.writes, m.faults, m.other_kinds
    found.flag_obstacles, found.flags_built = m.flag_obstacles, m.flags_built
    found.called = m.called
    found.ran_backward, found.has_hooks = bool(m.backwards), m.has_hooks
    return found


def _run_module(m: Machine, unit: Unit, found: Run) -> None:
    m.frame.depth = 1
    m.execute(unit.module.tree.body)
    outcome.finish_module(m)
    held = {name: value for name, value in m.frame.variables.items() if value.hot}
    found.hot_names = tuple(name for name, value in held.items() if not isinstance(value, Function | Class))
    make_state(m, m.frame.variables.values())
    for name in found.hot_names:
        if not m.writes:
            _exercise(m, held[name], unit.module.tree.body[0])


def _run_method(m: Machine, cls: Class, function: Function, found: Run) -> None:
    at = function.node
    classes.lineage(m, cls)
    decorators = syntax.decorators(at)
    name = getattr(at, "name", "")
    if cls.native == torch_layers.FUNCTION and name in ("forward", "backward", "setup_context"):
        _run_custom_function(m, cls, at)
        return
    if "staticmethod" in decorators or "classmethod" in decorators or not at.args.args:
        found.returns_hot = _exercise(
            m, _enter(m, function, cls if "classmethod" in decorators else None), at
        )
        return
    instance = _construct(m, cls, function)
    if name != "__init__":
        result = _enter(m, function, instance)
        found.returns_hot = result is not instance and _exercise(m, result, at)
        if m.backwards and instance.attributes:
            _train_again(m, function, instance)
    found.hot_names = _hot_attributes(instance)
    if found.hot_names:
        _run_methods(m, instance, at, function)


def _train_again(m: Machine, step: Function, trainer: Instance) -> None:
    """A training step is presumably called in a loop, where the object may carry a graph along."""
    known, writes = {fault.spot.node for fault in m.faults}, len(m.writes)
    faults = len(m.faults)
    for _ in range(2 if m.backwards[-1].retains else 1):
        _enter(m, step, trainer)
    del m.writes[writes:]
    carried = (fault for fault in m.faults[faults:] if fault.rule in (Rule.STALE_STEP, Rule.FREED_GRAPH))
    m.faults[faults:] = [
        replace(fault, rule=Rule.CARRIED_GRAPH, suspect=True, presumes_loop=True)
        for fault in carried
        if fault.spot.node not in known and not fault.suspect
    ]


def _construct(m: Machine, cls: Class, method: Function) -> Instance:
    at = method.node
    instance = Instance(ALWAYS, cls, cls.native)
    instance.is_root = True
    constructor = classes.method(m, cls, "__init__")
    m.constructing += instance.is_module
    if constructor is not None and (
        method is constructor or cls.module.is_small or classes.uses_state(m, cls, method)
    ):
        _enter(m, constructor, instance)
    elif constructor is None and (instance.native or "").startswith(torch_layers.NATIVE_PREFIXES):
        unknown = m.fresh(origin=Origin.STATE)
        torch_layers.initialise(m, instance, Arguments(more_values=unknown, more_keywords=unknown), at)
    m.constructing -= instance.is_module
    for name, value in instance.attributes.items():
        instance.attributes[name] = m.each(value, partial(_at_any_time, m, cls, name))
    return instance


def _at_any_time(m: Machine, cls: Class, name: str, value: Value) -> Value:
    """What an attribute may hold when a method is called, given what `__init__` left there."""
    if isinstance(value, Items | Table) and not value.entries:
        value.rest = m.fresh(origin=Origin.STATE)
    if not isinstance(value, Const) or isinstance(value, Flag):
        return value
    if not classes.is_assigned_later(m, cls, name):
        return names.soften(value)
    if value is not NONE:
        return Scalar()
    data = m.fresh(origin=Origin.STATE)
    data.in_module = True
    return data


def _enter(m: Machine, function: Function, receiver: Value | None) -> Value:
    """Call it with unknown arguments, and see what is left when it returns."""
    m.path, m.recording, start = ALWAYS, True, len(m.writes)
    arguments = _unknown_arguments(m, function, receiver)
    result = functions.call(m, function, arguments, function.node, needed=True)
    outcome.finish_call(m, function, result, [] if receiver is None else [receiver], start)
    return result


def _unknown_arguments(m: Machine, function: Function, receiver: Value | None) -> Arguments:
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
        if isinstance(first, Data) and first.grad and not _NOT_A_SIGNAL.search(declared[0][0].arg):
            first.grad = Grad.LIKELY
    if signature.vararg is not None:
        arguments.more_values = m.fresh(Kind.CONTAINER, origin=Origin.ARGUMENT)
    if signature.kwarg is not None:
        arguments.more_keywords = m.fresh(Kind.CONTAINER, origin=Origin.ARGUMENT)
    return arguments


def _hot_attributes(instance: Instance) -> tuple[str, ...]:
    found = tuple(name for name, value in instance.attributes.items() if value.hot)
    return (*found, "") if instance.children is not None and instance.children.hot else found


def _run_methods(m: Machine, instance: Instance, at: Located, done: Function | None = None) -> None:
    """Run whatever may use the attributes under study."""
    main = classes.method(m, instance.cls, "forward") or classes.method(m, instance.cls, "__call__")
    if main is not None and main is not done:
        _enter(m, main, instance)
    elif (
        main is None
        and instance.is_module
        and (instance.children is not None or torch_layers.layer_type(instance))
    ):
        _call_layer(m, instance, at)
    wanted = [f"self.{name}" for name in _hot_attributes(instance) if name]
    for method in classes.methods(m, instance.cls) if instance.cls is not None and wanted else ():
        if method.node not in m.called and not {"staticmethod", "classmethod"} & set(
            syntax.decorators(method.node)
        ):
            text = method.module.text_of(method.node)
            if any(name in text for name in wanted) and getattr(method.node, "name", "") != "__init__":
                _enter(m, method, instance)


def _call_layer(m: Machine, layer: Value, at: Located) -> None:
    m.path, start = ALWAYS, len(m.writes)
    signal = m.fresh(Kind.TENSOR, Grad.LIKELY, Origin.ARGUMENT)
    was_called = any(write.flag is not None and write.flag.hot for write in m.writes)
    m.guessing += was_called  # its real calls have shown its faults
    result = m.call(layer, Arguments([signal]), at)
    m.guessing -= was_called
    outcome.finish_call(m, None, result, [layer], start)


def _exercise(m: Machine, value: Value, at: Located, depth: int = 0) -> bool:
    """Use a result as its caller presumably will. Returns whether a caller may use it otherwise."""
    hot = [option for option in options(value) if option.hot]
    for option in hot if depth < _MAX_EXERCISE_DEPTH else ():
        if isinstance(option, Instance):
            classes.build(m, option)
            make_state(m, [option])
            forward = classes.method(m, option.cls, "forward")
            was_called = forward is not None and forward.node in m.called  # which has shown its faults
            m.guessing += was_called
            _run_methods(m, option, at)
            m.guessing -= was_called
        elif isinstance(option, Data):
            _call_layer(m, option, at)
        elif isinstance(option, Partial) and not isinstance(option.function, Function):
            _exercise(m, m.call(option, Arguments(more_keywords=m.fresh()), at), at, depth + 1)
        elif isinstance(option, Items):
            _exercise_all(m, [item for _, item in option.entries], at, depth)
        elif isinstance(option, Table):
            _exercise_all(m, list(option.entries.values()), at, depth)
    is_open = any(
        not (isinstance(option, Instance) and classes.method(m, option.cls, "forward")) for option in hot
    )
    return is_open or any(isinstance(option, Function) and option.closure for option in options(value))


def _exercise_all(m: Machine, values: list[Value], at: Located, depth: int) -> None:
    for value in values:
        _exercise(m, value, at, depth + 1)


def _run_closures(m: Machine, unit: Unit) -> None:
    """Nested functions may be called from anywhere, so they too run with unknown arguments."""
    done: set[ast.AST] = set()
    for value in m.closures:
        if not isinstance(value, Function | Class) or value.node in done or value.module is not unit.module:
            continue
        done.add(value.node)
        if unit.module.unit_at(value.node.lineno) != unit or not unit.module.may_write(value.node):
            continue
        make_state(m, [part for _, part in inside(m, [value])])
        if isinstance(value, Class):
            for method in classes.methods(m, value):
                if method.cls is value and unit.module.may_write(method.node):
                    _run_method(m, value, method, Run(Root(unit)))
        elif not isinstance(value.node, ast.Lambda) or value.node not in m.called:
            _exercise(m, _enter(m, value, None), value.node)


def _run_custom_function(m: Machine, cls: Class, at: Located) -> None:
    forward = classes.method(m, cls, "forward")
    if forward is None:
        return
    takes_context = classes.method(m, cls, "setup_context") is None
    inputs: list[Value] = [m.fresh() for _ in forward.node.args.args[takes_context:]]
    context, start = torch_custom_function.new_context(m), len(m.writes)
    torch_custom_function.apply(m, cls, Arguments(inputs), at, context)
    for write in m.writes[start:]:
        write.excused = True
    outcome.finish_call(m, None, torch_custom_function.run_backward(m, cls, context, at), [], len(m.writes))
