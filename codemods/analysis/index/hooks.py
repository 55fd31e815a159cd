"""Tells a hook that only looks at its tensors from one that may keep, write or replace them."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING

from autograd_fix.analysis.index import syntax

if TYPE_CHECKING:
    from autograd_fix.analysis.index.source_files import Module

_LOOKING_METHODS = frozenset({*syntax.METADATA, "requires_grad_", "retain_grad"})
_LOOKING_FUNCTIONS = ("isinstance", "len", "print")


def only_looks(module: Module, registration: ast.Call) -> bool:
    """As one does that prints a shape, or sizes a lazy layer."""
    hooks = _definitions(module, registration) if registration.args else []
    return bool(hooks) and all(map(_only_looks, hooks))


def _definitions(module: Module, registration: ast.Call) -> list[ast.FunctionDef]:
    unit, name = module.unit_at(registration.lineno), syntax.dotted(registration.args[0]) or ""
    if name.startswith("self.") and unit.classes:
        scope, name = unit.classes[-1].body, name.removeprefix("self.")
    else:
        scope = syntax.own_statements(unit.body)
    return [each for each in scope if isinstance(each, ast.FunctionDef) and each.name == name]


def _only_looks(hook: ast.FunctionDef) -> bool:
    given = [each.arg for each in hook.args.args if each.arg != "self"]
    statements = syntax.own_statements(hook.body)
    if hook.args.vararg or any(
        isinstance(each, (ast.Global, ast.Nonlocal, ast.Return)) for each in statements
    ):
        return False
    tensors = set(given[1:])  # the first is the layer
    for statement in statements:
        is_local = isinstance(statement, ast.Assign) and all(
            isinstance(each, ast.Name) for each in statement.targets
        )
        parts = syntax.heads(statement) if any(syntax.blocks(statement)) else [statement]
        if isinstance(statement, syntax.DEFINITIONS) or any(_uses(part, tensors) for part in parts):
            if not is_local or any(_uses(call, tensors) for call in syntax.calls_in(statement)):
                return False
            tensors |= syntax.stored_names(statement)
    return True


def _uses(node: ast.AST, tensors: set[str]) -> bool:
    if isinstance(node, ast.Name):
        return node.id in tensors
    if isinstance(node, ast.Attribute) and node.attr in _LOOKING_METHODS:
        return any(isinstance(each, ast.Call) for each in ast.walk(node.value)) and _uses(node.value, tensors)
    if isinstance(node, ast.Call) and syntax.dotted(node.func) in _LOOKING_FUNCTIONS:
        return any(
            _uses(each, tensors)
            for part in node.args
            for each in ast.walk(part)
            if isinstance(each, ast.Call)
        )
    return any(_uses(each, tensors) for each in ast.iter_child_nodes(node))
