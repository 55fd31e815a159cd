"""Run each sample call on a GPU, and list the tensors that it saves there and the facts do not have.

python -m tools.torch_probe.on_gpu
"""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import nn

from autograd_fix import facts
from autograd_fix.facts.model import RESULT, WEIGHT, Form, Op
from tools.torch_probe import catalogue, layers, measure, ops
from tools.torch_probe.measure import Call

DEVICE = "cuda"


def _measured() -> Iterator[tuple[str, Op, Form, Form]]:
    """Each sample's name and facts, and what it saves on the CPU and on the GPU."""

    def on_gpu(call: Call) -> Form | None:
        moved = call.changed(lambda tensor: tensor.to(DEVICE))
        return moved.run() and measure.form(moved)

    for target in catalogue.targets():
        op = facts.op(target.name)
        for call in ops.sample_calls(target) if op and any(form.flows for form in op.forms) else ():
            if op and (there := on_gpu(call)):
                yield target.name, op, measure.form(call), there
    for name in dir(nn):
        if (layer := facts.layer(name)) and layer.call:
            module, calls = layers.sample_calls(name)
            here = [measure.form(call) for call in calls]
            weights = list(module.to(DEVICE).parameters())
            for call, form in zip(calls, here, strict=True):
                if there := on_gpu(replace(call, weights=weights)):
                    yield f"nn.{name}", layer.call, form, there


def main() -> None:
    warnings.simplefilter("ignore")
    checked, differences = set(), {}
    for name, op, here, there in _measured():
        checked.add(name)
        declared = {kept for form in op.forms if form.tensors == here.tensors for kept, _ in form.cuda_saves}
        on_cpu, on_gpu = set(dict(here.saves)), set(dict(there.saves))
        for kept in (on_gpu - on_cpu - declared) | (declared - on_gpu):
            what = {RESULT: "its result", WEIGHT: "its weights"}.get(kept) or f"`{op.params[kept]}`"
            verb = "saves" if kept in on_gpu else "does not save"
            differences[f"{name} {verb} {what} on this GPU"] = None
    print(*differences, sep="\n")
    print(f"{len(differences)} differences in {len(checked)} ops and layers, on torch {torch.__version__}")
    sys.exit(bool(differences))


if __name__ == "__main__":
    main()
