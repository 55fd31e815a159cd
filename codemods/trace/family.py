"""The processes of a command, including those whose parents have ended."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

import psutil

from autograd_fix.trace import boot
from autograd_fix.trace.journal import Journal

_POLL_SECONDS = 0.02
_GRACE_SECONDS = 10.0


def members(journal: Path, first: Iterable[int] = ()) -> set[psutil.Process]:
    """Those with this journal in their environment, and all that descend from them or from `first`."""
    found, wanted = set(), set(first)
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.pid in wanted or process.environ().get(boot.JOURNAL) == str(journal):
                found.add(process)
    return _with_descendants(found)


def kill(processes: Iterable[psutil.Process]) -> None:
    _for_each(processes, psutil.Process.kill)


def end_command(journal: Journal, first: int) -> None:
    """End a command, some of whose processes are about to stop themselves and wait for leave to do so.

    Whatever started those processes is killed without seeing them end. A script would otherwise go on to
    its next line, or to a `trap`, and might publish a model that is not trained.
    """
    everyone = members(journal.folder, [first])
    stopping = {each for each in everyone if each.pid in journal.stopped()}
    starters = {parent for each in stopping for parent in _parents(each)} & everyone - stopping
    _for_each(starters, psutil.Process.suspend)
    try:
        journal.let_stop()
        # Other ranks are about to reach the same point, and their last backward may have a fault to tell.
        wait_for({each for each in everyone - starters if each.pid in journal.traced()})
        # One that is stopping may be saving a checkpoint in a `finally`, which must not be cut short.
        wait_for({each for each in everyone - starters if each.pid in journal.stopped()}, float("inf"))
    finally:
        kill(starters)
    rest = members(journal.folder)
    _for_each(rest, psutil.Process.terminate)
    wait_for(rest)
    kill(rest)


def _with_descendants(processes: set[psutil.Process]) -> set[psutil.Process]:
    found = set(processes)
    _for_each(processes, lambda process: found.update(process.children(recursive=True)))
    return set(filter(_is_alive, found))


def _parents(process: psutil.Process) -> list[psutil.Process]:
    try:
        return process.parents()
    except psutil.Error:
        return []


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def wait_for(processes: Collection[psutil.Process], seconds: float = _GRACE_SECONDS) -> bool:
    """Whether all have ended in time. A zombie has, though `psutil.wait_procs` would wait for it."""
    deadline = time.monotonic() + seconds
    while any(map(_is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    return not any(map(_is_alive, processes))


def _for_each(processes: Iterable[psutil.Process], action: Callable[[psutil.Process], object]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            action(process)
