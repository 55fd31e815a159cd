"""The out-of-place form of a write that is safe to rewrite."""

from __future__ import annotations

import ast

from autograd_fix.analysis.autograd.op_calls import OTHER_PRECISION
from autograd_fix.analysis.fixes import cures
from autograd_fix.analysis.fixes.cures import Cure, Repair
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.safety.precision import Form, Mixing, plainest_exact_form
from autograd_fix.analysis.safety.verdicts import Verdict
from autograd_fix.analysis.state.tape import How, Write

IN_LOOP = "the tensor outlives the loop, so a rewrite would copy it in every iteration"
OTHER_DTYPE = "the out-of-place op may give another dtype"
OTHER_GRADIENT = "in half precision the out-of-place layer would give another gradient"
OTHER_LAYOUT = "the out-of-place op may give another memory layout"
_REWRITTEN = {
    How.AUGMENTED: "assign the result to a new tensor",
    How.ITEM: "clone the tensor before assigning to it",
    How.FLAG: "turn `inplace` off",
    How.METHOD: "use the out-of-place form",
    How.OUT: "assign the result instead of passing `out=`",
}
NO_TWIN = "the op has no out-of-place form"


def rewrite(verdict: Verdict, keep_dtype: bool, is_error: bool = False) -> list[Cure] | str:
    """The cures, or the reason why there are none. An error accepts a clumsier form than a warning."""
    site, writes = verdict.site, verdict.writes
    form = _form(verdict, keep_dtype, is_error)
    if site.how is How.FLAG:
        assert isinstance(site.node, ast.expr)
        if form is not Form.PLAIN and not is_error:
            return OTHER_GRADIENT
        return [cures.TurnOff(site.module, site.node), *_kept_results(writes)]
    if any(write.partial and write.outlived_loop for write in writes):
        return IN_LOOP
    if form is not Form.PLAIN and not verdict.is_always_tensor:
        return OTHER_DTYPE
    if site.how is How.AUGMENTED:
        assert isinstance(site.node, ast.AugAssign)
        return [cures.ExpandAssignment(site.module, site.node, form)]
    target = writes[0].expression
    if target is None:
        return NO_TWIN
    if site.how is How.ITEM:
        assert isinstance(site.node, ast.stmt)
        return [
            cures.CloneThenAssign(site.module, site.node, target, any(write.reads_target for write in writes))
        ]
    return _rewrite_call(verdict, target, form, is_error)


def _form(verdict: Verdict, keep_dtype: bool, is_error: bool) -> Form:
    """A proved fault has no result to keep, so it gets the plain form unless the code shows mixed dtypes."""
    writes = verdict.writes
    if not keep_dtype or not any(write.promoting or write.twin_is_cast for write in writes):
        return Form.PLAIN
    is_free = is_error and not verdict.is_only_suspected and verdict.mixing < Mixing.SHOWN
    mixing = Mixing.NONE if is_free else verdict.mixing
    return plainest_exact_form(writes, mixing)


def _rewrite_call(verdict: Verdict, target: ast.expr, form: Form, is_error: bool) -> list[Cure] | str:
    cast = form is not Form.PLAIN
    module, call, writes = verdict.site.module, verdict.site.node, verdict.writes
    assert isinstance(call, ast.Call)
    loses_layout = any(write.loses_layout for write in writes)
    cannot_cast = cast and not (
        isinstance(target, (ast.Name, ast.Attribute, ast.Subscript)) and syntax.is_repeatable(target)
    )
    if verdict.site.how is How.OUT:
        if loses_layout or cannot_cast:
            return OTHER_LAYOUT if loses_layout else OTHER_DTYPE
        return [cures.DropOut(module, call, target if cast else None), *_kept_results(writes)]
    links = {write.spot.node: write for write in writes}
    lacks_twin = any(
        write.twin is None or not (isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute))
        for node, write in links.items()
    )
    if not is_error and any(write.needs_its_op for write in writes):
        return OTHER_PRECISION
    if not is_error and (
        loses_layout or cannot_cast or (lacks_twin and not _is_worth_a_clone(target, writes))
    ):
        return OTHER_LAYOUT if loses_layout else OTHER_DTYPE if cannot_cast else NO_TWIN
    found: list[Cure] = []
    if lacks_twin or loses_layout or cannot_cast or form is Form.ON_A_CLONE:
        found.append(cures.CloneExpression(module, target))
    else:
        for node, write in links.items():
            assert isinstance(node, ast.Call)
            found.append(cures.UseTwin(module, node, write.twin or "", target if cast else None))
    return [*found, *_kept_results(writes)]


def _is_worth_a_clone(target: ast.expr, writes: list[Write]) -> bool:
    """A clone that keeps the write only protects a tensor that code out of sight may have saved."""
    return not isinstance(target, ast.Call) and any(
        write.reaches_caller or any(node.model and not node.deferred for node in write.target.nodes)
        for write in writes
    )


def _kept_results(writes: list[Write]) -> list[Cure]:
    found: dict[ast.stmt, Cure] = {}
    for write in writes:
        if write.is_statement and write.expression is not None:
            statement = write.spot.module.around(write.spot.node)[-1].statement
            if isinstance(statement, ast.Expr):
                found.setdefault(statement, cures.KeepResult(write.spot.module, statement, write.expression))
    return list(found.values())


def before_loop(verdict: Verdict, write: Write) -> list[Cure] | None:
    """One clone ahead of the loop in which the tensor is written."""
    loop, target = write.outlived_loop, write.expression
    if loop is None or not isinstance(target, ast.Name) or not isinstance(loop.spot.node, syntax.LOOPS):
        return None
    if target.id in syntax.stored_names(loop.spot.node):
        return None
    return [cures.CloneThenAssign(verdict.site.module, loop.spot.node, target)]


def batched(verdict: Verdict) -> Repair | None:
    """For a write under `vmap`, which no clone cures."""
    site, target = verdict.site, next((write.expression for write in verdict.writes), None)
    if verdict.obstacle() is not None:
        return None
    if site.how is How.ITEM and isinstance(site.node, ast.stmt) and target is not None:
        cure = cures.CloneThenAssign(site.module, site.node, target, value_first=True, is_batched=True)
        return Repair([cure], "assign into a copy that has room for each sample", rebinds=True)
    return repair(verdict, keep_dtype=False)


def repair(verdict: Verdict, keep_dtype: bool, is_error: bool = True) -> Repair | None:
    found = rewrite(verdict, keep_dtype, is_error) if verdict.site.how in _REWRITTEN else ""
    return None if isinstance(found, str) else Repair(found, _REWRITTEN[verdict.site.how], rebinds=True)
