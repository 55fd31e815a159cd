"""Cuts code out of a file for LibCST, and makes the edits that put code back."""

from __future__ import annotations

import ast
import itertools
import re
from typing import TYPE_CHECKING

from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.source_files import Module
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.findings import Edit, Span

if TYPE_CHECKING:
    import libcst as cst


def text(module: Module, node: Located) -> str:
    span = module.span(node)
    lines = module.text_lines[span.line - 1 : span.end_line]
    lines[-1] = lines[-1][: span.end_column - 1]
    lines[0] = lines[0][span.column - 1 :]
    return "\n".join(lines)


def one_line(module: Module, node: ast.expr) -> str:
    """For code that is repeated elsewhere, where its line breaks and comments do not belong."""
    return module.spelling(node)


def parse_statement(module: Module, node: ast.stmt) -> cst.BaseSmallStatement:
    import libcst as cst

    return cst.ensure_type(cst.parse_module(text(module, node) + "\n").body[0], cst.SimpleStatementLine).body[
        0
    ]


def parse_call(module: Module, node: ast.Call) -> cst.Call:
    import libcst as cst

    # The parentheses allow the line breaks that those around it in the file may have allowed.
    call = cst.ensure_type(cst.parse_expression(f"({text(module, node)})"), cst.Call)
    return call.with_changes(lpar=call.lpar[1:], rpar=call.rpar[:-1])


def code(node: cst.CSTNode) -> str:
    import libcst as cst

    return cst.Module([]).code_for_node(node)


def replace(module: Module, node: Located, new: str) -> Edit:
    return Edit(module.path, module.span(node), new)


def insert(module: Module, line: int, column: int, new: str) -> Edit:
    return Edit(module.path, Span(line, column, line, column), new)


def prefix(module: Module, node: Located, new: str) -> Edit:
    span = module.span(node)
    return insert(module, span.line, span.column, new)


def suffix(module: Module, node: Located, new: str) -> Edit:
    span = module.span(node)
    return insert(module, span.end_line, span.end_column, new)


def indentation(module: Module, statement: ast.stmt) -> str | None:
    """None if it shares its line with what comes before, as after `;` or `if done:`."""
    span = module.span(statement)
    before = module.text_lines[span.line - 1][: span.column - 1]
    is_continued = span.line > 1 and module.text_lines[span.line - 2].endswith((":\\", ": \\", ";\\", "; \\"))
    return None if before.strip() or is_continued else before.rpartition("\f")[2]


def separator(module: Module, statement: ast.stmt) -> str:
    """What goes between a new statement and this one."""
    indent = indentation(module, statement)
    return "; " if indent is None else f"\n{indent}"


def ends_its_line(module: Module, statement: ast.stmt) -> bool:
    span = module.span(statement)
    return (
        re.fullmatch(r"[\s;]*(#.*)?", module.text_lines[span.end_line - 1][span.end_column - 1 :]) is not None
    )


def unused_name(module: Module, near: Located, *wishes: str) -> str:
    unit = module.unit_at(near.lineno)
    first, last = (unit.line - 1, syntax.end(unit.function)[0]) if unit.function else (0, None)
    scope = "\n".join(module.text_lines[first:last])  # with what is masked, such as a notebook's magics
    candidates = itertools.chain(wishes, (f"{wishes[-1]}_{number}" for number in itertools.count(2)))
    return next(name for name in candidates if not re.search(rf"(?<![\w.]){name}\b", scope))


def is_primary(node: ast.expr) -> bool:
    """Whether `.method()` can follow it without parentheses."""
    return isinstance(node, ast.Name | ast.Attribute | ast.Subscript | ast.Call)


def with_method(module: Module, expression: ast.expr, method: str) -> Edit:
    if is_primary(expression):
        return suffix(module, expression, f".{method}()")
    return replace(module, expression, f"({text(module, expression)}).{method}()")


def indentation_step(module: Module) -> str:
    found = re.search(
        r"^(?:def|class|for|if|while|with)\b.*:\n+([ \t]+)\S", module.document.code, re.MULTILINE
    )
    return found[1] if found and module.document.kind != "fragment" else "    "
