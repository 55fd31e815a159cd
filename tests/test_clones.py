"""A clone of what a call saved must not change the settings under which that call passes its input on."""

import pytest
from harness.rewriting import rewrite
from harness.running import run

from autograd_fix.options import Options

PROGRAM = """\
import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, saves, given):
        super().__init__()
        self.linear, self.layer = nn.Linear(4, 4), {layer}

    def forward(self, x):
        h = self.linear(x)
        kept = [h]
        y = self.layer(h)
        {written} += 1
        return y * kept[0]


def main():
    block = Block({saves}, getattr(nn, "".join(["Ident", "ity"]))())
    {patch}
    out = block(torch.randn(2, 4))
    out.sum().backward()
    return out, block.linear.weight.grad
"""
LAYERS = {
    "identity": ("nn.LayerNorm(4) if saves else nn.Identity()", "h"),
    "result of an identity": ("nn.Tanh() if saves else nn.Identity()", "y"),
    "in place": ("nn.GELU() if saves else nn.SiLU(inplace=True)", "h"),
    "function": ("torch.sin if saves else (lambda t: t)", "h"),
    "out of sight": ("nn.LayerNorm(4) if saves else given", "h"),
}


def program(name, saves):
    layer, written = LAYERS[name]
    return {"main.py": PROGRAM.format(layer=layer, written=written, patch="pass", saves=saves)}


def with_other_setting(files):
    return {"main.py": files["main.py"].replace("Block(True", "Block(False")}


@pytest.mark.parametrize("name", LAYERS)
def test_the_setting_that_works_keeps_its_results(name):
    working = run(program(name, False))
    assert working.error is None
    assert run(with_other_setting(rewrite(program(name, True)).files)).differs_from(working) is None


@pytest.mark.parametrize("name", LAYERS)
def test_the_unsafe_fix_repairs_the_setting_that_fails(name):
    failing = program(name, True)
    assert "inplace" in run(failing).error
    fixed = rewrite(failing, Options(unsafe_fixes=True)).files
    assert run(fixed).differs_from(run(failing, copying_saves=True)) is None


def test_a_layer_that_other_code_replaces_is_not_cloned_around():
    source = PROGRAM.format(layer="nn.LayerNorm(4)", written="h", patch="strip(block)", saves=True)
    files = {"main.py": source + "\n\ndef strip(model):\n    model.layer = nn.Identity()\n"}
    working = run(files)
    assert working.error is None
    assert run(rewrite(files).files).differs_from(working) is None
