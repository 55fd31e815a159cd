"""Programs written as a patch: a line that starts with `-` is before the rewrite, one with `+` after."""

from __future__ import annotations

import textwrap

from autograd_fix.options import Options

from .rewriting import DEFAULT, Result, rewrite
from .running import run

IMPORTS = (
    "from functools import partial\nimport torch\nimport torch.nn.functional as F\nfrom torch import nn\n"
)
_MAIN = """
def main():
    w = torch.randn(2, 4, 5, requires_grad=True)
    result = f(w[0].abs() + 1, w[1].abs() + 1)
    result.float().sin().sum().backward()
    return result, w.grad
"""


def sides(patch: str) -> tuple[str, str]:
    """`- a` and `+ a` are indented as deep as `  a`."""
    before, after = [], []
    for line in patch.strip("\n").rstrip().split("\n"):
        mark = line.lstrip()[:1] if line.lstrip()[:2].rstrip() in ("-", "+") else " "
        for side, other in ((before, "+"), (after, "-")):
            if mark != other:
                side.append(line.replace(mark, " ", 1) + "\n")
    return textwrap.dedent("".join(before)), textwrap.dedent("".join(after))


def program(code: str) -> str:
    """Code without a `main` defines `f(x, y)`, or is its body. `x` and `y` are 4 by 5, and carry gradient."""
    if "def main(" in code:
        return IMPORTS + code
    if "def f(" not in code:
        code = "def f(x, y):\n" + textwrap.indent(f"x = torch.add(x, 1)\n{code}return x\n", "    ")
    return IMPORTS + code + _MAIN


def check_text(before: str, after: str, options: Options = DEFAULT) -> Result:
    result = rewrite({"main.py": before}, options)
    assert result.files["main.py"] == after, f"declined: {result.declined}; got:\n{result.files['main.py']}"
    assert rewrite(result.files, options).files == result.files, "a second run changes it again"
    return result


def check_migration(patch: str, options: Options = DEFAULT) -> Result:
    """A working program gets exactly this patch, and computes the same values, dtypes and gradients."""
    before, after = map(program, sides(patch))
    result = check_text(before, after, options)
    assert not result.places("error", "suspect"), result.findings
    difference = run({"main.py": after}).differs_from(run({"main.py": before}))
    assert difference is None, difference
    return result


def check_repair(patch: str, code: str, reference: str | None = None, options: Options = DEFAULT) -> None:
    """A failing program gets exactly this patch, and then matches the reference, or copied saves."""
    before, after = map(program, sides(patch))
    assert run({"main.py": before}).error, "the program works as it stands"
    result = check_text(before, after, options)
    assert {each.code for each in result.findings if each.severity == "error"} == {code}, result.findings
    right = run({"main.py": program(sides(reference)[0]) if reference else before}, copying_saves=True)
    difference = run({"main.py": after}).differs_from(right)
    assert difference is None, difference
