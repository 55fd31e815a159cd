"""A write overwrites a tensor that an op saved for its gradient."""

from __future__ import annotations

from autograd_fix.analysis.rules import wording
from autograd_fix.analysis.rules.base import FaultRule
from autograd_fix.analysis.state.faults import Fault
from autograd_fix.analysis.state.tape import Clash
from autograd_fix.rules import Rule


class SavedTensorOverwritten(FaultRule):
    rule = Rule.SAVED_TENSOR_OVERWRITTEN

    def on_clash(self, clash: Clash) -> None:
        self.report_clash(clash)

    @staticmethod
    def describe(fault: Fault) -> str:
        return wording.overwritten(fault)
