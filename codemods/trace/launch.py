"""Run a program under the tracer in a process of its own, and collect what it reported."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from autograd_fix.trace import boot, family, lifeline
from autograd_fix.trace.journal import Journal, Plan, Record
from autograd_fix.trace.program import Program, stand_ins, traced_environment
from autograd_fix.trace.signals import Signals

Stream = int | IO[bytes] | None
_POLL_SECONDS = 0.05
_HELPERS_SECONDS = 0.5
_RANKS_SECONDS = 20.0
"""Less than the 30 s for which torchrun waits before it kills a rank."""


@dataclass(frozen=True)
class Outcome:
    status: int
    """As a shell shows it: 128 and the signal's number for a program that a signal ended."""
    record: Record
    interrupted: bool = False
    has_background_jobs: bool = False

    @property
    def failed(self) -> bool:
        """Whether the program failed by itself, and not because the tracer stopped it."""
        return self.status != 0 and "fault" not in self.record.stopped_by


def torchrun_rank() -> int | None:
    """This process's rank on its machine, if torchrun started it as one of several."""
    rank, size = os.environ.get("LOCAL_RANK", ""), os.environ.get("LOCAL_WORLD_SIZE", "")
    several = "TORCHELASTIC_RUN_ID" in os.environ and rank.isdigit() and size.isdigit() and int(size) > 1
    return int(rank) if several else None


def run(program: Program, plan: Plan, folder: Path, signals: Signals, stdout: Stream) -> Outcome:
    """`folder` is for the journal."""
    journal = Journal(folder)
    journal.set_plan(plan)
    environment = traced_environment(journal, os.environ)
    environment.pop(boot.START, None)
    if program.is_command:
        environment["PATH"] = os.pathsep.join([*stand_ins(), *os.get_exec_path()])
    with lifeline.held(folder), signals.relay() as pass_signals_to:
        # Descriptors that the shell opened for the program, as for `<(...)`, stay open.
        child = subprocess.Popen(
            program.command,
            env=environment,
            stdout=stdout,
            close_fds=False,
            preexec_fn=lifeline.for_first_process(),
        )
        was_ended = False
        while not _ends_within(child, _POLL_SECONDS):
            pass_signals_to(child)
            stopping = journal.stopped()
            if stopping and not was_ended and torchrun_rank() is None and child.pid not in stopping:
                family.end_command(journal, child.pid)
                was_ended = True
            elif stopping:
                journal.let_stop()
    status = child.returncode if child.returncode >= 0 else 128 - child.returncode
    record = journal.read(failed=status != 0 and not was_ended)
    if was_ended:
        status = 1 if "fault" in record.stopped_by else 0
    return Outcome(status, record, signals.interrupted, program.is_command and _has_background_jobs(folder))


def _ends_within(child: subprocess.Popen[bytes], seconds: float) -> bool:
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(seconds)
    return child.returncode is not None


def _has_background_jobs(journal: Path) -> bool:
    """Helpers, such as the resource tracker of `multiprocessing`, end just after their program."""
    return torchrun_rank() is None and not family.wait_for(family.members(journal), _HELPERS_SECONDS)


def run_alone(program: Program, plan: Plan, signals: Signals, stdout: Stream) -> Outcome:
    with tempfile.TemporaryDirectory(prefix="autograd-fix-", ignore_cleanup_errors=True) as folder:
        return run(program, plan, Path(folder), signals, stdout)


def run_as_rank(program: Program, plan: Plan, signals: Signals, stdout: Stream, rank: int) -> Outcome:
    """The ranks of a machine share one journal, and rank 0 returns once all have ended."""
    folder = _shared_folder()
    outcome = run(program, plan, folder, signals, stdout)
    journal = Journal(folder)
    with contextlib.suppress(FileNotFoundError):
        journal.put(f"{rank}.ended", b"")
    if rank != 0:
        return outcome
    # If this rank failed, others may wait for it until torchrun ends them.
    deadline = time.monotonic() + (_RANKS_SECONDS if outcome.status == 0 else _RANKS_SECONDS / 4)
    while len(list(folder.glob("*.ended"))) < int(os.environ["LOCAL_WORLD_SIZE"]):
        if time.monotonic() > deadline and (outcome.status != 0 or signals.interrupted):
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
