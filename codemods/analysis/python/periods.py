"""Ties together the tests that a loop makes on the remainder of its counter.

`t % 4 == 3` in one iteration and `t % 4 == 0` in the next are one question. Only errors need to know.
"""

from __future__ import annotations

import ast
from functools import lru_cache

from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.state.guards import Guard
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.values import Index


def tie(m: Machine, test: ast.Compare, holds: Guard) -> None:
    """`holds` are the running paths on which the test is true."""
    remainder, op = test.left, test.ops[0]
    if not (m.stack.loops and _is_remainder(remainder) and isinstance(op, (ast.Eq, ast.NotEq))):
        return
    assert isinstance(remainder, ast.BinOp)
    period, loop = remainder.right, m.stack.loops[-1].spot.node
    counted, wanted = _number(m, remainder.left, period), _number(m, test.comparators[0], period)
    if wanted is None or not syntax.is_repeatable(remainder) or not _is_tested_twice(loop, period):
        return
    counter = m.evaluate(remainder.left) if counted is None else None  # one that the code keeps itself
    phase = (counted or 0) - wanted
    if isinstance(period, ast.Constant) and isinstance(period.value, int) and period.value:
        phase %= period.value
    is_due = m.paths.decide((loop, ast.dump(period), counter, phase))
    expected = m.guards.both(m.path, is_due if isinstance(op, ast.Eq) else m.guards.negate(is_due))
    m.paths.assume_equal(holds, expected)


def _is_remainder(node: ast.AST) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod)


@lru_cache(maxsize=16)  # a training loop is long, and each round runs its tests again
def _is_tested_twice(loop: ast.AST, period: ast.expr) -> bool:
    remainders = (each for each in syntax.walk(loop) if isinstance(each, ast.BinOp) and _is_remainder(each))
    return sum(ast.dump(each.right) == ast.dump(period) for each in remainders) > 1


def _number(m: Machine, node: ast.expr, period: ast.expr) -> int | None:
    """The value of a sum of counters and constants, up to whole periods."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, (ast.Add, ast.Sub)):
        left, right = _number(m, node.left, period), _number(m, node.right, period)
        if left is None or right is None:
            return None
        return left + right if isinstance(node.op, ast.Add) else left - right
    if ast.dump(node) == ast.dump(period):
        return 0
    value = m.evaluate(node) if isinstance(node, ast.Name) else node
    return value.value if isinstance(value, (Index, ast.Constant)) and isinstance(value.value, int) else None
