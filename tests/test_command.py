"""The modes, flags and exit codes of the main command, and how it finds files."""

import importlib
import os
import subprocess
import sys

import pytest
from samples import FAULTY, SPLIT, WORKING, fixed

from autograd_fix import __version__
from autograd_fix.cli.discovery import is_generated


def test_report_never_writes_and_says_what_to_run(sandbox):
    sandbox.write("model.py", FAULTY)
    done = sandbox.run()
    assert done.returncode == 1
    assert done.stdout.startswith("model.py:7:5: AGF101 ")
    assert "`autograd-fix --minimal --diff .`" in done.stdout
    assert sandbox.read("model.py") == FAULTY
    assert sandbox.run("--exit-zero").returncode == 0


def test_diff_prints_only_a_patch_and_write_settles(sandbox):
    sandbox.write("src/model.py", WORKING)
    diff = sandbox.run("--diff", "src")
    assert diff.returncode == 1
    assert diff.stdout == (
        "--- a/src/model.py\n+++ b/src/model.py\n@@ -2,5 +2,5 @@\n \n \n"
        " def normalise(a, b):\n-    a /= b\n+    a = a / b\n     return a\n"
    )
    assert "src/model.py | +1 -1" in diff.stderr
    assert sandbox.read("src/model.py") == WORKING

    assert sandbox.run("--write", "src").returncode == 0
    assert sandbox.read("src/model.py") == fixed(WORKING)
    again = sandbox.run("--diff", "src")
    assert (again.returncode, again.stdout) == (0, "")
    assert "no proof" in again.stderr


def test_errors_come_first_and_minimal_leaves_warnings(sandbox):
    for name in "abcd":
        sandbox.write(f"{name}.py", WORKING)
    sandbox.write("z.py", FAULTY)
    assert [each["severity"] for each in sandbox.findings()] == ["error"] + ["warning"] * 4
    assert "Errors at z.py:7." in sandbox.run().stdout
    assert sandbox.run("--minimal", "--write").returncode == 0
    assert (sandbox.read("a.py"), sandbox.read("z.py")) == (WORKING, fixed(FAULTY))


def test_what_remains_after_write_is_reported_at_its_new_line(sandbox):
    sandbox.write("layers.py", SPLIT["layers.py"])
    patch = "def patch(t, mask, f):\n    t[mask] = f(t[mask])\n    return t\n"
    sandbox.write("train.py", SPLIT["train.py"].replace("y = squash", patch + "y = squash"))
    (error,) = sandbox.findings("--write", "train.py")
    assert sandbox.read("train.py").splitlines()[error["line"] - 1] == "y += 1"
    assert error["line"] > 10


def test_a_fix_in_a_file_that_was_not_named_is_reported_with_its_command(sandbox):
    for name, source in SPLIT.items():
        sandbox.write(name, source)
    done = sandbox.run("--write", "train.py")
    assert done.returncode == 1
    assert {name: sandbox.read(name) for name in SPLIT} == SPLIT
    command = done.stdout.split("run: ")[1].splitlines()[0]
    assert subprocess.run(command, shell=True, cwd=sandbox.root, env=sandbox.env).returncode == 0
    assert sandbox.findings("--minimal") == []


def test_declined_writes_are_counted_and_explained(sandbox):
    source = (
        "import torch\n\ndef f(w):\n    x = torch.mm(w, w)\n    y = x.view(-1)\n    x += 1\n    return y\n"
    )
    sandbox.write("model.py", source)
    done = sandbox.run()
    assert done.returncode == 0
    assert "Declined 1 in-place write" in done.stdout
    assert "model.py:6:5: declined: " in sandbox.run("--verbose").stdout


def test_line_ranges_fix_only_those_lines(sandbox):
    source = WORKING + WORKING.replace("normalise", "other")
    sandbox.write("model.py", source)
    assert sandbox.run("--write", "--line-ranges", "11-11", "model.py").returncode == 0
    assert sandbox.read("model.py") == WORKING + fixed(WORKING.replace("normalise", "other"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--diff", "--write"], "together"),
        (["missing.py"], "missing.py: does not exist"),
        (["--select", "AFG101"], "did you mean 'AGF101'"),
        (["--line-ranges", "5-2", "a.py"], "START-END"),
        (["--line-ranges", "1-2", "."], "one file"),
        (["--output-format", "xml"], "sarif"),
        (["--output-file", "a.py"], "overwrite"),
        (["--jobs", "0"], "--jobs"),
    ],
)
def test_wrong_usage(sandbox, words, message):
    sandbox.write("a.py", WORKING)
    done = sandbox.run(*words)
    assert done.returncode == 2
    assert message in done.stderr
    assert sandbox.read("a.py") == WORKING


