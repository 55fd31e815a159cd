"""Whether time and memory grow in proportion to the work: `--diff` on generated code, at 1x and at 10x.

    python benchmarks/scaling.py [files] [scripts] [length] [writes] [depth] [--scale FACTOR]

The growth is that of the cost above a run on one small function, so 10 is proportional.
Exits 1 if a cost grows more than twice as fast as the work, or if a run fails.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path

from measuring import MEGABYTE, TOOL, Run, measure

HEAD = "import torch\nfrom torch import nn\n\n"
FAULT = "    y = torch.sigmoid(x)\n    y += 1\n    return y\n"
# Below these, a difference between two runs is noise.
LEAST_SECONDS, LEAST_BYTES = 0.1, 2 * MEGABYTE


def block(index: int) -> str:
    return f"""
class Block{index}(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear = nn.Linear(width, width)

    def forward(self, x):
        y = torch.relu(self.linear(x))
        y += x
        return y
"""


def many_files(count: int) -> dict[str, str]:
    """Each imports a function from the same module, and calls it."""
    body = "\ndef run{0}(x):\n    y = squash(x)\n    y *= 2\n    return Block{0}(8)(y)\n"
    files = {
        f"model{i}.py": f"{HEAD}from common import squash\n{block(i)}{body.format(i)}" for i in range(count)
    }
    return files | {"common.py": HEAD + "def squash(x):\n    return torch.tanh(x)\n"}


def many_scripts(count: int) -> dict[str, str]:
    """As many model files as training scripts, and each script trains its own model and a shared one."""
    script = """
from model0 import Block0 as Shared
from model{0} import Block{0}

model = nn.Sequential(Shared(8), Block{0}(8))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for batch in torch.randn(10, 4, 8):
    optimizer.zero_grad()
    model(batch).sum().backward()
    optimizer.step()
"""
    files = {f"model{i}.py": HEAD + block(i) for i in range(count)}
    return files | {f"train{i}.py": HEAD + script.format(i) for i in range(count)}


def long_function(lines: int) -> dict[str, str]:
    steps = "".join(
        f"    h{i} = torch.tanh(x @ w)\n    if x.shape[0] > {i}:\n        h{i} = h{i}.view(-1, 8)\n"
        f"    x = h{i} * 2\n    x += w\n"
        for i in range(lines // 5)
    )
    return {"model.py": f"{HEAD}def run(x, w):\n{steps}{FAULT}"}


def many_writes(count: int) -> dict[str, str]:
    return {"model.py": HEAD + "".join(map(block, range(count)))}


def deep_calls(depth: int) -> dict[str, str]:
    """The save is at the bottom, and each level writes to what the one below returns."""
    levels = "".join(
        f"\ndef level{i + 1}(x):\n    y = level{i}(x)\n    y += 1\n    return torch.tanh(y)\n"
        for i in range(depth)
    )
    return {"model.py": f"{HEAD}def level0(x):\n    return torch.tanh(x)\n{levels}"}


SHAPES = {
    "files": (many_files, 200),
    "scripts": (many_scripts, 16),
    "length": (long_function, 1000),
    "writes": (many_writes, 200),
    "depth": (deep_calls, 100),
}


def diff(files: dict[str, str], timeout: float) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        for name, text in (files | {"pyproject.toml": ""}).items():
            Path(folder, name).write_text(text, encoding="utf-8")
        return measure([*TOOL, "--diff", "--jobs=1", "."], Path(folder), timeout)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("shapes", nargs="*", help=f"any of {', '.join(SHAPES)}")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size")
    parser.add_argument("--timeout", type=float, default=300, help="seconds for one run")
    options = parser.parse_args()
    if unknown := set(options.shapes) - SHAPES.keys():
        parser.error(f"unknown shape: {', '.join(sorted(unknown))}")
    least = [diff({"model.py": f"{HEAD}def run(x):\n{FAULT}"}, options.timeout) for _ in range(2)][-1]
    print(f"one small function: {least.cpu:.2f} s, {least.peak_bytes // MEGABYTE} MB")
    print(f"{'':8}{'size':>14}{'CPU s':>16}  growth{'peak MB':>13}  growth  lines changed")
    passed = True
    for name in options.shapes or SHAPES:
        make, size = SHAPES[name][0], max(1, round(SHAPES[name][1] * options.scale))
        small, large = diff(make(size), options.timeout), diff(make(10 * size), options.timeout)
        time = (large.cpu - least.cpu) / max(small.cpu - least.cpu, LEAST_SECONDS)
        memory = (large.peak_bytes - least.peak_bytes) / max(small.peak_bytes - least.peak_bytes, LEAST_BYTES)
        changed = [run.stdout.count(b"\n- ") for run in (small, large)]
        print(
            f"{name:8}{size:7}{10 * size:7}{small.cpu:8.2f}{large.cpu:8.2f}{time:8.1f}"
            f"{small.peak_bytes // MEGABYTE:7}{large.peak_bytes // MEGABYTE:6}{memory:8.1f}"
            f"{changed[0]:8}{changed[1]:7}",
            flush=True,
        )
        for run in (small, large):
            if run.exit_code != 1 or not run.stdout:
                print(f"  FAILED: exit code {run.exit_code} after {run.wall:.0f} s. {run.stderr[-300:]}")
                passed = False
        passed = passed and max(time, memory) <= 20
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
