"""A traced command behaves as it does untraced: its launchers, its signals and its versions."""

import ast
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from samples import REPOSITORY

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs a shell and POSIX signals")

FAULTY = "import torch\nx = torch.ones(2, requires_grad=True)\ny = x.exp()\ny += 1\ny.sum().backward()\n"
TRAIN = """\
import torch
model = torch.nn.Linear(2, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(1000):
    y = model(torch.ones(2)).exp()
    y.sum().backward()
    optimizer.step()
"""
OTHER_PYTHONS = list(filter(None, os.environ.get("AUTOGRAD_FIX_TEST_PYTHONS", "").split(os.pathsep)))
"""Interpreters with other releases of Python and torch."""


def wait_until(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_script_gets_the_python_of_the_environment_that_it_activates(sandbox):
    other = sandbox.write("proj/bin/python", f'#!/bin/sh\necho "in proj"\nexec {sys.executable} "$@"\n')
    other.chmod(0o755)
    sandbox.write("train.py", FAULTY)
    # As conda does, it replaces the active environment's entry where that stands.
    activate = f'PATH="${{PATH/{str(Path(sys.executable).parent).replace("/", "?")}/$new}}"'
    sandbox.write("train.sh", f"new={other.parent}\n{activate}\nexport PYTHONPATH=.\npython train.py\n")
    assert sandbox.run("run", "train.sh").stdout.startswith("in proj\ntrain.py:4:1: AGF101")


def test_jobs_that_outlive_the_command_run_as_they_would(sandbox):
    sandbox.write(
        "a.py",
        "import os, time, torch\nopen('up', 'w')\nwhile not os.path.exists('go'): time.sleep(0.05)\n"
        + FAULTY,
    )
    sandbox.write("b.py", TRAIN + "open('done', 'w')")
    sandbox.write("jobs.sh", "(python a.py; python b.py) > log 2>&1 &\nuntil [ -e up ]; do sleep 0.1; done\n")
    assert "end it with `wait`" in sandbox.run("run", "--steps", "2", "jobs.sh").stderr
    sandbox.write("go", "")
    wait_until((sandbox.root / "done").exists)
    assert "modified by an inplace operation" in sandbox.read("log")


@pytest.mark.parametrize("name", ["SIGUSR1", "SIGUSR2", "SIGHUP", "SIGTERM"])
@pytest.mark.parametrize("send", ["kill", "killpg"])
def test_a_signal_arrives_once_and_its_handler_finishes(sandbox, name, send):
    sandbox.write(
        "train.py",
        f"import signal, time\ngot = []\nsignal.signal(signal.{name}, lambda *_: got.append(1))\n"
        "print('ready', flush=True)\nwhile not got: time.sleep(0.01)\n"
        "time.sleep(1.5)\nprint('saved', len(got))\n",
    )
    with subprocess.Popen(
        [sandbox.program, "run", "train.py"],
        cwd=sandbox.root,
        stdout=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(getattr(signal, name), signal.SIG_DFL),
    ) as tool:
        tool.stdout.readline()
        getattr(os, send)(tool.pid, getattr(signal, name))
        assert tool.stdout.read() == b"saved 1\n"
    assert tool.returncode == 0


@pytest.mark.parametrize(
    "script",
    [
        "set -e\npython train.py\ntouch released\n",
        "trap 'touch released' EXIT TERM\n(python train.py | cat; touch released)\n",
        "sleep 1000 &\npython -c \"import os; os.system('python train.py'); open('released', 'w')\"\n",
    ],
)
def test_steps_stops_the_whole_command(sandbox, script):
    sandbox.write("train.py", TRAIN)
    sandbox.write("train.sh", script)
    done = sandbox.run("run", "--steps", "2", "train.sh")
    assert (done.returncode, (sandbox.root / "released").exists()) == (0, False)
    assert done.stderr.endswith("Stopped the program after 2 optimizer steps.\n")


@pytest.mark.parametrize(("write", "goes_on"), [("y += 1", True), ("y.data += 1", False)])
def test_a_script_goes_on_after_a_fault_only_if_torch_would_have_raised(sandbox, write, goes_on):
    sandbox.write("train.py", FAULTY.replace("y += 1", write))
    sandbox.write("train.sh", "python train.py\ntouch next\n")
    assert sandbox.run("run", "train.sh").returncode == 1
    assert (sandbox.root / "next").exists() == goes_on


@pytest.mark.parametrize(
    ("disguise", "reason"),
    [
        (
            "__version__ = '1.13.1+cu117'",
            "and torch 1.13.1+cu117, and tracing needs Python 3.9 or later and torch 2.1",
        ),
        ("__version__ = '2.0.1'", "and torch 2.0.1, and tracing needs"),
        ("__version__ = '9.0.0'", "the tracer failed to start"),
    ],
)
def test_a_torch_that_cannot_be_traced_runs_untouched_and_its_crash_is_answered(sandbox, disguise, reason):
    error = "one of the variables needed for gradient computation has been modified by an inplace operation"
    sandbox.write("../old/torch.py", f"{disguise}\ndef ones(*_, **__): raise RuntimeError({error!r})\n")
    sandbox.write("train.py", FAULTY)
    sandbox.env["PYTHONPATH"] = str(sandbox.root.parent / "old")
    done = subprocess.run(
        [sandbox.program, "run", "train.py"],
        cwd=sandbox.root,
        env=sandbox.env,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert reason in done.stderr and "did not import" not in done.stderr
    assert "cause is at train.py:4:\n    y += 1\n" in done.stderr and "autograd-fix cure" not in done.stderr


def test_the_traced_process_uses_nothing_newer_than_python_3_9(sandbox):
    listing = "for n, m in sys.modules.items():\n    if n.startswith('autograd_fix'): print(m.__file__)"
    sandbox.write("train.py", "import sys, torch\n" + listing)
    paths = [
        *sandbox.run("run", "train.py").stdout.splitlines(),
        *(REPOSITORY / "codemods/trace/rerun").glob("[or][ve]*.py"),
    ]
    assert len(paths) > 20
    for path in paths:
        for node in ast.walk(ast.parse(Path(path).read_text(), feature_version=(3, 9))):
            if isinstance(node, ast.Call):
                assert not {"strict", "slots", "kw_only"} & {each.arg for each in node.keywords}, path
                if ast.unparse(node.func) == "isinstance":
                    assert not isinstance(node.args[1], ast.BinOp), path


SUBCLASSES = """\
import torch
class Tagged(torch.Tensor):
    pass
x = torch.ones(2, requires_grad=True)
made = [x.as_subclass(Tagged).exp(), Tagged(x.detach()), Tagged([1, 2])]
made.append(torch.Tensor._make_subclass(Tagged, x))
assert all(type(each) is Tagged for each in made)
torch.nn.Parameter(made[1]), torch.nn.LazyLinear(2)(x)
made[0].sum().backward()
"""


@pytest.mark.parametrize("python", [sys.executable, *OTHER_PYTHONS])
def test_an_environment_is_traced_or_answered(sandbox, python):
    sandbox.write("works.py", SUBCLASSES)
    assert sandbox.run("run", "--", shutil.which(python), "works.py").returncode == 0
    sandbox.write("train.py", FAULTY + "import pathlib; pathlib.Path('works.py').unlink()")
    command = [sandbox.program, "run", "--verify", "--", python, "train.py"]
    done = subprocess.run(command, cwd=sandbox.root, env=sandbox.env, capture_output=True, text=True)
    assert (done.returncode, sandbox.read("works.py")) == (1, SUBCLASSES)
    assert "train.py:4:1: AGF101" in done.stdout + done.stderr
    assert "\nverified: " in done.stdout or "tracing needs" in done.stderr
