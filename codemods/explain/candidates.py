"""The lines that may be behind an error: findings first, then all other writes in sight."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

from autograd_fix.findings import Finding
from autograd_fix.fixing.engine import Report
from autograd_fix.fixing.workspace import Workspace
from autograd_fix.source.document import Document, SourceError

POST = "<pasted>"
"""The name under which the pasted code is checked."""


class Standing(IntEnum):
    """What the analysis made of a line."""

    OTHER = 0
    """It writes or steps, where the analysis saw no gradient at stake."""
    WRITE = 1
    """A warning, or a declined write."""
    SUSPECT = 2
    ERROR = 3


@dataclass(frozen=True)
class Candidate:
    path: Path
    cell: int | None
    line: int
    source: str
    standing: Standing
    finding: Finding | None = None
    context: str = ""
    """The lines of its evidence, and those that build the layers which they name."""


_STANDINGS = {"error": Standing.ERROR, "suspect": Standing.SUSPECT, "warning": Standing.WRITE}


def from_report(report: Report, workspace: Workspace) -> list[Candidate]:
    sources = _Sources(workspace)
    found = []
    for each in report.findings:
        source = sources.line(each.path, each.cell, each.span.line)
        context = [line for at in each.related for line in sources.with_layers(at.path, at.cell, at.line)]
        found.append(
            Candidate(
                each.path,
                each.cell,
                each.span.line,
                source,
                _STANDINGS[each.severity],
                each,
                "\n".join(context),
            )
        )
    for note in report.notes_of("declined"):
        source = sources.line(note.path, note.cell, note.span.line)
        found.append(Candidate(note.path, note.cell, note.span.line, source, Standing.WRITE))
    return found


def by_syntax(path: Path, workspace: Workspace) -> Iterator[Candidate]:
    try:
        document = workspace.document(path)
        tree = document.parse()
    except SourceError:
        return  # the report has named it
    lines = document.text.split("\n")
    for number in sorted(
        {node.lineno for node in ast.walk(tree) if isinstance(node, ast.stmt | ast.expr) and _writes(node)}
    ):
        yield Candidate(path, *document.locate(number), lines[number - 1].strip(), Standing.OTHER)


def _writes(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        name = node.func.attr if isinstance(node.func, ast.Attribute) else ""
        is_flagged = any(
            each.arg == "out" or (each.arg == "inplace" and ast.unparse(each.value) != "False")
            for each in node.keywords
        )
        return is_flagged or name == "step" or (name.endswith("_") and not name.endswith("__"))
    return isinstance(node, ast.AugAssign) or (
        isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
    )


class _Sources:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._read: dict[Path, tuple[Document, list[str]]] = {}

    def _lines(self, path: Path) -> tuple[Document, list[str]]:
        if path not in self._read:
            document = self._workspace.document(path)
            self._read[path] = document, document.text.split("\n")
        return self._read[path]

    def line(self, path: Path, cell: int | None, number: int) -> str:
        document, lines = self._lines(path)
        return lines[document.text_line(number, cell) - 1].strip()

    def with_layers(self, path: Path, cell: int | None, number: int) -> Iterator[str]:
        yield (line := self.line(path, cell, number))
        for other in self._lines(path)[1]:
            name, is_assigned, _ = other.strip().partition(" = ")
            if is_assigned and f"{name}(" in line:
                yield other
