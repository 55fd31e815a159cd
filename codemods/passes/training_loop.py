"""The unsafe fixes: run a forward again, detach what is carried, or retain a graph."""

from __future__ import annotations

import ast
import copy
import itertools
from collections.abc import Iterator

from autograd_fix.analysis.fixes.cures import Detach, Recompute, RetainGraph
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.source_files import Module
from autograd_fix.analysis.state.faults import Shape
from autograd_fix.findings import Edit, Span
from autograd_fix.passes import splicing


def recompute(cure: Recompute) -> list[Edit]:
    module = cure.module
    separator = splicing.separator(module, cure.before)
    copies = "".join(line + separator for line in _copied(cure))
    removals = [_removal(module, statement) for statement in cure.statements if statement in cure.moved]
    return [*filter(None, removals), splicing.prefix(module, cure.before, copies)]


def _copied(cure: Recompute) -> Iterator[str]:
    """Each statement, under the heads of the blocks that it stands in and the new place does not."""
    module = cure.module
    shared = {position.statement for position in module.around(cure.before)}
    step, opened = splicing.indentation_step(module), set[object]()
    for statement in cure.statements:
        around = [each for each in module.around(statement) if each.statement not in shared]
        around = [each for each in around if not isinstance(each.statement, syntax.DEFINITIONS)]
        for depth, (outer, inner) in enumerate(itertools.pairwise(around)):
            head = outer.statement
            is_else = isinstance(head, ast.If) and inner.block is head.orelse
            if id(inner.block) not in opened:
                opened.add(id(inner.block))
                has_first_arm = is_else and isinstance(head, ast.If) and id(head.body) in opened
                yield step * depth + ("else:" if has_first_arm else _head(head, is_else))
        yield step * (len(around) - 1) + splicing.text(module, statement)


def _head(statement: ast.stmt, is_negated: bool) -> str:
    if isinstance(statement, ast.If):
        return f"if {ast.unparse(ast.UnaryOp(ast.Not(), statement.test) if is_negated else statement.test)}:"
    empty = copy.copy(statement)
    vars(empty).update(body=[ast.Pass()], orelse=[])
    return ast.unparse(empty).rpartition("\n")[0]


def _removal(module: Module, statement: ast.stmt) -> Edit | None:
    """A statement stays, unused, if it shares its line or has a comment."""
    span = module.span(statement)
    if (
        splicing.indentation(module, statement) is None
        or module.text_lines[span.end_line - 1][span.end_column - 1 :].strip()
    ):
        return None
    return Edit(module.path, Span(span.line, 1, span.end_line + 1, 1), "")


def detach(cure: Detach) -> list[Edit]:
    module, anchor = cure.module, cure.anchor
    separator = splicing.separator(module, anchor)
    lines = [_detached(module, anchor, path, shape) for path, shape in cure.places]
    if not cure.after:
        return [splicing.prefix(module, anchor, "".join(line + separator for line in lines))]
    new = "".join(separator + line for line in lines)
    if separator == "; ":
        return [splicing.suffix(module, anchor, new)]
    last = syntax.end(anchor)[0]
    return [splicing.insert(module, last, len(module.text_lines[last - 1]) + 1, new)]


def _detached(module: Module, near: ast.stmt, path: str, shape: Shape) -> str:
    part = splicing.unused_name(module, near, "t", "part")
    each = f"tuple({part}.detach() for {part} in {path})"
    return {
        "tensor": f"{path} = {path}.detach()",
        "optional": f"{path} = None if {path} is None else {path}.detach()",
        "tuple": f"{path} = {each}",
        "either": f"{path} = {each} if isinstance({path}, tuple) else {path}.detach()",
        "list": f"{path}[:] = [{part}.detach() for {part} in {path}]",
    }[shape]


def retain_graph(cure: RetainGraph) -> list[Edit]:
    import libcst as cst

    call = splicing.parse_call(cure.module, cure.call)
    equal = cst.AssignEqual(cst.SimpleWhitespace(""), cst.SimpleWhitespace(""))
    arguments = [each for each in call.args if each.keyword is None or each.keyword.value != "retain_graph"]
    arguments.append(cst.Arg(cst.Name("True"), cst.Name("retain_graph"), equal))
    return [splicing.replace(cure.module, cure.call, splicing.code(call.with_changes(args=arguments)))]
