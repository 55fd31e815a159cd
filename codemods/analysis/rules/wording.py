"""Phrases that several rules share."""

from __future__ import annotations

import ast

from autograd_fix import facts
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.state.faults import Fault
from autograd_fix.analysis.state.tape import How, Save, Write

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
    if isinstance(node, ast.AugAssign):
        return "`{}`".format(ast.unparse(ast.AugAssign(ast.Name("_"), node.op, ast.Name("_"))).split()[1])
    if write.site.how is How.ITEM:
        whole = ast.unparse(node)
        short = (
            each for each in (whole, whole.partition(" = ")[0] + " = ...") if len(each) <= _LONGEST_ASSIGNMENT
        )
        return next((f"`{each}`" for each in short), "item assignment")
    if write.site.how is How.OUT:
        return "`out=`"
    if write.flag is not None or (write.site.how is How.OTHER and write.recording):
        return f"`{write.op}` with `inplace=True`"
    return f"`{write.op}`"


def op_name(save: Save) -> str:
    if save.presumed and save.node.model and isinstance(call := save.node.spot.node, ast.Call):
        return f"`{syntax.brief(call.func)}`"
    name = (
        _OPERATORS.get(save.op, save.op)
        if isinstance(save.node.spot.node, (ast.BinOp, ast.AugAssign, ast.Subscript))
        else save.op
    )
    name = f"nn.{name}" if facts.layer(name) else name
    return name if " " in name or name == "indexing" else f"`{name}`"


def overwritten(fault: Fault) -> str:
    write = fault.write
    assert write is not None
    where = " on a GPU" if all(save.on_gpu for save in fault.saves) else ""
    saved = f"{op_name(fault.saves[0])} {'may have saved' if fault.saves[0].presumed else 'saved'}"
    return f"{action(write)} overwrites {target(write)}, which {saved} for backward{where}"


def updated(fault: Fault, weights: str) -> str:
    silent = ", and torch does not notice" if fault.write is not None and fault.write.untracked else ""
    return f"this update {'may change' if fault.doubt else 'changes'} {weights}{silent}"
