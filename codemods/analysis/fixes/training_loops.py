"""Chooses the most conservative way to keep a stale graph out of a backward pass."""

from __future__ import annotations

import ast

from autograd_fix.analysis.fixes import cures
from autograd_fix.analysis.fixes.cures import Cure, Repair
from autograd_fix.analysis.fixes.recompute import in_closure, recompute
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.state.faults import StaleGraph
from autograd_fix.analysis.state.frames import Loop
from autograd_fix.analysis.state.tape import Backward

_MAX_NAMES = 4


def choose(stale: StaleGraph) -> Repair | None:
    cure = _cure(stale)
    return None if cure is None else Repair([cure], _describe(cure))


def _cure(stale: StaleGraph) -> Cure | None:
    cause, loop = stale.cause, stale.loop
    if any(spot.frame.called_at == cause.spot for spot in stale.backward.spot.chain()):
        return in_closure(stale.backward, stale.nodes, cause.spot, cause.time)
    if loop is None:
        is_only_freed = stale.is_freed and not any(save.overwritten for save in stale.saves)
        if is_only_freed and isinstance(cause.spot.node, ast.Call):
            return cures.RetainGraph(cause.spot.module, cause.spot.node)
        return recompute(stale.backward, stale.nodes, cause.time, None)
    if stale.is_carried or stale.is_constant:
        return _detach(stale, loop)
    return recompute(stale.backward, stale.nodes, loop.start, loop)


def _detach(stale: StaleGraph, loop: Loop) -> Cure | None:
    statement = loop.spot.node
    if not stale.holders or not isinstance(statement, syntax.LOOPS):
        return None
    if not _has_another_graph(stale):
        return None
    places = tuple(stale.holders.items())
    if not stale.is_carried:
        return cures.Detach(loop.spot.module, places, statement, after=False)
    last = statement.body[-1]
    if isinstance(last, (ast.Break, ast.Continue, ast.Return)):
        return None
    return cures.Detach(
        loop.spot.module, places, _last_backward_branch(stale.backward, loop) or last, after=True
    )


def _has_another_graph(stale: StaleGraph) -> bool:
    """Whether the loss would still need gradient with the older graph cut off."""
    live = set(stale.backward.starts) - stale.entries
    for node in stale.backward.reached:
        if node in live:
            if node.leaf is not None or node.model is not None or node.deferred or not node.parents:
                return True
            live.update(parent for _, parent in node.parents if parent not in stale.entries)
    return False


def _last_backward_branch(backward: Backward, loop: Loop) -> ast.stmt | None:
    """Where the backward runs only now and then, the graph is cut only then."""
    call = backward.spot.seen_from(loop.spot.frame)
    around = [] if call is None else loop.spot.module.around(call)
    statements = [position.statement for position in around]
    if loop.spot.node not in statements:
        return None
    inner = around[statements.index(loop.spot.node) + 1 :]
    return inner[1].block[-1] if len(inner) > 1 and isinstance(inner[0].statement, ast.If) else None


def _listed(names: list[str]) -> str:
    *others, last = (f"`{name}`" for name in names)
    return f"{', '.join(others)} and {last}" if others else last


def _describe(cure: cures.Cure) -> str:
    if isinstance(cure, cures.Detach):
        return "detach " + _listed([path for path, _ in cure.places])
    if isinstance(cure, cures.Recompute):
        names = sorted(
            {name for statement in cure.statements for name in syntax.stored_names(statement)} - {"_"}
        )
        return f"compute {_listed(names) if 0 < len(names) <= _MAX_NAMES else 'the forward'} after the update"
    return "pass `retain_graph=True` to the first backward"
