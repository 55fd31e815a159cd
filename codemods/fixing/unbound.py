"""Finds the variables that may be read before they are assigned, so that no fix adds one."""

from __future__ import annotations

import ast

from autograd_fix.analysis.index import syntax

_OWN_SCOPES = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def maybe_unbound(tree: ast.Module) -> set[tuple[str, str]]:
    """Each with the name of its function. Builtins are among them, so only a difference means something."""
    return _in_scope("", tree.body, set(), set())


def _in_scope(name: str, body: list[ast.stmt], given: set[str], outer: set[str]) -> set[tuple[str, str]]:
    statements = syntax.own_statements(body)
    local = {each for statement in statements for each in _bound_by(statement)}
    found = {(name, each) for each in _read_early(body, given | (outer - local))[0]}
    for inner in statements:
        if isinstance(inner, syntax.DEFINITIONS):
            parameters = ast.walk(inner.args) if not isinstance(inner, ast.ClassDef) else ()
            own = {each.arg for each in parameters if isinstance(each, ast.arg)}
            found |= _in_scope(inner.name, inner.body, own, outer | given | local)
    return found


def _read_early(block: list[ast.stmt], bound: set[str]) -> tuple[set[str], set[str]]:
    """The names that it reads before they are surely bound, and those that are bound after it."""
    early: set[str] = set()
    bound = set(bound)
    for statement in block:
        if not isinstance(statement, syntax.DEFINITIONS):
            early |= _read_by(statement) - bound
        bound |= _bound_by(statement)
        blocks = [] if isinstance(statement, syntax.DEFINITIONS) else syntax.blocks(statement)
        arms = [_read_early(each, bound) for each in blocks]
        early.update(*(names for names, _ in arms))
        if isinstance(statement, ast.If):
            bound = arms[0][1] & arms[1][1] if statement.orelse else bound
        else:
            bound.update(*(names for _, names in arms))
    return early, bound


def _read_by(statement: ast.stmt) -> set[str]:
    parts = syntax.heads(statement) if syntax.blocks(statement) else [statement]
    inner = (each for each in syntax.walk(*parts) if isinstance(each, _OWN_SCOPES))
    own = {name for each in inner for name in syntax.stored_names(each)}
    return {name for part in parts for name in syntax.loaded_names(part)} - own


def _bound_by(statement: ast.stmt) -> set[str]:
    if isinstance(statement, syntax.DEFINITIONS):
        return {statement.name}
    if isinstance(statement, (ast.Import, ast.ImportFrom)):
        return {alias.asname or alias.name.partition(".")[0] for alias in statement.names}
    if isinstance(statement, (ast.Global, ast.Nonlocal)):
        return set(statement.names)
    return {name for part in syntax.heads(statement) for name in syntax.stored_names(part)}