def test_hidden_folders_environments_and_ignored_files_are_skipped(sandbox):
    skipped = [".tox/a.py", "env/lib/a.py", "node_modules/a.py", "runs/a.py", "src/old_a.py", "src/local.py"]
    for name in [*skipped, "src/a.py", "src/old_kept.py"]:
        sandbox.write(name, WORKING)
    sandbox.write("env/pyvenv.cfg", "")
    sandbox.write(".gitignore", "\ufeffruns/\r\nold_*.py\r\nbroken\\\r\n")
    sandbox.write("src/.gitignore", "!old_kept.py\n/local.py\n")
    sandbox.git("init")
    assert sandbox.reported_files() == sandbox.reported_files("src") == {"src/a.py", "src/old_kept.py"}
    assert sandbox.reported_files("runs", ".tox/a.py") == {"runs/a.py", ".tox/a.py"}
    assert "runs/a.py" in sandbox.reported_files("--no-respect-gitignore")


def test_a_generated_file_is_written_only_when_named(sandbox):
    source = "# This file was automatically generated from a template.\n" + WORKING
    sandbox.write("made.py", source)
    assert "Skipped 1 generated file" in sandbox.run("--write").stdout
    assert sandbox.read("made.py") == source
    sandbox.run("--write", "made.py")
    assert sandbox.read("made.py") == fixed(source)


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("# @generated\n", True),
        ("# Generated by the protocol buffer compiler.  DO NOT EDIT!\n", True),
        ('#!/usr/bin/env python\n"""Autogenerated from ops.yaml."""\n', True),
        ('"""Score the images generated by the model."""\n', False),
        ('"""train.ipynb\n\nAutomatically generated by Colab.\n"""\n', False),
        ("import torch\n# @generated\n", False),
    ],
)
def test_headers_that_say_generated(header, expected):
    assert is_generated(header) is expected


@pytest.mark.parametrize("command", ["check", "run", "cure"])
def test_help_has_a_sentence_for_each_option(sandbox, command):
    from typer.main import get_command

    text = sandbox.run(command, "--help", env={**sandbox.env, "COLUMNS": "200"}).stdout
    for parameter in get_command(importlib.import_module(f"autograd_fix.cli.{command}").app).params:
        if not parameter.hidden:
            assert parameter.help.endswith(".")
            assert parameter.name in ("paths", "words") or parameter.opts[0] in text


def test_shell_completion(sandbox):
    def complete(line):
        words = {
            "COMP_WORDS": line,
            "COMP_CWORD": str(line.count(" ")),
            "_AUTOGRAD_FIX_COMPLETE": "complete_bash",
        }
        return sandbox.run(env=sandbox.env | words).stdout.split()

    assert complete("autograd-fix --mini") == ["--minimal"]
    assert complete("autograd-fix --select stale") == ["stale-step"]
    assert complete("autograd-fix ser") == ["server"]


def test_runs_as_a_module_without_torch_or_libcst_when_there_is_nothing_to_fix(sandbox):
    sandbox.write("a.py", fixed(WORKING))
    command = [sys.executable, "-X", "importtime", "-m", "autograd_fix"]
    done = subprocess.run(command, cwd=sandbox.root, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "autograd_fix.fixing.engine" in imported
    assert imported.isdisjoint({"torch", "libcst", "pygls", "multiprocessing"})
    assert sandbox.run("--version").stdout == f"autograd-fix {__version__}\n"


def test_a_closed_pipe_and_an_ascii_console_give_no_traceback(sandbox):
    sandbox.write("modèle.py", WORKING.replace("a /= b", "a /= b  # 模型"))
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([sandbox.program], cwd=sandbox.root, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, b"")
    done = sandbox.run(env=sandbox.env | {"PYTHONIOENCODING": "ascii"})
    assert done.stdout.startswith("mod\\xe8le.py:5:5: AGF001")
