"""Where the steps and the backward passes of a training loop stand, relative to one another."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.source_files import Definition, Module
from autograd_fix.analysis.suspect.values import Call
from autograd_fix.findings import Shape

BACKWARDS = ("backward", "manual_backward")


@dataclass
class StaleUse:
    """A backward that needs what an earlier step has changed, or an earlier backward has freed."""

    cause: Call
    backward: Call
    forwards: list[Call]
    is_freed: bool = False
    is_carried: bool = False
    """The stale part comes from an earlier iteration, or from before the loop."""
    holders: Mapping[str, Shape] = field(default_factory=dict)
    """The variables that bring it into this iteration."""
    holder_frame: Call | None = None
    """The call on the way to the backward whose function has those variables."""
    was_sent_backward: bool = True
    """False if the carried part has had no backward yet, so that cutting it off would lose its gradient."""
    is_checked_by_a_run: bool = False
    knows_optimizers: bool = True


class Meeting(NamedTuple):
    """The statements by which one function leads to two places."""

    module: Module
    first: ast.stmt
    second: ast.stmt


def statement_of(call: Call) -> ast.stmt:
    return call.module.around(call.node)[-1].statement


def meeting(first: Call, second: Call) -> Meeting | None:
    for a, b in zip(list(first.chain())[::-1], list(second.chain())[::-1], strict=False):
        if a.node is not b.node:
            is_one = a.module is b.module and function_of(a.module, a.node) is function_of(b.module, b.node)
            return Meeting(a.module, statement_of(a), statement_of(b)) if is_one else None
    return None


def function_of(module: Module, node: syntax.Located) -> Definition | None:
    around = (each.statement for each in module.around(node)[::-1])
    return next((each for each in around if isinstance(each, Definition)), None)


def statements_beside(module: Module, node: syntax.Located) -> list[ast.stmt]:
    """All those of its function, in order."""
    return syntax.own_statements((function_of(module, node) or module.tree).body)


def between(module: Module, first: ast.stmt, second: ast.stmt) -> list[ast.stmt]:
    start, end = syntax.end(first), syntax.start(second)
    return [each for each in statements_beside(module, first) if start <= syntax.start(each) < end]


def in_block_of(module: Module, first: ast.stmt, second: ast.stmt) -> ast.stmt | None:
    """The later statement in the block of `first` that is `second`, or holds it outside any loop."""
    block, around = module.around(first)[-1].block, module.around(second)
    inner = next((around[index:] for index, each in enumerate(around) if each.block is block), None)
    if inner is None or any(isinstance(each.statement, syntax.LOOPS) for each in inner):
        return None
    return inner[0].statement if syntax.start(first) < syntax.start(second) else None


def stepped_by(statement: ast.stmt) -> ast.expr | None:
    """The optimizer of `optimizer.step()` or of `scaler.step(optimizer)`."""
    call = statement.value if isinstance(statement, ast.Expr) else None
    if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute) and call.func.attr == "step"):
        return None
    optimizer = call.args[0] if call.args and syntax.mentions(call.func, "caler") else call.func.value
    return None if syntax.mentions(optimizer, "sched", "Sched", "lr_") else optimizer


def runs_backward(statement: ast.stmt) -> bool:
    return any(syntax.last_name(call) in BACKWARDS for call in syntax.calls_in(statement))


def optimizers_after(module: Module, backward: ast.stmt) -> list[ast.expr]:
    """Those that its function steps before any other backward."""
    found: dict[str, ast.expr] = {}
    for statement in statements_beside(module, backward):
        if syntax.start(statement) >= syntax.end(backward):
            if runs_backward(statement):
                break
            if (optimizer := stepped_by(statement)) is not None:
                found.setdefault(ast.unparse(optimizer), optimizer)
    return list(found.values())
