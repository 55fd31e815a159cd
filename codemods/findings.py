"""What the analysis and the tracer report, and the edits that cure it.

The analysis gives positions in a document's `code`. The engine maps them to the file, or to a
notebook's cell, before anyone else sees them.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Literal

from autograd_fix.rules import Rule

Severity = Literal["error", "suspect", "warning"]
FAULTS: tuple[Severity, ...] = ("error", "suspect")
SEVERITIES: tuple[Severity, ...] = (*FAULTS, "warning")
Safety = Literal["safe", "unsafe"]
Shape = Literal["tensor", "optional", "tuple", "either", "list"]
"""What holds a graph. `either` is a tensor or a tuple of them, as the state of an RNN is."""


class Doubt(Enum):
    """The link of a suspect's proof that the code does not show, as the message says it."""

    GRADIENT = "This fails if the tensor carries gradient."
    LAYER = "This fails if that call keeps the tensor, as most layers do."
    VIEW = "This fails if the two share memory, which depends on an index or on the layout."
    CLASS = "This fails if the object is of the class that its use suggests."
    COPY = "This fails unless an op on the way has made a copy."
    ITEMS = "This fails if the loop goes over the rows of a tensor."
    STATE = "This fails if the same state is passed again before the backward."
    SECOND_BACKWARD = "This fails if the graph is kept for a second backward."
    BACKWARD = "This fails if a backward goes through the result."
    SETTING = "This fails only under some settings."
    MODEL = "This fails if the model saves its weights, as most do."
    PARAMETERS = "This fails if the optimizer holds that model's parameters."
    LOOP = "This fails if the method is called again on the same object."
    RECORDING = "This fails unless it runs under `no_grad`."
    UNFINISHED = "This fails unless a call that could not be followed cuts the graph."
    RELEASE = "This fails on torch 2.11 and older."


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
    fallbacks: tuple[Fix, ...] = field(default=(), compare=False, repr=False)
    """The cures to try in turn if this one fails."""
    keeps_gradients: bool = field(default=True, compare=False, repr=False)
    """Whether it is meant to give the gradients of the program as written, so that a run can check it."""
    may_freeze: bool = field(default=True, compare=False, repr=False)
    """If it does not: whether it is still a cure when some parameters get no gradient after it."""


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
    kind: Literal["declined", "unfinished", "cleared", "withdrawn"]
    """A write that is no fault and has no safe rewrite; a function that was not followed to its end; a
    fault that a function has alone, and that its callers disprove; or a fix that did not cure."""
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


Calls = tuple[Place, ...]
"""A place in the user's code, then the calls that led to it."""


@dataclass(frozen=True)
class Holder:
    """A variable, or an attribute or item under one, that brought an older graph to a backward."""

    path: str
    shape: Shape
    depth: int
    """The index, in the backward's calls, of the function that has the variable."""
    was_sent_backward: bool
    was_the_loss: bool


@dataclass(frozen=True)
class TracedTraining:
    cause: Calls
    """The step, or the backward that freed the graph."""
    backward: Calls
    forward: Calls = ()
    is_freed: bool = False
    holders: tuple[Holder, ...] = ()

    def moved(self, move: Callable[[Place], Place]) -> TracedTraining:
        cause, backward, forward = (
            tuple(map(move, each)) for each in (self.cause, self.backward, self.forward)
        )
        return TracedTraining(cause, backward, forward, self.is_freed, self.holders)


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
    training: TracedTraining | None = None
