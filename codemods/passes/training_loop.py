"""The fixes of training loops: they change a backward, move a step, cut a graph or repeat a forward."""

from __future__ import annotations

import ast
import copy
import itertools
from collections.abc import Iterator

from autograd_fix.analysis.fixes.cures import (
    Detach,
    DetachExpression,
    GradientFirst,
    InsertAfter,
    MoveAfter,
    Recompute,
    SetKeyword,
)
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.source_files import Module
from autograd_fix.findings import Edit, Shape, Span
from autograd_fix.passes import splicing
from autograd_fix.passes.with_block import torch_name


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
        indent = step * (len(around) - 1)
        yield indent + _reindented(
            module, statement, (splicing.indentation(module, cure.before) or "") + indent
        )


def _reindented(module: Module, statement: ast.stmt, indent: str) -> str:
    """Its later lines move with its first, unless they may be inside a string."""
    text, own = splicing.text(module, statement), splicing.indentation(module, statement)
    strings = (each for each in ast.walk(statement) if isinstance(each, (ast.Constant, ast.JoinedStr)))
    if own is None or any(each.lineno != each.end_lineno for each in strings):
        return text
    return text.replace(f"\n{own}", f"\n{indent}")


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
    return [_after(module, anchor, lines)]


def _after(module: Module, anchor: ast.stmt, lines: list[str]) -> Edit:
    separator = splicing.separator(module, anchor)
    new = "".join(separator + line for line in lines)
    if separator == "; " or not splicing.ends_its_line(module, anchor):
        return splicing.suffix(module, anchor, "".join(f"; {line}" for line in lines))
    last = syntax.end(anchor)[0]
    return splicing.insert(module, last, len(module.text_lines[last - 1]) + 1, new)


def insert_after(cure: InsertAfter) -> list[Edit]:
    return [_after(cure.module, cure.anchor, [cure.line])]


def detach_expression(cure: DetachExpression) -> list[Edit]:
    return [splicing.with_method(cure.module, cure.expression, "detach")]


def move_after(cure: MoveAfter) -> list[Edit]:
    """A comment at the end of a statement's line moves with it."""
    module, lines, removals = cure.module, [], []
    for statement in cure.statements:
        span = module.span(statement)
        if splicing.indentation(module, statement) is None or not splicing.ends_its_line(module, statement):
            lines.append(splicing.text(module, statement))
            removals.append(splicing.replace(module, statement, "pass"))
        else:
            lines.append(
                splicing.text(module, statement) + module.text_lines[span.end_line - 1][span.end_column - 1 :]
            )
            removals.append(Edit(module.path, Span(span.line, 1, span.end_line + 1, 1), ""))
    return [*removals, _after(module, cure.anchor, lines)]


def gradient_first(cure: GradientFirst) -> list[Edit]:
    module = cure.module
    torch, imports = torch_name(module)
    parameters, gradients, parameter, gradient = (
        splicing.unused_name(module, cure.step, name)
        for name in (f"{cure.stem}_parameters", f"{cure.stem}_gradients", "parameter", "gradient")
    )
    arguments = f"{splicing.one_line(module, cure.loss)}, {parameters}, retain_graph=True, allow_unused=True"
    first = [f"{parameters} = {cure.parameters}", f"{gradients} = {torch}.autograd.grad({arguments})"]
    separator, indent = splicing.separator(module, cure.step), splicing.indentation(module, cure.backward)
    if indent is None or not splicing.ends_its_line(module, cure.backward):
        return []
    handing_over = (
        f"for {parameter}, {gradient} in zip({parameters}, {gradients}):\n"
        f"{indent}{splicing.indentation_step(module)}{parameter}.grad = {gradient}"
    )
    return [
        *imports,
        splicing.prefix(module, cure.step, "".join(line + separator for line in first)),
        splicing.replace(module, cure.backward, handing_over),
    ]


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


def set_keyword(cure: SetKeyword) -> list[Edit]:
    import libcst as cst

    call = splicing.parse_call(cure.module, cure.call)
    arguments = [each for each in call.args if each.keyword is None or each.keyword.value != cure.keyword]
    if cure.value is not None:
        equal = cst.AssignEqual(cst.SimpleWhitespace(""), cst.SimpleWhitespace(""))
        arguments.append(cst.Arg(cst.parse_expression(cure.value), cst.Name(cure.keyword), equal))
    elif arguments:
        arguments[-1] = arguments[-1].with_changes(comma=call.args[-1].comma)
    return [splicing.replace(cure.module, cure.call, splicing.code(call.with_changes(args=arguments)))]
