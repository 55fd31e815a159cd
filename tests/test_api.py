"""The Python API."""

import gc
import re
import sys

import pytest
from samples import FAULTY, REPOSITORY, SPLIT, WORKING, fixed

from autograd_fix import Options, SourceError, check_source, fix_source


def test_source_in_findings_and_fixed_source_out():
    state = sys.getrecursionlimit(), gc.get_threshold()
    source = FAULTY.replace("\n", "\r\n")
    (finding,) = check_source(source)
    assert (finding.rule.code, finding.span.line, finding.severity) == ("AGF101", 7, "error")
    result = fix_source(source)
    assert (result.source, result.findings, result.remaining) == (fixed(source), (finding,), ())
    assert (sys.getrecursionlimit(), gc.get_threshold()) == state


def test_options_and_selection():
    assert fix_source(WORKING).source == fixed(WORKING)
    assert fix_source(WORKING, options=Options(minimal=True)).source == WORKING
    assert check_source(WORKING, ignore=["AGF0"]) == ()
    with pytest.raises(ValueError, match="unknown rule"):
        check_source(WORKING, select=["E501"])


def test_only_a_path_brings_in_a_project(sandbox, monkeypatch):
    sandbox.write("layers.py", SPLIT["layers.py"])
    monkeypatch.chdir(sandbox.root)
    assert check_source(SPLIT["train.py"]) == ()
    assert [each.span.line for each in check_source(SPLIT["train.py"], "train.py")] == [7]


def test_bad_source_raises():
    with pytest.raises(SourceError, match="cannot be parsed") as caught:
        fix_source("x = 1\ndef (\n")
    assert caught.value.line == 2


def test_the_documented_example_prints_what_the_page_says(capsys):
    page = (REPOSITORY / "docs/api.md").read_text()
    code, output = re.search(r"```python\n(.*?)```\s*```text\n(.*?)```", page, re.DOTALL).groups()
    exec(code, {})
    assert capsys.readouterr().out == output
