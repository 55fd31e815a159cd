"""Calls the project's own functions, by running their bodies on the caller's values."""

from __future__ import annotations

import ast

from autograd_fix.analysis import limits
from autograd_fix.analysis.autograd import backward, grad_modes
from autograd_fix.analysis.autograd.op_calls import as_flag
from autograd_fix.analysis.index import hints, syntax
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.python import decorators, following, type_annotations, unresolved
from autograd_fix.analysis.python.iteration import any_item
from autograd_fix.analysis.python.names import as_setting
from autograd_fix.analysis.state import views
from autograd_fix.analysis.state.frames import Frame
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.references import make_state, tensors_inside
from autograd_fix.analysis.state.tensors import Data, Grad, Kind, Origin
from autograd_fix.analysis.state.values import (
    MISSING,
    NONE,
    Arguments,
    Choice,
    Const,
    Flag,
    Function,
    Instance,
    Items,
    Scalar,
    Table,
    Value,
)


def call(m: Machine, function: Function, arguments: Arguments, at: Located, needed: bool = False) -> Value:
    caller, key = m.frame, m.call_key(at)
    m.budget.spend(limits.CALL_WORK)
    is_constructor = getattr(function.node, "name", "") == "__init__"
    if is_constructor and not needed and following.is_base_constructor(m, function, arguments, key):
        return _defer_constructor(m, key, arguments, at)
    is_own = at is function.node or (
        is_constructor and caller.is_own and caller.first_argument is arguments.get(0)
    )
    is_optional = not is_own
    if m.plan.is_live and following.is_bookkeeping(m, arguments, at):
        return _defer(m, function, key, arguments, at)
    if not (needed or is_constructor or function.is_bare or function.closure is not None):
        urgency = following.urgency(m, function, arguments, key)
        is_optional = urgency is not following.Urgency.TRAINS
        is_own = caller.is_own and not is_optional
        if urgency is following.Urgency.NONE:
            return _defer(m, function, key, arguments, at)
        if not m.budget.covers_calls and urgency is not following.Urgency.TRAINS:
            m.stack.note_exhausted(function)
            if urgency is following.Urgency.WATCHED:
                return _give_up(m, function, arguments)
            return _defer(m, function, key, arguments, at)
    if caller.depth >= limits.CALL_DEPTH or _recursion(m, function, arguments.get(0)) >= limits.RECURSION:
        return _give_up(m, function, arguments)
    if syntax.is_kernel(function.node):
        return unresolved.call(m, None, arguments, at)
    if at is not function.node and (wrapper := decorators.wrapper_of(m, function)):
        return m.call(wrapper, arguments, at)
    if function.cls is not None and isinstance(receiver := arguments.get(0), Instance) and receiver.pending:
        m.build(receiver)

    frame = Frame(function.module, m.path)
    frame.function, frame.closure, frame.called_at = function, function.closure, m.spot(at)
    frame.key, frame.depth = hash((key, id(function.node))), caller.depth + 1
    frame.is_optional, frame.is_own, frame.started = is_optional, is_own, m.tape.clock
    frame.allowance = following.allowance(m, arguments, key)
    frame.first_argument = arguments.values[0] if arguments.values else None
    _bind(m, frame, function, arguments, at)
    before = m.budget.draw_for_call(not is_own)
    result = _run(m, frame, function)
    m.budget.draw_for_call(before)
    return result


def _give_up(m: Machine, function: Function, arguments: Arguments) -> Value:
    m.stack.note_skipped(function, arguments.everything())
    return unresolved.give_up(m, arguments)


def _defer(m: Machine, function: Function, key: int, arguments: Arguments, at: Located) -> Value:
    m.stack.skipped.add(function.node)
    parts = following.parts_used(m, function, arguments.get(0)) if m.plan.trains else None
    result = unresolved.defer(m, key, arguments, at, parts)
    returns = None if isinstance(function.node, ast.Lambda) else function.node.returns
    if type_annotations.has_no_gradient(returns) and not m.plan.trains:
        result.node, result.grad = None, Grad.NO
    return result


def _defer_constructor(m: Machine, key: int, arguments: Arguments, at: Located) -> Value:
    instance = arguments.values[0]
    assert isinstance(instance, Instance)
    instance.deferred_constructors += (key,)
    unresolved.defer(m, key, arguments.tail(), at)
    return NONE


def _recursion(m: Machine, function: Function, first: Value | None) -> int:
    """In a live model, the same method of another layer is no recursion: the tree of layers is finite."""
    count, frame = 0, m.frame
    while frame.called_at is not None:
        is_another_layer = (
            m.plan.is_live and isinstance(first, Instance) and frame.first_argument is not first
        )
        count += frame.function is not None and frame.function.node is function.node and not is_another_layer
        frame = frame.called_at.frame
    return count


