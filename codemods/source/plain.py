"""A Python file as bytes: its encoding, and changes that leave every other byte alone."""

from __future__ import annotations

import codecs
import tokenize
from collections.abc import Sequence
from pathlib import Path

from autograd_fix.source.errors import SourceError, check_not_wide
from autograd_fix.source.lines import Change, splice_lines


def declared_encoding(path: Path, data: bytes) -> str:
    # The first lines may be in the encoding that the second declares, or in none. `decode` will say.
    head = (
        line.decode("latin-1").encode()
        for line in data.removeprefix(codecs.BOM_UTF8)[:4096].splitlines(True)[:2]
    )
    try:
        return tokenize.detect_encoding(lambda: next(head, b""))[0]
    except SyntaxError as error:
        raise SourceError(path, f"declares an {error.msg}") from None


def decode(path: Path, data: bytes, encoding: str) -> str:
    check_not_wide(path, data)
    data = data.removeprefix(codecs.BOM_UTF8)
    if b"\0" in data:
        raise SourceError(path, "contains NUL bytes", data.count(b"\n", 0, data.index(b"\0")) + 1)
    try:
        return data.decode(encoding)
    except LookupError:
        raise SourceError(path, f"declares the unknown encoding {encoding!r}") from None
    except UnicodeDecodeError as error:
        cause = f"is not valid {encoding} (byte 0x{data[error.start]:02x}); save it as UTF-8"
        raise SourceError(path, cause, data.count(b"\n", 0, error.start) + 1) from None
    except UnicodeError:
        raise SourceError(path, f"is not valid {encoding}") from None


def splice(path: Path, data: bytes, encoding: str, changes: Sequence[Change]) -> bytes:
    """Only new lines are encoded, since some encodings have two spellings of one character."""
    mark = codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b""
    try:
        raw_changes = [
            change._replace(lines=[line.encode(encoding).decode("latin-1") for line in change.lines])
            for change in changes
        ]
    except UnicodeError:
        raise SourceError(path, f"cannot hold its fixes in the encoding {encoding}") from None
    raw_lines = [line.decode("latin-1") for line in data[len(mark) :].splitlines(keepends=True)]
    return mark + "".join(splice_lines(raw_lines, raw_changes)).encode("latin-1")
