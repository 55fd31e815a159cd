"""The passes turn cures into edits. LibCST sees only the statement or expression that changes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from autograd_fix.analysis.fixes import cures
from autograd_fix.findings import Edit
from autograd_fix.passes import (
    augmented_assignment,
    inplace_flag,
    inplace_method,
    item_assignment,
    out_argument,
    plain_views,
    protect_saved,
    training_loop,
    with_block,
)

_PASSES: dict[type[cures.Cure], Callable[[Any], list[Edit]]] = {
    cures.ExpandAssignment: augmented_assignment.expand,
    cures.CloneThenAssign: item_assignment.clone_first,
    cures.TurnOff: inplace_flag.turn_off,
    cures.KeepResult: inplace_method.keep_result,
    cures.UseTwin: inplace_method.use_twin,
    cures.DropOut: out_argument.drop_out,
    cures.CloneExpression: protect_saved.clone,
    cures.WithoutGrad: with_block.wrap,
    cures.IndexInstead: plain_views.index_instead,
    cures.Recompute: training_loop.recompute,
    cures.Detach: training_loop.detach,
    cures.DetachExpression: training_loop.detach_expression,
    cures.SetKeyword: training_loop.set_keyword,
    cures.InsertAfter: training_loop.insert_after,
    cures.MoveAfter: training_loop.move_after,
    cures.GradientFirst: training_loop.gradient_first,
    cures.CopyingSaves: with_block.wrap,
}


def render(found: Iterable[cures.Cure]) -> list[Edit]:
    return [edit for cure in found for edit in _PASSES[type(cure)](cure)]
