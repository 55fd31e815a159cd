"""The strategy: whole programs, whose `main()` returns each call's leaves, modules and results."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from autograd_fix.options import Options

from .blocks import MATRIX, ROW, Script, Tensor, indented
from .structures import KEPT, LibraryBlock
from .two_files import CUT

_OPTIONS = {
    Options(): 7,
    Options(minimal=True): 1.5,
    Options(assume_tensors=True): 0.5,
}


@dataclass(frozen=True)
class Program:
    source: str
    options: Options


def programs() -> st.SearchStrategy[Program]:
    """Uniform draws keep the mix of statements as weighted. `reduction` does the shrinking."""
    # Hypothesis mixes the project's own constants into integers, so those would change with every edit.
    bits = st.lists(st.booleans(), min_size=48, max_size=48)
    return bits.map(lambda drawn: _program(Random(bytes(drawn))))


def for_each_program(count: int, start: int, visit: Callable[[Program], None]) -> None:
    @seed(start)
    @settings(
        max_examples=count,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(programs())
    def visit_all(program: Program) -> None:
        visit(program)

    visit_all()


def _program(random: Random) -> Program:
    script = Script(random)
    inputs = [
        Tensor("x", MATRIX, script.storage(), gradient=False),
        Tensor("b", ROW, script.storage(), leaf=True),
        Tensor("w", MATRIX, script.storage(), leaf=True),
    ]
    block = LibraryBlock(script, list(inputs), ["second", "first"])
    start = random.choice(["x @ w", "x * w", "x + w", "F.linear(x, w, b)", "torch.tanh(x @ w)", "w * 2"])
    block.bind(start, Tensor("", MATRIX, script.storage()))
    block.grow(random.randint(2, 8))

    made = block.tensors[len(inputs) :]
    outputs = [each.text for each in made if each is made[-1] or block.chance(0.15 if each.read else 0.8)]
    watched = [f"{each.text}.detach().clone()" for each in block.tensors if block.chance(0.1)]
    kept = ["[weight, bias]", *block.layers]
    if block.chance(0.7):
        block.emit("loss = weight.sum()")
        for output in outputs:
            block.emit(f"loss = loss + {output}.sin().sum()")
        block.emit("loss.backward()")
        watched += ["loss.detach()", *(f"{output}.detach()" for output in outputs if block.chance(0.5))]
    else:
        watched += outputs  # as in a library: the backward is the caller's

    keeps = any(KEPT in line for part in (block.lines, *script.definitions) for line in part)
    watched += [f"*[torch.as_tensor(each).detach() for each in {KEPT}]"] * keeps
    setup = [
        *[f"{KEPT}.clear()"] * keeps,
        "x = torch.randn(4, 4)",
        "w = weight = "
        + random.choice(["torch.randn(4, 4, requires_grad=True)", "nn.Parameter(torch.randn(4, 4))"]),
        "b = bias = torch.randn(4, requires_grad=True)",
        "mask = torch.tensor([True, False, True, False])",
        "ids = torch.tensor([3, 0, 2, 1])",
    ]
    body = [
        *setup,
        *block.setup(),
        *block.lines,
        "return [",
        *indented([f"{each}," for each in kept + watched]),
        "]",
    ]
    text = "\n".join(body + [line for each in script.definitions for line in each])
    flags = [flag for flag in ("first", "second") if flag in text]
    call = f"step({', '.join(flags)})" + "".join(f" for {flag} in (False, True)" for flag in flags)
    parts = [
        ["from types import SimpleNamespace"] * ("SimpleNamespace" in text)
        + ["import torch", "import torch.nn as nn", "import torch.nn.functional as F"],
        *([["class Holder:", "    pass"]] if "Holder" in text else []),
        *[[f"{KEPT} = []"]] * keeps,
        *script.definitions,
        *[[CUT.strip()]] * (bool(script.definitions) and block.chance(0.3)),
        [f"def step({', '.join(flags)}):", *indented(body)],
        ["def main():", f"    return [{call}]"],
    ]
    if block.chance(0.1):
        parts.insert(1, [f"SETTING_{number} = {number}" for number in range(400)])
    options = random.choices(list(_OPTIONS), list(_OPTIONS.values()))[0]
    return Program("\n\n\n".join("\n".join(part) for part in parts) + "\n", options)
