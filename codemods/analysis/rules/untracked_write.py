"""A write that autograd cannot see changes a saved tensor."""

from __future__ import annotations

from autograd_fix.analysis.rules import wording
from autograd_fix.analysis.rules.base import FaultRule
from autograd_fix.analysis.state.faults import Fault
from autograd_fix.analysis.state.tape import Clash
from autograd_fix.rules import Rule


class UntrackedWrite(FaultRule):
    rule = Rule.UNTRACKED_WRITE
    precedence = 3

    def on_clash(self, clash: Clash) -> None:
        if clash.write.untracked:
            self.report_clash(clash)

    @staticmethod
    def describe(fault: Fault) -> str:
        return f"{wording.overwritten(fault)}, and torch does not notice"
