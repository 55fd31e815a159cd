"""Whether a library still passes its own tests after `--write`.

    python benchmarks/library_tests.py LIBRARY [OPTIONS] [-- PYTEST-ARGUMENT...]

LIBRARY is a checkout, or the name of an installed package that ships its tests. The fixes go into a copy,
tests included. The tests that run are those in files named after a changed module, or that name a changed
function or class. Each that fails is run again on the unchanged library. Exits 1 if one newly fails.

This runs the library's code. Read its test configuration first, and leave out the tests that use the
network with `--leave-out`: some connect as soon as they are imported.
"""

from __future__ import annotations

import argparse
import ast
import difflib
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree import ElementTree

from measuring import run_tool


def copy_of(library: str, folder: Path) -> Path:
    if Path(library).is_dir():
        return Path(shutil.copytree(library, folder, symlinks=True, ignore=shutil.ignore_patterns(".git")))
    spec = importlib.util.find_spec(library)
    if spec is None or not spec.submodule_search_locations:
        sys.exit(f"{library} is neither a folder nor an installed package")
    shutil.copytree(spec.submodule_search_locations[0], folder / library)
    return folder


def changed_definitions(before: Path, after: Path) -> Iterator[str]:
    old, new = (path.read_text(encoding="utf-8").split("\n") for path in (before, after))
    steps = difflib.SequenceMatcher(None, old, new).get_opcodes()
    lines = [first + 1 for kind, first, *_ in steps if kind != "equal"]
    for node in ast.parse("\n".join(old)).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and any(
            node.lineno <= line <= (node.end_lineno or 0) for line in lines
        ):
            yield node.name


def tests_for(changed: Sequence[Path], before: Path, after: Path, options: argparse.Namespace) -> list[str]:
    names = {name for path in changed for name in changed_definitions(before / path, after / path)}
    stems = {f"test_{path.stem.strip('_')}" for path in changed}
    found = []
    for path in sorted(after.glob(options.tests)):
        name, text = path.relative_to(after).as_posix(), path.read_text(encoding="utf-8")
        if path.stem in stems or not names.isdisjoint(re.findall(r"\w+", text)):
            if options.leave_out and re.search(options.leave_out, f"{name}\n{text}"):
                print(f"left out: {name}")
            else:
                found.append(name)
    return found


def outcomes(root: Path, tests: Sequence[str], options: argparse.Namespace) -> dict[tuple[str, str], bool]:
    """Whether each test passed, by its file and name. Skipped tests are left out."""
    report = root / "outcomes.xml"
    path = os.pathsep.join(filter(None, (str(root / options.import_from), os.environ.get("PYTHONPATH"))))
    subprocess.run(
        [
            *(sys.executable, "-m", "pytest", "--continue-on-collection-errors", *options.pytest),
            *(f"--junit-xml={report}", "-o", "junit_family=legacy", *tests),
        ],
        cwd=root,
        env={**os.environ, "PYTHONPATH": path},
        stdout=subprocess.DEVNULL,
    )
    if not report.exists():
        sys.exit(f"pytest ran no test in {root}")
    files = {test.removesuffix(".py").replace("/", "."): test for test in tests}
    found = {}
    for case in ElementTree.parse(report).iter("testcase"):
        name = ".".join(filter(None, (case.get("classname"), case.get("name"))))
        file = next((files[each] for each in files if f"{name}.".startswith(f"{each}.")), case.attrib["file"])
        if case.find("skipped") is None:
            found[file, name] = case.find("failure") is None and case.find("error") is None
    return found


def compare(folder: Path, options: argparse.Namespace) -> int:
    before, after = (copy_of(options.library, folder / name) for name in ("before", "after"))
    (after / ".git").mkdir()
    run_tool("--write", "--silent", ".", cwd=after)
    sources = (path.relative_to(after) for path in sorted(after.rglob("*.py")) if path.is_file())
    changed = [path for path in sources if (before / path).read_bytes() != (after / path).read_bytes()]
    tests = tests_for(changed, before, after, options)
    if not tests:
        sys.exit(f"no test in {options.tests} bears on the {len(changed)} changed files")
    now = outcomes(after, tests, options)
    failed = [test for test, passed in now.items() if not passed]
    earlier = outcomes(before, sorted({file for file, _ in failed}), options) if failed else {}
    # A file that no longer imports has one failure, under a name that the earlier run lacks.
    newly = [test for test in failed if earlier.get(test, True)]
    for _, name in newly:
        print(f"newly fails: {name}")
    print(
        f"{Path(options.library).name}: {len(changed)} files changed; in {len(tests)} test files,"
        f" {len(now) - len(failed)} pass, {len(failed) - len(newly)} failed before too,"
        f" {len(newly)} newly fail"
    )
    return int(bool(newly))


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("library")
    parser.add_argument("--import-from", default=".", metavar="DIR", help="the folder that holds the package")
    parser.add_argument("--tests", default="**/test_*.py", metavar="GLOB", help="the files to choose from")
    parser.add_argument("--leave-out", metavar="REGEX", help="the test files whose path or text matches")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="a new folder to leave both copies in")
    parser.add_argument("pytest", nargs="*")
    options = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as folder:
        return compare((options.keep or Path(folder)).resolve(), options)


if __name__ == "__main__":
    sys.exit(main())
