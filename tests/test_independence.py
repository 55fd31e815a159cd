"""No verdict depends on a file's length, or on what a function or an optimizer is called."""

import ast
import io
import re
import tokenize

import pytest
import torch
from harness.cases import cases
from harness.rewriting import rewrite

PADDING = "".join(
    f"\n\ndef unrelated_{n}(a, b):\n    total = a + b * {n}\n    return total\n" for n in range(300)
)
# Torch and its frameworks call these by name.
CALLED_BY_NAME = re.compile(r"__\w+__|main|forward|backward|setup_context|\w+_step|configure_optimizers|step")

each_case = pytest.mark.parametrize("case", cases(), ids=str)


def verdicts(files):
    return [(each.path, each.line, each.code, each.severity, each.fix) for each in rewrite(files).findings]


def with_new_names(files, rename):
    """A name that a string, a keyword argument or an import also spells may mean something else there."""
    nodes = [node for text in files.values() for node in ast.walk(ast.parse(text))]
    strings = "".join(node.value for node in nodes if isinstance(getattr(node, "value", None), str))
    fixed = {node.arg for node in nodes if isinstance(node, ast.keyword)} | set(dir(torch.Tensor))
    fixed |= set(dir(torch.nn.Module)) | set(dir(torch)) | set(dir(list)) | set(dir(dict))
    names = {
        old: new
        for old, new in rename(nodes)
        if old not in fixed and old not in strings and not any(old in path for path in files)
    }

    def renamed(text):
        lines = text.split("\n")
        for token in reversed(list(tokenize.generate_tokens(io.StringIO(text).readline))):
            if token.type == tokenize.NAME and token.string in names:
                (row, start), (_, stop) = token.start, token.end
                lines[row - 1] = lines[row - 1][:start] + names[token.string] + lines[row - 1][stop:]
        return "\n".join(lines)

    return {path: renamed(text) for path, text in files.items()}


def functions_named_like_set_up(nodes):
    for node in nodes:
        if isinstance(node, ast.FunctionDef) and not CALLED_BY_NAME.fullmatch(node.name):
            yield node.name, f"build_test_{node.name}"


def optimizers_named_like_other_things(nodes):
    for node in nodes:
        if isinstance(node, ast.Assign) and "optim." in ast.unparse(node.value):
            for target in ast.walk(node.targets[0]):
                name = getattr(target, "attr", None) or getattr(target, "id", "self")
                if name != "self":
                    yield name, f"ema_{name}_env"


@each_case
def test_unrelated_lines_change_nothing(case):
    assert verdicts({path: text + PADDING for path, text in case.files.items()}) == verdicts(case.files)


@each_case
@pytest.mark.parametrize("rename", [functions_named_like_set_up, optimizers_named_like_other_things])
def test_other_names_change_nothing(case, rename):
    assert verdicts(with_new_names(case.files, rename)) == verdicts(case.files)


@pytest.mark.parametrize("rename", [functions_named_like_set_up, optimizers_named_like_other_things])
def test_the_renaming_reaches_many_cases(rename):
    assert sum(with_new_names(case.files, rename) != case.files for case in cases()) > 40
