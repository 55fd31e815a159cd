"""Collects the garbage of runs, by the work that they did.

Python's own schedule would visit every syntax tree again and again, which triples the cost of a parse.
"""

from __future__ import annotations

import gc

from autograd_fix.analysis import limits

_young = 0
_old = 0


def note_work(work: int) -> None:
    global _young
    _young += work
    if _young > limits.UNCOLLECTED_WORK:
        _young = 0
        gc.collect(0)  # while the collector is off, all garbage is young


def note_release(work: int) -> None:
    """A run that was kept for later files is no longer."""
    global _old
    _old += work
    if _old > 2 * limits.CACHED_WORK:
        _old = 0
        gc.collect()
