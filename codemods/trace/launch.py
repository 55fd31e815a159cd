"""Run a program under the tracer in a process of its own, and collect what it reported."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from autograd_fix.trace import lifeline
from autograd_fix.trace.journal import Journal, Plan, Record
from autograd_fix.trace.program import Program, traced_environment

Stream = int | IO[bytes] | None
_POLL_SECONDS = 0.05
_INTERRUPT_GRACE_SECONDS = 1.0
_RANKS_SECONDS = 20.0
"""Less than the 30 s for which torchrun waits before it kills a rank."""


@dataclass(frozen=True)
class Outcome:
    status: int
    """As a shell shows it: 128 and the signal's number for a program that a signal ended."""
    record: Record
    interrupted: bool = False

    @property
    def failed(self) -> bool:
        """Whether the program failed by itself, and not because the tracer stopped it."""
        return self.status != 0 and "fault" not in self.record.stopped_by


def torchrun_rank() -> int | None:
    """This process's rank on its machine, if torchrun started it as one of several."""
    rank, size = os.environ.get("LOCAL_RANK", ""), os.environ.get("LOCAL_WORLD_SIZE", "")
    several = "TORCHELASTIC_RUN_ID" in os.environ and rank.isdigit() and size.isdigit() and int(size) > 1
    return int(rank) if several else None


class Signals:
    """Keeps this process alive through Ctrl-C and SIGTERM, so that it can still report."""

    def __init__(self) -> None:
        self.received: list[int] = []
        self._passed_on = 0

    @contextlib.contextmanager
    def held(self) -> Iterator[Signals]:
        numbers = [n for n in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(n) is not signal.SIG_IGN]
        previous = {n: signal.signal(n, lambda number, _: self.received.append(number)) for n in numbers}
        try:
            yield self
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def wait_for(self, child: subprocess.Popen[bytes]) -> int:
        while not _ends_within(child, _POLL_SECONDS):
            for number in self.received[self._passed_on :]:
                self._passed_on += 1
                # The program may have had this Ctrl-C too, and a second would cut its clean-up short.
                if number != signal.SIGINT or not (
                    _terminal_interrupts_child() or _ends_within(child, _INTERRUPT_GRACE_SECONDS)
                ):
                    child.send_signal(number)
        return child.returncode if child.returncode >= 0 else 128 - child.returncode


def _ends_within(child: subprocess.Popen[bytes], seconds: float) -> bool:
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(seconds)
    return child.returncode is not None


def _terminal_interrupts_child() -> bool:
    if sys.platform == "win32":
        return True
    for descriptor in (0, 1, 2):
        with contextlib.suppress(OSError):
            return os.tcgetpgrp(descriptor) == os.getpgrp()
    return False


def run(
    program: Program,
    plan: Plan,
    folder: Path,
    signals: Signals,
    *,
    cwd: Path | None = None,
    environment: Mapping[str, str] | None = None,
    stdin: Stream = None,
    stdout: Stream = None,
    stderr: Stream = None,
) -> Outcome:
    """`folder` is for the journal."""
    journal = Journal(folder)
    journal.set_plan(plan)
    with lifeline.held(folder):
        # Descriptors that the shell opened for the program, as for `<(...)`, stay open.
        child = subprocess.Popen(
            program.command,
            cwd=cwd,
            env=traced_environment(program, journal, environment or {}),
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            close_fds=False,
            preexec_fn=lifeline.for_first_process(),
        )
        status = signals.wait_for(child)
    return Outcome(status, journal.read(failed=status != 0), bool(signals.received))


def run_alone(program: Program, plan: Plan, signals: Signals, stdout: Stream) -> Outcome:
    with tempfile.TemporaryDirectory(prefix="autograd-fix-", ignore_cleanup_errors=True) as folder:
        return run(program, plan, Path(folder), signals, stdout=stdout)


def run_as_rank(program: Program, plan: Plan, signals: Signals, stdout: Stream, rank: int) -> Outcome:
    """The ranks of a machine share one journal, and rank 0 returns once all have ended."""
    folder = _shared_folder()
    outcome = run(program, plan, folder, signals, stdout=stdout)
    journal = Journal(folder)
    with contextlib.suppress(FileNotFoundError):
        journal.put(f"{rank}.ended", b"")
    if rank != 0:
        return outcome
    # If this rank failed, others may wait for it until torchrun ends them.
    deadline = time.monotonic() + (_RANKS_SECONDS if outcome.status == 0 else _RANKS_SECONDS / 4)
    while len(list(folder.glob("*.ended"))) < int(os.environ["LOCAL_WORLD_SIZE"]):
        if time.monotonic() > deadline and (outcome.status != 0 or signals.received):
            break
        time.sleep(_POLL_SECONDS)
    record = journal.read(failed=outcome.status != 0)
    shutil.rmtree(folder, ignore_errors=True)
    return Outcome(outcome.status, record, outcome.interrupted)


def _shared_folder() -> Path:
    job = [os.getppid(), os.environ.get("MASTER_PORT"), os.environ.get("TORCHELASTIC_RESTART_COUNT")]
    folder = Path(tempfile.gettempdir(), "-".join(map(str, ["autograd-fix", *job])))
    folder.mkdir(mode=0o700, exist_ok=True)
    # The name can be guessed, and the program will import from this folder.
    status = folder.lstat()
    private = sys.platform == "win32" or (status.st_uid == os.getuid() and not status.st_mode & 0o077)
    if not stat.S_ISDIR(status.st_mode) or not private:
        raise PermissionError(f"{folder} exists and is not private to this user")
    return folder
