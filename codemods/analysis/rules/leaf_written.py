"""A write changes a leaf that requires grad."""

from __future__ import annotations

from autograd_fix.analysis.index import hints
from autograd_fix.analysis.rules import wording
from autograd_fix.analysis.rules.base import FaultRule
from autograd_fix.analysis.state.faults import Fault
from autograd_fix.analysis.state.frames import Spot
from autograd_fix.analysis.state.guards import NEVER, Guard
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.tape import Write
from autograd_fix.analysis.state.tensors import Grad
from autograd_fix.findings import Doubt
from autograd_fix.rules import Rule


class LeafWritten(FaultRule):
    rule = Rule.LEAF_WRITTEN
    precedence = 5

    def __init__(self, m: Machine, faults: list[Fault]) -> None:
        super().__init__(m, faults)
        self._reaching_a_leaf: dict[Spot, Guard] = {}

    def on_write(self, write: Write) -> None:
        data, leaf = write.target, write.target.base.leaf
        if leaf is None or not write.recording or data.detached or not data.grad:
            return
        # Where we had to guess which tensor is written, it must be a leaf whichever it is.
        guard = self.m.guards.at_most(self._reaching_a_leaf.get(write.spot, NEVER), write.guard)
        self._reaching_a_leaf[write.spot] = guard
        if self.m.paths.is_possible(guard):
            fault = self.report(write.spot, write)
            outermost = list(write.spot.chain())[-2:][0].frame.function
            if outermost is not None and hints.is_initialiser(getattr(outermost.node, "name", "")):
                fault.doubt = Doubt.RECORDING
            elif data.grad is not Grad.YES and not write.is_update:
                fault.doubt = Doubt.GRADIENT
            elif not self.m.paths.is_certain(guard):
                fault.doubt = Doubt.SETTING
            fault.provisional, fault.evidence = (
                True,
                [
                    (
                        leaf.spot,
                        "the tensor became a leaf that requires grad here"
                        if data.grad is Grad.YES
                        else "it is presumably a parameter",
                    )
                ],
            )

    @staticmethod
    def describe(fault: Fault) -> str:
        write = fault.write
        assert write is not None
        what = "a view of a leaf" if write.target.is_view else "a leaf"
        return f"{wording.action(write)} writes to {wording.target(write)}, {what} that requires grad"
