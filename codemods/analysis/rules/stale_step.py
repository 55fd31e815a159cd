"""Weights change between a forward and a backward that needs them."""

from __future__ import annotations

from autograd_fix.analysis.rules import wording
from autograd_fix.analysis.rules.base import FaultRule
from autograd_fix.analysis.state.faults import Fault, StaleGraph
from autograd_fix.rules import Rule


class StaleStep(FaultRule):
    rule = Rule.STALE_STEP

    def on_stale_graph(self, stale: StaleGraph) -> None:
        if not stale.is_freed and not stale.crosses_iterations:
            self.report_stale(stale)

    @staticmethod
    def describe(fault: Fault) -> str:
        return wording.of_training(fault)
