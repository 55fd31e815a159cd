"""Fixes as data. The passes turn them into edits, and only when edits are asked for."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from autograd_fix.analysis.index.source_files import Module
from autograd_fix.analysis.safety.precision import Form
from autograd_fix.analysis.state.faults import Shape


@dataclass(frozen=True)
class Cure:
    module: Module


@dataclass(frozen=True)
class ExpandAssignment(Cure):
    """`a += b` becomes `a = a + b`."""

    statement: ast.AugAssign
    form: Form


@dataclass(frozen=True)
class CloneThenAssign(Cure):
    """`x[i] = v` gets `x = x.clone()` before it, or before the loop around it."""

    statement: ast.stmt
    target: ast.expr
    value_first: bool = False


@dataclass(frozen=True)
class TurnOff(Cure):
    flag: ast.expr


@dataclass(frozen=True)
class KeepResult(Cure):
    """A call that stands as a statement is assigned to its target."""

    statement: ast.Expr
    target: ast.expr


@dataclass(frozen=True)
class UseTwin(Cure):
    """`x.add_(y)` becomes `x.add(y)`."""

    call: ast.Call
    twin: str
    cast_like: ast.expr | None = None


@dataclass(frozen=True)
class DropOut(Cure):
    call: ast.Call
    cast_like: ast.expr | None


@dataclass(frozen=True)
class CloneExpression(Cure):
    expression: ast.expr


@dataclass(frozen=True)
class WithoutGrad(Cure):
    statements: tuple[ast.stmt, ...]


@dataclass(frozen=True)
class IndexInstead(Cure):
    """The outputs of `chunk`, `split`, `unbind` or a loop become plain views."""

    expression: ast.expr
    op: str


@dataclass(frozen=True)
class Recompute(Cure):
    """Statements of the forward pass run again, or only, just before another."""

    statements: tuple[ast.stmt, ...]
    moved: frozenset[ast.stmt]
    before: ast.stmt


@dataclass(frozen=True)
class Detach(Cure):
    places: tuple[tuple[str, Shape], ...]
    anchor: ast.stmt
    after: bool


@dataclass(frozen=True)
class RetainGraph(Cure):
    call: ast.Call


@dataclass(frozen=True)
class Repair:
    """The cures that together mend one finding."""

    cures: list[Cure]
    description: str
    rebinds: bool = False
    is_proved: bool = True
    """False if it may change what the program computes."""
