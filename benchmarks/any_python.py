"""`--diff` over the standard library and every installed package. Nothing there is written.

    python benchmarks/any_python.py [NAME ...] [--skip NAME ...]

A name is `stdlib`, or a folder or module in site-packages. There must be no crash or internal error, no
refusal of a file that Python compiles, each patch must apply and compile, and no file may change unless
it, or failing that its package, imports torch. Files of that second kind are listed, to be read. Needs git.
"""

from __future__ import annotations

import argparse
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

from measuring import TOOL, Run, measure, patched_files

IMPORTS_TORCH = re.compile(rb"^\s*(?:import|from)\s+torch\b", re.MULTILINE)
CRASH = re.compile(r"internal error|^Traceback \(most recent call last\)")
NAMED_FILE = re.compile(r"[^\s:]+\.(?:pyw?|ipynb)\b")


def places() -> dict[str, Path]:
    found = {"stdlib": Path(sysconfig.get_path("stdlib"))}
    for folder in {sysconfig.get_path("purelib"), sysconfig.get_path("platlib")}:
        for path in sorted(Path(folder).iterdir()):
            if path.suffix == ".py" or (path.is_dir() and any(path.rglob("*.py"))):
                found[path.name] = path
    return {name: path.resolve() for name, path in found.items()}


def compiles(path: Path) -> bool:
    try:
        compile(path.read_bytes(), str(path), "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True


def crashes(run: Run, place: Path) -> Iterator[str]:
    lines = run.stderr.splitlines()
    yield from (line for line in lines if CRASH.search(line))
    if run.exit_code not in (0, 1, 2):
        yield f"exit code {run.exit_code} after {run.wall:.0f} s"
    refusals = [line for line in lines if line.startswith("error")]
    if run.exit_code == 2 and not refusals:
        yield f"exit code 2: {run.stderr[-300:]}"
    for line in refusals:
        name = NAMED_FILE.search(line)
        path = place.parent / name[0] if name else place
        if not CRASH.search(line) and (not path.is_file() or compiles(path)):
            yield line


def bad_patches(patch: bytes, place: Path) -> Iterator[str]:
    names = patched_files(patch)
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(place.parent / name, Path(folder, name))
        applied = subprocess.run(["git", "apply"], input=patch, cwd=folder, capture_output=True)
        if applied.returncode or not names:
            yield f"the patch does not apply: {applied.stderr.decode(errors='replace')[:300]}"
        for name in names:
            if compiles(place.parent / name) and not compiles(Path(folder, name)):
                yield f"{name} no longer compiles"
    uses_torch = any(IMPORTS_TORCH.search(path.read_bytes()) for path in place.rglob("*.py"))
    for name in names:
        if not IMPORTS_TORCH.search((place.parent / name).read_bytes()):
            if uses_torch:
                print(f"  to be read: {name} changes and does not import torch itself")
            else:
                yield f"{name} changes and has nothing to do with torch"


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*")
    parser.add_argument("--skip", nargs="+", default=[])
    parser.add_argument("--timeout", type=float, default=900, help="seconds for one package")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    known = places()
    if unknown := set(options.names) - known.keys():
        parser.error(f"not installed: {', '.join(sorted(unknown))}")
    chosen = [name for name in options.names or known if name not in options.skip]
    failures = changed = 0
    for name in chosen:
        place = known[name]
        command = [*TOOL, "--diff", "--isolated", "--no-respect-gitignore", "--output-format=concise", place]
        run = measure(command, place.parent, options.timeout)
        count = len(patched_files(run.stdout))
        print(f"{name:32} {run.cpu:7.1f} CPU s  exit code {run.exit_code}  {count} files changed", flush=True)
        for failure in (*crashes(run, place), *(bad_patches(run.stdout, place) if run.stdout else ())):
            print(f"  FAILED: {failure}")
            failures += 1
        changed += count
    print(f"{len(chosen)} packages, {changed} files changed, {failures} failures")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
