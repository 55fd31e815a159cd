"""Findings for people: one line each, or with the source and the evidence, as rustc shows them."""

from __future__ import annotations

import functools
import shlex
import textwrap
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from autograd_fix.cli import PROGRAM
from autograd_fix.cli.console import display_path, paint, printable
from autograd_fix.findings import Finding, Fix, Preview
from autograd_fix.rules import Rule
from autograd_fix.source.document import Document, SourceError

_STYLES = {"error": "red", "suspect": "yellow", "warning": "yellow"}
_MAX_EXCERPT = 160


@dataclass(frozen=True)
class Presentation:
    colour: bool = False
    absolute_paths: bool = False
    read: Callable[[Path], Document] = Document.read
    """Gives the files as they were when the findings were made."""
    writable: Collection[Path] | None = None
    """The files that the user named, if fixes are limited to them."""
    unsafe_in: Callable[[Path], bool] = lambda _: False
    """Whether unsafe fixes have been asked for in a file."""
    shows_cures: bool = True
    more_fields: Mapping[str, object] = field(default_factory=dict)
    """For each finding in JSON."""

    def name(self, path: Path) -> str:
        return str(path) if self.absolute_paths else display_path(path)

    def is_elsewhere(self, finding: Finding) -> bool:
        """Whether the finding's fix edits a file that was not named."""
        if finding.fix is None or self.writable is None:
            return False
        return any(path not in self.writable for path in finding.fix.paths)

    def command_for(self, finding: Finding) -> str:
        """The command that applies a fix which lies elsewhere."""
        paths = [finding.path, *sorted((finding.fix.paths if finding.fix else frozenset()) - {finding.path})]
        flags = ["--write", *(["--minimal"] if finding.severity != "warning" else [])]
        flags += ["--unsafe-fixes"] if finding.fix and finding.fix.safety == "unsafe" else []
        names = ["./" + name if name.startswith("-") else name for name in map(self.name, paths)]
        return shlex.join([PROGRAM, *flags, *names])


class _Mark(NamedTuple):
    path: Path
    cell: int | None
    line: int
    label: str
    columns: tuple[int, int | None] | None = None
    """Those of the write, which may run on to the end of the line. Evidence is the whole line."""


def place(name: str, cell: int | None, line: int) -> str:
    return f"{name}:{line}" if cell is None else f"{name}:cell {cell}:{line}"


def headline(finding: Finding, presentation: Presentation) -> str:
    where = place(printable(presentation.name(finding.path)), finding.cell, finding.span.line)
    code = paint(finding.rule.code, _STYLES[finding.severity], presentation.colour)
    message = ("suspect: " if finding.severity == "suspect" else "") + printable(finding.message)
    return f"{paint(f'{where}:{finding.span.column}:', 'bold', presentation.colour)} {code} {message}"


def concise(findings: Sequence[Finding], presentation: Presentation) -> str:
    return "".join(headline(finding, presentation) + "\n" for finding in findings)


def full(findings: Sequence[Finding], presentation: Presentation) -> str:
    excerpts = _Excerpts(presentation)
    return "".join(line + "\n" for finding in findings for line in (*excerpts.lines_for(finding), ""))


def cure(fix: Fix) -> str:
    return f"{'fix' if fix.safety == 'safe' else 'unsafe fix'}: {printable(fix.description)}"


def choices(finding: Finding) -> list[str]:
    """The cures between which an author must choose, in the author's own names where a fix has them."""
    fix, texts = finding.fix, [text for text, _ in finding.rule.choices]
    if fix is not None and texts:
        texts = list(dict.fromkeys(printable(each.description) for each in (fix, *fix.fallbacks)))
    if len(texts) < 2:
        return []
    return [
        f"choice {number}{', which the fix makes' if fix and number == 1 else ''}: {text}"
        for number, text in enumerate(texts, 1)
    ]


def before_and_after(preview: Preview, finding: Finding, presentation: Presentation) -> Iterator[str]:
    """The lines of a fix, as in a patch. They are placed if they are not the finding's own."""
    if (preview.path, preview.cell, preview.line) != (finding.path, finding.cell, finding.span.line):
        yield f"at {place(printable(presentation.name(preview.path)), preview.cell, preview.line)}"
    signs = "-" * len(preview.before) + "+" * len(preview.after) + " " * len(preview.following)
    text = "\n".join(map(_visible, (*preview.before, *preview.after, *preview.following)))
    for sign, line in zip(signs, textwrap.dedent(text).split("\n"), strict=True):
        style = "minus" if sign == "-" else "plus"
        yield paint(f"{sign} {line[:_MAX_EXCERPT]}".rstrip(), style, presentation.colour and sign != " ")


