"""A file, notebook or fragment as one program, and the way from its edits back to its bytes."""

from __future__ import annotations

import ast
import re
import stat
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from autograd_fix.findings import Edit
from autograd_fix.source import plain
from autograd_fix.source.errors import (
    MAX_CODE_SIZE,
    MAX_NOTEBOOK_SIZE,
    NOT_PYTHON,
    TOO_DEEP,
    SourceError,
    check_density,
    check_size,
)
from autograd_fix.source.lines import Change, line_changes, normalized
from autograd_fix.source.masking import (
    Masked,
    covered,
    identifiers,
    longest_chain,
    mask_async_keyword,
    parse_quietly,
)
from autograd_fix.source.soundness import Seams, changed_parts, scopes_resolve, statement_ends

__all__ = ["Contents", "Document", "Kind", "SourceError", "is_notebook"]

Kind = Literal["module", "notebook", "fragment"]

_INDENT_OF_CODE = re.compile(r"^(?:[ \t\f]*\f)?([ \t]*)[^\s#]", re.MULTILINE)
_PYTHON_2 = ("Missing parentheses in call", "multiple exception types", "leading zeros")
_OF_BRACKETS = ("unmatched", "closing parenthesis")
_FORMATTED_STRING = re.compile(r"""\b(?:r?[ft]|[ft]r)["']""", re.IGNORECASE)
_MAX_SIZE_FOR_LIBCST = 1_000_000
_MAX_CHAIN_FOR_LIBCST = 2_000  # its parser has no limit of its own, and overflows the stack


class Contents(NamedTuple):
    """All that it takes to make a document again."""

    data: bytes
    encoding: str


class Part(NamedTuple):
    """A cell, or all of a file. In `text`, its header comes first, and an empty line after a cell."""

    cell: int | None
    start: int
    """The index in `text` of the first line of `source`."""
    header: str
    source: str


@dataclass
class _Parsed:
    masked: Masked | None = None
    broken_cells: tuple[SourceError, ...] = ()
    unclaimed_tree: ast.Module | None = None
    statement_ends: Sequence[int] = ()


