"""Finds the parts of a backward's graph that a step or an earlier backward has left unusable."""

from __future__ import annotations

from collections.abc import Iterator

from autograd_fix.analysis.state.faults import StaleGraph
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.tape import Backward, Clash, Node, Save
from autograd_fix.analysis.state.tensors import Base, Data, Grad
from autograd_fix.findings import Doubt


def find(m: Machine, record: Backward, updates: list[Clash]) -> list[StaleGraph]:
    found = [*_freed(m, record)]
    for clash in updates:
        clash.saves = [save for save in clash.saves if save.level >= Grad.LIKELY or save.is_own]
    updates = [clash for clash in updates if clash.saves]
    sources = list(dict.fromkeys(save.node for clash in updates for save in clash.saves))
    for clash in updates:
        doubt = (
            Doubt.MODEL
            if all(save.presumed for save in clash.saves)
            else None
            if clash.is_as_set
            else Doubt.SETTING
        )
        found.append(StaleGraph(record, clash.write, sources, clash.saves, doubt))
    for stale in found:
        _trace(stale)
        if stale.doubt is None and m.tape.surely_reached(record.starts, record.reached).isdisjoint(
            stale.sources
        ):
            stale.doubt = Doubt.UNFINISHED
    return found


def _freed(m: Machine, record: Backward) -> Iterator[StaleGraph]:
    freed = [
        node
        for node, guard in record.reached.items()
        if node.freed and any(map(_is_surely_kept, node.saves))
        and m.paths.is_certain(m.guards.jointly(m.guards.both(guard, node.guard), node.freed))
    ]  # fmt: skip
    if freed and freed[0].last_backward is not None:
        saves = [save for node in freed for save in node.saves]
        doubt = Doubt.MODEL if all(save.presumed for save in saves) else None
        doubt = doubt or (Doubt.UNFINISHED if all(node.may_be_kept for node in freed) else None)
        yield StaleGraph(record, freed[0].last_backward, freed, saves, doubt)


def _is_surely_kept(save: Save) -> bool:
    return save.data.base.is_parameter and not save.is_deferred if save.presumed else save.level is Grad.YES


def _models(node: Node) -> list[Base]:
    """What stands for the weights that a node has saved, or presumably has."""
    if isinstance(node.model, Data):
        return [node.model.base]
    return [save.data.base for save in node.saves if save.data.base.is_parameter and not save.is_deferred]


def _trace(stale: StaleGraph) -> None:
    """Work out how the stale nodes got into this backward."""
    record, time = stale.backward, stale.cause.time
    stale.nodes = nodes = set(stale.sources)
    for node in reversed(record.reached):
        is_gone = node.freed and node.saves and node.time < time
        if is_gone or any(parent in nodes for _, parent in node.parents):
            nodes.add(node)
    around = [(loop, start) for loop, start in record.loops if loop.start < time < start]
    if around:
        loop, start = stale.loop, _ = around[-1]
        old = {node for node in nodes if node.time < start}
        stale.entries = old & {
            *record.starts,
            *(parent for node in nodes - old for _, parent in node.parents),
        }
        stale.is_carried = any(node.time > loop.start for node in stale.entries)
        stale.is_constant = _is_run_again(record, set(stale.sources), start)


def _is_run_again(record: Backward, stale: set[Node], since: int) -> bool:
    """Whether this iteration has its own forward through the same weights, so that the old one is a
    constant."""

    def weights(nodes: Iterator[Node]) -> set[object]:
        found: set[object] = set()
        for node in nodes:
            found.update(parent for _, parent in node.parents if parent.leaf is not None)
            found.update(_models(node))
        return found

    old = weights(node for node in stale if node.time < since)
    return bool(old) and old <= weights(node for node in record.reached if node.time > since and node.saves)