class _Excerpts:
    def __init__(self, presentation: Presentation) -> None:
        self._presentation = presentation
        self._explained: set[Rule] = set()
        self._source = functools.lru_cache(maxsize=16)(self._read)

    def lines_for(self, finding: Finding) -> list[str]:
        span = finding.span
        columns = (span.column, span.end_column if span.end_line == span.line else None)
        label = "" if finding.severity == "warning" else f"{finding.severity}: {finding.rule.slug}"
        marks = [_Mark(each.path, each.cell, each.line, each.message) for each in finding.related]
        marks.append(_Mark(finding.path, finding.cell, span.line, label, columns))
        # The places come in the order of the evidence, and the lines of each in the order of the source.
        places = list(dict.fromkeys((mark.path, mark.cell) for mark in marks))
        marks.sort(key=lambda mark: (places.index((mark.path, mark.cell)), mark.line))
        width = len(str(max(mark.line for mark in marks)))

        lines = [headline(finding, self._presentation)]
        for (path, cell), group in groupby(marks, key=lambda mark: (mark.path, mark.cell)):
            here = list(group)
            if len(places) > 1:
                where = place(printable(self._presentation.name(path)), cell, here[0].line)
                lines.append(f"{self._margin(' ' * width + '-->')} {where}")
            lines += self._excerpt(here, width)
        return [*lines, *(self._cures(finding, " " * width) if self._presentation.shows_cures else ())]

    def _excerpt(self, marks: list[_Mark], width: int) -> list[str]:
        gutter = self._margin(" " * width + " |")
        lines, previous = [gutter], None
        for mark in marks:
            source = self._line(mark)
            start, end = mark.columns or (len(source) - len(source.lstrip()) + 1, None)
            skipped = max(0, start - _MAX_EXCERPT // 2) if len(source) > _MAX_EXCERPT else 0
            shown = source[skipped : skipped + _MAX_EXCERPT]
            if previous is not None and mark.line > previous + 1:
                lines.append(self._margin("..."))
            if mark.line != previous or skipped:
                lines.append(f"{self._margin(f'{mark.line:>{width}} |')} {_visible(shown)}".rstrip())
            indent = _width(shown[: start - 1 - skipped])
            length = max(1, _width(shown.rstrip()[: end and end - 1 - skipped]) - indent)
            underline = f"{('^' if mark.columns else '-') * length} {printable(mark.label)}".rstrip()
            style = "red" if mark.columns else "blue"
            lines.append(f"{gutter} {' ' * indent}{paint(underline, style, self._presentation.colour)}")
            previous = mark.line
        return lines

    def _cures(self, finding: Finding, indent: str) -> Iterator[str]:
        fix, rule, presentation = finding.fix, finding.rule, self._presentation
        note, below = self._margin(f"{indent} =") + " ", f"{indent}     "
        if fix is not None and (fix.previews or finding.severity != "warning"):
            yield f"{note}{cure(fix)}"
            for preview in fix.previews:
                yield from (below + line for line in before_and_after(preview, finding, presentation))
        if fix is None:
            yield f"{note}no fix could be written; `{PROGRAM} explain {rule.code}` has examples of the cures"
        elif fix.safety == "unsafe":
            risk = "no run has shown that this fix keeps the gradients"
            risk = risk if fix.keeps_gradients else "this fix changes what is trained"
            yield (
                note + risk + ("" if presentation.unsafe_in(finding.path) else ", so it needs --unsafe-fixes")
            )
        if presentation.is_elsewhere(finding):
            command = printable(presentation.command_for(finding))
            yield f"{note}the fix is in a file that was not named; run: {command}"
        if fix is not None or rule not in self._explained:
            yield from (note + line for line in choices(finding))
        self._explained.update([] if fix else [rule])

    def _margin(self, text: str) -> str:
        return paint(text, "blue", self._presentation.colour)

    def _read(self, path: Path) -> tuple[Document, list[str]] | None:
        try:
            document = self._presentation.read(path)
        except SourceError:
            return None
        return document, document.text.split("\n")

    def _line(self, mark: _Mark) -> str:
        source = self._source(mark.path)
        if source is None:
            return ""
        document, lines = source
        index = document.text_line(mark.line, mark.cell) - 1
        return lines[index] if 0 <= index < len(lines) else ""


def _visible(source: str) -> str:
    return printable(source.replace("\t", "    "))


def _width(source: str) -> int:
    """In the columns of a terminal."""
    text = _visible(source)
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)
