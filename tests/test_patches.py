"""Code that replaces a function, a method or a layer from outside, or imports a module as it runs."""

import pytest
from harness.rewriting import rewrite
from harness.running import run

MODEL = """import ops
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(3, 3)
        self.norm = nn.LayerNorm(3)

    def embed(self, x):
        return x * 2

    def forward(self, w):
        x = self.fc(w)
        h = {callee}(x)
        h += 1
        return h + x
"""
OPS = "def prepare(x):\n    return x * 2\n"
MAIN = """import functools
import importlib
import types
from unittest import mock

import torch
from torch import nn
{imports}


def same(self, x):
    return x


def main():
    w = torch.randn(3, requires_grad=True)
    {body}
    out.sum().backward()
    return out, w.grad
"""


def program(callee, patch):
    main = MAIN.format(
        imports="import ops\nfrom model import Net", body=f"net = Net()\n    {patch}\n    out = net(w)"
    )
    return {"ops.py": OPS, "model.py": MODEL.format(callee=callee), "main.py": main}


def assert_the_write_matters_and_stays(files, name, write, out_of_place):
    before = run(files)
    assert before.error is None
    assert run(files | {name: files[name].replace(write, out_of_place)}).differs_from(before)
    assert run(rewrite(files).files).differs_from(before) is None


@pytest.mark.parametrize(
    ("callee", "patch"),
    [
        ("ops.prepare", "ops.prepare = lambda x: x"),
        ("ops.prepare", "ops.prepare = functools.partial(same, None)"),
        ("ops.prepare", "setattr(ops, 'prepare', lambda x: x)"),
        ("ops.prepare", "mock.patch('ops.prepare', lambda x: x).start()"),
        ("ops.prepare", "mock.patch.object(ops, 'prepare', new=lambda x: x).start()"),
        ("self.embed", "Net.embed = same"),
        ("self.embed", "net.embed = types.MethodType(same, net)"),
        ("self.embed", "net.embed = same.__get__(net)"),
        ("self.embed", "net.embed = lambda x: x"),
        ("self.norm", "net.norm.forward = lambda x: x"),
        ("self.norm", "net.norm = nn.Sequential()"),
        ("self.norm", "net.norm = nn.Dropout(0.0)"),
        ("self.norm", "skip = nn.Identity()\n    net.norm = skip"),
        ("self.norm", "setattr(net, 'norm', nn.Identity())"),
        ("self.norm", "net.add_module('norm', nn.Identity())"),
        ("self.norm", "net._modules['norm'] = nn.Identity()"),
    ],
)
def test_a_write_stays_if_the_replacement_returns_its_input(callee, patch):
    assert_the_write_matters_and_stays(program(callee, patch), "model.py", "h += 1", "h = h + 1")


@pytest.mark.parametrize(
    ("callee", "statement"),
    [
        ("ops.prepare", "net.prepare = True"),
        ("ops.prepare", "net.prepare = ops.prepare"),
        ("self.embed", "w.embed = torch.ones(3)"),
        ("self.norm", "net.norm = nn.Linear(3, 3)"),
        ("self.norm", "net.embed = lambda x: x"),
    ],
)
def test_other_assignments_do_not_hold_a_fix_back(callee, statement):
    files = program(callee, statement)
    fixed = rewrite(files).files
    assert "h = h + 1" in fixed["model.py"]
    assert run(fixed).differs_from(run(files)) is None


def test_a_fault_with_the_original_is_repaired_though_another_script_replaces_it():
    files = program("ops.prepare", "pass")
    files["ablation.py"] = "import model\nimport ops\n\nops.prepare = lambda x: x\n"
    files["ops.py"] = "def prepare(x):\n    return x.tanh()\n"
    result = rewrite(files)
    assert run(files).error
    assert result.places("error") == {("model.py", 18)}
    assert "h += 1" in result.files["model.py"]
    assert run(result.files).differs_from(run(files, copying_saves=True)) is None


SHIFT = "import torch\n\n\ndef shift(x):\n    x += torch.ones(3)\n    return x\n"


def test_a_replacement_keeps_the_write_that_the_callers_of_the_old_name_rely_on():
    main = MAIN.format(
        imports="import ops\nfrom fast import shift\nfrom model import mix",
        body="ops.prepare = shift\n    out = mix(w)",
    )
    model = "import ops\n\n\ndef mix(w):\n    x = w + 1\n    ops.prepare(x)\n    return x * 2\n"
    files = {"ops.py": OPS, "fast.py": SHIFT, "model.py": model, "main.py": main}
    assert_the_write_matters_and_stays(files, "fast.py", "x += ", "x = x + ")


@pytest.mark.parametrize("load", ["importlib.import_module('op' + 's')", "__import__('ops')"])
def test_a_caller_may_import_the_function_as_it_runs(load):
    main = MAIN.format(imports="", body=f"out = w + 1\n    {load}.shift(out)")
    assert_the_write_matters_and_stays({"ops.py": SHIFT, "main.py": main}, "ops.py", "x += ", "x = x + ")
