"""A second backward goes through a graph that the first one freed."""

from __future__ import annotations

from autograd_fix.analysis.rules import wording
from autograd_fix.analysis.rules.base import FaultRule
from autograd_fix.analysis.state.faults import Fault, StaleGraph
from autograd_fix.rules import Rule


class FreedGraph(FaultRule):
    rule = Rule.FREED_GRAPH

    def on_stale_graph(self, stale: StaleGraph) -> None:
        if stale.is_freed and not stale.crosses_iterations:
            self.report_stale(stale)

    @staticmethod
    def describe(fault: Fault) -> str:
        return wording.of_training(fault)
