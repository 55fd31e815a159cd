"""Start a rerun, and end it as soon as it has shown what is wanted.

A rerun repeats only the Python command that met the fault, with the arguments, folder and environment
that it had. The rest of a shell script, such as its `rm` and `cp`, does not run again.
"""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from autograd_fix.trace import boot, family, lifeline
from autograd_fix.trace.journal import Journal, Plan, Record, Start
from autograd_fix.trace.program import traced_environment
from autograd_fix.trace.rerun import landlock
from autograd_fix.trace.rerun.overlay import Overlay
from autograd_fix.trace.signals import Signals

_POLL_SECONDS = 0.02
_OTHER_RANKS_SECONDS = 20.0
_QUIET_LOGGERS = {
    "WANDB_MODE": "disabled",
    "COMET_START_ONLINE": "0",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
    "SWANLAB_MODE": "disabled",
    "HF_HUB_OFFLINE": "1",
    "MLFLOW_ALLOW_FILE_STORE": "true",
}


class Interrupted(Exception):
    """The user has asked the tool to stop."""


@dataclass(frozen=True)
class Rerun:
    record: Record
    failure: str | None
    """The program's last words, if it failed."""


def what_is_repeated() -> str:
    """What a rerun can still do to the world on this system, for the user to read."""
    loggers = "W&B, Comet, Neptune, ClearML, MLflow, SwanLab and the Hugging Face Hub were switched off"
    left = "other network requests were made again"
    if not landlock.version():
        left += ", and so were writes by compiled libraries that autograd-fix does not know"
    return f"The reruns wrote to a scratch folder. {loggers}; {left}."


class Runner:
    def __init__(self, signals: Signals) -> None:
        """Make this before the user's own run, which moves the position of standard input."""
        self._signals = signals
        try:
            self._input_start: int | None = os.lseek(0, 0, os.SEEK_CUR)
        except OSError:  # a pipe or a terminal cannot be read again
            self._input_start = None

    def run(self, first: Record, plan: Plan, patch: Mapping[Path, bytes]) -> Rerun:
        """Repeat the faulty commands of the `first` run, with `patch` in the place of those files."""
        with (
            self._signals.held(),
            tempfile.TemporaryDirectory(prefix="autograd-fix-", ignore_cleanup_errors=True) as name,
        ):
            scratch = Path(name).resolve()
            journal, overlay = Journal(scratch / "journal"), Overlay(name)
            journal.folder.mkdir()
            (scratch / "tmp").mkdir()
            journal.set_plan(plan)
            journal.put(boot.RERUN, boot.CONFINED if landlock.version() else b"")
            for path, content in patch.items():
                Path(overlay.to_write(str(path), keep=False)).write_bytes(content)
            with lifeline.held(journal.folder):
                children: list[subprocess.Popen[bytes]] = []
                try:
                    children.extend(self._start(each, journal, scratch) for each in first.faulty_starts)
                    status = self._wait(children, journal, first.trainers)
                finally:
                    family.kill(family.members(journal.folder, [child.pid for child in children]))
                    for child in children:
                        child.wait()
            record = journal.read(failed=status != 0)
            words = (scratch / "log").read_bytes()[-4000:].decode(errors="replace").strip().splitlines()
            failure = record.crash.strip().splitlines() or words or [f"exit status {status}"]
            return Rerun(record, failure[-1].replace(str(scratch / "written"), "") if status else None)

    def _start(self, start: Start, journal: Journal, scratch: Path) -> subprocess.Popen[bytes]:
        own = {
            **_QUIET_LOGGERS,
            **dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(scratch / "tmp")),
            "MLFLOW_TRACKING_URI": (scratch / "tmp" / "mlruns").as_uri(),
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTHONHASHSEED": "0",
            boot.START: start.name,
        }
        with contextlib.ExitStack() as files:
            stdin = subprocess.DEVNULL
            if start.input_file and os.path.isfile(start.input_file):
                stdin = files.enter_context(open(start.input_file, "rb")).fileno()
                os.lseek(stdin, start.input_position, os.SEEK_SET)
            elif self._input_start is not None:
                stdin = 0
                os.lseek(0, self._input_start, os.SEEK_SET)
            return subprocess.Popen(
                start.command,
                cwd=start.folder,
                env=traced_environment(journal, {**start.environment, **own}),
                stdin=stdin,
                stdout=subprocess.DEVNULL,
                stderr=files.enter_context((scratch / "log").open("ab")),
                start_new_session=True,  # Ctrl-C must not set off the program's own "save and exit"
                preexec_fn=_before_start(scratch),
            )

    def _wait(self, children: Sequence[subprocess.Popen[bytes]], journal: Journal, trainers: set[str]) -> int:
        """The exit status, or 0 once the processes that train have all gone far enough."""
        deadline = float("inf")
        while None in (statuses := [child.poll() for child in children]) and not any(statuses):
            if self._signals.interrupted:
                raise Interrupted
            if stopped := set(journal.stopped().values()):
                deadline = min(deadline, time.monotonic() + _OTHER_RANKS_SECONDS)
                if stopped >= trainers or time.monotonic() > deadline:
                    return 0
            time.sleep(_POLL_SECONDS)
        return next(filter(None, statuses), 0)


def _before_start(scratch: Path) -> Callable[[], None] | None:
    if sys.platform != "linux":
        return None
    steps = [lifeline.for_first_process(), landlock.confine_to(scratch) if landlock.version() else None]

    def prepare() -> None:
        for step in filter(None, steps):
            step()

    return prepare


def plan_after(first: Record, steps: int | None, *, copy_saved: bool) -> Plan:
    """For a rerun that records gradients until it is well past the faults of the `first` run."""
    plan = Plan(steps, record_gradients=True, copy_saved=copy_saved, last_fault=first.last_fault)
    return replace(plan, skip_checkpoints=copy_saved and any(fault.is_recomputed for fault in first.faults))
