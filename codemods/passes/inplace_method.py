"""`x.add_(y)` becomes `x = x.add(y)`.

Only the name changes, so that each link of a chain, and each call in the arguments, has an edit of its own.
"""

from __future__ import annotations

import ast

from autograd_fix.analysis.fixes.cures import KeepResult, UseTwin
from autograd_fix.findings import Edit, Span
from autograd_fix.passes import splicing


def use_twin(cure: UseTwin) -> list[Edit]:
    func = cure.call.func
    assert isinstance(func, ast.Attribute)
    span = cure.module.span(func)
    name = Span(span.end_line, span.end_column - len(func.attr), span.end_line, span.end_column)
    edits = [Edit(cure.module.path, name, cure.twin)]
    if cure.cast_like is not None:
        edits.append(
            splicing.suffix(
                cure.module, cure.call, f".to({splicing.one_line(cure.module, cure.cast_like)}.dtype)"
            )
        )
    return edits


def keep_result(cure: KeepResult) -> list[Edit]:
    return [splicing.prefix(cure.module, cure.statement, f"{splicing.one_line(cure.module, cure.target)} = ")]
