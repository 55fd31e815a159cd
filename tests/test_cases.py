"""Every program in testdata/cases, on real torch before and after its rewrite. A new file is a new test."""

import ast
import json
import re
import subprocess
import sys

import pytest
from harness.cases import cases, lay_out
from harness.rewriting import DEFAULT, Reported, by_place, needlessly_changed, removed_lines, rewrite
from harness.running import run

from autograd_fix.options import Options

MINIMAL, UNSAFE = Options(minimal=True), Options(unsafe_fixes=True)
MODES = {"repair": (DEFAULT, MINIMAL), "diagnose": (DEFAULT, UNSAFE), "preserve": (DEFAULT,)}


def each_case(*groups):
    return pytest.mark.parametrize("case", cases(*groups), ids=str)


def why_wrong(case, files):
    """None if the program computes what one of the case's references does."""
    accepted = [run(each) for each in case.references]
    if not accepted or case.accepts_as_written:
        accepted.append(run(case.files, copying_saves=case.group != "preserve"))
    assert all(each.returned is not None for each in accepted), f"a reference gives nothing: {accepted}"
    reasons = [run(files).differs_from(each) for each in accepted]
    return reasons[0] if all(reasons) else None


@each_case("repair", "diagnose")
def test_the_fault_is_real_and_located(case):
    assert why_wrong(case, case.files), "the program is right as it stands"
    error = run(case.files).error
    assert error is None or re.search("in-?place|second time", error), "it fails for another reason"
    result = rewrite(case.files)
    errors, named = result.places("error"), result.places("error", "suspect")
    assert errors & case.marked("culprit") or named & (case.marked("suspect") | case.marked("advice"))


@each_case("repair")
@pytest.mark.parametrize("options", [DEFAULT, MINIMAL], ids=["default", "minimal"])
def test_safe_fixes_repair_it(case, options):
    assert why_wrong(case, rewrite(case.files, options).files) is None


@each_case("diagnose")
def test_unsafe_fixes_repair_it(case):
    fixed = rewrite(case.files, UNSAFE).files
    if case.marked("advice"):
        assert fixed == case.files
    else:
        assert why_wrong(case, fixed) is None


@each_case("diagnose")
def test_safe_fixes_leave_the_decision_to_the_author(case):
    before, after = run(case.files), run(rewrite(case.files).files)
    if before.error:
        # Shapes and version numbers follow the colon.
        assert (after.error or "").split(": [")[0] == before.error.split(": [")[0]
    else:
        assert after.differs_from(before) is None


@each_case("preserve")
def test_a_working_program_computes_the_same(case):
    assert why_wrong(case, rewrite(case.files).files) is None


@each_case("preserve")
def test_a_working_program_gets_no_error(case):
    assert not rewrite(case.files).places("error")
    if case.marked("doubtful"):
        return
    assert not rewrite(case.files).places("suspect")
    assert rewrite(case.files, MINIMAL).files == case.files
    assert rewrite(case.files, UNSAFE).files == rewrite(case.files).files


@pytest.mark.parametrize("case", [c for c in cases() if c.marked("rewrite") | c.marked("leave")], ids=str)
def test_markers_are_met(case):
    files, result = case.files, rewrite(case.files)
    assert not case.marked("leave") & result.places("error", "suspect", "warning")
    assert case.marked("rewrite") <= {
        (each.path, each.line) for each in result.findings if each.fix == "safe"
    }
    for name, line in case.marked("rewrite"):
        before, after = files[name], result.files[name]
        is_cloned = "[" in before.split("\n")[line - 1] and after.count(".clone()") > before.count(".clone()")
        assert is_cloned or line in removed_lines(before, after), f"{name}:{line}"


@each_case()
def test_the_output_parses_settles_and_keeps_other_lines(case):
    for options in MODES[case.group]:
        files, fixed = case.files, rewrite(case.files, options).files
        for name, text in fixed.items():
            ast.parse(text)
            assert not needlessly_changed(files[name], text, may_move=options.unsafe_fixes)
        assert rewrite(fixed, options).files == fixed


@pytest.fixture(scope="module")
def report_on_all_cases(tmp_path_factory):
    """One call of the command, as in a repository of unrelated scripts."""
    files = {f"{case}/{name}": text for case in cases() for name, text in case.files.items()}
    root = lay_out({**files, "setup.cfg": ""}, tmp_path_factory.mktemp("cases"))
    command = [sys.executable, "-m", "autograd_fix", "--output-format", "json", "."]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=300)
    assert done.returncode == 1, done.stderr
    return [Reported(*(each[field] for field in Reported._fields)) for each in json.loads(done.stdout)]


@each_case()
def test_a_file_gets_the_same_findings_alone_and_with_its_folder(case, report_on_all_cases):
    files = case.files
    together = rewrite(files).findings
    among_all = [
        each._replace(path=each.path.removeprefix(f"{case}/"))
        for each in report_on_all_cases
        if each.path.startswith(f"{case}/")
    ]
    assert sorted(among_all, key=by_place) == together
    for name in files if len(files) > 1 else ():
        assert rewrite(files, only=name).findings == [each for each in together if each.path == name]


@pytest.mark.parametrize(
    ("after", "lost"),
    [
        ("a = a + 1  # why\nb  =  2\n\n", []),
        ("a = a + 1\nb  =  2\n\n", ["# why"]),
        ("a = a + 1  # why\nb = 2\n\n", ["b  =  2"]),
        ("a = a + 1  # why\nb  =  2\n", [""]),
    ],
)
def test_the_harness_notices_a_needless_change(after, lost):
    assert needlessly_changed("a += 1  # why\nb  =  2\n\n", after) == lost
