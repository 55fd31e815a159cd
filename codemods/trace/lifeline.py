"""Ends the program when `run` is killed, and can no longer pass a signal on."""

from __future__ import annotations

import _thread
import contextlib
import ctypes
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

if sys.platform != "win32":
    import fcntl

_LOCK, _RELEASED = "lifeline", "released"
_PR_SET_PDEATHSIG = 1
_GRACE_SECONDS = 5


@contextlib.contextmanager
def held(folder: Path) -> Iterator[None]:
    """In `run`. The system frees the lock if it dies, and then the mark of a proper end is missing."""
    with open(folder / _LOCK, "ab") as lock:
        if sys.platform != "win32":
            fcntl.flock(lock, fcntl.LOCK_SH)
        yield
        with contextlib.suppress(FileNotFoundError):
            (folder / _RELEASED).touch()


def for_first_process() -> Callable[[], object] | None:
    """What the program's first process runs before it starts. It may be a shell, and load no tracer."""
    if sys.platform != "linux":
        return None
    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


def follow(folder: Path) -> None:
    """In a traced process. The thread is one that `threading` does not list, and that nothing waits for."""
    if sys.platform != "win32":
        _thread.start_new_thread(_wait, (folder,))


def _wait(folder: Path) -> None:
    assert sys.platform != "win32"
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # they are the program's to handle
    with contextlib.suppress(OSError), open(folder / _LOCK, "ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        fcntl.flock(lock, fcntl.LOCK_UN)
        if not (folder / _RELEASED).exists() and (folder / _LOCK).exists():
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(_GRACE_SECONDS)
            os.kill(os.getpid(), signal.SIGKILL)
