"""The processes that analyse for the language server, so that one large file holds up no other."""

from __future__ import annotations

import asyncio
import contextlib
import multiprocessing
import signal
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from autograd_fix import spawning
from autograd_fix.cli.lsp_analyst import Analyst
from autograd_fix.source.document import Contents

T = TypeVar("T")
_MAX_LANES = 3
"""Each keeps what it has learnt of the project, which costs memory."""
_GRACE_SECONDS = 1.0
"""Stale work that ends by then is cheaper to wait for than a process that has learnt nothing."""


class LaneDied(Exception):
    pass


def _serve(connection: Any) -> None:
    import autograd_fix.analysis.check  # noqa: F401  (while nobody waits)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    analyst = Analyst()
    with contextlib.suppress(EOFError, OSError):
        while True:
            news, look_for_new_files, method, arguments = connection.recv()
            analyst.catch_up(news, look_for_new_files)
            connection.send(method(analyst, *arguments))


class _Lane:
    def __init__(self) -> None:
        self.turn = asyncio.Lock()
        self.path: Path | None = None
        """The file that it worked on last."""
        self.must_look_for_new_files = False
        self._start()

    def _start(self) -> None:
        self._connection, theirs = multiprocessing.Pipe()
        self._process = spawning.start("spawn", _serve, theirs)  # a fork would copy the server's threads
        theirs.close()
        self._known: Mapping[Path, Contents] = {}

    def begin(
        self, overlays: Mapping[Path, Contents], method: Callable[..., T], arguments: tuple[Any, ...]
    ) -> asyncio.Future[T]:
        """With `turn` held, which the end of the work releases."""
        loop, known = asyncio.get_running_loop(), self._known
        news = {
            path: overlays.get(path) for path in {*known, *overlays} if known.get(path) != overlays.get(path)
        }
        message = news, self.must_look_for_new_files, method, arguments
        self._known, self.must_look_for_new_files = dict(overlays), False
        done: asyncio.Future[T] = loop.create_future()

        def end(result: Any) -> None:
            if isinstance(result, LaneDied):
                self._start()
            self.turn.release()
            done.set_result(result)

        def exchange() -> None:
            try:
                self._connection.send(message)
                result = self._connection.recv()
            except (EOFError, OSError):
                result = LaneDied()
            with contextlib.suppress(RuntimeError):  # the server has ended
                loop.call_soon_threadsafe(end, result)

        threading.Thread(target=exchange, daemon=True).start()
        return done

    def drop(self, work: asyncio.Future[Any]) -> None:
        if not work.done():
            self._process.kill()


class Lanes:
    def __init__(self) -> None:
        self.overlays: dict[Path, Contents] = {}
        self._lanes = [_Lane()]

    def look_for_new_files(self) -> None:
        for lane in self._lanes:
            lane.must_look_for_new_files = True

    async def call(self, path: Path, method: Callable[..., T], *arguments: Any) -> T:
        """Run a method of `Analyst`. If this is cancelled, the work is dropped."""
        lane = self._lane_for(path)
        lane.path = path
        await lane.turn.acquire()
        work = lane.begin(self.overlays, method, arguments)
        try:
            result = await asyncio.shield(work)
        except asyncio.CancelledError:
            asyncio.get_running_loop().call_later(_GRACE_SECONDS, lane.drop, work)
            raise
        if isinstance(result, LaneDied):
            raise result
        return result

    def _lane_for(self, path: Path) -> _Lane:
        """Its own, or a new one, or the idle one that was used longest ago."""
        lane = next((each for each in self._lanes if each.path in (path, None)), None)
        if lane is None and len(self._lanes) < _MAX_LANES:
            self._lanes.append(lane := _Lane())
        lane = lane or min(self._lanes, key=lambda each: each.turn.locked())
        self._lanes.sort(key=lambda each: each is lane)
        return lane
