"""What the analysis and the tracer report, and the edits that cure it.

The analysis gives positions in a document's `code`. The engine maps them to the file, or to a
notebook's cell, before anyone else sees them.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from autograd_fix.rules import Rule

Severity = Literal["error", "suspect", "warning"]
FAULTS: tuple[Severity, ...] = ("error", "suspect")
SEVERITIES: tuple[Severity, ...] = (*FAULTS, "warning")
Safety = Literal["safe", "unsafe"]


@dataclass(frozen=True, order=True)
class Span:
    """Lines and columns count from 1, columns in characters. The end is exclusive."""

    line: int
    column: int
    end_line: int
    end_column: int


@dataclass(frozen=True, order=True)
class Edit:
    """Replace a span, which may be empty. Lines in `text` end in a line feed."""

    path: Path
    span: Span
    text: str


@dataclass(frozen=True)
class Preview:
    """Some lines before and after a fix. `line` is the first of them, in the file or the cell."""

    path: Path
    cell: int | None
    line: int
    before: tuple[str, ...]
    after: tuple[str, ...]
    following: tuple[str, ...] = ()
    """Where lines are only added, the one that comes next."""


@dataclass(frozen=True)
class Fix:
    """A cure whose edits are rendered only on request, and applied together or not at all.

    Several findings may share an edit (one clone for a run of writes): equal edits count once.
    """

    safety: Safety
    description: str
    paths: frozenset[Path]
    render: Callable[[], list[Edit]] | None = field(default=None, compare=False, repr=False)
    rebinds: bool = False
    """Whether it does away with the write."""
    previews: tuple[Preview, ...] = field(default=(), compare=False, repr=False)


@dataclass(frozen=True)
class Related:
    path: Path
    line: int
    message: str
    cell: int | None = None


@dataclass(frozen=True)
class Finding:
    path: Path
    span: Span
    rule: Rule
    severity: Severity
    message: str
    fix: Fix | None = None
    related: tuple[Related, ...] = ()
    cell: int | None = None
    saved_by: str | None = None
    """The op that saved the tensor, such as `relu`, to match the finding to torch's message."""


@dataclass(frozen=True)
class Note:
    """No finding, but something that the tool must not pass over in silence."""

    path: Path
    span: Span
    kind: Literal["declined", "unfinished", "cleared"]
    """A write that is no fault and has no safe rewrite; a function that was not followed to its end; or a
    fault that a function has alone, and that its callers disprove."""
    reason: str
    """A fixed phrase, so that reasons can be counted."""
    detail: str = ""
    needs_assume_tensors: bool = False
    cell: int | None = None


@dataclass(frozen=True)
class FileReport:
    findings: tuple[Finding, ...] = ()
    notes: tuple[Note, ...] = ()
    needs_second_look: bool = False
    """Whether applying these fixes can change the verdict on another write in the file."""


@dataclass(frozen=True)
class Place:
    """Where the running program was. Python 3.10 knows only the line."""

    path: Path
    line: int
    span: Span | None = None


@dataclass(frozen=True)
class TracedFault:
    """A fault that the tracer proved, for the static passes to cure."""

    rule: Rule
    write: Place
    save: Place | None = None
    saved_output: bool = False
    """Whether the op at `save` kept its result rather than one of its operands."""
    layer: Place | None = None
    """Where the layer was built, if an `inplace=True` layer made the write."""
