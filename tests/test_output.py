"""The report's formats, and what a terminal gets."""

import contextlib
import json
import os
import pty
import subprocess
import sys
from pathlib import Path

from samples import FAULTY, WORKING

from autograd_fix.cli import console
from autograd_fix.cli.formats import OutputFormat, render
from autograd_fix.findings import Finding, Fix, Related, Span
from autograd_fix.rules import Rule


def awkward_finding():
    path = Path.cwd() / "a b,c:%é\n.py"
    related = (Related(path, 1, "saved\r\n::error::"),)
    return Finding(
        path, Span(2, 1, 2, 3), Rule.LEAF_WRITTEN, "error", "`f[0](x)` {0} 5%\n\x1b[2J", None, related
    )


def test_json_has_the_fields_of_the_contract(sandbox):
    sandbox.write("src/a.py", FAULTY)
    (finding,) = sandbox.findings()
    message, related = finding.pop("message"), finding.pop("related")
    place = {"path": "src/a.py", "line": 7, "column": 5, "end_line": 7, "end_column": 16, "cell": None}
    assert finding == place | {
        "code": "AGF101",
        "rule": "saved-tensor-overwritten",
        "severity": "error",
        "fix": "safe",
    }
    assert message
    assert all(each.keys() == {"path", "line", "cell", "message"} for each in related)
    assert 6 in [each["line"] for each in related]
    (outside,) = sandbox.findings("../src", cwd=sandbox.write("other/x.txt", "").parent)
    assert outside["path"] == str(sandbox.root / "src/a.py")


def test_output_file_and_statistics(sandbox):
    sandbox.write("a.py", WORKING)
    sandbox.write("b.py", WORKING)
    done = sandbox.run("--output-format", "json", "--output-file", "out/report.json")
    assert (done.stdout, len(json.loads(sandbox.read("out/report.json")))) == ("", 2)
    assert sandbox.run("--statistics", "-q").stdout.split() == ["2", "AGF001", "[*]", "augmented-assignment"]
    assert len(sandbox.run("--output-format", "concise", "--quiet").stdout.splitlines()) == 2


def test_the_full_report_shows_the_evidence_in_each_file(sandbox, monkeypatch):
    monkeypatch.chdir(sandbox.root)
    model = sandbox.write("model.py", "def f(x):\n\treturn x.relu()\n")
    train = sandbox.write("train.py", "y = f(x)\n" + "\n" * 8 + "名 = 1; y += 1  # \x1b[2J\n")
    related = (Related(model, 2, "saved by relu"), Related(train, 1, "`y` is that tensor"))
    fix = Fix("safe", "write `y = y + 1`", frozenset([train]))
    finding = Finding(
        train, Span(10, 8, 10, 14), Rule.SAVED_TENSOR_OVERWRITTEN, "error", "boom", fix, related
    )
    expected = """\
train.py:10:8: AGF101 boom
  --> model.py:2
   |
 2 |     return x.relu()
   |     --------------- saved by relu
  --> train.py:1
   |
 1 | y = f(x)
   | -------- `y` is that tensor
...
10 | 名 = 1; y += 1  # \\x1b[2J
   |         ^^^^^^ error: saved-tensor-overwritten
   = fix: write `y = y + 1`

"""
    assert render([finding], OutputFormat.full) == expected


def test_github_annotations_are_escaped(sandbox):
    assert render([awkward_finding()], OutputFormat.github) == (
        "::error title=autograd-fix (AGF103),file=a b%2Cc%3A%25é%0A.py,line=2,endLine=2,col=1,endColumn=3::"
        "a b,c:%25é%0A.py:2:1: AGF103 `f[0](x)` {0} 5%25%0A\\x1b[2J%0A"
        "a b,c:%25é%0A.py:1: saved%0D%0A::error::\n"
    )
    sandbox.write("a.py", FAULTY)
    (line,) = sandbox.run("--output-format", "github").stdout.splitlines()
    assert line.startswith("::error title=autograd-fix (AGF101),file=a.py,line=7,")


def test_a_concise_finding_stays_on_one_line():
    assert render([awkward_finding()], OutputFormat.concise) == (
        "a b,c:%é\\n.py:2:1: AGF103 `f[0](x)` {0} 5%\\n\\x1b[2J\n"
    )


def test_sarif(sandbox):
    sandbox.write("a.py", FAULTY)
    log = json.loads(sandbox.run("--output-format", "sarif").stdout)
    (run,) = log["runs"]
    (result,) = run["results"]
    assert (log["version"], result["level"]) == ("2.1.0", "error")
    assert run["tool"]["driver"]["rules"][result["ruleIndex"]]["id"] == result["ruleId"] == "AGF101"
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "a.py"},
        "region": {"startLine": 7, "startColumn": 5, "endLine": 7, "endColumn": 16},
    }
    assert 6 in [each["physicalLocation"]["region"]["startLine"] for each in result["relatedLocations"]]

    (awkward,) = json.loads(render([awkward_finding()], OutputFormat.sarif))["runs"][0]["results"]
    assert (
        awkward["locations"][0]["physicalLocation"]["artifactLocation"]["uri"]
        == "a%20b%2Cc%3A%25%C3%A9%0A.py"
    )
    assert awkward["message"]["text"].startswith("`f\\[0\\](x)` {{0}}")


def on_terminal(sandbox, *words, **env):
    ours, theirs = pty.openpty()
    env = sandbox.env | {"TERM": "xterm"} | env
    subprocess.run([sandbox.program, *words], cwd=sandbox.root, env=env, stdout=theirs, stderr=theirs)
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while chunk := terminal.read(4096):
            shown += chunk
    return shown.decode()


def test_colour_only_on_a_terminal(sandbox):
    sandbox.write("a.py", WORKING)
    assert "\x1b[32m+    a = a / b\x1b[0m" in on_terminal(sandbox, "--diff")
    assert "\x1b[1ma.py:5:5:" in on_terminal(sandbox)
    assert "\x1b" not in on_terminal(sandbox, NO_COLOR="1") + sandbox.run().stdout


def test_the_progress_bar_waits_and_then_cleans_up(monkeypatch, capsys):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    clock = [0]
    monkeypatch.setattr(console.time, "monotonic", lambda: clock[0])
    bar = console.ProgressBar()
    bar(1, 4)
    assert capsys.readouterr().err == ""
    clock[0] = 5
    bar(2, 4)
    bar(4, 4)
    _, drawn, erased, end = capsys.readouterr().err.split("\r")
    assert drawn.endswith("] 2/4 files")
    assert (erased, end) == (" " * len(drawn), "")
