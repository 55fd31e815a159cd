"""An item assignment writes a part of a tensor in place."""

from __future__ import annotations

from autograd_fix.analysis.rules import wording
from autograd_fix.analysis.rules.base import WarningRule
from autograd_fix.analysis.safety.verdicts import Verdict
from autograd_fix.analysis.state.tape import How
from autograd_fix.rules import Rule


class ItemAssignment(WarningRule):
    rule, how = Rule.ITEM_ASSIGNMENT, How.ITEM

    @staticmethod
    def describe(verdict: Verdict) -> str:
        return f"item assignment overwrites part of {wording.target(verdict.writes[0])} in place"
