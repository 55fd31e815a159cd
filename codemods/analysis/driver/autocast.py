"""Whether the project may run a function under autocast, which mixes the dtypes of its operands.

A model reaches its training loop through factories and settings, so this goes by names and not by a run.
"""

from __future__ import annotations

import ast
from pathlib import Path

from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.outline import Mark
from autograd_fix.analysis.index.program import Program
from autograd_fix.analysis.index.source_files import Module, Unit

_NAME = "autocast"


def may_reach(program: Program, unit: Unit) -> bool:
    """By other code of its file, or by a file that uses it, or by the training code which that imports."""
    module = unit.module
    if unit.function is None or unit in module.outline.units(Mark.BACKWARD):
        return False
    if _units_that_turn_it_on(module) - {unit}:
        return True
    files = program.files_with(f"{_NAME}(")
    for users in program.users_by_level(module.path, {unit.name.partition(".")[0]}) if files else ():
        trainers = (
            path
            for user in users
            if user.name != "__init__.py"
            for path in files.intersection(program.imports.imported(user))
            if program.training.may_be_in(path)
        )
        if any(_turns_it_on(program, path) for path in (*users, *trainers) if path != module.path):
            return True
    return False


def _turns_it_on(program: Program, path: Path) -> bool:
    module = program.context(path) if f"{_NAME}(" in program.text(path) else None
    return module is not None and bool(_units_that_turn_it_on(module))


def _units_that_turn_it_on(module: Module) -> set[Unit]:
    statements = (around[-1].statement for _, around in module.words_ending(_NAME))
    return {
        module.unit_at(statement.lineno)
        for statement in statements
        if any(map(_is_enabled, syntax.calls_in(statement)))
    }


def _is_enabled(node: ast.Call) -> bool:
    if syntax.last_name(node) != _NAME:
        return False
    switches = (*node.args[:1], *(each.value for each in node.keywords if each.arg == "enabled"))
    return not any(isinstance(each, ast.Constant) and each.value is False for each in switches)
