"""A unified diff of two versions of a file, in bytes, as `git apply` reads it."""

from __future__ import annotations

import difflib
import io
import os
import re
from collections.abc import Iterator
from typing import Literal

_CONTEXT = 3
_ANCHOR = 3
_MAX_LINES_FOR_DIFFLIB = 500
_NEEDS_QUOTING = re.compile(rb'[\x00-\x1f\x7f"\\]')

_Opcode = tuple[Literal["replace", "delete", "insert", "equal"], int, int, int, int]


def unified_diff(name: str, before: bytes, after: bytes) -> bytes:
    """`name` is the path to patch, with forward slashes."""
    if before == after:
        return b""
    old, new = io.BytesIO(before).readlines(), io.BytesIO(after).readlines()
    patch = [b"--- " + _header(f"a/{name}"), b"+++ " + _header(f"b/{name}")]
    for group in _LocalMatcher(old, new).get_grouped_opcodes(_CONTEXT):
        (_, old_start, _, new_start, _), (_, _, old_stop, _, new_stop) = group[0], group[-1]
        patch.append(b"@@ -%s +%s @@\n" % (_range(old_start, old_stop), _range(new_start, new_stop)))
        for tag, i1, i2, j1, j2 in group:
            if tag == "equal":
                patch += [b" " + line for line in old[i1:i2]]
            else:
                patch += [b"-" + line for line in old[i1:i2]] + [b"+" + line for line in new[j1:j2]]
    return b"".join(
        line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in patch
    )


def differing_lines(old: list[bytes], new: list[bytes]) -> list[tuple[int, int, list[bytes]]]:
    """Each slice of `old` to replace, and its replacement."""
    opcodes = _LocalMatcher(old, new).get_opcodes()
    return [(i1, i2, new[j1:j2]) for tag, i1, i2, j1, j2 in opcodes if tag != "equal"]


def _header(name: str) -> bytes:
    raw = os.fsencode(name)
    if _NEEDS_QUOTING.search(raw):
        return b'"%s"\n' % _NEEDS_QUOTING.sub(lambda match: b"\\%03o" % match[0][0], raw)
    return raw + (b"\t\n" if b" " in raw else b"\n")


def _range(start: int, stop: int) -> bytes:
    return b"%d,%d" % (start + (stop > start), stop - start)


class _LocalMatcher(difflib.SequenceMatcher[bytes]):
    """Fixes are small and far apart, so difflib, which is quadratic, sees only the regions that differ."""

    def __init__(self, old: list[bytes], new: list[bytes]) -> None:
        super().__init__(None, [], [])
        self.old, self.new = old, new

    def get_opcodes(self) -> list[_Opcode]:
        return list(self._opcodes())

    def _opcodes(self) -> Iterator[_Opcode]:
        old, new = self.old, self.new
        i = j = 0
        while i < len(old) or j < len(new):
            start_i, start_j = i, j
            while i < len(old) and j < len(new) and old[i] == new[j]:
                i, j = i + 1, j + 1
            if i > start_i:
                yield "equal", start_i, i, start_j, j
            next_i, next_j = self._next_anchor(i, j)
            if next_i - i > _MAX_LINES_FOR_DIFFLIB:
                yield "replace", i, next_i, j, next_j
            else:
                region = difflib.SequenceMatcher(None, old[i:next_i], new[j:next_j], autojunk=False)
                yield from ((tag, i + a, i + b, j + c, j + d) for tag, a, b, c, d in region.get_opcodes())
            i, j = next_i, next_j

    def _next_anchor(self, i: int, j: int) -> tuple[int, int]:
        """The nearest place from which both versions go on alike."""
        old, new = self.old, self.new
        window = 8
        while window < 2 * max(len(old) - i, len(new) - j):
            ahead = {tuple(new[k : k + _ANCHOR]): k for k in reversed(range(j, min(j + window, len(new))))}
            keys = ((k, tuple(old[k : k + _ANCHOR])) for k in range(i, min(i + window, len(old))))
            matches = [(k, ahead[key]) for k, key in keys if key in ahead]
            if matches:
                return min(matches, key=sum)
            window *= 2
        return len(old), len(new)
