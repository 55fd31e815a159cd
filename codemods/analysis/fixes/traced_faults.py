"""Cures for faults that the tracer proved and the source alone does not show."""

from __future__ import annotations

import ast

from autograd_fix import facts
from autograd_fix.analysis.autograd.writes import NO_NAME
from autograd_fix.analysis.fixes import cures, out_of_place
from autograd_fix.analysis.fixes.cures import Repair
from autograd_fix.analysis.fixes.faulty_writes import UNDER_NO_GRAD
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.source_files import Module
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.safety.verdicts import Verdict
from autograd_fix.findings import Place, TracedFault
from autograd_fix.rules import Rule


def is_at(module: Module, node: Located, place: Place) -> bool:
    """Whether a site in the place's statement can be the one that ran."""
    if place.span is None or isinstance(node, ast.stmt):
        return True
    own, span = module.span(node), place.span
    if isinstance(node, ast.Call):
        return (own.end_line, own.end_column) >= (
            span.end_line,
            span.end_column,
        ) and own.line <= span.end_line
    return (span.line, span.column) <= (own.line, own.column) < (span.end_line, span.end_column)


def repair_at_write(fault: TracedFault, verdict: Verdict, keep_dtype: bool) -> Repair | None:
    write = verdict.writes[0] if verdict.writes else None
    if fault.rule is Rule.UNBATCHED_WRITE:
        return out_of_place.batched(verdict)
    if fault.rule is Rule.UNTRACKED_WRITE:
        return None
    if write is not None and fault.rule is Rule.LEAF_WRITTEN and (write.is_update or not write.result_used):
        statement = write.spot.module.around(write.spot.node)[-1].statement
        if write.flag is None and isinstance(statement, (ast.AugAssign, ast.Expr, ast.Assign)):
            return Repair([cures.WithoutGrad(write.spot.module, (statement,))], UNDER_NO_GRAD)
    if (
        write is not None
        and fault.rule is Rule.LEAF_WRITTEN
        and write.obstacle != NO_NAME
        and not write.on_state
    ):
        return out_of_place.repair(verdict, keep_dtype)  # the write never succeeded, so nothing relies on it
    if verdict.obstacle() is not None or (write is not None and not write.recording and write.flag is None):
        return None
    found = out_of_place.repair(verdict, keep_dtype)
    if found is None and write is not None and write.outlived_loop is not None:
        loop = write.outlived_loop.spot
        is_saved_in_loop = fault.rule is Rule.SLICE_OVERWRITTEN_IN_LOOP or (
            fault.save is not None and fault.save.path == loop.module.path
            and loop.node.lineno <= fault.save.line <= syntax.end(loop.node)[0]
        )  # fmt: skip
        if not is_saved_in_loop and (hoisted := out_of_place.before_loop(verdict, write)):
            return Repair(hoisted, "clone the tensor once, before the loop")
    return found


def written_names(statement: ast.stmt | None) -> set[str]:
    target: ast.expr | None = None
    if isinstance(statement, ast.AugAssign):
        target = statement.target
    elif isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Subscript):
        target = statement.targets[0]
    elif isinstance(statement, (ast.Expr, ast.Assign)) and isinstance(statement.value, ast.Call):
        call = statement.value
        is_method = isinstance(call.func, ast.Attribute) and _is_tensor_method(call.func)
        out = next((keyword.value for keyword in call.keywords if keyword.arg == "out"), None)
        target = out or (
            call.func.value
            if isinstance(call.func, ast.Attribute) and is_method
            else next(iter(call.args), None)
        )
    while isinstance(target, ast.Subscript) or (isinstance(target, ast.Attribute) and target.attr == "data"):
        target = target.value
    return set() if target is None else {syntax.last_name(target)}


