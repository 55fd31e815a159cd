"""Puts the cures of a training loop's fault in order, whoever has found the fault."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from autograd_fix.analysis.fixes import carried_graphs, cures, recompute, schedule, stale_steps
from autograd_fix.analysis.fixes.cures import Recompute, Repair
from autograd_fix.analysis.fixes.schedule import StaleUse
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.program import Program
from autograd_fix.analysis.state.faults import StaleGraph
from autograd_fix.analysis.state.frames import Spot
from autograd_fix.analysis.suspect.suspicion import Suspicion
from autograd_fix.analysis.suspect.values import Call
from autograd_fix.findings import Doubt
from autograd_fix.rules import Rule

_MAX_NAMES = 4


def for_proof(stale: StaleGraph, program: Program) -> list[Repair]:
    """For what the interpreter has found."""
    loop, backward = stale.loop, _call(stale.backward.spot)
    use = StaleUse(
        _call(stale.cause.spot),
        backward,
        [_call(node.spot) for node in stale.sources],
        stale.is_freed,
        loop is not None or _is_in_its_closure(stale),
    )
    if loop is not None and (stale.is_carried or stale.is_constant):
        frames = zip(stale.backward.spot.chain(), backward.chain(), strict=False)
        use.holder_frame = next((call for spot, call in frames if spot.frame is loop.spot.frame), None)
        use.holders = (stale.holders or {}) if _has_another_graph(stale) else {}
        use.was_sent_backward = all(node.last_backward for node in stale.entries)
        return repairs(use, program, None if use.was_sent_backward else recompute.after_the_step(use))
    if _is_in_its_closure(stale):
        again = recompute.in_closure(stale.backward, stale.nodes, stale.cause.spot, stale.cause.time)
    else:
        again = recompute.recompute(
            stale.backward, stale.nodes, loop.start if loop else stale.cause.time, loop
        )
    return repairs(use, program, again)


def for_suspect(suspicion: Suspicion, program: Program) -> list[Repair]:
    assert suspicion.backward is not None
    use = StaleUse(
        suspicion.event.place,
        suspicion.backward,
        [save.place for save in suspicion.saves],
        suspicion.event.frees,
        suspicion.rule is Rule.CARRIED_GRAPH,
        knows_optimizers=suspicion.doubt is not Doubt.PARAMETERS,
    )
    return [] if use.is_carried else repairs(use, program, recompute.before_the_backward(use))


def repairs(use: StaleUse, program: Program, again: Recompute | None) -> list[Repair]:
    """`again` is the second forward, if one can be written."""
    last = [] if again is None else [Repair([again], _describe(again), keeps_gradients=False)]
    if use.is_carried:
        found = [*carried_graphs.repairs(use, program), *last]
    elif not use.is_freed:
        found = [*stale_steps.repairs(use, program), *last]
    else:
        found = [*last, *_retained(use)] if _steps_twice(use) else [*_retained(use), *last]
    return [replace(each, is_proved=False) for each in found]


def _retained(use: StaleUse) -> Iterator[Repair]:
    if isinstance(call := use.cause.node, ast.Call):
        cure = cures.SetKeyword(use.cause.module, call, "retain_graph", "True")
        yield Repair([cure], "pass `retain_graph=True` to the first backward")


def _steps_twice(use: StaleUse) -> bool:
    """Whether one optimizer steps after both backward passes, so that the second wants the new weights."""
    first, second = (
        set(map(ast.unparse, schedule.optimizers_after(each.module, schedule.statement_of(each))))
        for each in (use.cause, use.backward)
    )
    return bool(first) and (not second or not first.isdisjoint(second))


def _call(spot: Spot) -> Call:
    """Without the root's own call, which stands on its definition."""
    caller = None
    for each in list(spot.chain())[::-1]:
        if not isinstance(each.node, syntax.DEFINITIONS) or each is spot:
            caller = Call(each.module, each.node, caller)
    assert caller is not None
    return caller


def _is_in_its_closure(stale: StaleGraph) -> bool:
    return any(spot.frame.called_at == stale.cause.spot for spot in stale.backward.spot.chain())


def _has_another_graph(stale: StaleGraph) -> bool:
    """Whether the loss would still need gradient with the older graph cut off."""
    live = set(stale.backward.starts) - stale.entries
    for node in stale.backward.reached:
        if node in live:
            if node.leaf is not None or node.model is not None or node.deferred or not node.parents:
                return True
            live.update(parent for _, parent in node.parents if parent not in stale.entries)
    return False


def _describe(cure: Recompute) -> str:
    names = sorted({name for statement in cure.statements for name in syntax.stored_names(statement)} - {"_"})
    return (
        f"compute {cures.listed(names) if 0 < len(names) <= _MAX_NAMES else 'the forward'} after the update"
    )
