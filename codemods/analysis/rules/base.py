"""What a rule's file defines: a `FaultRule`, or for the migration a `WarningRule`."""

from __future__ import annotations

import ast
from typing import ClassVar

from autograd_fix.analysis.index.outline import Mark
from autograd_fix.analysis.safety.verdicts import Verdict
from autograd_fix.analysis.state.events import Listener
from autograd_fix.analysis.state.faults import Fault, StaleGraph
from autograd_fix.analysis.state.frames import Spot
from autograd_fix.analysis.state.tape import Clash, How, Write
from autograd_fix.analysis.state.tensors import Grad
from autograd_fix.analysis.state.values import Instance
from autograd_fix.findings import Doubt
from autograd_fix.rules import Rule


class FaultRule(Listener):
    """It listens to a run, and reports the faults that it hears of."""

    rule: ClassVar[Rule]
    precedence: ClassVar[int] = 0
    """Where several rules report one place, the highest speaks."""

    @staticmethod
    def describe(fault: Fault) -> str:
        raise NotImplementedError

    def report(self, spot: Spot, write: Write | None = None) -> Fault:
        self.faults.append(fault := Fault(self.rule, spot, write))
        return fault

    def report_clash(self, clash: Clash) -> None:
        seen = [save for save in clash.saves if not save.presumed]
        # Whether an operand needs gradient is settled by a backward through it, and taken as read in an
        # excerpt.
        is_trained = clash.backward is not None or clash.write.spot.module.is_excerpt
        shown = [save for save in seen if save.level >= Grad.LAYER or (save.is_own and is_trained)]
        if seen and not shown and clash.backward is not None and not clash.write.spot.frame.is_own:
            return  # the function has been judged alone, and this training shows no more of a gradient
        fault = self.report(clash.write.spot, clash.write)
        fault.saves, fault.backward = (
            [*shown, *(s for s in seen if s not in shown)] or list(clash.saves),
            clash.backward,
        )
        fault.provisional = clash.backward is None or not any(save.level is Grad.YES for save in seen)
        if seen and not shown:
            fault.doubt = Doubt.GRADIENT
        elif not seen:
            fault.doubt = Doubt.SETTING if clash.saves[0].by_function else Doubt.LAYER
        elif not clash.is_as_set or (clash.write.flag and clash.write.flag.is_swept):
            fault.doubt = Doubt.SETTING
        elif not is_trained and (clash.is_only_kept or _outlives_the_call(clash.write)):
            fault.doubt = Doubt.BACKWARD  # state is often kept in place by code that only ever infers
        elif clash.may_be_cut:
            fault.doubt = Doubt.UNFINISHED

    def report_stale(self, stale: StaleGraph) -> Fault:
        """It stands on the update, or with none on the backward."""
        cause = stale.cause
        inner = stale.backward.spot if stale.is_freed else cause.spot
        fault = self.report(_outside_shared_helper(_outside_optimizer(inner)))
        fault.inner = inner
        fault.backward, fault.stale, fault.doubt = stale.backward, stale, stale.doubt
        if stale.crosses_iterations and self.m.stack.is_exhausted:
            fault.doubt = fault.doubt or Doubt.UNFINISHED
        if isinstance(cause, Write):
            fault.write, fault.saves = cause, list(stale.saves)
            fault.provisional = all(save.level < Grad.YES for save in stale.saves)
        else:
            fault.evidence = [(stale.sources[0].spot, "this part of the graph is reached twice")]
            fault.evidence.append((cause.spot, "this backward freed the graph"))
        for spot, what in (
            (cause.spot, "frees it" if stale.is_freed else "updates"),
            (stale.backward.spot, "runs the backward"),
        ):
            calls = [
                each
                for each in list(spot.chain())[1:2]
                if isinstance(each.node, ast.Call) and _is_given_loss(spot)
            ]
            fault.evidence += [(each, f"this call {what}") for each in calls if each != fault.spot]
        if inner != fault.spot:
            fault.evidence.append((inner, "it does so here"))
        return fault


class WarningRule:
    """It words the rewrite of one syntax of write."""

    rule: ClassVar[Rule]
    how: ClassVar[How]

    @staticmethod
    def describe(verdict: Verdict) -> str:
        raise NotImplementedError


def _outlives_the_call(write: Write) -> bool:
    return write.on_state or write.reaches_caller or bool(write.target.storage.escaped)


def _outside_optimizer(spot: Spot) -> Spot:
    """One of the project's own optimizers is no more at fault than torch's. The place of its step is."""
    for each in spot.chain():
        owner, call = each.frame.first_argument, each.frame.called_at
        is_inside = isinstance(owner, Instance) and owner.is_optimizer and not owner.is_root
        if is_inside and call is not None and each.frame.function and each.frame.function.cls:
            spot = call
        elif each.frame.function is not None and each.frame.function.closure is not None:
            break  # the closure that it was given
    return spot


def _outside_shared_helper(spot: Spot) -> Spot:
    """A helper in another file that is given any loss is not at fault. The order of its calls is."""
    call = spot.frame.called_at
    is_shared = call is not None and isinstance(call.node, ast.Call) and call.module is not spot.module
    return call if call is not None and is_shared and _is_given_loss(spot) else spot


def _is_given_loss(spot: Spot) -> bool:
    return spot.frame.function is not None and spot.module.outline.has(
        spot.frame.function.node, Mark.GIVEN_LOSS
    )
