"""A loop writes into a tensor whose slices it has already used."""

from __future__ import annotations

from autograd_fix.analysis.rules import wording
from autograd_fix.analysis.rules.base import FaultRule
from autograd_fix.analysis.state.faults import Fault
from autograd_fix.analysis.state.tape import Clash
from autograd_fix.rules import Rule


class SliceOverwrittenInLoop(FaultRule):
    rule = Rule.SLICE_OVERWRITTEN_IN_LOOP
    precedence = 1

    def on_clash(self, clash: Clash) -> None:
        write, loop = clash.write, clash.write.outlived_loop
        is_part = write.partial or write.target.is_view
        if loop is not None and is_part and any(save.node.time > loop.start for save in clash.saves):
            self.report_clash(clash)

    @staticmethod
    def describe(fault: Fault) -> str:
        return f"{wording.overwritten(fault)} in this loop"
