"""The language server's analysis. It runs in a process of its own, and knows nothing of the protocol."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from autograd_fix.findings import Finding
from autograd_fix.fixing.engine import Engine
from autograd_fix.fixing.workspace import Inspection, Target, Workspace
from autograd_fix.source.document import Contents, SourceError


class Offer(NamedTuple):
    finding: Finding | None
    """None for all of a file's fixes at once."""
    texts: dict[Path, tuple[str, str]]
    """Of each file that it edits, before and after."""


class Analyst:
    def __init__(self) -> None:
        self._files = Workspace()
        self._inspections: dict[Target, Inspection | SourceError] = {}
        self._fixed: dict[Target, list[Offer]] = {}

    def catch_up(self, news: Mapping[Path, Contents | None], look_for_new_files: bool) -> None:
        for path, contents in news.items():
            self._files.replace(path, contents)
        if self._files.catch_up(look_for_new_files=look_for_new_files) or news:
            self._inspections.clear()
            self._fixed.clear()

    def findings(self, target: Target) -> tuple[Finding, ...] | SourceError:
        if target not in self._inspections:
            self._inspections[target] = self._files.inspect(target, "none")
        result = self._inspections[target]
        return result if isinstance(result, SourceError) else result.findings

    def offers(self, target: Target, lines: tuple[int, int] | None, with_fix_all: bool) -> list[Offer]:
        """The quick fixes on these lines, and then the fix of everything."""
        found = self.findings(target)
        spans = [] if isinstance(found, SourceError) else [each.span for each in found if each.fix]
        offers: list[Offer] = []
        if lines and any(span.line <= lines[1] and lines[0] <= span.end_line for span in spans):
            offers += self._quick_fixes(
                replace(target, selection=replace(target.selection, line_ranges=(lines,)))
            )
        if spans and with_fix_all:
            if target not in self._fixed:
                self._fixed[target] = self._fix_all(target)
            offers += self._fixed[target]
        return offers

    def _quick_fixes(self, target: Target) -> Iterator[Offer]:
        inspection = self._files.inspect(target, "all")
        if isinstance(inspection, SourceError):
            return
        for index, edits in inspection.edits.items():
            texts = {}
            for path in sorted({edit.path for edit in edits}):
                edited = self._files.edit(
                    path, [edit for edit in edits if edit.path == path], {inspection.bases[path]}
                )
                if isinstance(edited, SourceError):
                    break
                before, after = (each.data.decode(each.encoding) for each in (edited.before, edited.after))
                texts[path] = before, after
            else:
                yield Offer(inspection.findings[index], texts)

    def _fix_all(self, target: Target) -> list[Offer]:
        original = self._files.overlays[target.path]
        try:
            with Engine([target], self._files) as engine:
                changes = engine.fix()
        finally:
            self._files.replace(target.path, original)
        return [Offer(None, {each.path: (each.before.decode(), each.after.decode())}) for each in changes]
