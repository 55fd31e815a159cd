"""A function writes its result into an `out=` tensor."""

from __future__ import annotations

from autograd_fix.analysis.rules import wording
from autograd_fix.analysis.rules.base import WarningRule
from autograd_fix.analysis.safety.verdicts import Verdict
from autograd_fix.analysis.state.tape import How
from autograd_fix.rules import Rule


class OutArgument(WarningRule):
    rule, how = Rule.OUT_ARGUMENT, How.OUT

    @staticmethod
    def describe(verdict: Verdict) -> str:
        return f"`out=` overwrites {wording.target(verdict.writes[0])} in place"
