"""Under `vmap`, a value for each sample is written into one tensor for all."""

from __future__ import annotations

from autograd_fix.analysis.rules import wording
from autograd_fix.analysis.rules.base import FaultRule
from autograd_fix.analysis.state.faults import Fault
from autograd_fix.analysis.state.tape import Write
from autograd_fix.rules import Rule


class UnbatchedWrite(FaultRule):
    rule = Rule.UNBATCHED_WRITE
    precedence = 6

    def on_write(self, write: Write) -> None:
        is_batched = any(operand.base.is_batched for _, operand in write.operands)
        if is_batched and write.target.base.is_batched is False and self.m.paths.is_certain(write.guard):
            calls = list(write.spot.chain())[1:2]
            self.report(write.spot, write).evidence = [(each, "it runs under `vmap` here") for each in calls]

    @staticmethod
    def describe(fault: Fault) -> str:
        assert fault.write is not None
        action, target = wording.action(fault.write), wording.target(fault.write)
        return f"under `vmap`, {action} writes a value for each sample into {target}, which all samples share"
