"""A seeded slice of the generated programs, and proof that the oracle sees what it claims to."""

from __future__ import annotations

from collections import Counter

import pytest
from generated import oracle
from generated.programs import Program, for_each_program
from generated.reduction import reduce

from autograd_fix.api import FixResult
from autograd_fix.findings import Finding, Span
from autograd_fix.options import Options
from autograd_fix.rules import Rule

COUNT = 200


@pytest.fixture(scope="module")
def verdicts() -> dict[Program, oracle.Verdict]:
    programs: list[Program] = []
    for_each_program(COUNT, 0, programs.append)
    return {program: oracle.judge(program) for program in programs}


@pytest.mark.parametrize("name", oracle.PROPERTIES)
def test_property(verdicts, name):
    assert sum(name in verdict.judged for verdict in verdicts.values()) > COUNT / 10
    for program, verdict in verdicts.items():
        if name in verdict.violations:
            reduced, reason = reduce(program, name)
            pytest.fail(f"{reason}\n{reduced.options}\n\n{reduced.source}", pytrace=False)


def test_about_half_work_and_most_others_are_located_and_repaired(verdicts):
    counts = Counter(each for verdict in verdicts.values() for each in (verdict.state, *verdict.notes))
    assert 0.35 * COUNT < counts["working"] < 0.65 * COUNT
    assert counts["invalid"] < 0.02 * COUNT
    assert counts["located"] > 0.9 * counts["failing"]
    assert counts["repaired"] > 0.75 * counts["failing"]


def program_of(*lines: str) -> Program:
    body = ["w = torch.randn(4, requires_grad=True)", *lines, "return [[[w], h]]"]
    return Program("import torch\ndef main():\n" + "".join(f"    {line}\n" for line in body), Options())


def use_tool(monkeypatch, old: str, new: str, error_line: int | None = None) -> None:
    """Put a text replacement in the tool's place."""

    def fix_source(source: str, options: Options) -> FixResult:
        span = Span(error_line or 0, 1, error_line or 0, 1)
        error = Finding(__file__, span, Rule.SAVED_TENSOR_OVERWRITTEN, "error", "")
        return FixResult(source.replace(old, new), (error,) if error_line else (), ())

    monkeypatch.setattr(oracle, "fix_source", fix_source)


SAVED = ["h = w.exp()", "h += 1"]


@pytest.mark.parametrize(
    ("lines", "old", "new", "error_line", "name", "reason"),
    [
        (["h = w * 2", "h[:2].add_(1)"], "add_", "add", None, "unharmed", "a value differs"),
        (["h = w * 2", "h += w.double()"], "h +=", "h = h +", None, "unharmed", "a dtype differs"),
        (["h = w * 2", "h += w"], "h += w", "h = h + w.data", None, "unharmed", "a gradient differs"),
        (["h = w * 2"], "w * 2", "w * 2 * 1", None, "stable", "changes it again"),
        (["h = w * 2"], "w * 2", "w *", None, "no-crash", "SyntaxError"),
        (["h = w * 2"], "", "", 4, "true-error", "on a working program"),
        (SAVED, "h +=", "h.data +=", 5, "right-repair", "a gradient differs"),
        (SAVED, "h += 1", "h.add_(1)", 5, "whole-repair", "modified by an inplace"),
        (["w += 1", "h = w * 2"], "w += 1", "w = w + 1", 4, "right-repair", "no longer a leaf"),
    ],
)
def test_the_oracle_catches_a_bad_tool(monkeypatch, lines, old, new, error_line, name, reason):
    use_tool(monkeypatch, old, new, error_line)
    violations = oracle.judge(program_of(*lines)).violations
    assert list(violations) == [name]
    assert reason in violations[name]


@pytest.mark.parametrize("write", ["h += 1", "h.data += 1"])
@pytest.mark.parametrize("error_line", [4, 5])
def test_only_the_line_of_the_write_counts_as_located(monkeypatch, write, error_line):
    use_tool(monkeypatch, write, "h = h + 1", error_line)
    verdict = oracle.judge(program_of("h = w.exp()", write))
    assert (verdict.state, verdict.violations) == ("failing", {})
    assert "repaired" in verdict.notes
    assert ("located" in verdict.notes) == (error_line == 5)


def test_an_error_in_code_that_never_ran_is_counted_apart(monkeypatch):
    use_tool(monkeypatch, "", "", error_line=6)
    verdict = oracle.judge(program_of("h = w * 2", "def update():", "    w.add_(1)"))
    assert (verdict.violations, verdict.notes) == ({}, {"error that may lie on a path that no run took"})


def test_reduction_keeps_only_what_the_violation_needs(monkeypatch):
    use_tool(monkeypatch, "add_", "add")
    program = program_of("h = w * 2", "g = h + 1", "for i in range(2):", "    h.add_(1)", "    g = g * 2")
    reduced, _ = reduce(program, "unharmed")
    assert reduced == program_of("h = w * 2", "h.add_(1)")
