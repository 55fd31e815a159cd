"""What holds for any input: spelling, budgets, knowledge and workers change no verdict for the worse."""

import ast
import io
import random
import re
import tokenize

import pytest
from generated.programs import for_each_program
from harness.cases import cases
from harness.rewriting import rewrite

from autograd_fix.analysis import limits
from autograd_fix.fixing.engine import Engine, Target
from autograd_fix.source.project import Scope

UNRELATED_FILE = "import torch\n\n\ndef other(norm, act):\n    norm.forward = act\n    return torch.half\n"


def _samples():
    generated = []
    for_each_program(25, 1, generated.append)
    chosen = random.Random(0).sample(cases(), 75)
    named = {str(case): case.files for case in chosen}
    return named | {f"generated-{n}": {"main.py": program.source} for n, program in enumerate(generated)}


SAMPLES = _samples()
each_sample = pytest.mark.parametrize("name", SAMPLES)


def verdicts(files):
    return [(each.path, each.code, each.severity, each.fix) for each in rewrite(files).findings]


def respelt(text, draw):
    """With spaces before operators, line breaks inside brackets, and comments."""
    lines, depth = text.split("\n"), 0
    for token in reversed(list(tokenize.generate_tokens(io.StringIO(text).readline))):
        (row, column), extra = token.start, ""
        if token.type == tokenize.OP:
            depth += (token.string in ")]}") - (token.string in "([{")
            is_inside = depth > 0 and token.string == ","
            extra = "\n" if is_inside and draw.random() < 0.3 else " " * draw.randint(0, 2)
            extra = extra if lines[row - 1][:column].strip() else ""
        elif token.type == tokenize.NEWLINE and token.string and draw.random() < 0.2:
            extra = "  # x.norm = y; z += 1"
        if extra:
            lines[row - 1] = lines[row - 1][:column] + extra + lines[row - 1][column:]
    return "\n".join(lines)


@each_sample
def test_spelling_and_unrelated_files_change_nothing(name):
    files, draw = SAMPLES[name], random.Random(name)
    other = {path: respelt(text, draw) for path, text in files.items()}
    assert [ast.dump(ast.parse(text)) for text in other.values()] == [
        ast.dump(ast.parse(text)) for text in files.values()
    ]
    assert verdicts(other | {"unrelated.py": UNRELATED_FILE}) == verdicts(files)


@each_sample
def test_a_smaller_budget_adds_no_error_and_no_rewrite_and_loses_no_suspect(name, monkeypatch):
    files = SAMPLES[name]
    whole = rewrite(files)
    for limit in (each for each in dir(limits) if each.endswith("_BUDGET")):
        monkeypatch.setattr(limits, limit, getattr(limits, limit) // random.Random(name).choice([4, 16, 64]))
    cut = rewrite(files)
    assert cut.places("error") <= whole.places("error") | whole.places("suspect")
    assert cut.places("warning") <= whole.places("warning") | whole.places("error") | whole.places("suspect")
    assert whole.places("suspect") <= cut.places("suspect") | cut.places("error")


SUSPECT = """
import torch
from torch import nn


class Chain(nn.Module):
    def __init__(self, step, order, size):
        super().__init__()
        self.step, self.size = step, size
        self.order = order

    def forward(self, x):
        parts = x.reshape(self.size, -1) * 1
        for i in range(1, self.size):
            parts[i] = self.step(parts[self.order[i]]) * parts[self.order[i]]
        return parts
"""
KNOWLEDGE = {
    "a literal size": ("step, size\n", "step, 3\n"),
    "a literal list": ("self.order = order", "self.order = [0, 0, 1]"),
    "a registered buffer": ("self.order = order", "self.register_buffer('order', torch.tensor(order))"),
    "a known layer": ("= step, ", "= nn.Linear(2, 2), "),
    "an annotation": ("self, x)", "self, x: torch.Tensor)"),
    "a view": ("x.reshape", "x.view"),
}


@pytest.mark.parametrize("seed", range(12))
def test_more_knowledge_loses_no_suspect(seed):
    source = SUSPECT
    for old, new in random.Random(seed).sample(list(KNOWLEDGE.values()), seed % 4):
        source = source.replace(old, new)
    result = rewrite({"chain.py": source})
    assert result.places("suspect") | result.places("error") == {("chain.py", 15)}


def test_workers_and_naming_a_file_alone_change_nothing(tmp_path):
    for name, files in list(SAMPLES.items())[::3]:
        for path, text in files.items():
            file = tmp_path / re.sub(r"\W", "_", name) / path
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
    paths = sorted(tmp_path.rglob("*.py"))

    def findings(named, jobs):
        with Engine([Target(path, Scope(tmp_path)) for path in named], jobs=jobs) as engine:
            return set(engine.report().findings)

    together = findings(paths, 1)
    assert together
    assert findings(paths, 3) == together == set().union(*(findings([path], 1) for path in paths))
