"""Whether cloning what a call saved keeps every result.

It does if the call makes a new tensor and leaves its input alone. But a layer that saves under one setting
may be an identity or work in place under another, and a clone would then part two names for one tensor.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass

from autograd_fix import facts
from autograd_fix.analysis.driver.survey import Survey
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.source_files import Module
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.safety.interference import Interference
from autograd_fix.analysis.state.tape import Write


@dataclass(frozen=True)
class CloneProof:
    survey: Survey
    interference: Interference
    is_safe: Callable[[Write], bool]
    """Whether nothing would notice if the site of this write were out of place."""

    def holds(self, module: Module, op: Located, cloned: ast.expr, may_return_input: bool = False) -> bool:
        """`cloned` is the op itself, or one of its operands."""
        if not isinstance(op, ast.Call):
            return True
        found = {each for run in self.survey.runs for each in run.sites.passed_on.get((op, cloned), ())}
        if not all(cloned is op and self.is_safe(write) for write in found if write):
            return False
        if cloned is not op and _is_used_up(module, op):
            return True
        name = syntax.last_name(op)
        return not (
            may_return_input or None in found or (name and self.interference.replacing(module.path, name))
        )


def _is_used_up(module: Module, call: ast.Call) -> bool:
    """Whether its result is only computed with, so that it does not matter whose memory that is."""
    statement = module.around(call)[-1].statement
    parent = next((parent for parent, node in syntax.with_parents(statement) if node is call), None)
    if isinstance(parent, ast.Call) and syntax.root_name(parent) in ("torch", "F"):
        name = syntax.last_name(parent)
        op = facts.op(f"torch.{name}") or facts.op(f"torch.nn.functional.{name}")
        is_plain = len(parent.args) == 1 and not parent.keywords  # so it has no `inplace` and no `out`
        return op is not None and op.aliasing == "fresh" and not op.writes and is_plain
    if isinstance(parent, ast.Assign):
        return all(isinstance(target, ast.Subscript) and _is_a_block(target) for target in parent.targets)
    return isinstance(parent, (ast.BinOp, ast.AugAssign))


def _is_a_block(target: ast.Subscript) -> bool:
    """`out[:, t]` takes a copy of the value. `out[t]` may be an item of a list, which keeps it."""
    return isinstance(target.slice, ast.Tuple) and any(
        isinstance(each, ast.Slice) for each in target.slice.elts
    )
