"""What torch's ops, layers and distributions save, alias and write.

The data files are written by `python -m tools.torch_probe`. They hold one entry a line, so that
their diff after an upgrade of torch can be read.
"""

from __future__ import annotations

import json
from functools import cache
from pathlib import Path
from typing import Any

from autograd_fix.facts.model import RESULT, WEIGHT, DistributionType, Form, LayerType, Op, Variant

__all__ = [
    "RESULT",
    "WEIGHT",
    "DistributionType",
    "Form",
    "LayerType",
    "Op",
    "Variant",
    "distribution",
    "layer",
    "op",
]


@cache
def op(name: str) -> Op | None:
    """A function by its full name (`torch.nn.functional.relu`), or a method or property (`Tensor.T`)."""
    entry = _entry("ops", name)
    return None if entry is None else _op(entry)


@cache
def layer(name: str) -> LayerType | None:
    """A class of `torch.nn` by its bare name."""
    entry = _entry("layers", name)
    if entry is None:
        return None
    call = _op(entry.pop("call")) if "call" in entry else None
    return LayerType(tuple(entry.pop("init_params").split()), call, **entry)


@cache
def distribution(name: str) -> DistributionType | None:
    """A class of `torch.distributions` by its bare name."""
    entry = _entry("distributions", name)
    if entry is None:
        return None
    methods = {method: _op(fields) for method, fields in entry["methods"].items()}
    return DistributionType(tuple(entry["init_params"].split()), methods)


@cache
def _table(name: str) -> dict[str, dict[str, Any]]:
    return dict(json.loads(Path(__file__).with_name(f"{name}.json").read_bytes()))


def _entry(table: str, name: str) -> dict[str, Any] | None:
    entry = _table(table).get(name)
    return None if entry is None else dict(entry)


def _op(entry: dict[str, Any]) -> Op:
    fields = {name: _field(name, value) for name, value in entry.items()}
    fields["params"] = tuple(entry["params"].split())
    fields["forms"] = tuple(
        Form(**{name: _field(name, value) for name, value in form.items()}) for form in entry["forms"]
    )
    return Op(**fields)


def _field(name: str, value: Any) -> Any:
    if name.endswith("saves"):
        return tuple((kept, frozenset(needing)) for kept, needing in value)
    if name == "variants":
        return tuple(Variant(**{key: _field(key, item) for key, item in each.items()}) for each in value)
    if name == "synonyms":
        return tuple((keyword, position) for keyword, position in value)
    if name in ("writes", "aliased", "fields"):
        return tuple(value)
    if name in ("tensors", "differentiable_outputs", "saved_outputs", "flows", "copied_if_strided"):
        return frozenset(value)
    return value
