"""What a rule's file defines: a `FaultRule`, or for the migration a `WarningRule`."""

from __future__ import annotations

from typing import ClassVar

from autograd_fix.analysis.rules.verdicts import Verdict
from autograd_fix.analysis.state.events import Listener
from autograd_fix.analysis.state.faults import Doubt, Fault, StaleGraph
from autograd_fix.analysis.state.frames import Spot
from autograd_fix.analysis.state.tape import Clash, How, Step, Write
from autograd_fix.analysis.state.tensors import Grad
from autograd_fix.rules import Rule


class FaultRule(Listener):
    """It listens to a run, and reports the faults that it hears of."""

    rule: ClassVar[Rule]
    precedence: ClassVar[int] = 0
    """Where several rules report one place, the highest speaks."""
    advice: ClassVar[str] = "make the write out of place, or clone the tensor where it is saved"
    """What to do if no fix is known."""

    @staticmethod
    def describe(fault: Fault) -> str:
        raise NotImplementedError

    def report(self, spot: Spot, write: Write | None = None) -> Fault:
        self.faults.append(fault := Fault(self.rule, spot, write))
        return fault

    def report_clash(self, clash: Clash) -> None:
        fault = self.report(clash.write.spot, clash.write)
        seen = [save for save in clash.saves if not save.presumed]
        # Whether an operand needs gradient is settled by a backward through it, and taken as read in an
        # excerpt.
        is_trained = clash.backward is not None or clash.write.spot.module.is_excerpt
        shown = [save for save in seen if save.level >= Grad.LIKELY or (save.is_own and is_trained)]
        fault.saves, fault.backward = (
            [*shown, *(s for s in seen if s not in shown)] or list(clash.saves),
            clash.backward,
        )
        fault.provisional = clash.backward is None or not any(save.level is Grad.YES for save in seen)
        if not shown:
            fault.doubt = (
                Doubt.GRADIENT if seen else Doubt.LAYER if clash.saves[0].node.model else Doubt.INDEX
            )
        elif not clash.is_as_set:
            fault.doubt = Doubt.SETTING

    def report_stale(self, stale: StaleGraph) -> Fault:
        """It stands on the update, or with none on the backward."""
        cause = stale.cause
        fault = self.report(stale.backward.spot if stale.is_freed else cause.spot)
        fault.backward, fault.stale, fault.doubt = stale.backward, stale, stale.doubt
        if stale.crosses_iterations and self.m.stack.unfinished:
            fault.doubt = fault.doubt or Doubt.UNFINISHED
        if isinstance(cause, Write):
            fault.write, fault.saves = cause, list(stale.saves)
            fault.provisional = all(save.level < Grad.YES for save in stale.saves)
        elif isinstance(cause, Step):
            fault.evidence = [(stale.sources[0].spot, "this forward ran before the step")]
        else:
            fault.evidence = [(stale.sources[0].spot, "this part of the graph is reached twice")]
            fault.evidence.append((cause.spot, "this backward freed it"))
        return fault


class WarningRule:
    """It words the rewrite of one syntax of write."""

    rule: ClassVar[Rule]
    how: ClassVar[How]

    @staticmethod
    def describe(verdict: Verdict) -> str:
        raise NotImplementedError
