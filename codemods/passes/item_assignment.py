"""`x[mask] = f(x)` becomes: compute the value, clone `x`, then assign."""

from __future__ import annotations

import ast

from autograd_fix.analysis.fixes.cures import CloneThenAssign
from autograd_fix.analysis.index import syntax
from autograd_fix.findings import Edit
from autograd_fix.passes import splicing


def clone_first(cure: CloneThenAssign) -> list[Edit]:
    module, statement = cure.module, cure.statement
    target = splicing.one_line(module, cure.target)
    separator = splicing.separator(module, statement)
    clone = f"{target} = {target}.clone(){separator}"
    if not cure.value_first or not isinstance(statement, ast.Assign | ast.AugAssign):
        return [splicing.prefix(module, statement, clone)]

    # A value computed after the clone would save views of the clone, which the write then spoils.
    import libcst as cst

    name = splicing.unused_name(module, statement, "value", f"{syntax.last_name(cure.target) or 'new'}_value")
    if cure.is_batched:
        clone = (
            f"{target} = {name}.new_empty({target}.shape, dtype={target}.dtype).copy_({target}){separator}"
        )
    old = splicing.parse_statement(module, statement)
    assert isinstance(old, cst.Assign | cst.AugAssign)
    computed = cst.Assign([cst.AssignTarget(cst.Name(name))], old.value)
    assigned = old.with_changes(value=cst.Name(name))
    return [
        splicing.replace(
            module, statement, splicing.code(computed) + separator + clone + splicing.code(assigned)
        )
    ]
