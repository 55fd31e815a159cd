"""The facts of each class in `torch.distributions`: its construction and one call, together."""

from __future__ import annotations

import functools
import inspect
from dataclasses import replace
from typing import Any

import torch
from torch import distributions

from autograd_fix.facts.model import DistributionType
from tools.torch_probe import ops, signatures
from tools.torch_probe.measure import Call
from tools.torch_probe.samples import SIZE, Arguments, floats, tensors_in
from tools.torch_probe.signatures import Param

_METHODS = ("log_prob", "rsample", "sample", "entropy")
_POSITIVE_DEFINITE = floats(2) @ floats(2).T
_VALUES: Arguments = {
    "high": floats(2) + 1,
    "covariance_matrix": _POSITIVE_DEFINITE,
    "precision_matrix": _POSITIVE_DEFINITE,
    "scale_tril": floats(2).tril(),
    "dim": SIZE,
}
_VALUES_BY_CLASS: dict[str, Arguments] = {
    "Wishart": {"df": torch.tensor(SIZE + 1.0)},
    "LKJCholesky": {"concentration": floats(1)},
    "RelaxedBernoulli": {"temperature": floats(0)},
    "RelaxedOneHotCategorical": {"temperature": floats(0)},
    "NegativeBinomial": {"total_count": 3},
}
_ALTERNATIVES = ("probs", "logits", "covariance_matrix", "precision_matrix", "scale_tril")


def probe_all() -> dict[str, DistributionType]:
    return {
        name: _probe(name, cls)
        for name, cls in sorted(vars(distributions).items())
        if inspect.isclass(cls)
        and issubclass(cls, distributions.Distribution)
        and name not in ("Distribution", "ExponentialFamily")
    }


def _construct_and_call(cls: Any, method: str, arguments: Arguments) -> Any:
    if cls is distributions.VonMises and not all(
        t.is_floating_point() and t.itemsize > 2 for t in tensors_in(list(arguments.values()))
    ):
        raise TypeError("its rejection sampler never ends at a low precision")
    init = {name: value for name, value in arguments.items() if name != "value"}
    values = [arguments["value"]] if "value" in arguments else []
    return getattr(cls(**init, validate_args=False), method)(*values)


def _probe(name: str, cls: Any) -> DistributionType:
    init = tuple(replace(p, kind="other") for p in signatures.from_python(cls.__init__)[1:])
    signature = (*init, Param("value", "tensor", False))
    positions = {param.name: index for index, param in enumerate(signature)}
    values = {**_VALUES, **_VALUES_BY_CLASS.get(name, {})}
    required = [param.name for param in init if param.required]
    choices = [[*required, p.name] for p in init if p.name in _ALTERNATIVES and not p.required] or [required]
    if name == "LKJCholesky":
        choices = [[*required, "concentration"]]
    inits = [{key: values.get(key, floats(2, positions[key])) for key in choice} for choice in choices]
    if len(required) == 2:
        # `Normal(mean, 0.1)`: either parameter may be a number.
        inits += [{**inits[0], key: 2.0 if key == "high" else 0.01} for key in required]
    methods = {}
    for method in _METHODS:
        sampled = []
        for arguments in inits:
            drawn = Call(functools.partial(_construct_and_call, cls, "sample"), arguments, positions).run()
            if drawn is None:
                continue
            given = {**arguments, "value": drawn.result} if method == "log_prob" else arguments
            call = Call(functools.partial(_construct_and_call, cls, method), given, positions)
            if call.run() is not None:
                sampled.append((signature, [call]))
        if sampled:
            methods[method] = replace(
                ops.describe(ops.merge_signatures([signature]), sampled), pointwise=False
            )
    return DistributionType(tuple(param.name for param in init), methods)
