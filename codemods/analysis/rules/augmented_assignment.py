"""An augmented assignment writes a tensor in place."""

from __future__ import annotations

from autograd_fix.analysis.rules import wording
from autograd_fix.analysis.rules.base import WarningRule
from autograd_fix.analysis.safety.verdicts import Verdict
from autograd_fix.analysis.state.tape import How
from autograd_fix.rules import Rule


class AugmentedAssignment(WarningRule):
    rule, how = Rule.AUGMENTED_ASSIGNMENT, How.AUGMENTED

    @staticmethod
    def describe(verdict: Verdict) -> str:
        return f"{wording.action(verdict.writes[0])} overwrites {wording.target(verdict.writes[0])} in place"