def statement_at(module: Module, place: Place) -> ast.stmt | None:
    if not 0 < place.line <= len(module.lines):
        return None
    text = module.lines[place.line - 1]
    column = len(text) - len(text.lstrip()) if place.span is None else place.span.column - 1
    line = place.line if place.span is None else place.span.line
    around = syntax.positions(module.tree.body, (line, len(module.lines[line - 1][:column].encode())))
    return around[-1].statement if around else None


def expression_at(module: Module, place: Place) -> ast.expr | None:
    """The op that ran there. Where only the line is known, there must be just one that it can be."""
    statement = statement_at(module, place)
    found = [
        node
        for head in ([] if statement is None else ast.iter_child_nodes(statement))
        if not isinstance(head, ast.stmt)
        for node in ast.walk(head)
        if isinstance(node, (ast.Call, ast.BinOp, ast.Subscript))
    ]
    if place.span is None:
        calls = [node for node in found if not isinstance(node, ast.Subscript)]
        return calls[0] if len(calls) == 1 else None
    wanted = (place.span.end_line, place.span.end_column)
    ending = [node for node in found if (module.span(node).end_line, module.span(node).end_column) == wanted]
    return next((node for node in ending if module.span(node) == place.span), ending[-1] if ending else None)


def protect(module: Module, fault: TracedFault, written: set[str] | None) -> Repair | None:
    """Clone the saved result, or each operand with a name of the `written` tensor. None stands for any."""
    node = None if fault.save is None or fault.save == fault.write else expression_at(module, fault.save)
    if node is None:
        return None
    chosen: list[ast.expr] = [node]
    if not fault.saved_output:
        operands = _operands(node)
        chosen = [
            each
            for each in operands
            if _is_reference(each)
            and (written is None or {syntax.root_name(each), syntax.last_name(each)} & written - {"self"})
        ]
        if not chosen and len(operands) == 1:
            chosen = operands
    elif not _is_one_kept_tensor(module, node):
        return None
    found: list[cures.Cure] = [cures.CloneExpression(module, each) for each in chosen]
    return Repair(found, "keep the write, and clone what is saved") if found else None


def _is_one_kept_tensor(module: Module, call: ast.expr) -> bool:
    """Not a result that is dropped, as an in-place op's is, or unpacked."""
    statement = module.around(call)[-1].statement
    if isinstance(statement, ast.Assign) and statement.value is call:
        return not isinstance(statement.targets[0], (ast.Tuple, ast.List))
    return not (isinstance(statement, ast.Expr) and statement.value is call)


def _operands(node: ast.expr) -> list[ast.expr]:
    found: list[ast.expr]
    if isinstance(node, ast.BinOp):
        found = [node.left, node.right]
    elif isinstance(node, ast.Subscript):
        found = list(node.slice.elts) if isinstance(node.slice, ast.Tuple) else [node.slice]
    else:
        assert isinstance(node, ast.Call)
        found = [*node.args, *(keyword.value for keyword in node.keywords if keyword.arg)]
        if isinstance(node.func, ast.Attribute) and _is_tensor_method(node.func):
            found.insert(0, node.func.value)
    return [
        each for each in found if not isinstance(each, (ast.Constant, ast.UnaryOp, ast.Starred, ast.Slice))
    ]


def _is_tensor_method(func: ast.Attribute) -> bool:
    return facts.op(f"Tensor.{func.attr}") is not None and syntax.dotted(func.value) not in (
        "self",
        "torch",
        "F",
    )


def _is_reference(node: ast.expr) -> bool:
    """A name, or what may be a view of one. `x.size(0)` is neither."""
    if isinstance(node, ast.Call):
        op = facts.op(f"Tensor.{syntax.last_name(node)}")
        return op is not None and op.aliasing != "fresh"
    is_metadata = any(
        isinstance(n, ast.Attribute) and n.attr in ("shape", "dtype", "device") for n in ast.walk(node)
    )
    return isinstance(node, (ast.Name, ast.Attribute, ast.Subscript)) and not is_metadata
