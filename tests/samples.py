"""Small programs for the tests of everything around the analysis."""

import json
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent

# Works, and has one warning, on line 5.
WORKING = """\
import torch


def normalise(a, b):
    a /= b
    return a
"""

# Fails in backward, and has one error, on line 7. The save is on line 6.
FAULTY = """\
import torch


def unit(weight, x):
    h = torch.mm(x, weight)
    length = h.norm()
    h /= length
    return h


weight = torch.ones(3, 3, requires_grad=True)
unit(weight, torch.ones(2, 3)).sum().backward()
"""

# The error is in train.py, on line 7, and its cure in layers.py: the flag, or a copy of what was saved.
SPLIT = {
    "layers.py": "from torch import nn\n\nact = nn.ReLU(inplace=True)\n",
    "train.py": """\
import torch

from layers import act

x = torch.ones(3, requires_grad=True)
y = torch.sigmoid(x)
z = act(y)
z.sum().backward()
""",
}


def fixed(source):
    """The sample, or a variant of it, after its fix."""
    for old, new in (("a /= b", "a = a / b"), ("h /= length", "h = h / length")):
        source = (
            source.replace(old, new)
            if isinstance(source, str)
            else source.replace(old.encode(), new.encode())
        )
    return source


def notebook(*cells, language="python"):
    """A cell that starts with `# ` is Markdown."""
    return {
        "cells": [
            {"cell_type": "markdown", "id": f"cell-{number}", "metadata": {}, "source": cell.splitlines(True)}
            | ({} if cell.startswith("# ") else {"cell_type": "code", "execution_count": None, "outputs": []})
            for number, cell in enumerate(cells)
        ],
        "metadata": {"kernelspec": {"display_name": language, "language": language, "name": "python3"}},
        "nbformat": 4,
        "nbformat_minor": 5,
    }


def as_jupyter_saves(content):
    return json.dumps(content, indent=1, sort_keys=True, ensure_ascii=False) + "\n"
