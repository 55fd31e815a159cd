"""The speed table: autograd-fix on timm and transformers, as ratios measured in one run.

    python benchmarks/speed.py [--rows cpu cores file memory] [--libraries timm transformers] [--peers]

cpu     cold `--diff` in one process, against `ast.parse` of the files it checks, each tree dropped
cores   wall time on all cores against one, and whether the output is the same
file    one model file of timm in its project, wall time, against the parse of all timm
memory  the peak of all processes together, on all cores

Wall times mean little unless the machine is idle. Exits 1 if a limit is missed.
"""

from __future__ import annotations

import argparse
import functools
import os
import random
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from measuring import MEGABYTE, Run, cores, measure, run_tool
from workers import folder_of

from autograd_fix.cli.discovery import is_generated

ROWS = ("cpu", "cores", "file", "memory")
MODEL_FILES = ("models/resnet.py", "models/vision_transformer.py", "models/efficientnet.py")
PARSE = """import ast, sys
for name in open(sys.argv[1], encoding="utf-8").read().splitlines():
    with open(name, "rb") as file:
        ast.parse(file.read())
"""


class Row(NamedTuple):
    work: str
    value: float
    limit: float | None
    detail: str


def parse(files: Sequence[Path]) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        listing = Path(folder, "files.txt")
        listing.write_text("\n".join(map(str, files)), encoding="utf-8")
        run = measure([sys.executable, "-c", PARSE, listing])
    if run.exit_code:
        sys.exit(run.stderr)
    return run


def count_lines(files: Sequence[Path]) -> int:
    return sum(path.read_bytes().count(b"\n") for path in files)


class Library:
    """Each measurement is made once, however many rows need it."""

    def __init__(self, name: str, repeat: int) -> None:
        self.name, self.folder, self._repeat = name, folder_of(name), repeat
        self.files = sorted(self.folder.rglob("*.py"))
        self.checked = [path for path in self.files if not is_generated(path.read_text("utf-8", "replace"))]
        self.diff = functools.cache(self._diff)

    def fastest(self, work: Callable[[], Run]) -> Run:
        return min((work() for _ in range(self._repeat)), key=lambda run: run.wall)

    @functools.cached_property
    def parsed(self) -> Run:
        return self.fastest(lambda: parse(self.checked))

    def _diff(self, jobs: int) -> Run:
        return self.fastest(lambda: run_tool("--diff", f"--jobs={jobs}", self.folder, cwd=self.folder.parent))


def cpu_rows(library: Library) -> Iterator[Row]:
    ours, parsed = library.diff(1).cpu, library.parsed.cpu
    detail = f"{ours:.1f} s / {parsed:.1f} s, {count_lines(library.checked):,} lines"
    yield Row("--diff CPU / ast.parse of the checked files", ours / parsed, 8, detail)
    minimal = library.fastest(lambda: run_tool("--minimal", "--diff", "--jobs=1", library.folder)).cpu
    yield Row("the same with --minimal", minimal / parsed, 3, f"{minimal:.1f} s / {parsed:.1f} s")
    if library.checked != library.files:
        parsed = library.fastest(lambda: parse(library.files)).cpu
        detail = f"{ours:.1f} s / {parsed:.1f} s, {count_lines(library.files):,} lines"
        yield Row("--diff CPU / ast.parse with generated files", ours / parsed, None, detail)


def cores_rows(library: Library) -> Iterator[Row]:
    one, many = library.diff(1), library.diff(cores())
    detail = f"{many.wall:.1f} s / {one.wall:.1f} s; CPU {many.cpu:.1f} s / {one.cpu:.1f} s"
    yield Row(f"wall on {cores()} cores / on one", many.wall / one.wall, 0.7 if cores() > 1 else None, detail)
    differing = (one.stdout != many.stdout) + (one.stderr != many.stderr)
    yield Row(
        "output streams that differ between the two", differing, 0, f"{len(one.stdout):,} bytes of patch"
    )


def file_rows(library: Library) -> Iterator[Row]:
    for name in MODEL_FILES if library.name == "timm" else ():
        ours = library.fastest(functools.partial(run_tool, "--diff", library.folder / name))
        detail = f"{ours.wall:.2f} s / {library.parsed.wall:.2f} s; CPU {ours.cpu:.2f} s"
        yield Row(f"{name} wall / parse of all", ours.wall / library.parsed.wall, 0.6, detail)


def memory_rows(library: Library) -> Iterator[Row]:
    peak = library.diff(cores()).peak_bytes / MEGABYTE
    yield Row("peak MB of all processes", peak, 700, f"--jobs {cores()}")


def peer_rows(library: Library, size: int) -> Iterator[Row]:
    """On copies, as pyupgrade rewrites what it is given. TorchFix gets a sample, as it is slow."""
    sample = random.Random(0).sample(library.checked, min(size, len(library.checked)))
    peers = (
        ("ruff", ["check", "--isolated", "--no-cache", "--exit-zero"], library.checked),
        ("pyupgrade", ["--py310-plus", "--exit-zero-even-if-changed"], library.checked),
        ("torchfix", ["--jobs=1"], sample),
    )
    for name, flags, files in peers:
        program = shutil.which(name, path=f"{Path(sys.executable).parent}{os.pathsep}{os.getenv('PATH')}")
        if program is None:
            sys.exit(f"{name} is not installed: see benchmarks/requirements.txt")
        with tempfile.TemporaryDirectory() as folder:
            names = [f"{index}_{path.name}" for index, path in enumerate(files)]
            for path, copy in zip(files, names, strict=True):
                shutil.copy(path, Path(folder, copy))
            run = measure([program, *flags, *names], Path(folder))
        parsed = (library.parsed if files is library.checked else parse(files)).cpu
        detail = f"{run.cpu:.1f} s / {parsed:.2f} s, {count_lines(files):,} lines, exit code {run.exit_code}"
        yield Row(f"{name} CPU / ast.parse", run.cpu / parsed, None, detail)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rows", nargs="*", choices=ROWS, default=ROWS)
    parser.add_argument(
        "--libraries", nargs="+", default=["timm", "transformers"], help="packages or folders"
    )
    parser.add_argument("--repeat", type=int, default=1, help="take the fastest of this many runs")
    parser.add_argument("--peers", action="store_true", help="also run ruff, pyupgrade and TorchFix")
    parser.add_argument("--slice", type=int, default=20, metavar="FILES", help="of TorchFix's sample")
    options = parser.parse_args()
    makers: dict[str, Callable[[Library], Iterator[Row]]] = {
        "cpu": cpu_rows,
        "cores": cores_rows,
        "file": file_rows,
        "memory": memory_rows,
        "peers": functools.partial(peer_rows, size=options.slice),
    }
    missed = False
    print(f"{cores()} cores, load {os.getloadavg()[0]:.1f}, Python {sys.version.split()[0]}")
    for name in options.libraries:
        library = Library(name, options.repeat)
        print(f"{name}: {len(library.checked):,} of {len(library.files):,} files are checked", flush=True)
        for kind in [*options.rows, *["peers"] * options.peers]:
            for work, value, limit, detail in makers[kind](library):
                verdict = "" if limit is None else f"{'within' if value <= limit else 'MISSES'} {limit}"
                print(f"  {work:50} {value:7.2f}  {verdict:12} {detail}", flush=True)
                missed = missed or (limit is not None and value > limit)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
