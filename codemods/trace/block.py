"""`with autograd_fix.trace():`, for a notebook cell or a test."""

from __future__ import annotations

import linecache
import os
from collections.abc import Collection
from pathlib import Path
from types import TracebackType
from typing import ClassVar

from autograd_fix.findings import Finding
from autograd_fix.trace.faults import Fault, state_of_gradients, to_findings
from autograd_fix.trace.requirements import require_traceable_torch

# Torch's words come first, so that a test which expects its error still passes.
_HEADLINE = "a tensor needed for gradient computation has been modified by an inplace operation"


class AutogradFault(RuntimeError):
    """The traced code has a fault. The message is the report, and `findings` holds it as data."""

    faults: tuple[Fault, ...] = ()

    @property
    def findings(self) -> list[Finding]:
        return to_findings(self.faults)


def _excerpt(path: Path, line: int, cell: int | None, message: str, indent: str) -> str:
    name = path.relative_to(os.getcwd()) if path.is_relative_to(os.getcwd()) else path
    where = f"{name}:{line}" if cell is None else f"Cell In[{cell}], line {line}"
    source = linecache.getline(str(path), line).strip()
    return f"{indent}{where}: {message}" + (f"\n{indent}    {source}" if source else "")


def render(finding: Finding) -> str:
    """Plain text for an exception's message, from the source that Python ran."""
    message = f"{finding.rule.code} {finding.message}"
    lines = [_excerpt(finding.path, finding.span.line, finding.cell, message, "")]
    lines += [_excerpt(r.path, r.line, r.cell, r.message, "  ") for r in finding.related]
    return "\n".join(lines)


def as_error(faults: Collection[Fault], headline: str = _HEADLINE) -> AutogradFault:
    error = AutogradFault("\n\n".join([headline, *map(render, to_findings(faults))]))
    error.faults = tuple(faults)
    return error


class Trace:
    """The context manager. A block inside another shares the outer one's tracer."""

    _open: ClassVar[list[Trace]] = []

    def __init__(self, *, keep_going: bool = False) -> None:
        require_traceable_torch()
        from autograd_fix.trace.tracer import Tracer

        self.notes: list[str] = []
        """What the block used that the tracer does not see into."""
        self._keep_going = keep_going
        self._faults: dict[Fault, None] = {}
        self._unraised: dict[Fault, None] = {}
        self._tracer = Tracer(self)

    @property
    def faults(self) -> tuple[Fault, ...]:
        return tuple(self._faults)

    @property
    def findings(self) -> list[Finding]:
        return to_findings(self._faults)

    def __enter__(self) -> Trace:
        if self._open:
            self._tracer = self._open[0]._tracer
        else:
            self._tracer.start()
        self._open.append(self)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._open.remove(self)
        if not self._open:
            self._tracer.stop()
        self._keep_going = False  # for a graph that outlives the block
        if isinstance(error, AutogradFault):
            return
        went_on = bool(self._unraised)
        self.read_error(error)
        state = state_of_gradients(self._unraised)
        unraised, self._unraised = self._unraised, {}
        if unraised and (error is None or isinstance(error, Exception)):
            headline = _HEADLINE if error is None else str(error)
            raise as_error(unraised, f"{headline}\n({state})" if went_on else headline) from error

    def read_error(self, error: BaseException | None) -> list[Finding]:
        """The findings behind an exception: ours, or one of torch's own refusals."""
        if isinstance(error, AutogradFault):
            return error.findings
        fault = self._tracer.read_error(error)
        if fault is None:
            return []
        self._faults[fault] = self._unraised[fault] = None
        return to_findings([fault])

    def forget(self) -> None:
        self._faults.clear()
        self._unraised.clear()

    # What the tracer tells the outermost block goes to the innermost.

    def _innermost(self) -> Trace:
        return self._open[-1] if self._open else self

    @property
    def keeps_going(self) -> bool:
        return self._innermost()._keep_going

    def found(self, fault: Fault) -> None:
        block = self._innermost()
        block._faults[fault] = block._unraised[fault] = None

    def backward_ended(self) -> None:
        __tracebackhide__ = True  # pytest
        block = self._innermost()
        if block._unraised and not block._keep_going:
            unraised, block._unraised = block._unraised, {}
            raise as_error(unraised)

    def before_update(self) -> None:
        """Nothing to do: the exception has told the caller, who may catch it and go on."""

    def stepped(self) -> None:
        """A block has no limit on its steps."""

    def note(self, limit: str) -> None:
        if limit not in (notes := self._innermost().notes):
            notes.append(limit)
