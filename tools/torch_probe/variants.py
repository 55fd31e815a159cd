"""The options that change what an op or a layer saves, found by setting each in turn."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from autograd_fix.facts.model import WEIGHT, Variant
from tools.torch_probe import measure
from tools.torch_probe.measure import Call

_QUOTED_WORD = re.compile(r"""['"]([a-z][a-z_-]*)['"]""")
_NUMBERS: dict[str, tuple[Any, ...]] = {
    "max_norm": (1e-3,),
    "proj_size": (2,),
    "output_size": (2,),
    "dropout_p": (0.5,),
}
_NEUTRAL = {"output_size": 1}
"""Pooling to one element takes another path, a mean, which saves nothing."""


Change = Callable[[str, Any], Call | None]
"""Gives a call with one option set, or None if torch refuses that."""


def find(
    defaults: Mapping[str, Any], documentation: str, usual: list[tuple[Call, Change]]
) -> tuple[Variant, ...]:
    """Each setting is tried on the first of the `usual` calls that accepts it."""
    found = []
    for option, value in _settings(defaults, documentation):
        for plain, changed in usual:
            call = changed(option, value)
            base = changed(option, _NEUTRAL[option]) if option in _NEUTRAL else plain
            if call is None or base is None or call.run() is None or base.run() is None:
                continue
            form, before = measure.form(call), measure.form(base)
            has_weights = bool(call.weights) or not base.weights
            writes = _writes_weight(call)
            if form.returns == before.returns and (form.saves != before.saves or not has_weights or writes):
                setting = value if isinstance(value, bool | str) else None
                found.append(
                    Variant(option, form.saves, setting, _NEUTRAL.get(option, 0), has_weights, writes)
                )
            break
    return tuple(found)


def _settings(defaults: Mapping[str, Any], documentation: str) -> Iterator[tuple[str, Any]]:
    """A string option is tried with every word that the documentation quotes."""
    words = dict.fromkeys(_QUOTED_WORD.findall(documentation))
    for option, default in defaults.items():
        if isinstance(default, bool) and option not in ("inplace", "training"):
            yield option, not default
        else:
            values = words if isinstance(default, str) else _NUMBERS.get(option, ())
            yield from ((option, value) for value in values if value != default)


def _writes_weight(call: Call) -> bool:
    before = [weight._version for weight in call.weights]
    call.run(WEIGHT)
    return before != [weight._version for weight in call.weights]
