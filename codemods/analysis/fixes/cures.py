"""Fixes as data. The passes turn them into edits, and only when edits are asked for."""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace

from autograd_fix.analysis.index.source_files import Module
from autograd_fix.analysis.safety.precision import Form
from autograd_fix.findings import Shape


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
    is_batched: bool = False
    """The copy is made from the value, so that under `vmap` it has room for each sample."""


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
class Enclose(Cure):
    """The statements go into a `with` block."""

    statements: tuple[ast.stmt, ...]


@dataclass(frozen=True)
class WithoutGrad(Enclose):
    pass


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
class DetachExpression(Cure):
    expression: ast.expr


@dataclass(frozen=True)
class SetKeyword(Cure):
    call: ast.Call
    keyword: str
    value: str | None
    """None drops the argument."""


@dataclass(frozen=True)
class InsertAfter(Cure):
    anchor: ast.stmt
    line: str


@dataclass(frozen=True)
class MoveAfter(Cure):
    statements: tuple[ast.stmt, ...]
    anchor: ast.stmt


@dataclass(frozen=True)
class GradientFirst(Cure):
    """The gradient of a loss is taken before the step, and handed to its parameters at the backward."""

    step: ast.stmt
    backward: ast.stmt
    loss: ast.expr
    parameters: str
    stem: str
    """For the new names."""


@dataclass(frozen=True)
class CopyingSaves(Enclose):
    """The statements run under saved-tensor hooks that clone."""


@dataclass(frozen=True)
class Repair:
    """The cures that together mend one finding."""

    cures: list[Cure]
    description: str
    rebinds: bool = False
    is_proved: bool = True
    """False if it may change what the program computes."""
    keeps_gradients: bool = True
    may_freeze: bool = True
    fallbacks: tuple[Repair, ...] = ()
    """These three are as for a `Fix`."""


def in_turn(repairs: list[Repair]) -> Repair | None:
    """The first, with the others as its fallbacks."""
    return replace(repairs[0], fallbacks=tuple(repairs[1:])) if repairs else None


def listed(names: list[str]) -> str:
    *others, last = (f"`{name}`" for name in names)
    return f"{', '.join(others)} and {last}" if others else last


def joined(blocks: list[Cure]) -> list[Cure]:
    """Statements that follow one another share one `with` block."""
    found: list[Enclose] = []
    enclosures = (each for each in blocks if isinstance(each, Enclose))
    for cure in sorted(enclosures, key=lambda each: (each.module.path, each.statements[0].lineno)):
        block, place = cure.module.around(cure.statements[0])[-1]
        if found and place and found[-1].statements[-1] is block[place - 1]:
            found[-1] = replace(found[-1], statements=found[-1].statements + cure.statements)
        else:
            found.append(cure)
    return [*found]
