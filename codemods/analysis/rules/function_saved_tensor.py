"""A write changes what a custom `autograd.Function` saved."""

from __future__ import annotations

from autograd_fix.analysis.rules import wording
from autograd_fix.analysis.rules.base import FaultRule
from autograd_fix.analysis.state.faults import Fault
from autograd_fix.analysis.state.tape import Clash, Write
from autograd_fix.findings import Doubt
from autograd_fix.rules import Rule


class FunctionSavedTensor(FaultRule):
    rule = Rule.FUNCTION_SAVED_TENSOR
    precedence = 2

    def on_clash(self, clash: Clash) -> None:
        if any(save.by_function for save in clash.saves):
            self.report_clash(clash)

    def on_write(self, write: Write) -> None:
        m, base = self.m, write.target.base
        if m.mode.in_function_backward and base.is_saved_by_function and m.paths.is_certain(write.guard):
            self.report(write.spot, write).doubt = None if base.from_function else Doubt.SECOND_BACKWARD

    @staticmethod
    def describe(fault: Fault) -> str:
        assert fault.write is not None
        if fault.saves:
            return wording.overwritten(fault)
        action, target = wording.action(fault.write), wording.target(fault.write)
        user = "a second backward needs" if fault.doubt else "the rest of the graph shares"
        return f"{action} in `backward` overwrites {target}, a saved tensor that {user}"
