"""The options that change what an op or a layer saves."""

from __future__ import annotations

from collections.abc import Callable

from autograd_fix.analysis.state.values import Const, Items, Value
from autograd_fix.facts import Op, Variant


def variant(op: Op, given: Callable[[str], Value | None]) -> Variant | None:
    """The first whose option is surely set. One that is unknown counts as left alone."""
    return next((each for each in op.variants if _is_set(each, given(each.option))), None)


def _is_set(variant: Variant, value: Value | None) -> bool:
    if isinstance(value, Items):
        return any(_is_set(variant, part) for _, part in value.entries)
    if not isinstance(value, Const):
        return False
    if variant.value is not None:
        return value.value == variant.value
    return isinstance(value.value, (int, float)) and value.value != variant.neutral
