"""Whether a statement may turn `inplace` on. A switch that is only handed on is judged where it is set."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import TYPE_CHECKING

from autograd_fix import facts
from autograd_fix.analysis.index import syntax

if TYPE_CHECKING:
    from autograd_fix.analysis.index.source_files import Module, Unit

_GIVING = frozenset({ast.Call, ast.keyword, ast.Dict, ast.arguments})


def is_given(unit: Unit, statement: ast.stmt, nodes: list[ast.AST]) -> bool:
    """`nodes` are those of the statement's head."""
    return any(_may_be_on(unit, value) for value in _switch_values(unit.module, statement, nodes))


def _switch_values(module: Module, statement: ast.stmt, nodes: list[ast.AST]) -> Iterator[ast.expr | None]:
    named: list[tuple[object, ast.expr | None]] = []
    for node in nodes:
        if type(node) not in _GIVING:
            continue
        if isinstance(node, ast.Call):
            given = [each for each in node.args if syntax.is_true(each) or _is_a_switch(each)]
            yield from given if given and _takes_a_flag(module, node) else ()
        elif isinstance(node, ast.keyword):
            named.append((node.arg, node.value))
        elif isinstance(node, ast.Dict):
            named += zip((getattr(key, "value", None) for key in node.keys), node.values, strict=True)
        elif isinstance(node, ast.arguments):
            named += ((parameter.arg, default) for parameter, default in syntax.parameters(node))
    if isinstance(statement, ast.Assign) and isinstance(item := statement.targets[0], ast.Subscript):
        named.append((getattr(item.slice, "value", None), statement.value))
    yield from (value for name, value in named if isinstance(name, str) and syntax.is_switch_name(name))


def _is_a_switch(node: ast.expr) -> bool:
    return isinstance(node, (ast.Name, ast.Attribute)) and syntax.is_switch_name(syntax.last_name(node))


def _may_be_on(unit: Unit, value: ast.expr | None) -> bool:
    """A true constant, a field of the settings, or a variable that no caller sets."""
    if isinstance(value, ast.Constant):
        return isinstance(value.value, int) and bool(value.value)
    if isinstance(value, ast.Name):
        parameters = syntax.parameters(unit.function.args) if unit.function else ()
        return all(value.id != parameter.arg for parameter, _ in parameters)
    if isinstance(value, ast.Attribute) and syntax.dotted(value.value) == "self":
        return unit.module.sets_to_true(value.attr)
    return isinstance(value, (ast.Attribute, ast.Subscript))


def _takes_a_flag(module: Module, call: ast.Call) -> bool:
    """Whether a positional argument may land on `inplace`."""
    name = syntax.last_name(call)
    if call.args and getattr(call.args[0], "value", None) == "inplace":
        return True  # `settings.get("inplace", True)`
    for statement in module.bindings.get(name, ()) if isinstance(call.func, ast.Name) else ():
        if isinstance(statement, ast.ImportFrom):
            name = next(alias.name for alias in statement.names if (alias.asname or alias.name) == name)
            break
        return isinstance(statement, ast.Assign) or any(
            isinstance(node, ast.arg) and node.arg == "inplace" for node in syntax.walk(statement)
        )
    layer = facts.layer(name)
    op = facts.op(f"torch.nn.functional.{name}") if layer is None else layer.call
    return op is not None and op.inplace_flag is not None
