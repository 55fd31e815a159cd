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
    if _calls_its_layers(module, fault.model):
        risk = "after which the outputs that your loop over its layers keeps are no longer overwritten"
        fix = Fix("unsafe", f"call `{line}`, {risk}", fix.paths, keeps_gradients=False)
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


def _calls_its_layers(module: Module, model: str) -> bool:
    """Such a loop stands in for the model's `forward`, and `out_of_place` does not see it."""
    for loop in (each for each in ast.walk(module.tree) if isinstance(each, ast.For)):
        read = {syntax.dotted(each) for each in syntax.walk(loop.iter) if isinstance(each, ast.expr)}
        layers = {each.id for each in syntax.walk(loop.target) if isinstance(each, ast.Name)}
        called = {syntax.dotted(each.func) for each in ast.walk(loop) if isinstance(each, ast.Call)}
        if model in read and not layers.isdisjoint(called):
            return True
    return False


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
