"""Collects the garbage of runs, by the work that they did.

Python's own schedule would visit every syntax tree again and again, which triples the cost of a parse.
"""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator

from autograd_fix.analysis import limits

_young = 0
_old = 0
_left = 0


def note_work(work: int) -> None:
    global _young
    _young += work
    if _young > limits.UNCOLLECTED_WORK:
        _young = 0
        gc.collect(0)  # while the collector is off, all garbage is young


@contextlib.contextmanager
def between_files(may_leave_garbage: bool) -> Iterator[None]:
    """No run is alive here, so all their garbage goes. The tree that the block parses is never visited."""
    global _young, _left
    is_ours = gc.get_threshold()[0] == 0  # as the command sets it
    if is_ours:
        _left, _young = _left + _young, 0
        # Most projects are done before their garbage matters.
        if _left > limits.UNCOLLECTED_WORK or not may_leave_garbage:
            gc.collect(1)
    yield
    if is_ours:
        gc.freeze()


def note_release(work: int) -> None:
    """A run that was kept for later files is no longer."""
    global _old
    _old += work
    if _old > limits.CACHED_WORK:
        _old = 0
        if gc.get_threshold()[0] == 0:
            gc.unfreeze()
        gc.collect()
