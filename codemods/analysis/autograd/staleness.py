"""Finds the parts of a backward's graph that a step or an earlier backward has left unusable."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from autograd_fix.analysis import limits
from autograd_fix.analysis.state.faults import Doubt, StaleGraph
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.tape import Backward, Clash, Node, Save, Step
from autograd_fix.analysis.state.tensors import Base, Data, Grad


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
    found = found or [*_after_unresolved_step(m, record), *_after_reload(m, record)]
    for stale in found:
        _trace(stale)
        if stale.doubt is None and _may_be_cut(stale):
            stale.doubt = Doubt.UNFINISHED
    return found


def _may_be_cut(stale: StaleGraph) -> bool:
    """Whether every way to it leads through a helper that was not followed, and that may detach."""
    shown = set(stale.sources)
    for node in reversed(stale.backward.reached):
        is_guessed = node.model is None and any(save.is_deferred for save in node.saves)
        if not is_guessed and any(parent in shown for _, parent in node.parents):
            shown.add(node)
    return shown.isdisjoint(stale.backward.starts)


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
        yield StaleGraph(record, freed[0].last_backward, freed, saves, doubt)


def _is_surely_kept(save: Save) -> bool:
    return save.data.base.is_parameter and not save.is_deferred if save.presumed else save.level is Grad.YES


def _after_unresolved_step(m: Machine, record: Backward) -> Iterator[StaleGraph]:
    """A step can change only what the backwards before it gave a gradient to."""
    models = [node for node in record.reached if not node.freed and _models(node)]
    if not models or not m.tape.steps or models[-1].time > m.tape.steps[-1].time:
        return
    for step, earlier in _steps_with_their_backwards(m, models[-1].time):
        trained = _trained_by(m, earlier)
        stale = [
            node
            for node in models
            if not trained.isdisjoint(_models(node)) and _precedes(m, node, step, record)
        ]
        # As in a sound GAN, the step was presumably for the model that has since been run again.
        again = {model for node in models if node.time > step.time for model in _models(node)} & trained
        if stale and not again.difference(*map(_models, stale)):
            yield StaleGraph(record, step, stale, [], Doubt.PARAMETERS)
            return


def _after_reload(m: Machine, record: Backward) -> Iterator[StaleGraph]:
    for step in m.tape.reloads:
        stale = [
            node
            for node in record.reached
            if step.model in _models(node) and _precedes(m, node, step, record)
        ]
        if stale:
            yield StaleGraph(record, step, stale, [], Doubt.MODEL)


def _precedes(m: Machine, node: Node, step: Step, record: Backward) -> bool:
    """Whether some path makes the node, then steps, and then sends a backward through the node."""
    if node.time > step.time or node.freed:
        return False
    return m.paths.is_possible(
        m.guards.jointly(m.guards.jointly(record.reached[node], node.guard), step.guard)
    )


def _steps_with_their_backwards(m: Machine, since: int) -> Iterator[tuple[Step, list[Backward]]]:
    """Of the steps that follow the same backwards, those of optimizers, or failing that the first."""
    events: list[Backward | Step] = [*m.tape.backwards, *m.tape.steps]
    events.sort(key=lambda event: event.time)
    earlier: list[Backward] = []
    for _, group in itertools.groupby(events, type):
        found = list(group)
        steps = [event for event in found if isinstance(event, Step)]
        if not steps:
            earlier = [event for event in found if isinstance(event, Backward)]
        known = [
            each
            for each in steps
            if not each.receivers or any(base.clears_gradients for base in each.receivers)
        ]
        for step in known or steps[:1]:
            if earlier and step.time > since and not step.is_resolved:
                yield step, earlier


def _trained_by(m: Machine, backwards: list[Backward]) -> set[object]:
    """The models that they reached. A callable that only ever scores other models' outputs is a loss."""
    found: set[object] = set()
    for record in backwards:
        m.budget.spend(limits.VISIT_WORK * len(record.reached))
        after_model: set[Node] = set()
        for node in reversed(record.reached):
            if any(parent in after_model or _models(parent) for _, parent in node.parents):
                after_model.add(node)
        before_model: set[Node] = set()
        for node in record.reached:
            if node in before_model or _models(node):
                before_model.update(parent for _, parent in node.parents)
        for node in record.reached:
            is_loss = (
                node in after_model
                and node not in before_model
                and isinstance(node.model, Data)
                and node.model.weights is None
            )
            if not is_loss:
                found.update(_models(node))
    return found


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
