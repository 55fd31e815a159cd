"""`--interactive`, `--add-noqa` and `--since`, through the command."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from samples import SPLIT

THREE = "import torch\n" + "".join(
    f"def {name}(x):\n    {name} = torch.sin(x)\n    {name} *= 2\n    return {name}\n" for name in "abc"
)


def notebook(*sources):
    return json.dumps({"cells": [{"cell_type": "code", "source": each} for each in sources]})


@pytest.mark.parametrize(
    ("answers", "lines"),
    [
        ("y\nn\ns\n", ["a = a * 2", "b *= 2", "c *= 2  # noqa: AGF001"]),
        ("what\nn\na\n", ["a *= 2", "b = b * 2", "c = c * 2"]),
        ("y\nq\ny\n", ["a = a * 2", "b *= 2", "c *= 2"]),
        ("", ["a *= 2", "b *= 2", "c *= 2"]),
    ],
)
def test_interactive_applies_what_is_accepted(sandbox, answers, lines):
    sandbox.write("model.py", THREE)
    done = sandbox.run("--interactive", stdin=answers)
    assert [line.strip() for line in sandbox.read("model.py").split("\n")[3::4]] == lines
    assert done.stdout.startswith("model.py:4:5: AGF001") and "+ a = a * 2" in done.stdout
    assert done.returncode == 1


def test_yes_to_everything_is_write(sandbox):
    for folder in ("asked", "written"):
        for name, text in {**SPLIT, "model.py": THREE, "setup.cfg": ""}.items():
            sandbox.write(f"{folder}/{name}", text)
    assert (
        sandbox.run("-i", "asked", stdin="y\n" * 20).returncode
        == sandbox.run("--write", "written").returncode
        == 0
    )
    assert [sandbox.read(f"asked/{name}") for name in SPLIT] == [
        sandbox.read(f"written/{name}") for name in SPLIT
    ]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("a *= 2", "a *= 2  # noqa: AGF001"),
        ("a *= 2  # noqa: E501 too long", "a *= 2  # noqa: E501, AGF001 too long"),
        ("a *= 2  # type: ignore ", "a *= 2  # type: ignore  # noqa: AGF001"),
        ("a *= 2; a.add_(1)", "a *= 2; a.add_(1)  # noqa: AGF001, AGF004"),
        ("a *= len('# noqa: E1')", "a *= len('# noqa: E1')  # noqa: AGF001"),
        ("a *= \\\n        2", "a *= \\\n        2  # noqa: AGF001"),
        ("a *= len('''\n''') + (\n1)", "a *= len('''\n''') + (  # noqa: AGF001\n1)"),
    ],
)
def test_add_noqa_silences_todays_findings(sandbox, before, after):
    source = "import torch\ndef f(x):\n    a = torch.sin(x)\n    {}\n    return a\n"
    sandbox.write("model.py", source.format(before).replace("\n", "\r\n"))
    done = sandbox.run("--add-noqa")
    assert (done.returncode, done.stdout.split()[0]) == (0, "Silenced")
    assert sandbox.read("model.py") == source.format(after).replace("\n", "\r\n")
    assert sandbox.findings() == []


def test_add_noqa_in_a_notebook(sandbox):
    sandbox.write("a.ipynb", notebook("%matplotlib inline", THREE))
    assert sandbox.run("--add-noqa").returncode == 0
    assert json.loads(sandbox.read("a.ipynb"))["cells"][1]["source"] == THREE.replace(
        "*= 2", "*= 2  # noqa: AGF001"
    )


@pytest.fixture
def committed(sandbox):
    for name, text in {
        "model.py": THREE,
        "moved.py": THREE + "# other\n",
        "a.ipynb": notebook(THREE),
    }.items():
        sandbox.write(name, text)
    sandbox.git("init", "-q")
    sandbox.git("add", ".")
    sandbox.git("commit", "-qm", "first")
    return sandbox


def test_since_takes_changed_lines_changed_evidence_and_new_files(committed):
    assert committed.findings("--since", "HEAD") == []
    committed.git("mv", "moved.py", "renamed.py")
    changed = "\n" + THREE.replace("b *= 2", "b *= 3").replace("c = torch.sin", "c = torch.exp")
    committed.write("model.py", changed)
    committed.write("a.ipynb", notebook("pass", THREE.replace("a *= 2", "a *= 3")))
    committed.write("new.py", THREE[: THREE.index("def b")])
    places = {(each["path"], each["line"]) for each in committed.findings("--since", "HEAD...")}
    assert places == {("model.py", 9), ("model.py", 13), ("a.ipynb", 4), ("new.py", 4)}
    assert committed.run("--since", "HEAD", "--write").returncode == 0
    assert committed.read("model.py") == changed.replace("b *= 3", "b = b * 3").replace("c *= 2", "c = c * 2")


def test_since_needs_a_repository_and_a_commit(sandbox):
    done = sandbox.run("--since", "HEAD")
    assert (done.returncode, "not in a git repository" in done.stderr) == (2, True)
    sandbox.git("init", "-q")
    done = sandbox.run("--since", "nowhere")
    assert (done.returncode, "no commit 'nowhere'" in done.stderr) == (2, True)


def test_the_manuals_steps_end_in_a_green_run(committed):
    page = (Path(__file__).parents[1] / "docs/adoption.md").read_text()
    commands = re.findall(r"^autograd-fix (.*)", page.replace("origin/main", "HEAD"), re.MULTILINE)
    assert [committed.run(*each.split(), stdin="y\n").returncode for each in commands] == [1, 0, 0, 0]
    assert committed.run().returncode == 0


@pytest.mark.parametrize(
    "mishap", [lambda path: path.rename(path.with_suffix(".old")), lambda path: path.write_text("")]
)
def test_a_file_that_changes_before_its_answer_costs_no_other_answer(sandbox, mishap):
    sandbox.write("first.py", THREE)
    second = sandbox.write("second.py", THREE)
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sandbox.program, "-i"], cwd=sandbox.root, **pipes) as tool:
        tool.stdout.readline()
        mishap(second)
        errors = tool.communicate(b"y\ny\ny\ns\ns\ns\n")[1].decode()
    assert (tool.returncode, errors.startswith("error: second.py"), "Traceback" in errors) == (2, True, False)
    assert "*=" not in sandbox.read("first.py")


def test_a_fix_that_has_to_wait_keeps_its_answer(sandbox):
    function = "def {}(x):\n    y = torch.sin(x)\n    y += {}\n    return y\n"
    source = "import torch\n" + function.format("f", "1") + function.format("g", "x.cos().mul_(2)")
    sandbox.write("model.py", source + function.format("h", "x.cos().mul_(2)"))
    sandbox.run("-i", stdin="n\ny\ny\ny\nn\n")
    assert [line.strip() for line in sandbox.read("model.py").split("\n")[3::4]] == [
        "y += 1",
        "y = y + x.cos().mul(2)",
        "y = y + x.cos().mul_(2)",
    ]


def test_since_reads_a_submodule_at_the_recorded_commit(committed):
    committed.write("vendor/model.py", THREE)
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "first"]):
        committed.git("-C", "vendor", *words)
    committed.git("add", "vendor")
    committed.git("commit", "-qm", "second")
    assert committed.run("--since", "HEAD", "--write").returncode == 0
    assert committed.read("vendor/model.py") == THREE
    committed.write("vendor/model.py", THREE.replace("b *= 2", "b *= 3"))
    assert [(each["path"], each["line"]) for each in committed.findings("--since", "HEAD")] == [
        ("vendor/model.py", 8)
    ]


def test_since_passes_on_gits_refusal(committed):
    committed.env |= {
        "GIT_TEST_ASSUME_DIFFERENT_OWNER": "1",
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
    }
    done = committed.run("--since", "HEAD")
    assert (done.returncode, "safe.directory" in done.stderr) == (2, True)
