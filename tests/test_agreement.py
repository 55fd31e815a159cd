"""The command agrees with what it stands on: git, GitHub, SARIF, the file system, Python and IPython."""

import json
import os
import subprocess
from pathlib import Path

import jsonschema
import pytest
from samples import FAULTY, fixed

from autograd_fix.api import fix_source
from autograd_fix.cli.discovery import Discovery
from autograd_fix.cli.settings import SettingsFinder

FILES = [
    "a.py",
    "b1.py",
    "#c.py",
    "d e.py",
    "pkg/a.py",
    "pkg/keep.py",
    "pkg/sub/a.py",
    "pkg/sub/keep.py",
    "x/pkg/a.py",
    "x/y.py/z.py",
]
PATTERNS = [
    "*;!*/;!*.py",
    "pkg/**;!pkg/keep.py",
    "pkg/;!pkg/keep.py",
    "pkg/*;!pkg/sub",
    "/a.py",
    "a.py",
    "pkg",
    "/pkg",
    "**/sub",
    "pkg/**/a.py",
    "**/a.py;!pkg/**/a.py",
    "*.py;!keep.py",
    "*.py/",
    "b[0-9].py",
    "[!a]*.py",
    "[[:alpha:]].py",
    "\\#c.py",
    "#c.py",
    "d\\ e.py",
    "a.py  ",
    "?.py",
    "*",
    "/*;!/pkg;/pkg/*;!/pkg/sub",
    "pkg/*/",
    "pkg/**/",
    "**",
    "p**g",
    "[a",
    "*/a.py",
    "!a.py",
    "sub/;!sub/",
    "x/**;!x/**/",
]


@pytest.mark.parametrize("place", ["", "pkg/"])
@pytest.mark.parametrize("patterns", PATTERNS)
def test_the_files_are_those_that_git_lists(sandbox, patterns, place):
    for name in FILES:
        sandbox.write(name, "")
    sandbox.git("init", "-q")
    sandbox.git("add", "x/pkg/a.py")
    sandbox.write(f"{place}.gitignore", patterns.replace(";", "\n"))
    listed = subprocess.check_output(
        ["git", "ls-files", "-zco", "--exclude-standard"], cwd=sandbox.root, text=True
    )
    found = Discovery(SettingsFinder())
    found.add_all([sandbox.root])
    assert set(found.targets) == {sandbox.root / name for name in listed.split("\0") if name.endswith(".py")}


def test_finding_no_file_is_said(sandbox):
    assert sandbox.run().stdout == "Found no Python file or notebook to check.\n"


def test_paths_start_at_the_repository_from_any_folder(sandbox):
    name = "lib/m\x1b.py"
    sandbox.write(name, FAULTY)
    sandbox.git("init", "-q")
    here = {"cwd": sandbox.write("scripts/notes", "").parent}
    log = json.loads(sandbox.run("--output-format=sarif", "../lib", **here).stdout)
    jsonschema.validate(
        log, json.loads((Path(__file__).parents[1] / "testdata/sarif-2.1.0.schema.json").read_text())
    )
    (run,) = log["runs"]
    assert run["results"][0]["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == "lib/m%1B.py"
    assert all(rule["fullDescription"]["text"] for rule in run["tool"]["driver"]["rules"])
    annotation = sandbox.run("--output-format=github", "../lib", **here).stdout
    assert "file=lib/m\\x1b.py," in annotation and "\x1b" not in annotation
    done = sandbox.run("--diff", f"../{name}", **here)
    assert f"Apply the patch in {sandbox.root}." in done.stderr
    sandbox.git("apply", stdin=done.raw)
    assert sandbox.read(name) == fixed(FAULTY)


def test_two_hard_links_are_one_file(sandbox):
    os.link(sandbox.write("a.py", FAULTY), sandbox.root / "b.py")
    assert sandbox.run("--write").returncode == 0
    assert sandbox.read("a.py") == sandbox.read("b.py") == fixed(FAULTY)


@pytest.mark.parametrize(
    "line", ["lazy import json", "lazy from json import loads", "A = [*p for p in Q]", "A = {**p for p in Q}"]
)
def test_python_3_15(sandbox, line):
    sandbox.write("a.py", f"{line}\n{FAULTY}")
    assert sandbox.run("--write").returncode == 0
    assert sandbox.read("a.py") == f"{line}\n{fixed(FAULTY)}"


WRITE = "y = torch.ones(2, requires_grad=True).exp()\ny[0] = 1\ny.sum().backward()"


@pytest.mark.parametrize(
    "cell",
    [
        "%%time\n    " + WRITE.replace("\n", "\n    "),
        ">>> " + WRITE.replace("\n", "\n>>> "),
        f"d[-1]?\n{WRITE}",
        f'd["a:b"] = !ls\n{WRITE}',
    ],
)
def test_valid_ipython_cells(cell):
    from IPython.core.inputtransformer2 import TransformerManager

    result = fix_source(json.dumps({"cells": [{"cell_type": "code", "source": cell}]}), "a.ipynb")
    assert ([each.rule.code for each in result.findings], result.remaining, result.broken_cells) == (
        ["AGF101"],
        (),
        (),
    )
    compile(
        TransformerManager().transform_cell(json.loads(result.source)["cells"][0]["source"]), "cell", "exec"
    )
