"""Python's operators, on numbers, containers and tensors."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from typing import Any

from autograd_fix import facts
from autograd_fix.analysis import limits
from autograd_fix.analysis.autograd import op_calls
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.python import conditions, containers, periods, unresolved
from autograd_fix.analysis.state.guards import NEVER
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.tensors import Data, Kind
from autograd_fix.analysis.state.values import (
    Arguments,
    Const,
    Index,
    Instance,
    Items,
    Scalar,
    Table,
    Truth,
    Value,
    constant,
    options,
)

ONLY_ARITHMETIC = (ast.Div, ast.FloorDiv, ast.Pow, ast.MatMult)
_FOLDED: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}


def binary(m: Machine, op: ast.operator, arguments: Arguments, at: Located) -> Value:
    left, right = arguments.values
    if isinstance(left, (Const, Scalar)) and isinstance(right, (Const, Scalar)):
        return _fold(m, op, left, right)
    kinds = set(map(type, (*options(left), *options(right))))
    if (Items in kinds or Table in kinds) and not _is_text(left):
        return m.each(left, lambda a: m.each(right, lambda b: _combine(m, op, a, b, at)))
    if Instance in kinds:
        return unresolved.call_escaping(m, arguments, at)
    if Data not in kinds or _is_text(left) or _is_text(right):
        return Scalar()
    name = syntax.OPERATORS[type(op)]
    if not m.tensors(left):
        name, arguments = (
            f"r{name}",
            Arguments([right, left], nodes={1 - int(k): v for k, v in arguments.nodes.items()}),
        )
    result = on_tensors(m, name, arguments, at)
    for data in options(result):
        if isinstance(data, Data) and data.kind is Kind.UNKNOWN:
            has_float = any(isinstance(v, Const) and isinstance(v.value, float) for v in (left, right))
            inherited = any(base.arithmetic for base in data.base.operands)
            data.base.arithmetic = isinstance(op, ONLY_ARITHMETIC) or has_float or inherited
            data.storage.foreign_items = not data.base.arithmetic
    return result


def _is_text(value: Value) -> bool:
    return isinstance(value, Const) and isinstance(value.value, (str, bytes))


def _fold(m: Machine, op: ast.operator, left: Value, right: Value) -> Value:
    if (
        type(left) is not Const
        or type(right) is not Const
        or left.is_setting
        or right.is_setting
        or m.stack.is_inexact()
    ):
        if (
            isinstance(op, ast.Mod)
            and isinstance(index := constant(left), int)
            and constant(right) == 2
            and getattr(left, "is_setting", False)
        ):
            return Index(index % 2)
        # The same sum of the same things gets the same answer when it is tested again.
        key = type(op), conditions.identity(left), conditions.identity(right)
        is_counter = (
            type(left) is Const and type(right) is Const and not (left.is_setting or right.is_setting)
        )
        return Scalar() if is_counter else m.remembered(key, Scalar, (left, right))
    a, b = left.value, right.value
    if (
        isinstance(a, str)
        and isinstance(b, str)
        and isinstance(op, ast.Add)
        and len(a) + len(b) < limits.FOLDED_TEXT
    ):
        return Const(a + b)
    if (
        isinstance(a, int)
        and isinstance(b, int)
        and b
        and type(op) in _FOLDED
        and max(abs(a), abs(b)) < limits.FOLDED_NUMBER
    ):
        return Const(_FOLDED[type(op)](a, b))
    return Scalar()


def _combine(m: Machine, op: ast.operator, left: Value, right: Value, at: Located) -> Value:
    if isinstance(left, Table) or isinstance(right, Table):
        table = Table(m.path)
        containers.update(m, table, left, at)
        containers.update(m, table, right, at)
        return table
    first = left if isinstance(left, Items) else right
    if not isinstance(first, Items):
        return binary(m, op, Arguments([left, right]), at)
    if any(isinstance(side, Data) and side.kind in (Kind.TENSOR, Kind.ARRAY) for side in (left, right)):
        return unresolved.call(m, None, Arguments([left, right]), at)
    result = m.sequence([], first.type_name)
    for part in (first, first) if isinstance(op, ast.Mult) else (left, right):
        containers.extend(m, result, part, at)
    result.exact &= isinstance(op, ast.Add)
    return result


def on_tensors(m: Machine, name: str, arguments: Arguments, at: Located) -> Value:
    """An operator of which at least one operand may be a tensor. The operands decide the result's kind."""
    op = facts.op(f"Tensor.__{name}__")
    if op is None:
        return unresolved.call(m, None, arguments, at)
    result = op_calls.compute(m, op_calls.prepare(m, f"Tensor.__{name}__", op, arguments, at))
    if isinstance(result, Data) and op.aliasing == "fresh":
        inherit_kind(m, result, arguments.values)
    return result


