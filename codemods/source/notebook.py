"""A notebook as bytes: its code cells, and changes that rewrite only the edited source lines."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from autograd_fix.source.errors import TOO_DEEP, SourceError, check_not_wide
from autograd_fix.source.lines import Change, splice_lines, split_lines

_DECODER = json.JSONDecoder()
_SPACE = re.compile(r"[ \t\r\n\ufeff]*")
_CHARACTER = re.compile(r"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u....|\\.|.", re.DOTALL)


def code_cells(path: Path, data: bytes) -> dict[int, str]:
    """The source of each Python cell, by its number among all cells. Another kernel has none."""
    check_not_wide(path, data)
    try:
        notebook = json.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise SourceError(path, f"is not valid UTF-8 (byte 0x{error.object[error.start]:02x})") from None
    except ValueError as error:
        cause = "is empty" if not data.strip() else f"is not valid JSON: {error}"
        raise SourceError(path, f"is not a notebook: it {cause}") from None
    except RecursionError:
        raise SourceError(path, TOO_DEEP) from None
    if isinstance(notebook, dict) and "worksheets" in notebook:
        raise SourceError(path, "is in notebook format 3; convert it with `jupyter nbconvert --to notebook`")
    if not isinstance(notebook, dict) or not isinstance(notebook.get("cells"), list):
        raise SourceError(path, "is not a notebook: it has no list of cells")
    metadata = notebook.get("metadata")
    language = _text_at(metadata, "kernelspec", "language") or _text_at(metadata, "language_info", "name")
    if language and "python" not in language.lower():
        return {}
    cells = {}
    for number, cell in enumerate(notebook["cells"], 1):
        kind = _text_at(cell, "cell_type")
        if not kind:
            raise SourceError(path, "is not a notebook: this cell has no type", cell=number)
        if kind == "code" and _text_at(cell, "metadata", "vscode", "languageId") in ("", "python"):
            source = cell.get("source")
            if isinstance(source, list) and all(isinstance(line, str) for line in source):
                source = "".join(source)
            if not isinstance(source, str):
                raise SourceError(path, "is not a notebook: this cell's source is not text", cell=number)
            cells[number] = source
    return cells


def _text_at(value: object, *keys: str) -> str:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, str) else ""


def splice(data: bytes, changes: Mapping[int, Sequence[Change]]) -> bytes:
    """Apply each numbered cell's changes to the JSON text itself, so that its style survives."""
    text = data.decode()
    cells = _member(text, _skip_space(text, 0), "cells")
    cell_starts = [start for _, start, _ in _children(text, cells[0])]
    for number in sorted(changes, reverse=True):
        start, end = _member(text, cell_starts[number - 1], "source")
        text = text[:start] + _new_source(text[start:end], changes[number], data.isascii()) + text[end:]
    return text.encode()


def _skip_space(text: str, position: int) -> int:
    match = _SPACE.match(text, position)
    return match.end() if match else position


def _children(text: str, start: int) -> Iterator[tuple[Any, int, int]]:
    """The key, start and end of each value in the object or array at `start`. The JSON is valid."""
    position = _skip_space(text, start + 1)
    while text[position] not in "]}":
        key = None
        if text[start] == "{":
            key, position = _DECODER.raw_decode(text, position)
            position = _skip_space(text, _skip_space(text, position) + 1)
        end = _DECODER.raw_decode(text, position)[1]
        yield key, position, end
        position = _skip_space(text, end)
        if text[position] == ",":
            position = _skip_space(text, position + 1)


def _member(text: str, start: int, name: str) -> tuple[int, int]:
    return {key: (first, last) for key, first, last in _children(text, start)}[name]


def _new_source(raw: str, changes: Sequence[Change], ascii_only: bool) -> str:
    is_list = raw.startswith("[")
    items = [(start, end) for _, start, end in _children(raw, 0)] if is_list else [(0, len(raw))]
    spelled = [token for start, end in items for token in _CHARACTER.findall(raw, start + 1, end - 1)]
    characters = [json.loads(f'"{token}"') if token[0] == "\\" else token for token in spelled]
    old_lines = split_lines("".join(characters))

    # A line that stays keeps its spelling. A new one spells each character as the cell did.
    spelling_of_line: dict[str, str] = {}
    position = 0
    for line in old_lines:
        spelling_of_line[line] = "".join(spelled[position : position + len(line)])
        position += len(line)
    spelling = dict(zip(characters, spelled, strict=True))
    lines = [
        spelling_of_line.get(line)
        or "".join(spelling.get(each) or json.dumps(each, ensure_ascii=ascii_only)[1:-1] for each in line)
        for line in splice_lines(old_lines, changes)
    ]
    if not is_list:
        return '"' + "".join(lines) + '"'
    opening, closing = raw[: items[0][0]], raw[items[-1][1] :]
    if len(items) == 1 and len(old_lines) > 1:
        lines = ["".join(lines)]
    separator = raw[items[0][1] : items[1][0]] if len(items) > 1 else "," + opening[1:]
    return opening + separator.join(f'"{line}"' for line in lines) + closing
