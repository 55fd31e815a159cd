"""Where the author shows that a write is meant to be in place."""

from __future__ import annotations

import ast
import re
from itertools import takewhile

from autograd_fix.analysis.index import hints, syntax
from autograd_fix.analysis.index.source_files import Module
from autograd_fix.analysis.index.syntax import Located

_IN_PLACE = re.compile(r"\bin[-_ ]?place\b", re.IGNORECASE)
_PROMISE = re.compile(rf"{_IN_PLACE.pattern}|\b(modif|mutat|overwrit)(?!ied from|ication)", re.IGNORECASE)


def is_commented(module: Module, statement: ast.stmt) -> bool:
    """Whether a comment on it, or in the lines just above it, calls it in-place."""
    lines = module.text_lines
    first = statement.lineno - 1
    while first and lines[first - 1].lstrip().startswith("#"):
        first -= 1
    return any(_IN_PLACE.search(line.partition("#")[2]) for line in lines[first : statement.end_lineno])


def heads_its_branch(module: Module, node: Located) -> bool:
    """Whether its arm of an `if` opens with a comment that calls the work in-place."""
    around = module.around(node)
    if len(around) < 2 or not isinstance(around[-2].statement, ast.If):
        return False
    above = module.text_lines[: around[-1].block[0].lineno - 1]
    comments = takewhile(lambda line: line.lstrip().startswith("#"), reversed(above))
    return any(map(_IN_PLACE.search, comments))


def loads_data(module: Module, node: Located) -> bool:
    """Whether it is in a dataset's class, which makes its tensors before any gradient is recorded."""
    classes = module.unit_at(node.lineno).classes
    return any(hints.is_dataset(syntax.last_name(base)) for each in classes for base in each.bases)


def reads_a_clone(node: Located) -> bool:
    """In `x[0] = f(x[0].clone())` the author has kept what is saved apart from the write."""
    if not isinstance(node, ast.Assign) or not isinstance(node.targets[0], ast.Subscript):
        return False
    name = syntax.root_name(node.targets[0])
    calls = (each for each in ast.walk(node.value) if isinstance(each, ast.Call))
    return any(syntax.last_name(each) == "clone" and syntax.root_name(each) == name for each in calls)


def is_documented(module: Module, node: Located) -> bool:
    """Whether the docstring of its function, or of that one's class, says that it changes an argument."""
    owners = (
        each.statement for each in module.around(node) if isinstance(each.statement, syntax.DEFINITIONS)
    )
    return any(
        _PROMISE.search(ast.get_docstring(owner) or "")
        for owner in owners
        if isinstance(owner, syntax.DEFINITIONS)
    )


def has_its_twin_beside_it(module: Module, node: Located) -> bool:
    """Whether the other arm of its `if` does the same out of place, so that this arm exists to be in
    place."""
    around = module.around(node)
    if len(around) < 2 or not isinstance(branch := around[-2].statement, ast.If):
        return False
    other = branch.orelse if around[-1].block is branch.body else branch.body
    twin = _out_of_place(around[-1].statement)
    return twin is not None and any(
        twin in ast.unparse(each) for each in other if isinstance(each, (ast.Assign, ast.Return))
    )


def _out_of_place(statement: ast.stmt) -> str | None:
    if isinstance(statement, ast.AugAssign):
        return ast.unparse(ast.BinOp(statement.target, statement.op, statement.value))
    call = getattr(statement, "value", None)
    if isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute) and call.func.attr.endswith("_"):
        return ast.unparse(call).replace("_(", "(")
    return None
