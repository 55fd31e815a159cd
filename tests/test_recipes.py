"""The recipes in docs/architecture.md work as they are written, on a copy of the package."""

import re
import shutil
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[1]
INSTALLED_AS = {"codemods": "", "cli": "cli", "docs/rules": "rule_pages"}
METER = """\
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(2, 2)
        self.register_buffer("total", torch.zeros(2))

    def forward(self, x):
        y = self.layer(x)
        self.total += y.sum(0)
        return y
"""
ATTENTION = """\
import torch
from entmax import sparsemax

def attend(x):
    weights = sparsemax(x @ torch.randn(2, 2, requires_grad=True), dim=-1)
    weights *= 2
    return weights
"""


def follow_the_recipes(package):
    page = (REPOSITORY / "docs/architecture.md").read_text()
    files = re.findall(r"^`(\S+)`:\n\n```\w+\n(.*?)```", page, re.DOTALL | re.MULTILINE)
    for folder, installed in INSTALLED_AS.items():
        shutil.copytree(REPOSITORY / folder, package / installed)
        for name, text in files:
            if name.startswith(folder):
                (package / installed / Path(name).relative_to(folder)).write_text(text)


@pytest.mark.parametrize(
    ("program", "expected"), [(METER, (12, "graph-in-state")), (ATTENTION, (6, "saved-tensor-overwritten"))]
)
def test_a_recipe_adds_an_error(sandbox, tmp_path, program, expected):
    def errors():
        return [(each["line"], each["rule"]) for each in sandbox.findings() if each["severity"] == "error"]

    sandbox.write("model.py", program)
    assert errors() == []
    follow_the_recipes(tmp_path / "site/autograd_fix")
    sandbox.env["PYTHONPATH"] = str(tmp_path / "site")
    assert errors() == [expected]
