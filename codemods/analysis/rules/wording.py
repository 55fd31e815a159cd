"""Phrases that several rules share."""

from __future__ import annotations

import ast

from autograd_fix import facts
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.state.faults import Fault
from autograd_fix.analysis.state.tape import How, Save, Write
from autograd_fix.rules import Rule

SAVES_SHOWN = 3
_LONGEST_ASSIGNMENT = 28
_OPERATORS = {
    "mul": "*", "rmul": "*", "imul": "*=", "truediv": "/", "rtruediv": "/", "itruediv": "/=", "pow": "**",
    "rpow": "**", "ipow": "**=", "matmul": "@", "getitem": "indexing",
}  # fmt: skip


def target(write: Write) -> str:
    if write.is_renormalising:
        return "the layer's weight"
    return "its input" if write.expression is None else f"`{syntax.brief(write.expression)}`"


def action(write: Write) -> str:
    node = write.spot.node
    if isinstance(node, ast.AugAssign) or write.site.how is How.ITEM:
        return spelt(node)
    if write.site.how is How.OUT:
        return "`out=`"
    if write.flag is not None or (write.site.how is How.OTHER and write.recording):
        return f"`{write.op}` with `inplace=True`"
    return f"`{write.op}`"


def spelt(write: ast.AST) -> str:
    """An augmented assignment, an item assignment or a call, by the part of it that writes."""
    if isinstance(write, ast.AugAssign):
        return "`{}`".format(ast.unparse(ast.AugAssign(ast.Name("_"), write.op, ast.Name("_"))).split()[1])
    if isinstance(write, ast.Call):
        return f"`{syntax.last_name(write)}`"
    whole = ast.unparse(write)
    short = (
        each for each in (whole, whole.partition(" = ")[0] + " = ...") if len(each) <= _LONGEST_ASSIGNMENT
    )
    return next((f"`{each}`" for each in short), "item assignment")


def op_name(save: Save) -> str:
    if save.presumed and save.node.model and isinstance(call := save.node.spot.node, ast.Call):
        return f"`{syntax.brief(call.func)}`"
    return named_op(save.op, save.node.spot.node)


def named_op(op: str, node: ast.AST) -> str:
    name = _OPERATORS.get(op, op) if isinstance(node, (ast.BinOp, ast.AugAssign, ast.Subscript)) else op
    name = f"nn.{name}" if facts.layer(name) else name
    return name if " " in name or name == "indexing" else f"`{name}`"


def overwritten(fault: Fault) -> str:
    write = fault.write
    assert write is not None
    where = " on a GPU" if all(save.on_gpu for save in fault.saves) else ""
    saved = f"{op_name(fault.saves[0])} {'may have saved' if fault.saves[0].presumed else 'saved'}"
    return f"{action(write)} overwrites {target(write)}, which {saved} for backward{where}"


def stale(rule: Rule, is_freed: bool, is_sure: bool) -> str:
    if is_freed:
        earlier = "iteration" if rule is Rule.CARRIED_GRAPH else "backward"
        return f"this backward goes through a graph that an earlier {earlier} freed"
    is_carried = rule is Rule.CARRIED_GRAPH
    weights = "in a graph carried to the next iteration" if is_carried else "that a later backward needs"
    return f"this update {'changes' if is_sure else 'may change'} weights {weights}"


def of_training(fault: Fault) -> str:
    silent = ", and torch does not notice" if fault.write is not None and fault.write.untracked else ""
    return stale(fault.rule, fault.stale is not None and fault.stale.is_freed, not fault.doubt) + silent
