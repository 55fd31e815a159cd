"""A method or function ending in `_` writes a tensor in place."""

from __future__ import annotations

from autograd_fix.analysis.rules import wording
from autograd_fix.analysis.rules.base import WarningRule
from autograd_fix.analysis.safety.verdicts import Verdict
from autograd_fix.analysis.state.tape import How
from autograd_fix.rules import Rule


class InplaceMethod(WarningRule):
    rule, how = Rule.INPLACE_METHOD, How.METHOD

    @staticmethod
    def describe(verdict: Verdict) -> str:
        return f"`{verdict.writes[0].op}` overwrites {wording.target(verdict.writes[0])} in place"
