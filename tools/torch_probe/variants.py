"""The options that change what an op or a layer saves, found by setting each in turn."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from autograd_fix.facts.model import WEIGHT, Variant
from tools.torch_probe import measure
from tools.torch_probe.measure import Call

_PADDINGS = ("reflect", "replicate", "circular")
_VALUES: dict[str, tuple[Any, ...]] = {
    "padding_mode": _PADDINGS,
    "mode": (*_PADDINGS, "max", "sum", "bilinear"),
    "max_norm": (1e-3,),
    "proj_size": (2,),
    "output_size": (2,),
    "dropout_p": (0.5,),
}
_NEUTRAL = {"output_size": 1}
"""Pooling to one element takes another path, a mean, which saves nothing."""


def find(
    defaults: Mapping[str, Any], usual: Call, changed: Callable[[str, Any], Call | None]
) -> tuple[Variant, ...]:
    """`changed` gives the call with one option set, or None if torch refuses that."""
    found = []
    for option, value in _settings(defaults):
        call = changed(option, value)
        base = changed(option, _NEUTRAL[option]) if option in _NEUTRAL else usual
        if call is None or base is None or call.run() is None or base.run() is None:
            continue
        form, before = measure.form(call), measure.form(base)
        has_weights = bool(call.weights) or not base.weights
        writes = _writes_weight(call)
        if form.returns == before.returns and (form.saves != before.saves or not has_weights or writes):
            setting = value if isinstance(value, bool | str) else None
            found.append(Variant(option, form.saves, setting, _NEUTRAL.get(option, 0), has_weights, writes))
    return tuple(found)


def _settings(defaults: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for option, default in defaults.items():
        if isinstance(default, bool) and option not in ("inplace", "training"):
            yield option, not default
        else:
            yield from ((option, value) for value in _VALUES.get(option, ()) if value != default)


def _writes_weight(call: Call) -> bool:
    before = [weight._version for weight in call.weights]
    call.run(WEIGHT)
    return before != [weight._version for weight in call.weights]
