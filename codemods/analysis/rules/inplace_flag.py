"""A layer or function is told to overwrite its input."""

from __future__ import annotations

from autograd_fix.analysis.rules.base import WarningRule
from autograd_fix.analysis.safety.verdicts import Verdict
from autograd_fix.analysis.state.tape import How
from autograd_fix.rules import Rule


class InplaceFlag(WarningRule):
    rule, how = Rule.INPLACE_FLAG, How.FLAG

    @staticmethod
    def describe(verdict: Verdict) -> str:
        return "`inplace=True` overwrites the input, which autograd may have saved"
