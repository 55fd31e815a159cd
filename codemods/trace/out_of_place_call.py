"""The cure of a fault inside an installed model: a call of `out_of_place` in the user's own code."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from autograd_fix.analysis.fixes import cures, schedule, traced_faults
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.source_files import Module
from autograd_fix.findings import Edit, Fix
from autograd_fix.passes import render, splicing
from autograd_fix.source.document import Document
from autograd_fix.trace.faults import Fault


def fixes(fault: Fault, document: Document) -> Iterator[tuple[Fix, list[Edit]]]:
    """After each assignment of the model, in order, and last before the statement that runs it."""
    module = Module(document)
    running = traced_faults.statement_at(module, fault.write)
    if fault.model is None or running is None:
        return
    line = f"autograd_fix.out_of_place({fault.model})"
    fix = Fix("safe", f"call `{line}`", frozenset({module.path}))
    scopes = (schedule.function_of(module, running), None)
    for use in module.uses(fault.model.rpartition(".")[2]):
        is_assigned = isinstance(use.statement, ast.Assign) and isinstance(
            getattr(use.node, "ctx", None), ast.Store
        )
        is_visible = "." in fault.model or schedule.function_of(module, use.node) in scopes
        if is_assigned and is_visible and syntax.dotted(use.node) == fault.model:
            yield fix, [*_import(module), *render([cures.InsertAfter(module, use.statement, line)])]
    yield (
        fix,
        [*_import(module), splicing.prefix(module, running, line + splicing.separator(module, running))],
    )


def _import(module: Module) -> list[Edit]:
    if "autograd_fix" in module.bindings:
        return []
    imports = [each for each in module.tree.body if isinstance(each, (ast.Import, ast.ImportFrom))]
    first = next(
        (each for each in imports if getattr(each, "module", "") != "__future__"), module.tree.body[-1]
    )
    line = (
        min([first.lineno, *(each.lineno for each in getattr(first, "decorator_list", ()))]) if imports else 1
    )
    return [splicing.insert(module, line, 1, "import autograd_fix\n")]
