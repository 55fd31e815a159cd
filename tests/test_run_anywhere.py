"""`run` on commands, installed packages and notebooks, and what `--verify` makes of them."""

import os
import subprocess
import sys
import textwrap
import time

import psutil
import pytest

FAULTY = "import torch\nx = torch.ones(2, requires_grad=True)\ny = x.exp()\ny += 1\ny.sum().backward()\n"
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs a shell")


@posix
@pytest.mark.parametrize("words", [["--", "bash", "train.sh"], ["train.sh"], ["python", "train.py"]])
def test_a_command_is_traced(sandbox, words):
    sandbox.write("train.py", FAULTY)
    sandbox.write("train.sh", "export PYTHONPATH=.\npython train.py\n")
    done = sandbox.run("run", *words)
    assert done.returncode == 1
    assert "train.py:4:1: AGF101 `+=` overwrites" in done.stdout
    assert "+ y = y + 1" in done.stdout


@posix
def test_a_script_that_reads_a_neighbour_is_verified_and_fixed(sandbox):
    sandbox.write("../data/size", "2")
    sandbox.write("train.py", FAULTY.replace("ones(2", "ones(int(open('../data/size').read())"))
    sandbox.write("train.sh", "python train.py\n")
    done = sandbox.run("run", "--verify", "--write", "--", "bash", "train.sh")
    assert "\nverified: " in done.stdout
    assert "y = y + 1" in sandbox.read("train.py")


def test_a_failure_that_the_original_has_too_is_not_the_patchs(sandbox):
    sandbox.write("train.py", FAULTY + "raise SystemExit('no plotter')\n")
    assert "\nverified: " in sandbox.run("run", "--verify", "train.py").stdout


def test_an_unsafe_fix_has_a_verdict_of_its_own(sandbox):
    loop = "for _ in range(3):\n    state = cell(torch.ones(2), state)\n"
    loop += "    state.sum().backward(retain_graph=True)\n    optimizer.step()\n"
    setup = "cell = torch.nn.RNNCell(2, 2)\noptimizer = torch.optim.SGD(cell.parameters())\n"
    sandbox.write("train.py", f"import torch\n{setup}state = torch.zeros(2)\n{loop}")
    done = sandbox.run("run", "--unsafe-fixes", "--verify", "--write", "train.py")
    assert "\nruns, with no fault: " in done.stdout
    assert "unsafe fix: detach `state`" in done.stdout and "needs --unsafe-fixes" not in done.stdout
    assert "state.detach()" in sandbox.read("train.py")


def test_pytest_as_the_command(sandbox):
    sandbox.write(
        "test_it.py", "import torch\ndef test_it():\n    torch.ones(2, requires_grad=True).add_(1)\n"
    )
    done = sandbox.run("run", "--", "pytest", "-q", "--tb=no")
    assert "test_it.py:3:5: AGF103" in done.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="needs prctl")
def test_the_program_ends_when_run_is_killed(sandbox):
    sandbox.write("train.py", "import os, time, torch\nprint(os.getpid(), flush=True)\ntime.sleep(100)\n")
    sandbox.write("train.sh", "python train.py\necho done\n")
    with subprocess.Popen(
        [sandbox.program, "run", "train.sh"], cwd=sandbox.root, env=sandbox.env, stdout=subprocess.PIPE
    ) as tool:
        program, start = psutil.Process(int(tool.stdout.readline())), time.monotonic()
        tool.kill()
        assert tool.stdout.read() == b""
    assert time.monotonic() - start < 60, program


LIBRARY = """\
from torch import nn

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(2, 2)
        self.act = nn.ReLU(inplace=True)

    def forward(self, x):
        return self.act(self.layer(x).sigmoid())
"""


def test_a_fault_in_a_dependency_has_a_way_on(sandbox):
    sandbox.write("vendor/blocks/__init__.py", LIBRARY)
    sandbox.write("vendor/my_blocks-1.2.dist-info/METADATA", "Name: my-blocks\nVersion: 1.2\n")
    sandbox.write("vendor/my_blocks-1.2.dist-info/RECORD", "blocks/__init__.py,,\n")
    program = "import blocks, torch\nnet = blocks.Block()\nnet(torch.ones(2)).sum().backward()\n"
    sandbox.write("train.py", program)
    sandbox.env["PYTHONPATH"] = os.pathsep.join(filter(None, ["vendor", os.environ.get("PYTHONPATH")]))
    report = sandbox.run("run", "--write", "train.py").stdout
    assert sandbox.read("vendor/blocks/__init__.py") == LIBRARY
    for text in (
        "train.py:3:1: AGF101",
        "my-blocks 1.2",
        "--keep-going",
        "+++ b/blocks/__init__.py",
        "inplace=False",
    ):
        assert text in report
    advice = "    import autograd_fix\n    autograd_fix.out_of_place(net)\n"
    assert advice in report
    sandbox.write("train.py", program.replace("\nnet(", f"\n{textwrap.dedent(advice)}net("))
    assert sandbox.run("run", "train.py").returncode == 0


