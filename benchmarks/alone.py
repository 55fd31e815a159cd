"""Whether context hides faults: what a function is told alone, its project must keep or clear with a proof.

    python benchmarks/alone.py [--clones 'clones/{owner}/{name}'] [FOLDER...]

Each top-level function or class is cut out with the imports and with the definitions of its file that it
names, and checked as a file of its own. Each error or suspect that it gets there is then looked up in the
report on the whole project: the repositories of real_sound.tsv, and the folders given. A suspect may also
be settled by what it calls: it goes away once its imports are in sight, with still no caller.
Exits 1 if one is lost.
"""

from __future__ import annotations

import argparse
import ast
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import repositories

from autograd_fix import Finding, Options, SourceError, check_source
from autograd_fix.fixing.engine import Engine, Report, Target
from autograd_fix.fixing.selection import Selection
from autograd_fix.source.project import find_scope

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
MINIMAL = Options(minimal=True)


def lines_of(statement: ast.stmt) -> range:
    first = min(each.lineno for each in (statement, *getattr(statement, "decorator_list", ())))
    return range(first, (statement.end_lineno or first) + 1)


def cut_outs(source: str) -> Iterator[tuple[range, str]]:
    """Each definition's lines, and a text with the same line numbers that holds only what it needs."""
    body, lines = ast.parse(source).body, source.split("\n")
    defined = {each.name: each for each in body if isinstance(each, DEFINITIONS)}
    names = {each: {n.id for n in ast.walk(each) if isinstance(n, ast.Name)} for each in defined.values()}
    shared = [each for each in body if isinstance(each, ast.Import | ast.ImportFrom)]
    for definition in defined.values():
        needed = [definition]
        for each in needed:
            needed += [defined[name] for name in names[each] & defined.keys() if defined[name] not in needed]
        kept = {number for statement in (*shared, *needed) for number in lines_of(statement)}
        yield lines_of(definition), "\n".join(line if n in kept else "" for n, line in enumerate(lines, 1))


def found_alone(path: Path) -> Iterator[tuple[Finding, str]]:
    try:
        source = path.read_text(encoding="utf-8")
        for lines, text in cut_outs(source) if "torch" in source else ():
            yield from (
                (each, text) for each in check_source(text, options=MINIMAL) if each.span.line in lines
            )
    except (SyntaxError, UnicodeError, SourceError):
        print(f"not checked: {path}")


def fate(alone: Finding, text: str, path: Path, report: Report) -> str:
    line = alone.span.line
    if any(line in (each.span.line, *(place.line for place in each.related)) for each in report.findings):
        return "kept"
    if any(each.span.line <= line <= each.span.end_line for each in report.notes_of("cleared")):
        return "cleared"
    with_imports = check_source(text, path.with_name(f"{path.stem}_alone.py"), MINIMAL)
    is_settled = alone.severity == "suspect" and not any(each.span.line == line for each in with_imports)
    return "settled" if is_settled else "lost"


def compare(root: Path) -> Counter[str]:
    fates: Counter[str] = Counter()
    for path in sorted(root.rglob("*.py")):
        if found := list(found_alone(path)):
            with Engine([Target(path, find_scope(path.parent, root), Selection(MINIMAL))]) as engine:
                report = engine.report()
            for finding, text in found:
                fates[outcome := fate(finding, text, path, report)] += 1
                if outcome == "lost":
                    print(f"lost: {path.relative_to(root.parent)}:{finding.span.line}: {finding.message}")
    print(f"{root.name}: {dict(fates)}", flush=True)
    return fates


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folders", nargs="*", type=Path)
    repositories.add_options(parser, required=False)
    options = parser.parse_args()
    total = sum((compare(folder.resolve()) for folder in options.folders), Counter[str]())
    for row in repositories.rows("real_sound.tsv", options) if options.clones else ():
        with tempfile.TemporaryDirectory() as folder:
            total += compare(repositories.lay_out(row, options, Path(folder)))
    print(
        f"{total['kept']} kept, {total['cleared']} cleared, {total['settled']} settled, {total['lost']} lost"
    )
    return int(total["lost"] > 0)


if __name__ == "__main__":
    sys.exit(main())
