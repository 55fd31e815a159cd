"""Runs the analysis with room for long `elif` chains and deep calls."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from typing import TypeVar

_RECURSION_LIMIT = 20_000
_MAIN_STACK_SIZE = 120 << 20  # Linux leaves at least 128 MB below the main stack for it to grow into
_STACK_SIZES = (255 << 20, 64 << 20, 16 << 20)  # Windows takes less than 256 MB; a memory cap may take less

T = TypeVar("T")


def on_deep_stack(work: Callable[[], T]) -> T:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
    try:
        return (
            _on_this_thread(work)
            if threading.current_thread() is threading.main_thread()
            else _on_a_new_thread(work)
        )
    finally:
        sys.setrecursionlimit(limit)


def _on_this_thread(work: Callable[[], T]) -> T:
    """A new thread for each file costs a quarter more time, so grow this stack where that can be done."""
    if sys.platform != "linux":
        return _on_a_new_thread(work)
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_STACK)
    if 0 <= hard < _MAIN_STACK_SIZE:
        return _on_a_new_thread(work)
    resource.setrlimit(
        resource.RLIMIT_STACK, (_MAIN_STACK_SIZE if 0 <= soft < _MAIN_STACK_SIZE else soft, hard)
    )
    try:
        return work()
    finally:
        resource.setrlimit(resource.RLIMIT_STACK, (soft, hard))


def _on_a_new_thread(work: Callable[[], T]) -> T:
    results: list[T] = []
    errors: list[BaseException] = []

    def run() -> None:
        try:
            results.append(work())
        except BaseException as error:
            errors.append(error)

    stack_size = threading.stack_size()
    try:
        _start_thread(run).join()
    finally:
        threading.stack_size(stack_size)
    if errors:
        raise errors.pop()
    return results[0]


def _start_thread(run: Callable[[], None]) -> threading.Thread:
    for size in _STACK_SIZES:
        thread = threading.Thread(target=run, daemon=True)
        try:
            threading.stack_size(size)
            thread.start()
        except (RuntimeError, ValueError):
            continue
        return thread
    raise MemoryError
