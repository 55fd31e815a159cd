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

# The error is in train.py, on line 7. `row` needs that write, so the cure is a copy in layers.py.
SPLIT = {
    "layers.py": "import torch\n\n\ndef squash(x):\n    return torch.sigmoid(x)\n",
    "train.py": """\
import torch

from layers import squash

y = squash(torch.ones(3, requires_grad=True))
row = y.view(-1)
y += 1
row.sum().backward()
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