def inherit_kind(m: Machine, result: Data, operands: list[Value]) -> None:
    found = [pair for value in operands for pair in m.tensors(value)]
    kinds = {data.base.kind for _, data in found}
    base = result.base
    if Kind.TENSOR in kinds:
        tensor_when = NEVER
        for guard, data in found:
            if data.base.kind is Kind.TENSOR and tensor_when != m.paths.running:
                tensor_when = m.guards.either(tensor_when, m.guards.both(guard, data.base.tensor_when))
        base.kind = Kind.TENSOR
        if tensor_when != m.paths.running:
            base.tensor_when = tensor_when
        return
    base.kind = next(
        (kind for kind in (Kind.ARRAY, Kind.CONTAINER, Kind.UNKNOWN) if kind in kinds), Kind.NUMBER
    )
    if base.kind is Kind.UNKNOWN:
        base.of_settings = all(data.is_setting for _, data in found)
        base.operands = tuple(data.base for _, data in found)
        result.storage.returned_by = tuple({key for _, data in found for key in data.storage.returned_by})


def unary(m: Machine, node: ast.UnaryOp) -> Value:
    if isinstance(node.op, ast.Not):
        return Truth(conditions.test(m, node))
    value = m.evaluate(node.operand)
    if type(value) is Const and isinstance(node.op, ast.USub) and isinstance(value.value, (int, float)):
        return Scalar() if value.is_setting else Const(-value.value)
    if not m.tensors(value):
        return Scalar()
    return on_tensors(m, syntax.OPERATORS[type(node.op)], Arguments([value], nodes={0: node.operand}), node)


def _is_about_the_last_iteration(m: Machine, node: ast.Compare, index: Value) -> Value | None:
    """In `i < n - 1`, errors take our last iteration for the loop's last. Returns what `n - 1` is then."""
    limit, loop = node.comparators[0], m.stack.loops[-1] if m.stack.loops else None
    is_last = (
        isinstance(limit, ast.BinOp)
        and isinstance(limit.op, ast.Sub)
        and getattr(limit.right, "value", 0) == 1
    )
    if not (is_last and loop and loop.inexact and isinstance(index, Const) and index.is_setting):
        return None
    m.paths.assume(loop.last_iteration)
    return Index(loop.length - 1)


def comparison(m: Machine, node: ast.Compare) -> Value:
    values = [m.evaluate(operand) for operand in (node.left, *node.comparators)]
    if (last := _is_about_the_last_iteration(m, node, values[0])) is not None:
        values[1] = last
    holds = m.path
    for op, left, right in zip(node.ops, values, values[1:], strict=False):
        holds = m.guards.both(holds, conditions.compare(m, op, left, right))
    periods.tie(m, node, holds)
    name = syntax.OPERATORS.get(type(node.ops[0]))
    tensors = [value for value in values if type(value) not in (Const, Scalar) and m.tensors(value)]
    if name is None or not tensors:
        if not any(isinstance(value, Const) for value in values):
            unresolved.look_at(m, values, node)
        return Truth(holds)
    if any(_is_text(value) for value in values):
        return Truth(holds)
    result = on_tensors(m, name, Arguments([tensors[0], *(v for v in values if v is not tensors[0])]), node)
    if isinstance(result, Data) and result.kind is not Kind.TENSOR:
        result.truth = holds
    return result