def test_a_report_names_what_the_user_wrote(sandbox):
    program = "import torch\nx = torch.ones(2)\ny = torch.nn.Linear(2, 2)(x)\nx[0] = 0\ny.sum().backward()\n"
    sandbox.write("train.py", program)
    for words in (["run", "train.py"], ["train.py"]):
        assert "AGF101 `x[0] = 0` overwrites" in (report := sandbox.run(*words).stdout)
        assert "`nn.Linear` saved" in report


def test_the_cell_magic_shows_the_report_and_the_cured_cell():
    import nbformat
    from nbclient import NotebookClient

    cell = "%%autograd_fix\nx = torch.ones(2, requires_grad=True)\ny = x.exp()\ny += 1\ny.sum().backward()"
    cells = [
        "%load_ext autograd_fix\nimport torch\ndef update(w):\n    w -= 1",
        cell,
        "%%autograd_fix\nupdate(x)",
        cell.replace("_fix", "_fix --keep-going") + "\nprint(x.grad)",
        "%%autograd_fix\n1 / 0",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    NotebookClient(notebook, kernel_name="python3", allow_errors=True).execute()
    faulty, leaf, kept, other = (each.outputs for each in notebook.cells[1:])
    assert faulty[0].text.startswith("Cell In[2], line 4: AGF101")
    assert (
        "\nx = torch.ones(2, requires_grad=True)\ny = x.exp()\ny = y + 1\ny.sum().backward()\n"
        in faulty[0].text
    )
    assert [each.traceback for each in faulty[1:]] == [["The cell stopped at the fault above."]]
    assert "AGF103" in leaf[0].text and "with torch.no_grad():\n        w -= 1" in leaf[0].text
    assert "2.718" in (text := "".join(each.text for each in kept)) and "the gradients are right" in text
    assert other[0].ename == "ZeroDivisionError"


def test_with_the_extension_a_crash_is_answered_under_its_traceback():
    import nbformat
    from nbclient import NotebookClient

    cells = [
        "import torch\n%load_ext autograd_fix",
        "x = torch.ones(2, requires_grad=True)\ny = x.exp()\ny += 1",
        "y.sum().backward(retain_graph=True)",
        "%%autograd_fix\ny.sum().backward()",
        "x -= 0.1 * torch.ones(2)",
        "1 / 0",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    NotebookClient(notebook, kernel_name="python3", allow_errors=True).execute()
    crash, backward_alone, leaf, other = (each.outputs for each in notebook.cells[2:])
    assert [each.output_type for each in crash] == ["error", "stream"]
    assert "Cell In[2], line 3:\n    y += 1\n" in crash[1].text and "    y = y + 1\n" in crash[1].text
    assert "Put the forward" in "".join(each.get("text", "") for each in backward_alone)
    assert "Cell In[5], line 1:" in leaf[1].text and "no_grad" in leaf[1].text
    assert [each.output_type for each in other] == ["error"]


@pytest.mark.parametrize(
    ("folder", "marker"),
    [
        ("../home/.cache/torch/hub/repo_main", "hubconf.py"),
        ("downloads/hub/repo_main", "hubconf.py"),
        ("vendor", "shifts-1.0-py3.11.egg-info/PKG-INFO"),
        ("../elsewhere", "setup.py"),
    ],
)
def test_write_edits_nothing_outside_the_project(sandbox, folder, marker):
    library = "def shift(x):\n    y = x.exp()\n    y += 1\n    return y\n"
    sandbox.write(f"{folder}/shifts.py", library)
    sandbox.write(f"{folder}/{marker}", "Name: shifts\nVersion: 1.0\n")
    program = (
        f"import sys, torch\ntorch.hub.set_dir('downloads/hub')\nsys.path.append({folder!r})\nimport shifts\n"
    )
    sandbox.write("train.py", program + "shifts.shift(torch.ones(2, requires_grad=True)).sum().backward()\n")
    assert sandbox.run("run", "--write", "train.py").returncode == 1
    assert sandbox.read(f"{folder}/shifts.py") == library


def test_a_projects_own_egg_info_does_not_make_it_installed(sandbox):
    sandbox.write("train.py", FAULTY)
    sandbox.write("setup.py", "")
    sandbox.write("train.egg-info/PKG-INFO", "Name: train\nVersion: 1.0\n")
    sandbox.run("run", "--write", "train.py")
    assert "y = y + 1" in sandbox.read("train.py")
