"""Evaluates expressions."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.outline import Mark
from autograd_fix.analysis.index.source_files import FunctionNode
from autograd_fix.analysis.python import (
    calls,
    computed_names,
    conditions,
    containers,
    indexing,
    operators,
    unresolved,
)
from autograd_fix.analysis.python.iteration import iterations_for, run_loop
from autograd_fix.analysis.state.frames import Frame
from autograd_fix.analysis.state.guards import NEVER, Guard
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.references import escape
from autograd_fix.analysis.state.values import (
    NONE,
    Arguments,
    Const,
    Function,
    Index,
    Mode,
    Table,
    Value,
)

Comprehension = ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp
CHOOSES = "the flag also chooses between other things"


def branches(
    m: Machine, test: ast.expr, when_true: Callable[[], None], when_false: Callable[[], None], has_else: bool
) -> None:
    """Run both arms of a condition. Afterwards the paths that are left of each are running."""
    frame, path, writes = m.stack.frame, m.paths.running, len(m.tape.writes)
    outer_switch, frame.switch = frame.switch, None
    holds = m.paths.branch(conditions.test(m, test))
    flag, frame.switch = frame.switch, frame.switch or outer_switch
    if holds in (NEVER, path):
        when_true() if holds else when_false()
    else:
        fails, recording = m.guards.without(path, holds), m.mode.recording
        # A mode that is switched on some paths only is not kept.
        left_true = m.paths.run(holds, when_true)
        m.mode.set_recording(recording)
        left_false = m.paths.run(fails, when_false)
        m.mode.set_recording(recording)
        if (left_true, left_false) != (holds, fails):
            m.resume(m.guards.either(left_true, left_false))
    # After `if not inplace: x = x.clone()`, what follows is what the flag switches.
    is_guard_clause = isinstance(test, ast.UnaryOp) and not has_else
    if flag is None or not is_guard_clause:
        frame.switch = outer_switch
    if (
        flag is not None
        and not is_guard_clause
        and not any(write.flag is flag for write in m.tape.writes[writes:])
    ):
        m.sites.keep_on(flag, CHOOSES)


def _conditional(m: Machine, node: ast.IfExp) -> Value:
    results: list[tuple[Guard, Value]] = []
    branches(
        m,
        node.test,
        lambda: results.append((m.path, m.evaluate(node.body))),
        lambda: results.append((m.path, m.evaluate(node.orelse))),
        has_else=True,
    )
    return results[0][1] if len(results) == 1 else m.join(results)


def _boolean(m: Machine, node: ast.BoolOp) -> Value:
    switch, results = m.frame.switch, []
    with m.paths.only(m.path):
        for operand in node.values[:-1]:
            value = m.evaluate(operand)
            holds = conditions.truth(m, value, operand)
            results.append(
                (m.paths.restrict(holds if isinstance(node.op, ast.And) else m.guards.negate(holds)), value)
            )
            if not m.path:
                break
        else:
            results.append((m.path, m.evaluate(node.values[-1])))
    m.frame.switch = switch
    return m.join(results)


def _display(m: Machine, node: ast.List | ast.Tuple | ast.Set) -> Value:
    items = m.sequence([], type(node).__name__.lower())
    for element in node.elts:
        if isinstance(element, ast.Starred):
            containers.extend(m, items, m.evaluate(element.value), node)
        else:
            items.add(m.path, m.evaluate(element))
    return items


def _dict(m: Machine, node: ast.Dict) -> Value:
    table = Table(m.path)
    for key, value in zip(node.keys, node.values, strict=True):
        if key is None:
            containers.update(m, table, m.evaluate(value), node)
        elif isinstance(key, ast.Constant):
            is_flag = key.value == "inplace" and syntax.is_true(value)
            table.put(key.value, m.flag(value) if is_flag else m.evaluate(value))
        else:
            containers.put_value(m, table, m.evaluate(key), m.evaluate(value))
    return table


def _comprehension(m: Machine, node: Comprehension) -> Value:
    items, table = m.sequence([], "set" if isinstance(node, ast.SetComp) else "list"), Table(m.path)

    def emit() -> None:
        if isinstance(node, ast.DictComp):
            containers.put_value(m, table, m.evaluate(node.key), m.evaluate(node.value))
        else:
            containers.append(m, items, m.evaluate(node.elt))

    def run(generators: list[ast.comprehension]) -> None:
        def iterate(item: Value) -> Guard:
            m.assign(generators[0].target, item)
            with m.paths.only(m.path):
                for condition in generators[0].ifs:
                    m.paths.restrict(conditions.test(m, condition) if m.path else NEVER)
                if m.path:
                    run(generators[1:]) if len(generators) > 1 else emit()
            return NEVER

        source = generators[0].iter
        consumer = node if len(node.generators) == 1 and not generators[0].ifs else None
        run_loop(m, node, iterations_for(m, m.evaluate(source), source, consumer), iterate)

    # Its variables are its own, so what they hide is put back.
    variables = m.frame.variables
    hidden = {
        name: variables.get(name) for each in node.generators for name in syntax.stored_names(each.target)
    }
    run(node.generators)
    for name, value in hidden.items():
        variables.pop(name, None)
        variables.update({} if value is None else {name: value})
    if isinstance(node, ast.GeneratorExp) and getattr(m.frame.statement, "value", None) is node:
        # It is run when it is used, on whatever its first iterable holds by then.
        escape(m, [m.evaluate(node.generators[0].iter)], node)
    return table if isinstance(node, ast.DictComp) else items


def closure(m: Machine, node: FunctionNode) -> Function:
    function = Function(node, m.frame.module, m.frame, None)
    defaults = syntax.parameters(node.args)
    function.defaults = {
        p.arg: m.evaluate(d) for p, d in defaults if d is not None and not isinstance(d, ast.Constant)
    }
    module = m.frame.module
    function.watched = (
        m.plan.is_studied(module, node)
        and module.outline.has(node, Mark.WRITE, Mark.FLAG)
        and not m.plan.is_entry
    )
    m.stack.closures.append(function)
    return function


def _yield(m: Machine, node: ast.Yield | ast.YieldFrom) -> Value:
    """A generator runs to its end at once. It still holds what it yields, as the real one is paused."""
    frame: Frame = m.frame
    value = NONE if node.value is None else m.evaluate(node.value)
    escape(m, [value], node)
    if frame.yields is None:
        frame.yields = m.sequence([])
        frame.yields.born, frame.yields.exact = frame.live, False
    frame.yield_mode = Mode(None if m.mode.recording else False, m.mode.autocast or None)
    if isinstance(node, ast.YieldFrom):
        containers.extend(m, frame.yields, value, node)
    else:
        frame.yields.add(m.path, value)
    return m.lost()


def _named(m: Machine, node: ast.NamedExpr) -> Value:
    value = m.evaluate(node.value)
    m.assign(node.target, value)
    return value


def _text(m: Machine, node: ast.JoinedStr) -> Value:
    values = [
        m.evaluate(part.value if isinstance(part, ast.FormattedValue) else part) for part in node.values
    ]
    unresolved.look_at(m, values, node)
    parts = [value for value in values if type(value) is Const]
    if len(parts) < len(values):
        return computed_names.joined(values)
    text = Const("".join(str(part.value) for part in parts))
    return Index(text.value) if m.stack.is_inexact() or any(part.is_setting for part in parts) else text


def _binary(m: Machine, node: ast.BinOp) -> Value:
    values = [m.evaluate(node.left), m.evaluate(node.right)]
    result = operators.binary(m, node.op, Arguments(values, {}, {0: node.left, 1: node.right}), node)
    computed_names.note_operation(result, node.op, *values)
    return result


EVALUATORS: dict[type[ast.expr], Callable[[Machine, Any], Value]] = {
    ast.Constant: lambda m, node: NONE if node.value is None else Const(node.value),
    ast.Attribute: lambda m, node: calls.attribute(m, m.evaluate(node.value), node.attr, node),
    ast.Subscript: lambda m, node: indexing.item(m, m.evaluate(node.value), m.evaluate(node.slice), node),
    ast.Slice: indexing.evaluate_slice,
    ast.Call: calls.evaluate_call,
    ast.BinOp: _binary,
    ast.UnaryOp: operators.unary,
    ast.Compare: operators.comparison,
    ast.BoolOp: _boolean,
    ast.IfExp: _conditional,
    ast.List: _display,
    ast.Tuple: _display,
    ast.Set: _display,
    ast.Dict: _dict,
    ast.ListComp: _comprehension,
    ast.SetComp: _comprehension,
    ast.GeneratorExp: _comprehension,
    ast.DictComp: _comprehension,
    ast.Lambda: closure,
    ast.NamedExpr: _named,
    ast.JoinedStr: _text,
    ast.Yield: _yield,
    ast.YieldFrom: _yield,
    ast.Await: lambda m, node: m.evaluate(node.value),
    ast.Starred: lambda m, node: m.evaluate(node.value),
}