@dataclass(frozen=True)
class Document:
    path: Path
    kind: Kind
    text: str = field(repr=False)
    """The program. Every line, the last too, ends in a line feed."""
    data: bytes = field(repr=False)
    encoding: str
    parts: tuple[Part, ...] = field(repr=False)
    _parsed: _Parsed = field(default_factory=_Parsed, compare=False, repr=False)

    @classmethod
    def read(cls, path: Path) -> Document:
        try:
            status = path.stat()
            if not stat.S_ISREG(status.st_mode):
                raise SourceError(path, "is not a regular file")
            check_size(path, status.st_size, _size_limit(path))
            return cls.from_bytes(path, path.read_bytes())
        except OSError as error:
            raise SourceError(path, f"cannot be read: {error.strerror}") from None

    @classmethod
    def from_text(cls, path: Path, text: str) -> Document:
        """An editor's buffer, which is decoded already whatever its coding line says."""
        return cls.from_bytes(path, text.encode(errors="replace"), "utf-8")

    @classmethod
    def from_bytes(cls, path: Path, data: bytes, encoding: str | None = None) -> Document:
        check_size(path, len(data), _size_limit(path))
        if is_notebook(path):
            return cls._from_notebook(path, data)
        encoding = encoding or plain.declared_encoding(path, data)
        source = normalized(plain.decode(path, data, encoding))
        header = _header_for(source)
        part = Part(None, header.count("\n"), header, source)
        return cls(path, "fragment" if header else "module", header + source, data, encoding, (part,))

    @classmethod
    def _from_notebook(cls, path: Path, data: bytes) -> Document:
        from autograd_fix.source import notebook
        from autograd_fix.source.magics import without_prompts

        parts, start = [], 0
        for number, raw in notebook.code_cells(path, data).items():
            source = normalized(raw)
            header = "" if source.lstrip().startswith("%%") else _header_for(without_prompts(source))
            start += header.count("\n")
            parts.append(Part(number, start, header, source))
            start += source.count("\n") + 1
        text = "".join(f"{part.header}{part.source}\n" for part in parts)
        check_size(path, len(text), MAX_CODE_SIZE)
        return cls(path, "notebook", text, data, "utf-8", tuple(parts))

    @property
    def contents(self) -> Contents:
        return Contents(self.data, self.encoding)

    @cached_property
    def lines(self) -> list[str]:
        """Of `text`."""
        return self.text.split("\n")

    @property
    def code(self) -> str:
        """`text` with magics, broken cells and newer syntax masked. Parses, unless `parse` has run."""
        return self._masked().code

    @property
    def opaque_names(self) -> frozenset[str]:
        """The identifiers that masked code mentions."""
        return self._masked().opaque_names

    @property
    def broken_cells(self) -> tuple[SourceError, ...]:
        if self.kind == "notebook":
            self._masked()
        return self._parsed.broken_cells

    @property
    def seams(self) -> Seams:
        """Known once it has been parsed, with nothing masked."""
        return tuple(end for end in self._parsed.statement_ends if not self.lines[end - 1].endswith("\\"))

    def parse(self) -> ast.Module:
        """A fresh tree of `code`."""
        state = self._parsed
        tree, state.unclaimed_tree = state.unclaimed_tree, None
        if tree is not None:
            return tree
        if state.masked is None and self.kind == "notebook":
            self._mask_cells()
        if state.masked is None:
            tree, state.masked = self._parse_part(self.text, self.parts[0])
            state.statement_ends = statement_ends(tree) if state.masked.code is self.text else ()
            return tree
        return self._parse_part(state.masked.code, Part(None, 0, "", ""))[0]

    def _masked(self) -> Masked:
        if self._parsed.masked is None:
            try:
                self._parsed.unclaimed_tree = self.parse()
            except SourceError:
                return Masked(self.text)
        return self._parsed.masked or Masked(self.text)

    def _mask_cells(self) -> None:
        from autograd_fix.source.magics import mask_magics

        cells, broken = [], []
        for part in self.parts:
            python = mask_magics(part.source)
            try:
                newer = self._parse_part(part.header + python.code, part)[1]
            except SourceError as error:
                broken.append(error)
                cells.append(
                    Masked(covered(part.header + part.source), identifiers(part.source), (part.source,))
                )
            else:
                names = python.opaque_names | newer.opaque_names
                cells.append(Masked(newer.code, names, python.hidden + newer.hidden))
        self._parsed.broken_cells = tuple(broken)
        self._parsed.masked = Masked(
            "".join(cell.code + "\n" for cell in cells),
            frozenset(name for cell in cells for name in cell.opaque_names),
            tuple(piece for cell in cells for piece in cell.hidden),
        )

    def _parse_part(self, code: str, part: Part) -> tuple[ast.Module, Masked]:
        check_density(self.path, code)
        try:
            return parse_quietly(code), Masked(code)
        except (RecursionError, MemoryError):
            raise SourceError(self.path, TOO_DEEP, cell=part.cell) from None
        except ValueError as error:
            raise SourceError(self.path, f"{NOT_PYTHON}: {error}", cell=part.cell) from None
        except SyntaxError as error:
            message, line = error.msg, max(1, (error.lineno or 1) - part.header.count("\n"))
        if message.startswith("too many"):
            raise SourceError(self.path, f"{TOO_DEEP}: {message}", line, part.cell)
        if masked := mask_async_keyword(code):
            return parse_quietly(masked.code), masked
        if _is_for_libcst(code, message):
            from autograd_fix.source.newer_syntax import mask_newer_syntax

            if masked := mask_newer_syntax(code):
                return parse_quietly(masked.code), masked
        hint = " (is it Python 2?)" if message.startswith(_PYTHON_2) else ""
        raise SourceError(self.path, f"{NOT_PYTHON}: {message}{hint}", line, part.cell)

    def part_at(self, line: int) -> Part:
        return self.parts[max(0, bisect_right(self.parts, line - 1, key=lambda part: part.start) - 1)]

    def locate(self, line: int) -> tuple[int | None, int]:
        """The cell, if any, and the line in that cell or in the file, of a line of `text`."""
        part = self.part_at(line)
        return part.cell, max(1, line - part.start)

    def text_line(self, line: int, cell: int | None = None) -> int:
        """The inverse of `locate`."""
        return line + next((part.start for part in self.parts if part.cell == cell), 0)

    def apply(self, edits: Iterable[Edit]) -> Document:
        """The document after edits that do not overlap. All other bytes stay."""
        return self.changed(line_changes(self.lines, edits))

    def changed(self, changes: Sequence[Change]) -> Document:
        by_cell: dict[int, list[Change]] = {}
        for change in changes:
            part = self.part_at(change.start + 1)
            local = change.shifted(-part.start)
            if local.start < 0 or (part.cell and local.stop > part.source.count("\n")):
                raise SourceError(self.path, "a fix would reach outside its cell or fragment", cell=part.cell)
            by_cell.setdefault(part.cell or 0, []).append(local)
        if not by_cell:
            return self
        if self.kind == "notebook":
            from autograd_fix.source import notebook

            return Document.from_bytes(self.path, notebook.splice(self.data, by_cell))
        data = plain.splice(self.path, self.data, self.encoding, by_cell[0])
        return Document.from_bytes(self.path, data, self.encoding)

    def verify(self, original: Document, changes: Sequence[Change], seams: Seams) -> None:
        """Raise unless this edited document is as sound as the original, which has those seams."""
        is_plain = self.kind != "notebook" and self.parts[0].header == original.parts[0].header
        if is_plain and all(map(scopes_resolve, changed_parts(self.lines[:-1], changes, seams))):
            return
        try:
            self.parse()
            is_sound = len(self.broken_cells) <= len(original.broken_cells)
        except SourceError:
            is_sound = False
        if not is_sound or (scopes_resolve(original.code) and not scopes_resolve(self.code)):
            raise SourceError(
                self.path, "internal error: the fixed code would not parse, so it is left alone"
            )
        if any(
            self.text.count(piece) < original.text.count(piece) for piece in set(original._masked().hidden)
        ):
            raise SourceError(self.path, "internal error: a fix would drop masked code, so it is left alone")


def is_notebook(path: Path) -> bool:
    return path.suffix.lower() == ".ipynb"


def _size_limit(path: Path) -> int:
    return MAX_NOTEBOOK_SIZE if is_notebook(path) else MAX_CODE_SIZE


def _is_for_libcst(code: str, error: str) -> bool:
    """Whether it may be newer Python than ours, and LibCST, which is slow to load, can be asked."""
    if error.startswith(_OF_BRACKETS) and not _FORMATTED_STRING.search(code):
        return False  # only the quotes inside these have changed how brackets pair up
    return len(code) <= _MAX_SIZE_FOR_LIBCST and longest_chain(code) <= _MAX_CHAIN_FOR_LIBCST


def _header_for(source: str) -> str:
    """The blocks to open so that indented code parses: one for each level that it falls back to."""
    first = _INDENT_OF_CODE.search(source)
    if first is None or not first[1]:
        return ""
    outer = {indent for indent in _INDENT_OF_CODE.findall(source) if first[1].startswith(indent)}
    return "".join(f"{indent}if True:\n" for indent in sorted((outer | {""}) - {first[1]}))
