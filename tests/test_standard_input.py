"""Editors' filters: standard input and fragments."""

import pytest
from samples import FAULTY, SPLIT, WORKING, as_jupyter_saves, fixed, notebook

FRAGMENT = """\
            h = self.project(x)
            length = h.norm(dim=-1, keepdim=True)
            h /= length
            other = torch.cat([x, x])
            other /= 2
        return F.cross_entropy(h, other)
"""


def test_write_prints_the_fixed_source_and_nothing_else(sandbox):
    source = WORKING.replace("\n", "\r\n")
    done = sandbox.run("--write", "-", stdin=source)
    assert (done.returncode, done.stdout) == (0, fixed(source))
    assert "+    a = a / b" in sandbox.run("--diff", "-", stdin=source).stdout
    assert sandbox.run("-", stdin=source).stdout.startswith("-:5:5: AGF001")
    assert [each.name for each in sandbox.root.iterdir()] == ["setup.cfg"]


@pytest.mark.parametrize(
    ("words", "source", "code"),
    [
        ([], b"def broken(:\n", 2),
        ([], b"caf\xe9 = 1\n", 2),
        (["--mistyped"], WORKING.encode(), 2),
        (["--select", "nothing"], WORKING.encode(), 2),
        (["--stdin-filename", "bad/a.py"], WORKING.encode(), 2),
        (["--stdin-filename", "old/a.py", "--exclude", "old", "--force-exclude"], WORKING.encode(), 0),
    ],
)
def test_write_never_empties_a_buffer(sandbox, words, source, code):
    sandbox.write("bad/pyproject.toml", "[tool.autograd-fix]\nwrong = 1\n")
    done = sandbox.run("--write", *words, "-", stdin=source)
    assert (done.returncode, done.raw) == (code, source)


def test_the_filename_gives_the_project_and_the_settings_and_is_not_written(sandbox):
    sandbox.write("layers.py", SPLIT["layers.py"])
    sandbox.write("saved.py", "old = 1\n")
    (error,) = sandbox.findings("--stdin-filename", "train.py", "-", stdin=SPLIT["train.py"])
    assert (error["path"], error["line"], error["severity"]) == ("train.py", 7, "error")
    sandbox.write("pyproject.toml", "[tool.autograd-fix]\nminimal = true\n")
    assert sandbox.run("--write", "--stdin-filename", "saved.py", "-", stdin=WORKING).stdout == WORKING
    assert sandbox.run("--write", "--stdin-filename", "saved.py", "-", stdin=FAULTY).stdout == fixed(FAULTY)
    assert sandbox.read("saved.py") == "old = 1\n"


def test_a_notebook_on_standard_input(sandbox):
    saved = as_jupyter_saves(notebook(WORKING))
    assert sandbox.run("--write", "--stdin-filename", "a.ipynb", "-", stdin=saved).stdout == fixed(saved)


def test_only_the_errors_of_a_fragment_are_fixed(sandbox):
    assert sandbox.run("--write", "-", stdin=FRAGMENT).stdout == fixed(FRAGMENT)
    sandbox.write("piece.py", FRAGMENT)
    (error,) = sandbox.findings("--minimal")
    assert (error["line"], error["column"]) == (3, 13)
    assert 2 in [each["line"] for each in error["related"]]
    sandbox.run("--write", "--line-ranges", "3-3", "piece.py")
    assert sandbox.read("piece.py") == fixed(FRAGMENT)
