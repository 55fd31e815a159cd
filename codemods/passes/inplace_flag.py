"""`inplace=True` becomes `inplace=False`, wherever the `True` is spelt."""

from __future__ import annotations

from autograd_fix.analysis.fixes.cures import TurnOff
from autograd_fix.findings import Edit
from autograd_fix.passes import splicing


def turn_off(cure: TurnOff) -> list[Edit]:
    return [splicing.replace(cure.module, cure.flag, "False")]
