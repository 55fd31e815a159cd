"""What the CUDA and cuDNN kernels save, read from torch's derivative table."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import cache
from importlib import resources

import yaml  # type: ignore[import-untyped, unused-ignore]

from autograd_fix.facts.model import RESULT, WEIGHT, Form, Op

Roles = dict[str, str | int]
"""From a name in a kernel's formulas to the parameter that it comes from, or RESULT or WEIGHT."""

_RNN: Roles = {"input": "input", "hx": "hx", "weight": WEIGHT, "result0": RESULT}
_ATTENTION: Roles = {"query": "query", "key": "key", "value": "value", "output": RESULT}
_KERNELS: dict[str, tuple[str, Roles]] = {
    **dict.fromkeys(("RNN", "GRU", "LSTM"), ("_cudnn_rnn", _RNN)),
    "LSTMCell": ("_thnn_fused_lstm_cell", {"cx": "hx", "result0": RESULT}),
    "scaled_dot_product_attention": ("_scaled_dot_product_efficient_attention", _ATTENTION),
    "batch_norm": ("cudnn_batch_norm", {"input": "input", "weight": "weight", "result0": RESULT}),
    "grid_sample": ("cudnn_grid_sampler", {"self": "input", "grid": "grid", "output": RESULT}),
    "dropout": ("native_dropout", {"input": "input", "result0": RESULT}),
    "rms_norm": ("_fused_rms_norm", {"input": "input", "weight": "weight", "result0": RESULT}),
    "RMSNorm": ("_fused_rms_norm", {"input": "x", "weight": WEIGHT, "result0": RESULT}),
}


@cache
def _names_in_formulas() -> dict[str, set[str]]:
    table = resources.files("torchgen").joinpath("packaged/autograd/derivatives.yaml").read_text("utf-8")
    names = {}
    for entry in yaml.load(table, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
        # Keys that name results hold forward-mode formulas, which save nothing.
        formulas = [
            str(v) for k, v in entry.items() if k != "name" and not k.startswith(("result", "output"))
        ]
        names[entry["name"].partition("(")[0]] = set(re.findall(r"\w+", " ".join(formulas)))
    return names


def add_saves(name: str, op: Op) -> Op:
    if name not in _KERNELS:
        return op
    kernel, roles = _KERNELS[name]
    kept = [role for variable, role in roles.items() if variable in _names_in_formulas()[kernel]]
    positions = sorted(role if isinstance(role, int) else op.params.index(role) for role in kept)

    def with_saves(form: Form) -> Form:
        known = dict(form.saves)
        present = [p for p in positions if p < 0 or p in form.tensors]
        return replace(form, cuda_saves=tuple((p, form.flows) for p in present if known.get(p) != form.flows))

    return replace(op, forms=tuple(with_saves(form) for form in op.forms))
