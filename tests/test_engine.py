"""The engine's rules for combining fixes, driven by a checker that follows a script."""

import re

import pytest
from samples import FAULTY, SPLIT, WORKING

import autograd_fix.analysis.check
from autograd_fix.cli import writing
from autograd_fix.findings import Edit, FileReport, Finding, Fix, Place, Span, TracedFault
from autograd_fix.fixing.engine import MAX_ROUNDS, Engine, Target
from autograd_fix.fixing.selection import Selection
from autograd_fix.options import Options
from autograd_fix.rules import Rule
from autograd_fix.source.project import Project, Scope, find_scope


def edit(path, line, start, end, text):
    return Edit(path, Span(line, start, line, end), text)


def finding(path, line, *edits, severity="warning", safety="safe"):
    fix = Fix(safety, "", frozenset(each.path for each in edits), lambda: list(edits)) if edits else None
    return Finding(path, Span(line, 1, line, 2), Rule.AUGMENTED_ASSIGNMENT, severity, "", fix)


def lines_matching(pattern, text):
    return [number for number, line in enumerate(text.splitlines(), 1) if re.search(pattern, line)]


@pytest.fixture
def fix(tmp_path, monkeypatch):
    """Fix `files` with a `script(path, text, traced)` of findings. Gives the texts and the last report."""

    def run(files, script, *, named=None, second_look=False, write=False, **target):
        class ScriptedChecker:
            def __init__(self, project, options, is_in_a_worker):
                self.project = project

            def check(self, path, traced=()):
                return FileReport(
                    tuple(script(path, self.project.document(path).text, traced)), (), second_look
                )

            def forget(self, path):
                pass

        monkeypatch.setattr(autograd_fix.analysis.check, "Checker", ScriptedChecker)
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        with Engine(
            [Target(tmp_path / name, Scope(tmp_path), **target) for name in named or files]
        ) as engine:
            changes = writing.write_changes(engine, engine.fix()) if write else engine.fix()
            changed = {change.path.name: change.after.decode() for change in changes}
            return files | changed, engine.report()

    return run


def test_equal_edits_count_once(fix):
    def script(path, text, _):
        shared = edit(path, 1, 1, 1, "clone\n")
        return [finding(path, line, shared) for line in (1, 2)]

    texts, report = fix({"a.py": "a\nb\n"}, script)
    assert (texts["a.py"], report.findings) == ("clone\na\nb\n", ())


@pytest.mark.parametrize("end", [1, 2], ids=["insertions", "replacements"])
def test_of_two_overlapping_fixes_the_error_goes_first_and_the_other_whole_in_the_next_round(fix, end):
    seen = []

    def script(path, text, _):
        if "3" not in text:
            yield finding(path, 1, edit(path, 2, 1, 2, "4"), edit(path, 1, 1, end, "3"))
        if text == "1\n2\n":
            yield finding(path, 1, edit(path, 1, 1, end, "5"), severity="error")
        seen.append(text)

    texts, _ = fix({"a.py": "1\n2\n"}, script)
    assert (seen[1], texts["a.py"]) == (("51\n2\n", "351\n4\n") if end == 1 else ("5\n2\n", "3\n4\n"))


def test_a_fix_is_withdrawn_if_its_fault_survives(fix):
    def script(path, text, _):
        yield finding(path, len(text.splitlines()), edit(path, 1, 1, 1, "pass\n"), severity="error")

    texts, report = fix({"a.py": "1\n"}, script)
    assert (texts, report.findings[0].fix) == ({"a.py": "1\n"}, None)
    assert [note.reason for note in report.notes_of("withdrawn")] == ["the fault is still there after it"]


def test_a_fix_is_withdrawn_alone_if_it_leaves_a_name_unbound(fix):
    def script(path, text, _):
        if "x = 1" in text:
            yield finding(path, 1, edit(path, 1, 1, 6, "pass"), severity="error")
        if "2" in text:
            yield finding(path, 3, edit(path, 3, 1, 2, "3"), severity="error")

    texts, report = fix({"a.py": "x = 1\nprint(x)\n2\n"}, script, second_look=True)
    assert texts == {"a.py": "x = 1\nprint(x)\n3\n"}
    assert [note.reason for note in report.notes_of("withdrawn")] == ["it leaves a name unbound"]


def test_rounds_that_do_not_settle_are_reported(fix):
    _, report = fix(
        {"a.py": "1\n"}, lambda path, *_: [finding(path, 1, edit(path, 1, 1, 1, "1"))], second_look=True
    )
    assert ["did not settle" in problem.cause for problem in report.problems] == [True]


def test_a_fix_is_dropped_whole_if_one_of_its_files_would_not_parse(fix):
    def script(path, text, _):
        if path.name == "a.py":
            yield finding(path, 1, edit(path, 1, 1, 2, "x"), edit(path.with_name("b.py"), 1, 1, 2, "("))
            yield finding(path, 2, edit(path, 2, 1, 2, "y")) if "y" not in text else finding(path, 2)

    texts, report = fix({"a.py": "a\na\n", "b.py": "b\n"}, script)
    assert texts == {"a.py": "a\ny\n", "b.py": "b\n"}
    assert [(each.path.name, "would not parse" in each.cause) for each in report.problems] == [("b.py", True)]


