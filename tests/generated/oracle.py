"""The properties that the tool must have on every program, judged by real torch."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass, field

from autograd_fix.api import FixResult, fix_source

from .programs import Program
from .running import CopyingRun, Run, difference, run
from .two_files import CUT, fix_as_two_files

PROPERTIES = {
    "no-crash": "the tool does not crash, and its output compiles",
    "stable": "a second --write changes nothing",
    "unharmed": "a safe fix changes no value, dtype or gradient of a working program",
    "true-error": "a program with an error fails or gives a wrong gradient",
    "right-repair": "a failing program that runs after its fixes matches autograd that copies its saves",
    "whole-repair": "a program whose errors were all fixed runs",
}


@dataclass
class Verdict:
    state: str
    """`working`, `failing`, or `invalid` if it raises something that is not autograd's."""
    judged: set[str] = field(default_factory=set)
    violations: dict[str, str] = field(default_factory=dict)
    """The reason, by property."""
    notes: set[str] = field(default_factory=set)

    def check(self, name: str, reason: str | None) -> None:
        self.judged.add(name)
        if reason:
            self.violations[name] = reason


def judge(program: Program, *, write_twice: bool = True) -> Verdict:
    source = program.source
    before = run(source)
    copying = CopyingRun(source) if before.has_autograd_fault or ".data" in source else None
    right = copying.result if copying else before
    if any(each.error and not each.has_autograd_fault for each in (before, right)):
        verdict = Verdict("invalid")
    else:
        verdict = Verdict("failing" if before.error or difference(right, before, 1e-6) else "working")

    try:
        fix = fix_as_two_files if CUT in source else fix_source
        fixed = fix(source, options=program.options)
        changed = fixed.source != source
        compile(fixed.source, "<fixed>", "exec")
        again = fixed.source
        if changed and write_twice:
            again = fix(again, options=program.options).source
    except Exception as error:
        verdict.check("no-crash", _brief(f"{type(error).__name__}: {error}"))
        return verdict
    verdict.check("no-crash", None)
    verdict.check("stable", "a second --write changes it again" if again != fixed.source else None)
    if changed:
        verdict.notes.add(f"{verdict.state}, rewritten")
    if verdict.state == "invalid":
        return verdict

    after = run(fixed.source) if changed else before
    # A rewrite may reorder the sum of a gradient, and bfloat16 rounds each term.
    tolerance = 3e-2 if "bfloat16" in source else 1e-4
    culprits = copying.culprits if copying else set()
    if verdict.state == "working":
        if changed:
            verdict.check("unharmed", _harm(before, after, tolerance))
        _judge_errors_of_working(verdict, source, fixed, culprits)
    else:
        _judge_repair(verdict, fixed, right, after, tolerance)
        lines = culprits | before.error_lines | right.error_lines
        if any(each.span.line in lines for each in _errors(fixed.findings)):
            verdict.notes.add("located")
    return verdict


def _judge_errors_of_working(verdict: Verdict, source: str, fixed: FixResult, culprits: set[int]) -> None:
    if not (errors := _errors(fixed.findings)):
        return
    if culprits:
        verdict.notes.add("error on an overwritten save whose gradient came out right")
    elif not every_path_runs(source):
        verdict.notes.add("error that may lie on a path that no run took")
    else:
        verdict.check("true-error", f"{errors[0].rule.code} on a working program")


def _judge_repair(verdict: Verdict, fixed: FixResult, right: Run, after: Run, tolerance: float) -> None:
    errors, left = _errors(fixed.findings), _errors(fixed.remaining)
    codes = "+".join(sorted({each.rule.code for each in errors})) or "warnings"
    problem = _harm(right, after, tolerance) if not right.error else after.error and _raises(after)
    if not problem:
        verdict.notes.add("repaired")
    if errors:
        verdict.notes.add("reported")
        verdict.check("true-error", None)
    if after.error and not after.has_autograd_fault:
        verdict.check("right-repair", f"after the fix of {codes}, {problem}")
    elif errors and not left:
        name = "whole-repair" if after.error else "right-repair"
        verdict.check("whole-repair", None)
        verdict.check(name, problem and f"after the fix of {codes}, {problem}")
    elif problem and not after.error and not left and "gradient" not in problem:
        verdict.check("right-repair", f"after the fix of {codes}, {problem}")


def _errors(findings: tuple) -> list:
    return [each for each in findings if each.severity == "error"]


def _harm(expected: Run, after: Run, tolerance: float) -> str | None:
    if after.error:
        return _raises(after)
    what = difference(expected, after, tolerance)
    return what and f"{what} differs"


def _raises(failed: Run) -> str:
    return f"it raises {_brief(failed.error or '')}"


def _brief(message: str) -> str:
    """Without what varies between programs, so that reasons can be counted."""
    return re.sub(r"\d+", "N", message.splitlines()[0].split(": [torch")[0])[:130]


def every_path_runs(source: str) -> bool:
    """All code is run, and each flag is tested just once: `main` tries every setting of the flags."""
    nodes = list(ast.walk(ast.parse(source)))
    lines = {
        node.lineno for node in nodes if isinstance(node, ast.stmt) and not isinstance(node, ast.Nonlocal)
    }
    has_idle_layer = any(f"{name}(" not in source for name in re.findall(r"layer\d+", source))
    if has_idle_layer or not lines <= CopyingRun(source).lines_run:
        return False
    tests = [ast.unparse(node.test) for node in nodes if isinstance(node, ast.If)]
    if not tests:
        return True
    calls = [ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call) and _passes_flag(node)]
    repeats = any(
        isinstance(inner, ast.If) or (isinstance(inner, ast.Call) and _passes_flag(inner))
        for node in nodes
        if isinstance(node, ast.For)
        for inner in ast.walk(node)
    )
    return not repeats and len(set(tests)) == len(tests) and len(set(calls)) == len(calls)


def _passes_flag(call: ast.Call) -> bool:
    return any(isinstance(each, ast.Name) and each.id in ("first", "second") for each in call.args)
