"""Keep `run` alive through the signals that are meant for the program, and pass each on exactly once."""

from __future__ import annotations

import contextlib
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator

_INTERRUPTS = ("SIGINT", "SIGTERM", "SIGQUIT")
_NOTICES = ("SIGHUP", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGXCPU", "SIGURG")
"""Schedulers send these before a time limit. A program may handle them and go on."""
_SETTLING_SECONDS = 0.2
"""A scheduler signals a job's processes one by one, and `timeout` signals its child and then the group."""
_WITNESS = """\
import signal, sys
while sys.stdin.readline():
    print(*(int(signal.sigwait({number})) for number in signal.sigpending()), flush=True)
"""


def _numbers(names: tuple[str, ...]) -> list[int]:
    """Those that the system has, and that were not ignored from the start, as under `nohup`."""
    known = (getattr(signal, name) for name in names if hasattr(signal, name))
    return [number for number in known if signal.getsignal(number) is not signal.SIG_IGN]


class Signals:
    def __init__(self) -> None:
        self.interrupted = False
        self._waiting: set[int] = set()

    @contextlib.contextmanager
    def held(self) -> Iterator[Signals]:
        interrupts = _numbers(_INTERRUPTS)

        def note(number: int, _: object) -> None:
            self._waiting.add(number)
            self.interrupted |= number in interrupts

        previous = {number: signal.signal(number, note) for number in _numbers(_INTERRUPTS + _NOTICES)}
        try:
            yield self
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    @contextlib.contextmanager
    def relay(self) -> Iterator[Callable[[subprocess.Popen[bytes]], None]]:
        """Gives a function that sends a child the signals that came to this process alone.

        The program is in our process group, and has already had what was sent to the whole group or job.
        An idle process in the same group, which keeps its signals pending, shows which those were.
        """
        if sys.platform == "win32":  # the console signals all of its processes
            yield lambda _: None
            return
        before = signal.pthread_sigmask(signal.SIG_BLOCK, _numbers(_INTERRUPTS + _NOTICES))
        try:
            command = [sys.executable, "-I", "-S", "-c", _WITNESS]
            witness = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

        def pass_on(child: subprocess.Popen[bytes]) -> None:
            if not self._waiting:
                return
            time.sleep(_SETTLING_SECONDS)
            ours, self._waiting = self._waiting, set()
            assert witness.stdin and witness.stdout
            with contextlib.suppress(OSError):
                witness.stdin.write(b"\n")
                ours -= set(map(int, witness.stdout.readline().split()))
            for number in sorted(ours):
                child.send_signal(number)

        with witness:
            yield pass_on
