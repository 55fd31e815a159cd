"""Whether an optimizer's step can move down past a later backward, with nothing on the way noticing."""

from __future__ import annotations

import ast
import builtins

from autograd_fix import facts
from autograd_fix.analysis.fixes import cures, schedule
from autograd_fix.analysis.fixes.cures import Cure
from autograd_fix.analysis.fixes.schedule import Meeting
from autograd_fix.analysis.index import syntax

_NO_FORWARD = ("step", "scale", "unscale_", "item", "log")
_WAYS_TO_WEIGHTS = ("parameters", "named_parameters", "state_dict", "param_groups", "weight", "bias", "save")
_LEAVES = (ast.Continue, ast.Break, ast.Return, ast.Raise)


def after_the_backward(
    place: Meeting, later: list[ast.expr], is_checked_by_a_run: bool, is_named: bool
) -> Cure | None:
    """`later` are the optimizers that the backward serves. `is_named` says that their models are known."""
    module, step, backward = place
    optimizer, anchor = schedule.stepped_by(step), schedule.in_block_of(module, step, backward)
    if optimizer is None or anchor is None or ast.unparse(optimizer) in map(ast.unparse, later):
        return None
    block, start = module.around(step)[-1]
    moved = [step]
    for statement in block[start + 1 : block.index(anchor)]:
        is_its_own = isinstance(statement, ast.Expr) and syntax.uses_value_of(statement, optimizer)
        if not (is_its_own or _follows_a_step(statement)):
            break
        moved.append(statement)
    # All of the statement that holds the backward comes before the step's new place.
    crossed = [*schedule.between(module, step, anchor), *syntax.own_statements([anchor])]
    passed = [each for each in crossed if each not in moved]
    held = [optimizer, *filter(None, map(_follows_a_step, moved))]
    # Optimizers whose models are not known may share parameters.
    apart = later if is_named or is_checked_by_a_run else []
    checked = _feeding(backward, passed, block) if is_checked_by_a_run else set()
    for statement in passed:
        nodes = [node for head in syntax.heads(statement) for node in syntax.walk(head)]
        if isinstance(statement, _LEAVES) or _follows_a_step(statement):
            return None
        if any(syntax.uses_value_of(head, each) for head in syntax.heads(statement) for each in held):
            return None
        if any(isinstance(node, ast.Attribute) and node.attr in _WAYS_TO_WEIGHTS for node in nodes):
            return None
        calls = (node for node in nodes if isinstance(node, ast.Call))
        is_checked = statement is backward or statement in checked
        if not (is_checked or all(_ignores_the_step(call, apart) for call in calls)):
            return None
    return cures.MoveAfter(module, tuple(moved), anchor)


def _feeding(backward: ast.stmt, passed: list[ast.stmt], block: list[ast.stmt]) -> set[ast.stmt]:
    """The assignments that make the loss in every iteration. A change in them shows in the gradients."""
    found, needed = set(), _names_read(backward)
    for statement in reversed(passed):
        is_regular = statement in block and isinstance(statement, (ast.Assign, ast.AugAssign))
        if is_regular and not needed.isdisjoint(syntax.stored_names(statement)):
            found.add(statement)
            needed |= _names_read(statement)
    return found


def _names_read(statement: ast.stmt) -> set[str]:
    return {node.id for node in syntax.walk(statement) if isinstance(node, ast.Name)}


def _follows_a_step(statement: ast.stmt) -> ast.expr | None:
    """The scheduler of `scheduler.step()`, or the scaler of `scaler.update()`."""
    call = statement.value if isinstance(statement, ast.Expr) else None
    if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute)):
        return None
    is_update = call.func.attr == "update" and syntax.mentions(call.func, "caler")
    is_schedule = call.func.attr == "step" and schedule.stepped_by(statement) is None
    return call.func.value if is_update or is_schedule else None


def _ignores_the_step(call: ast.Call, later: list[ast.expr]) -> bool:
    """Whether it runs no model, writes no tensor, and keeps the gradients that the step will use."""
    name = syntax.last_name(call)
    if name == "zero_grad":
        return any(syntax.uses_value_of(call, each) for each in later)
    is_op = facts.op(f"Tensor.{name}") or syntax.root_name(call) in ("torch", "F") or hasattr(builtins, name)
    is_pure = bool(is_op) and not name.endswith("_") and name not in schedule.BACKWARDS
    return is_pure or name in (*_NO_FORWARD, "append")
