"""The cures of a training loop's fault from what the tracer saw of it. They need no static finding."""

from __future__ import annotations

from collections.abc import Sequence

from autograd_fix.analysis.fixes import recompute, schedule, traced_faults, training_loops
from autograd_fix.analysis.fixes.carried_graphs import loop_around
from autograd_fix.analysis.fixes.cures import Repair
from autograd_fix.analysis.fixes.schedule import StaleUse
from autograd_fix.analysis.index.program import Program
from autograd_fix.analysis.rules.carried_graph import read_before_assigned
from autograd_fix.analysis.suspect.values import Call
from autograd_fix.findings import Calls, Holder, TracedFault
from autograd_fix.rules import Rule


def repairs(group: Sequence[TracedFault], program: Program, is_checked_by_a_run: bool) -> list[Repair]:
    """`group` has a fault for each save that one step has spoilt."""
    seen = [fault.training for fault in group if fault.training is not None]
    cause, backward = (
        (_call(program, each) for each in (seen[0].cause, seen[0].backward)) if seen else (None, None)
    )
    if cause is None or backward is None:
        return []
    forwards = [call for each in seen if (call := _call(program, each.forward))]
    is_a_total = seen[0].is_freed and any(holder.was_the_loss for holder in seen[0].holders)
    is_carried = group[0].rule is Rule.CARRIED_GRAPH or (is_a_total and _steps_between(cause, backward))
    use = StaleUse(
        cause, backward, forwards, seen[0].is_freed, is_carried, is_checked_by_a_run=is_checked_by_a_run
    )
    use.knows_optimizers = False
    _add_holders(use, seen[0].holders)
    again = recompute.before_the_backward(use) if use.was_sent_backward else recompute.after_the_step(use)
    return training_loops.repairs(use, program, again)


def _steps_between(first: Call, second: Call) -> bool:
    place = schedule.meeting(first, second)
    return place is not None and any(schedule.stepped_by(each) for each in schedule.between(*place))


def _call(program: Program, places: Calls) -> Call | None:
    """As far out as the project's code goes."""
    call = None
    for place in reversed(places):
        module = program.context(place.path)
        node = module and (
            traced_faults.expression_at(module, place) or traced_faults.statement_at(module, place)
        )
        call = Call(module, node, call) if module and node else None
    return call


def _add_holders(use: StaleUse, holders: Sequence[Holder]) -> None:
    """Those of the innermost function that has any which a new iteration reads before it assigns them."""
    for depth, call in enumerate(use.backward.chain()):
        loop = loop_around(call.module, schedule.statement_of(call))
        carried = read_before_assigned(loop) if loop is not None else set()
        here = [
            each
            for each in holders
            if each.depth == depth
            and (_root(each) in carried if loop else each.path.startswith("self.") or each.was_the_loss)
        ]
        if here or (loop is not None and use.holder_frame is None):
            use.holder_frame = call
        if here:
            use.holders = {each.path: each.shape for each in here}
            use.was_sent_backward = any(each.was_sent_backward for each in here)
            return


def _root(holder: Holder) -> str:
    return holder.path.partition(".")[0].partition("[")[0]