@pytest.mark.parametrize("locked", ["a.py", "b.py"])
def test_a_fix_in_two_files_is_not_written_in_part(fix, tmp_path, locked):
    def script(path, text, _):
        (tmp_path / locked).chmod(0o444)
        if text == "a\n":
            yield finding(path, 1, edit(path, 1, 1, 2, "x"), edit(path.with_name("b.py"), 1, 1, 2, "y"))

    files = {"a.py": "a\n", "b.py": "b\n"}
    texts, report = fix(files, script, write=True)
    assert texts == files == {name: (tmp_path / name).read_text() for name in files}
    assert (len(report.findings), len(report.problems)) == (1, 2)


def test_only_named_files_and_allowed_fixes_are_applied(fix):
    def script(path, text, _):
        yield finding(path, 1, edit(path.with_name("b.py"), 1, 1, 2, "x"))
        if text == "a\n":
            yield finding(path, 1, edit(path, 1, 1, 2, "1"), severity="error", safety="unsafe")

    files = {"a.py": "a\n", "b.py": "b\n"}
    texts, report = fix(files, script, named=["a.py"])
    assert (texts, len(report.findings)) == (files, 2)
    texts, _ = fix(files, script, named=["a.py"], selection=Selection(Options(unsafe_fixes=True)))
    assert texts == {"a.py": "1\n", "b.py": "b\n"}


def test_a_fault_of_the_tool_costs_one_file(fix):
    def script(path, text, _):
        if path.name == "a.py" and "x" in text:
            raise KeyError("oops")
        return [] if "x" in text else [finding(path, 1, edit(path, 1, 1, 2, "x"))]

    texts, report = fix({"a.py": "a\n", "b.py": "b\n"}, script, second_look=True)
    assert texts == {"a.py": "a\n", "b.py": "x\n"}
    assert "internal error" in report.problems[0].cause


def test_rounds_end_even_if_fixes_never_settle(fix):
    texts, report = fix(
        {"a.py": "a\n"}, lambda path, *_: [finding(path, 1, edit(path, 1, 1, 1, "a"))], second_look=True
    )
    assert (texts["a.py"], len(report.findings)) == ("a" * (MAX_ROUNDS + 1) + "\n", 1)


def test_line_ranges_follow_moved_lines(fix):
    def script(path, text, _):
        if "top" not in text:
            return [finding(path, 2, edit(path, 1, 1, 1, "top\n"))]
        return [finding(path, line, edit(path, line, 1, 2, "x")) for line in lines_matching("^[abc]", text)]

    texts, _ = fix(
        {"a.py": "a\nb\nc\n"}, script, second_look=True, selection=Selection(line_ranges=((2, 2),))
    )
    assert texts["a.py"] == "top\na\nx\nc\n"


def test_a_traced_fault_that_was_put_off_is_fixed_at_its_new_line(fix, tmp_path):
    def script(path, text, traced):
        for line in (fault.write.line for fault in traced):
            edits = edit(path, 1, 1, 1, f"n{line}\n"), edit(path, line, 2, 2, "_fixed")
            yield finding(path, line, *edits, severity="error")

    traced = tuple(TracedFault(Rule.AUGMENTED_ASSIGNMENT, Place(tmp_path / "a.py", line)) for line in (2, 3))
    texts, _ = fix({"a.py": "a\nb\nc\n"}, script, traced=traced, second_look=True)
    assert texts["a.py"] == "n4\nn2\na\nb_fixed\nc_fixed\n"


def test_output_is_the_same_for_any_number_of_workers(sandbox):
    for number in range(5):
        for name, source in {"faulty.py": FAULTY, "working.py": WORKING, "bad.py": "(", **SPLIT}.items():
            sandbox.write(f"part{number}/{name}", source)
    for mode in (["--diff"], ["--verbose"]):
        runs = [sandbox.run(*mode, "--jobs", jobs) for jobs in "124"]
        assert len({(done.returncode, done.stdout, done.stderr) for done in runs}) == 1
        assert "part4/faulty.py" in runs[0].stdout


def test_the_project_of_a_file(tmp_path, monkeypatch):
    files = ["repo/pyproject.toml", "repo/src/a.py", "repo/.scratch/x/a.py", "loose/pkg/sub/__init__.py"]
    files += ["loose/pkg/__init__.py", "repo/env/pyvenv.cfg", "repo/env/site-packages/lib/sub/a.py"]
    for name in [*files, "repo/env/site-packages/other/a.py", "plain/deep/er/a.py"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.chdir("/")

    def listed(folder, named=None):
        project = Project(*find_scope(tmp_path / folder, named and tmp_path / named))
        return [each.relative_to(tmp_path).as_posix() for each in (project.root, *project.files())]

    assert listed("repo/src") == ["repo", "repo/src/a.py"]
    assert listed("repo/.scratch/x") == ["repo/.scratch/x", "repo/.scratch/x/a.py"]
    assert listed("repo/env/site-packages/lib/sub") == ["repo/env/site-packages", files[-1]]
    assert listed("loose/pkg/sub")[0] == "loose"
    assert [listed("plain/deep/er", named)[0] for named in (None, "plain/deep")] == [
        "plain/deep/er",
        "plain/deep",
    ]
    monkeypatch.chdir(tmp_path / "plain")
    assert listed("plain/deep/er", "plain/deep")[0] == "plain"
