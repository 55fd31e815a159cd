"""`--verify` says "verified" for a right patch alone, and leaves the project as it was."""

import pytest
import torch

from autograd_fix.trace import comparison, launch, verify
from autograd_fix.trace.gradients import sketch
from autograd_fix.trace.journal import Plan
from autograd_fix.trace.program import Program
from autograd_fix.trace.rerun.runner import Runner
from autograd_fix.trace.signals import Signals

MODEL = "def head(x):\n    y = x.sigmoid()\n    y += 1\n    return y\n"
TRAIN = """\
import random, sys, torch
sys.path.insert(0, {library!r})
from model import head
layer = torch.nn.Linear(4, 4)
torch.autograd.functional.jacobian(layer, torch.ones(4), vectorize=True)
torch.func.jacrev(layer)(torch.ones(4))
for _ in range(2):
    head(layer(torch.randn(3, 4) * random.random())).pow(2).sum().backward()
open(sys.argv[1], "w").write("new weights")
"""


@pytest.fixture
def judge(tmp_path, monkeypatch):
    """The model lies outside the working folder, as that of an editable install may."""
    project, library = tmp_path / "project", tmp_path / "library"
    project.mkdir()
    library.mkdir()
    (project / "train.py").write_text(TRAIN.format(library=str(library)))
    (project / "weights").write_text("old weights")
    monkeypatch.chdir(project)

    def verdict(original, patched):
        (library / "model.py").write_text(original)
        first = launch.run_alone(Program("train.py", (str(project / "weights"),)), Plan(), Signals(), None)
        verifier = verify.Verifier(Runner(Signals()), first.record, None)
        result = verifier.verify({library / "model.py": patched.encode()})
        assert (project / "weights").read_text() == "old weights"
        assert (library / "model.py").read_text() == original
        return f"{result.result}: {result.reason}"

    return verdict


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("y = y + 1", "verified: in 2 backward passes"),
        ("y = y + 1.01", "not verified: the gradients of backward 3 differ"),
        ("y.data += 1", "not verified: the patched program has a fault at model.py:3"),
        ("y = z", "not verified: the patched program fails: NameError"),
    ],
)
def test_verdict(judge, line, expected):
    assert judge(MODEL, MODEL.replace("y += 1", line)).startswith(expected)


def test_original_that_cannot_run_gives_no_reference(judge):
    original = "def head(x):\n    y, _ = x.chunk(2, 1)\n    y += 1\n    return y\n"
    assert judge(original, original.replace("y += 1", "y = y + 1")).startswith("runs, with no reference")


def test_sketches_tell_rounding_from_a_change():
    def result(mine, wanted):
        runs = ({"": [[sketch(gradient) for gradient in run]]} for run in (mine, wanted))
        return comparison.compare(*runs).result

    torch.manual_seed(0)
    a, b = torch.randn(2, 50, 50)
    one_element = a.clone()
    one_element[7, 7] += 0.1
    assert result([b, a * (1 + 1e-6)], [a, b]) == "verified"
    for wrong in ([one_element, b], [a.T, b], [-a, b], [a], [a.double(), b], [a * torch.nan, b]):
        assert result(wrong, [a, b]) == "not verified"
    assert result([], []) == "not verified"
