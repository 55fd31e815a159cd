"""`f(x[i - 1])` becomes `f(x[i - 1].clone())`, so that a write that has to stay misses what is saved."""

from __future__ import annotations

from autograd_fix.analysis.fixes.cures import CloneExpression
from autograd_fix.findings import Edit
from autograd_fix.passes import splicing


def clone(cure: CloneExpression) -> list[Edit]:
    return [splicing.with_method(cure.module, cure.expression, "clone")]
