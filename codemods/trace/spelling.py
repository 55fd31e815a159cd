"""What the user wrote at a place, so that a report need not speak of torch's kernels."""

from __future__ import annotations

import ast
import functools
import linecache
from collections.abc import Iterator

from autograd_fix.findings import Place

_MAX_LENGTH = 48


@functools.lru_cache(maxsize=16)
def _tree(source: str) -> ast.Module:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return ast.Module([], [])


def _around(where: Place) -> Iterator[ast.stmt]:
    """The statements that hold its line, outermost first."""
    for node in ast.walk(_tree("".join(linecache.getlines(str(where.path))))):
        if isinstance(node, ast.stmt) and node.lineno <= where.line <= (node.end_lineno or 0):
            yield node


def _assigns_an_item(statement: ast.stmt) -> bool:
    return isinstance(statement, (ast.Assign, ast.AugAssign)) and any(
        isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store) for node in ast.walk(statement)
    )


@functools.lru_cache(maxsize=256)
def loop_of_item_assignment(write: Place) -> range | None:
    """The lines of the outermost loop around this write, if the write is an item assignment."""
    loop, assigns_item = None, False
    for statement in _around(write):
        if isinstance(statement, (ast.FunctionDef, ast.AsyncFunctionDef)):
            loop = None
        elif isinstance(statement, (ast.For, ast.While)):
            loop = loop or range(statement.lineno, (statement.end_lineno or 0) + 1)
        assigns_item |= _assigns_an_item(statement)
    return loop if assigns_item else None


@functools.lru_cache(maxsize=1024)
def spelled(where: Place) -> str | None:
    """The assignment, operator or function that runs there."""
    statements = list(_around(where))[::-1]
    if not statements:
        return None
    # Several may share the line.
    found = ((each, node) for each in statements if (node := _node_at(each, where)) is not None)
    statement, node = next(found, (statements[0], None))
    if isinstance(node, ast.Call):
        name = node.func.attr if isinstance(node.func, ast.Attribute) else ast.unparse(node.func)
        return name if name.isidentifier() else None
    if isinstance(node, ast.BinOp):
        return ast.unparse(ast.BinOp(ast.Name("_"), node.op, ast.Name("_"))).split()[1]
    if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load):
        return _brief(node)
    if isinstance(statement, ast.AugAssign):
        return ast.unparse(ast.AugAssign(ast.Name("_"), statement.op, ast.Name("_"))).split()[1]
    return _brief(statement) if _assigns_an_item(statement) else None


def _node_at(statement: ast.stmt, where: Place) -> ast.AST | None:
    """The one that ends with the instruction. A method's call may start later than its node."""
    if where.span is None:
        return None
    span = where.span
    line = linecache.getline(str(where.path), span.end_line)
    end = span.end_line, len(line[: span.end_column - 1].encode())
    start = span.line, len(linecache.getline(str(where.path), span.line)[: span.column - 1].encode())
    nodes = (each for each in ast.walk(statement) if isinstance(each, (ast.expr, ast.stmt)))
    ending = [each for each in nodes if (each.end_lineno, each.end_col_offset) == end]
    exact = [each for each in ending if (each.lineno, each.col_offset) == start]
    return next(reversed(exact or [each for each in ending if isinstance(each, ast.Call)]), None)


def _brief(node: ast.AST) -> str:
    text = ast.unparse(node)
    return text if len(text) <= _MAX_LENGTH else text[: _MAX_LENGTH - 3] + "..."
