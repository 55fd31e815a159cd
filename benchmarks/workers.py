"""What worker processes gain and cost: wall time against one process, and the peak memory of them all.

    python benchmarks/workers.py [PACKAGE | FOLDER] [--jobs N ...]

The default is the installed transformers. Memory is the largest sum of the processes' resident sizes,
sampled ten times a second; it counts shared pages once for each process. Needs psutil.
"""

from __future__ import annotations

import argparse
import contextlib
import hashlib
import importlib.util
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil


class Measurement(NamedTuple):
    wall: float
    cpu: float
    peak_bytes: int
    output_digest: str


def resident_bytes(process: psutil.Process) -> int:
    total = 0
    with contextlib.suppress(psutil.Error):
        for each in (process, *process.children()):
            total += each.memory_info().rss
    return total


def children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(folder: Path, jobs: int) -> Measurement:
    command = [sys.executable, "-m", "autograd_fix", "--diff", "--jobs", str(jobs), str(folder)]
    with tempfile.TemporaryFile() as output:
        start, cpu_before, peak = time.perf_counter(), children_cpu(), 0
        process = subprocess.Popen(command, stdout=output, stderr=output)
        watched = psutil.Process(process.pid)
        while process.poll() is None:
            peak = max(peak, resident_bytes(watched))
            time.sleep(0.1)
        wall = time.perf_counter() - start
        if process.returncode not in (0, 1):
            print(f"--jobs {jobs} ended with exit code {process.returncode}", file=sys.stderr)
        output.seek(0)
        return Measurement(wall, children_cpu() - cpu_before, peak, hashlib.sha256(output.read()).hexdigest())


def folder_of(name: str) -> Path:
    if os.path.isdir(name):
        return Path(name)
    spec = importlib.util.find_spec(name)
    if spec is None or spec.origin is None:
        sys.exit(f"{name} is neither a folder nor an installed package")
    return Path(spec.origin).parent


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("library", nargs="?", default="transformers")
    parser.add_argument("--jobs", type=int, nargs="+", default=[1, os.cpu_count()])
    options = parser.parse_args()
    runs = {jobs: measure(folder_of(options.library), jobs) for jobs in options.jobs}
    first = runs[options.jobs[0]]
    print("jobs  wall s  of first   CPU s  peak MB")
    for jobs, run in runs.items():
        share = run.wall / first.wall
        print(f"{jobs:4}  {run.wall:6.1f}  {share:8.2f}  {run.cpu:6.1f}  {run.peak_bytes >> 20:7}")
    is_same = len({run.output_digest for run in runs.values()}) == 1
    print("The output is the same." if is_same else "The output DIFFERS.")
    return int(not is_same)


if __name__ == "__main__":
    sys.exit(main())
