"""The wall time of `autograd-fix cure`, against that of the plain run up to its crash.

    python benchmarks/cure.py

Each program has one fault. Both commands take turns, and each counts with its least time.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path

from measuring import TOOL, measure

ROUNDS = 3
MODELS = """\
import torch
from torch import nn


def mlp(n_in, n_out):
    return nn.Sequential(nn.Linear(n_in, 256), nn.Tanh(), nn.Linear(256, n_out))


maker, judge = mlp(16, 64), mlp(64, 1)
maker_opt, judge_opt = (torch.optim.Adam(each.parameters()) for each in (maker, judge))
total = 0
for noise in torch.randn(1000, 128, 16):
    maker_opt.zero_grad()
    judge_opt.zero_grad()
"""
LOOPS = {
    "overwritten result": """\
    made = maker(noise).sigmoid()
    made *= 2
    judge(made).mean().backward()
    maker_opt.step()
""",
    "stale step": """\
    score = judge(maker(noise))
    score.square().mean().backward(retain_graph=True)
    judge_opt.step()
    maker_opt.zero_grad()
    (-score.mean()).backward()
    maker_opt.step()
""",
    "carried graph": """\
    total = total + judge(maker(noise)).square().mean()
    total.backward()
    maker_opt.step()
""",
}


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    for name, loop in LOOPS.items():
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "train.py").write_text(MODELS + loop)
            commands = ([sys.executable, "train.py"], [*TOOL, "cure", "train.py"])
            rounds = [[measure(command, Path(folder)) for command in commands] for _ in range(ROUNDS)]
        if not all(plain.exit_code and cure.stdout for plain, cure in rounds):
            sys.exit(f"{name}: the program must crash, and cure must print a patch")
        plain_time, cure_time = (min(run.wall for run in runs) for runs in zip(*rounds, strict=True))
        print(f"{name:20} {cure_time:5.1f} s, {cure_time / plain_time:.1f} times the plain run")


if __name__ == "__main__":
    main()
