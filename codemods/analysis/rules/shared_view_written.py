"""A write changes a view that refuses writes."""

from __future__ import annotations

from autograd_fix.analysis.autograd.writes import overlaps_itself
from autograd_fix.analysis.rules import wording
from autograd_fix.analysis.rules.base import FaultRule
from autograd_fix.analysis.state.faults import Fault
from autograd_fix.analysis.state.guards import Guard
from autograd_fix.analysis.state.tape import Write
from autograd_fix.analysis.state.tensors import Data, Grad, Restriction
from autograd_fix.findings import Doubt
from autograd_fix.rules import Rule


class SharedViewWritten(FaultRule):
    rule = Rule.SHARED_VIEW_WRITTEN
    precedence = 4

    def on_write(self, write: Write) -> None:
        restriction = write.target.restriction
        if restriction is None:
            return
        if restriction.op == "expand":
            if overlaps_itself(write) and self.m.paths.is_certain(write.guard):
                self.report(write.spot, write).evidence = [
                    (restriction.spot, "`expand` makes the tensor's elements share memory here")
                ]
        elif write.recording and write.level and self.m.paths.is_certain(write.guard):
            is_hook = restriction.op.endswith("hook")
            split = f"{_maker(restriction)} splits a tensor into views here"
            self._report(write, restriction, "the backward hook was registered here" if is_hook else split)

    def on_view_use(self, guard: Guard, view: Data) -> None:
        """An output of `chunk` can no longer be used once its base has been written."""
        m, restriction, write = self.m, view.restriction, view.base.last_recorded_write
        if (
            restriction is None
            or write is None
            or restriction.op == "expand"
            or restriction.op.endswith("hook")
        ):
            return
        is_older = restriction.time <= write.time and view.born < write.time
        if (
            is_older
            and m.mode.recording
            and view.level
            and m.paths.is_certain(m.guards.jointly(guard, write.guard))
        ):
            self._report(
                write,
                restriction,
                f"{_maker(restriction)} splits the tensor here, into views that are used later",
            )

    def _report(self, write: Write, restriction: Restriction, evidence: str) -> None:
        fault = self.report(write.spot, write)
        fault.provisional, fault.evidence = True, [(restriction.spot, evidence)]
        if not restriction.is_certain:
            fault.doubt = Doubt.COPY
        elif write.level < Grad.LIKELY:
            fault.doubt = Doubt.GRADIENT

    @staticmethod
    def describe(fault: Fault) -> str:
        write = fault.write
        assert write is not None
        action, target, restriction = wording.action(write), wording.target(write), write.target.restriction
        if restriction is None:
            return f"{action} overwrites {target} while views that it was split into are still in use"
        if restriction and restriction.op == "expand":
            return f"{action} writes to {target}, an expanded tensor whose elements share memory"
        if restriction and restriction.op.endswith("hook"):
            return f"{action} writes to {target}, which torch refuses next to a layer with a backward hook"
        return f"{action} writes to {target}, a part of a split tensor, which torch refuses"


def _maker(restriction: Restriction) -> str:
    return "this loop" if restriction.op == "iteration" else f"`{restriction.op}`"
