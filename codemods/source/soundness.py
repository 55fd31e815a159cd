"""Whether edited code is still Python, told without a tree and from as little of it as will do."""

from __future__ import annotations

import ast
import warnings
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import pairwise

from autograd_fix.source.lines import Change

Seams = tuple[int, ...]
"""The indices of the lines at which a file can be cut into parts that each parse alone."""


def statement_ends(tree: ast.Module) -> list[int]:
    """The lines on which a top-level statement ends and no other begins."""
    ends = ((each.end_lineno or each.lineno, following.lineno) for each, following in pairwise(tree.body))
    return [end for end, following in ends if end < following]


def changed_parts(new_lines: Sequence[str], changes: Sequence[Change], seams: Seams) -> list[str]:
    """The new text of each part between old seams that a change has touched."""
    parts: list[slice] = []
    growth = 0
    for start, stop, lines in changes:
        before, after = bisect_right(seams, start), bisect_left(seams, max(stop, start + 1))
        if parts and (parts[-1].stop is None or start + growth < parts[-1].stop):
            first = parts.pop().start
        else:
            first = (seams[before - 1] if before else 0) + growth
        growth += len(lines) - (stop - start)
        parts.append(slice(first, seams[after] + growth if after < len(seams) else None))
    return ["\n".join(new_lines[part]) + "\n" for part in parts]


def scopes_resolve(code: str) -> bool:
    """A stricter check than `ast.parse`, and cheaper, as it makes no Python objects of the tree."""
    import symtable

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            symtable.symtable(code, "<fixed>", "exec")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True