def _run(m: Machine, frame: Frame, function: Function) -> Value:
    node = function.node
    if not m.mode.guessing:
        m.stack.called.add(node)
    with m.stack.enter(frame), m.paths.only(m.path), m.mode.scope():
        if isinstance(node, ast.Lambda):
            return m.evaluate(node.body)
        m.mode.enter(grad_modes.of_decorators(m, function))
        m.execute(node.body)
        if m.path:
            frame.returns.append((m.path, NONE))
    marks = syntax.decorators(node)
    if frame.yields is not None:
        # A real generator pauses, and runs on only after its consumer's writes.
        backward.forget_saves(m, tensors_inside(m, [frame.yields]), frame.yields.since)
        return frame.yield_mode if "contextmanager" in marks and frame.yield_mode else frame.yields
    is_stub = "abstractmethod" in marks and all(value is NONE for _, value in frame.returns)
    if not frame.returns or is_stub:  # a subclass does the work
        m.stack.stubs.add(node)
        at = frame.called_at.node if frame.called_at else node
        return unresolved.lost_forward(m, function, Arguments(list(frame.variables.values())), at)
    result = frame.returns[0][1] if len(frame.returns) == 1 else m.join(frame.returns)
    if any("cache" in name for name in marks):
        make_state(m, [result])
    return result


def _bind(m: Machine, frame: Frame, function: Function, arguments: Arguments, at: Located) -> None:
    signature, variables = function.node.args, frame.variables
    positional = len(signature.posonlyargs) + len(signature.args)
    keywords = dict(arguments.keywords)
    for index, (parameter, default) in enumerate(syntax.parameters(signature)):
        name = parameter.arg
        if index < positional and index < len(arguments.values):
            value = arguments.values[index]
            if name == "inplace":
                value = as_flag(m, value, arguments.nodes.get(index), at)
        elif name in keywords:
            value = keywords.pop(name)
            if isinstance(value, Choice) and default is not None:
                value = _or_default(m, value, function, parameter, default)
        elif index < positional and arguments.more_values is not None:
            value = _spread(m, arguments.more_values, index, at)
            if default is not None:
                value = _either(m, default_of(m, function, parameter, default), value)
        elif default is not None and not isinstance(arguments.more_keywords, Data):
            value = default_of(m, function, parameter, default)
        else:
            value = unknown_argument(m, function, parameter, default)
        if type(value) is Data and value.base.kind is Kind.UNKNOWN and parameter.annotation is not None:
            kind = type_annotations.kind_of(parameter.annotation)
            value.show(Kind.UNKNOWN if kind is Kind.NUMBER else kind)  # `float` often stands for a 0-d tensor
        variables[name] = value
    if signature.vararg is not None:
        extra = variables[signature.vararg.arg] = m.sequence(arguments.values[positional:], "tuple")
        extra.rest = arguments.more_values
    if signature.kwarg is not None:
        table = variables[signature.kwarg.arg] = m.table(keywords)
        table.rest = arguments.more_keywords if isinstance(arguments.more_keywords, Data) else None


def _or_default(m: Machine, value: Value, function: Function, parameter: ast.arg, default: ast.expr) -> Value:
    return m.each(
        value, lambda option: default_of(m, function, parameter, default) if option is MISSING else option
    )


def _spread(m: Machine, more: Value, index: int, at: Located) -> Value:
    return views.item(m, more, index) if isinstance(more, Data) else any_item(m, more, at)


def _either(m: Machine, a: Value, b: Value) -> Value:
    decision = m.guards.decision()
    return m.join([(decision, a), (m.guards.negate(decision), b)])


def default_of(m: Machine, function: Function, parameter: ast.arg, default: ast.expr) -> Value:
    if isinstance(default, ast.Constant):
        if default.value is True and syntax.is_switch_name(parameter.arg):
            return Flag(
                function.module, default, not m.plan.is_entry and m.plan.is_studied(function.module, default)
            )
        return NONE if default.value is None else Const(default.value)
    if function.defaults is not None and parameter.arg in function.defaults:
        return function.defaults[parameter.arg]
    # All calls share it, as they do a global.
    frame, name = m.stack.module_frame(function.module), f"#default:{default.lineno}:{default.col_offset}"
    if name not in frame.variables:
        value = m.evaluate_in(frame, default)
        make_state(m, [value])
        if not isinstance(value, (Items, Table)):
            return value
        frame.variables[name] = value
    return frame.variables[name]


def unknown_argument(m: Machine, function: Function, parameter: ast.arg, default: ast.expr | None) -> Value:
    """What a caller out of sight may pass."""
    kind = Kind.UNKNOWN if parameter.annotation is None else type_annotations.kind_of(parameter.annotation)
    usual = None if default is None else default_of(m, function, parameter, default)
    if isinstance(usual, Flag):
        return _either(m, usual, Scalar())
    is_plain = isinstance(usual, (Const, Scalar)) and usual is not NONE
    if type(usual) is Const and isinstance(usual.value, str) and kind is not Kind.TENSOR:
        return as_setting(usual)
    if kind is Kind.NUMBER or (is_plain and kind is not Kind.TENSOR):
        return Scalar()
    is_constant = (
        kind is Kind.ARRAY
        or hints.holds_integers(parameter.arg)
        or type_annotations.has_no_gradient(parameter.annotation)
    )
    data = m.fresh(kind, Grad.NO if is_constant else Grad.MAYBE, Origin.ARGUMENT)
    data.storage.name = parameter.arg
    return data if usual is None or usual is NONE or is_plain else _either(m, usual, data)
