"""The Python API: source in, findings and fixed source out. No file is written."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from autograd_fix.findings import Finding
from autograd_fix.fixing.engine import Engine, Report, Target
from autograd_fix.fixing.selection import Selection, choose_rules, rules_matching
from autograd_fix.fixing.workspace import Workspace
from autograd_fix.options import Options
from autograd_fix.source.document import Document, SourceError
from autograd_fix.source.project import Scope, find_scope


@dataclass(frozen=True)
class FixResult:
    source: str
    findings: tuple[Finding, ...]
    """All that was found, at its place in the source as given."""
    remaining: tuple[Finding, ...]
    """What is left, at its place in the fixed source."""
    broken_cells: tuple[SourceError, ...] = ()


def check_source(
    source: str,
    path: str | os.PathLike[str] | None = None,
    options: Options | None = None,
    *,
    select: Iterable[str] = ("ALL",),
    ignore: Iterable[str] = (),
) -> tuple[Finding, ...]:
    """The findings in `source`, errors first. With a `path`, its project is read for context."""
    with _engine(source, path, options, list(select), list(ignore)) as engine:
        return _raising(engine.report()).findings


def fix_source(
    source: str,
    path: str | os.PathLike[str] | None = None,
    options: Options | None = None,
    *,
    select: Iterable[str] = ("ALL",),
    ignore: Iterable[str] = (),
) -> FixResult:
    """`source` with its fixes applied, as `--write` would leave it."""
    with _engine(source, path, options, list(select), list(ignore)) as engine:
        changes = engine.fix()
        left = _raising(engine.report())
        fixed = changes[0].after.decode() if changes else source
        return FixResult(fixed, engine.original_report().findings, left.findings, left.problems)


def _engine(
    source: str,
    path: str | os.PathLike[str] | None,
    options: Options | None,
    select: list[str],
    ignore: list[str],
) -> Engine:
    for selector in select + ignore:
        if not rules_matching(selector):
            raise ValueError(f"unknown rule {selector!r}")
    location = Path(os.path.realpath("<source>.py" if path is None else path))
    scope = Scope.alone(location) if path is None else find_scope(location.parent)
    target = Target(location, scope, Selection(options or Options(), choose_rules(select, ignore)))
    return Engine([target], Workspace({location: Document.from_text(location, source).contents}))


def _raising(report: Report) -> Report:
    for problem in report.problems:
        if problem.cell is None:
            raise problem
    return report
