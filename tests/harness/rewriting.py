"""The engine on a program of several files, and what must hold of every rewrite."""

from __future__ import annotations

import ast
import difflib
import functools
import io
import tempfile
import tokenize
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from autograd_fix.fixing.engine import Engine, Target
from autograd_fix.fixing.selection import Selection, choose_rules
from autograd_fix.options import Options
from autograd_fix.source.project import find_scope

from .cases import Files, lay_out

DEFAULT = Options()


class Reported(NamedTuple):
    """The fields of a finding's JSON that do not depend on where the program lies."""

    path: str
    line: int
    column: int
    code: str
    severity: str
    fix: str | None
    message: str


@dataclass(frozen=True)
class Result:
    files: Files
    findings: list[Reported]
    declined: list[str]

    def places(self, *severities: str) -> set[tuple[str, int]]:
        return {(each.path, each.line) for each in self.findings if each.severity in severities}


def rewrite(files: Files, options: Options = DEFAULT, *, only: str | None = None) -> Result:
    """What `--write` makes of the program, with what it found first. `only` names one of its files."""
    return _rewrite(tuple(files.items()), options, only)


@functools.lru_cache(maxsize=4096)
def _rewrite(items: tuple[tuple[str, str], ...], options: Options, only: str | None) -> Result:
    files, selection = dict(items), Selection(options, choose_rules(["ALL"], []))
    with tempfile.TemporaryDirectory() as name:
        root = lay_out({**files, "setup.cfg": ""}, Path(name).resolve())
        names = {root / each: each for each in ([only] if only else files)}
        with Engine(Target(path, find_scope(path.parent), selection) for path in names) as engine:
            files.update((names[change.path], change.after.decode()) for change in engine.fix())
            report = engine.original_report()
    assert not report.problems
    findings = [
        Reported(
            names[each.path],
            each.span.line,
            each.span.column,
            each.rule.code,
            each.severity,
            each.fix and each.fix.safety,
            each.message,
        )
        for each in report.findings
    ]
    return Result(
        files, sorted(findings, key=by_place), [each.reason for each in report.notes_of("declined")]
    )


def by_place(finding: Reported) -> tuple:
    return finding[:4]


def removed_lines(before: str, after: str) -> set[int]:
    """The numbers of the lines that a diff would take out."""
    matcher = difflib.SequenceMatcher(None, before.split("\n"), after.split("\n"), autojunk=False)
    changes = (each for each in matcher.get_opcodes() if each[0] != "equal")
    return {index + 1 for _, start, stop, _, _ in changes for index in range(start, stop)}


def needlessly_changed(before: str, after: str, *, may_move: bool = False) -> list[str]:
    """The lines and comments that are gone though no code on them changed."""
    old, new = _statements(before), Counter(code for code, _ in _statements(after))
    changed = Counter(code for code, _ in old) - new
    edited = {number for code, lines in old if code in changed for number in lines}
    lines = before.split("\n")
    untouched = Counter(line for number, line in enumerate(lines, 1) if number not in edited)
    gone = untouched - Counter(after.split("\n"))
    indented = Counter(
        line.lstrip()
        for line in (Counter(after.split("\n")) - Counter(lines)).elements()
        if line[:1].isspace()
    )
    may_indent = may_move or after.count("no_grad():") > before.count("no_grad():")
    lost = [line for line in gone if not (may_indent and line.lstrip() in indented)]
    return lost + list(Counter(_comments(before)) - Counter(_comments(after)))


def _statements(source: str) -> list[tuple[str, range]]:
    """The code and the lines of each simple statement, and of the head of each compound one."""
    found = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.stmt) and hasattr(node, "body"):
            head = ast.unparse(node).split(":\n")[0]
            found.append((head, range(node.lineno, max(node.lineno + 1, node.body[0].lineno))))
        elif isinstance(node, ast.stmt):
            found.append((ast.unparse(node), range(node.lineno, node.end_lineno + 1)))
    return found


def _comments(source: str) -> Iterable[str]:
    tokens = tokenize.generate_tokens(io.StringIO(source).readline)
    return (token.string for token in tokens if token.type == tokenize.COMMENT)
