"""Worker processes, each with a workspace that it keeps from round to round. Workers never write."""

from __future__ import annotations

import contextlib
import multiprocessing
import signal
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any, Literal, TypeVar

from autograd_fix import spawning
from autograd_fix.fixing.workspace import Workspace
from autograd_fix.source.document import Contents, SourceError

START_METHOD: Literal["fork", "spawn"] = "fork" if sys.platform == "linux" else "spawn"
"""A fork saves the imports, but is only safe on Linux."""

T = TypeVar("T")
Task = tuple[Path, tuple[Any, ...]]
"""The file, and the arguments for a method of `Workspace`."""


def _serve(connection: Any, parents_end: Any, overlays: dict[Path, Contents]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent hears Ctrl-C, and ends us
    parents_end.close()  # or a forked worker would never notice that its parent is gone
    workspace = Workspace(overlays, is_in_a_worker=True)
    with contextlib.suppress(EOFError, OSError):
        while True:
            news, method, arguments = connection.recv()
            for path, contents in news.items():
                workspace.replace(path, contents)
            connection.send(method(workspace, *arguments))


@contextlib.contextmanager
def _ctrl_c_blocked() -> Iterator[None]:
    """A worker inherits the block, so Ctrl-C cannot reach it before it has set its handler."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class _Worker:
    def __init__(self, overlays: dict[Path, Contents]) -> None:
        self.connection, theirs = multiprocessing.Pipe()
        with _ctrl_c_blocked():
            self.process = spawning.start(START_METHOD, _serve, theirs, self.connection, overlays)
        theirs.close()
        self.news: dict[Path, Contents | None] = {}
        self.queue: deque[int] = deque()

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.connection.close()


class Pool:
    """Unlike `concurrent.futures`, it keeps neighbouring files on one worker, and outlives a dead one."""

    def __init__(self, size: int, workspace: Workspace) -> None:
        import autograd_fix.analysis.check  # noqa: F401  (once, before the forks)

        self._workspace = workspace
        self._workers = [_Worker(workspace.overlays) for _ in range(size)]

    def tell(self, path: Path, contents: Contents | None) -> None:
        """Pass on a change to the workspace, with each worker's next task."""
        for worker in self._workers:
            worker.news[path] = contents

    def run(self, method: Callable[..., T], tasks: Sequence[Task]) -> Iterator[tuple[Path, T | SourceError]]:
        """The results as they come."""
        size = len(self._workers)
        for slot, worker in enumerate(self._workers):
            worker.queue = deque(range(len(tasks) * slot // size, len(tasks) * (slot + 1) // size))
        busy: dict[Any, tuple[int, Path]] = {}

        def hand_out(slot: int) -> None:
            worker = self._workers[slot]
            if worker.queue or self._steal_for(worker):
                path, arguments = tasks[worker.queue.popleft()]
                with contextlib.suppress(OSError):  # a dead worker shows when we read from it
                    worker.connection.send((worker.news, method, arguments))
                worker.news = {}
                busy[worker.connection] = slot, path

        for slot in range(size):
            hand_out(slot)
        while busy:
            for connection in wait(list(busy)):
                slot, path = busy.pop(connection)
                try:
                    result = self._workers[slot].connection.recv()
                except (EOFError, OSError):
                    result = SourceError(path, "the worker process died on this file, so it is left alone")
                    self._restart(slot)
                hand_out(slot)
                yield path, result

    def close(self) -> None:
        for worker in self._workers:
            worker.stop()

    def _steal_for(self, thief: _Worker) -> bool:
        longest = max((worker.queue for worker in self._workers), key=len)
        for _ in range((len(longest) + 1) // 2):
            thief.queue.appendleft(longest.pop())
        return bool(thief.queue)

    def _restart(self, slot: int) -> None:
        dead = self._workers[slot]
        dead.stop()
        self._workers[slot] = _Worker(self._workspace.overlays)
        self._workers[slot].queue = dead.queue
