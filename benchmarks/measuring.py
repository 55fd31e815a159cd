"""Run a command in a fresh process, and measure its time and memory. Needs psutil and a Unix."""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import psutil
from workers import resident_bytes

TOOL = (sys.executable, "-m", "autograd_fix")
MEGABYTE = 2**20
TIMEOUT = 1800


class Run(NamedTuple):
    wall: float
    cpu: float
    """User and system seconds, with those of the workers."""
    peak_bytes: int
    """The largest sum of the resident sizes of all its processes, sampled twenty times a second."""
    exit_code: int
    stdout: bytes
    stderr: str


def measure(command: Sequence[str | Path], cwd: Path | None = None, timeout: float | None = None) -> Run:
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        start, peak, ended = time.perf_counter(), 0, threading.Event()
        process = subprocess.Popen(command, cwd=cwd, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr)
        watched = psutil.Process(process.pid)

        def watch() -> None:
            nonlocal peak
            while not ended.wait(0.05):
                peak = max(peak, resident_bytes(watched))
                if timeout is not None and time.perf_counter() - start > timeout:
                    with contextlib.suppress(psutil.Error):
                        for each in (*watched.children(), watched):
                            each.kill()

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        ended.set()
        watcher.join()
        stdout.seek(0)
        stderr.seek(0)
        cpu = usage.ru_utime + usage.ru_stime
        return Run(wall, cpu, peak, process.returncode, stdout.read(), stderr.read().decode(errors="replace"))


def run_tool(*arguments: str | Path, cwd: Path | None = None, timeout: float = TIMEOUT) -> Run:
    """A run that fails has done less work than it should, so it ends the benchmark."""
    run = measure([*TOOL, *arguments], cwd, timeout)
    if run.exit_code not in (0, 1) or "Traceback (most recent call last)" in run.stderr:
        sys.exit(
            f"autograd-fix ended with exit code {run.exit_code} after {run.wall:.0f} s:\n{run.stderr[-2000:]}"
        )
    return run


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def patched_files(patch: bytes) -> list[str]:
    """The paths that a patch changes, relative to the folder it was made in."""
    return [os.fsdecode(name) for name in re.findall(rb"^--- a/.*\n\+\+\+ b/([^\t\n]*)", patch, re.MULTILINE)]
