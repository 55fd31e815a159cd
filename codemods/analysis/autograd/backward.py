"""What a backward pass does: it reads the tape, meets what was overwritten or freed, and frees it."""

from __future__ import annotations

from collections.abc import Iterator

from autograd_fix.analysis import limits
from autograd_fix.analysis.autograd import staleness, steps
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.state import graph
from autograd_fix.analysis.state.guards import NEVER, Guard
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.references import escape, read_all, tensors_inside
from autograd_fix.analysis.state.tape import Backward, Clash, How, Node, Save, Tensors, Write
from autograd_fix.analysis.state.tensors import Kind, Storage
from autograd_fix.analysis.state.values import NONE, Arguments, Const, Items, Value, constant


def backward(m: Machine, losses: Value, arguments: Arguments, at: Located) -> Value:
    """`arguments` are those of `Tensor.backward`."""
    for _, data in m.tensors(losses):
        data.show(Kind.TENSOR)
    record = _run(m, losses, arguments.get(3, "inputs"), _retains(arguments, 1), at)
    for node in record.reached:
        if node.leaf is not None and not node.leaf.is_frozen:
            node.leaf.has_grad = True
    return NONE


def grad(m: Machine, arguments: Arguments, at: Located) -> Value:
    outputs, inputs = arguments.get(0, "outputs") or NONE, arguments.get(1, "inputs") or NONE
    escape(m, [inputs], at)
    _run(m, outputs, inputs, _retains(arguments, 3), at)
    builds_graph = constant(arguments.get(4, "create_graph") or Const(False)) is not False
    node = graph.record(m, tensors_inside(m, [outputs]), at) if builds_graph else None
    gradients, storage = m.sequence([], "tuple"), Storage()  # both operands of a sum get one tensor
    for guard, _ in inputs.entries if isinstance(inputs, Items) else [(m.path, inputs)]:
        gradient = graph.output(m, node)
        gradient.from_grad, gradient.storage = True, storage
        gradients.add(guard, gradient)
    gradients.exact = inputs.exact if isinstance(inputs, Items) else True
    return gradients


def _retains(arguments: Arguments, position: int) -> bool:
    """An unknown setting counts as True, since only a freed graph is a fault."""
    if arguments.more_keywords is not None:
        return True
    setting = arguments.get(position, "retain_graph")
    if setting is None or setting is NONE:
        setting = arguments.get(position + 1, "create_graph") or Const(False)
    return bool(constant(setting, True))


def _leading_to(reached: dict[Node, Guard], wanted: set[Node]) -> dict[Node, Guard]:
    """Autograd runs only the nodes between the outputs and the inputs that were asked for."""
    leads = set(wanted)
    for node in reversed(reached):
        if any(parent in leads for _, parent in node.parents):
            leads.add(node)
    return {
        node: guard for node, guard in reached.items() if node in leads and (node not in wanted or node.leaf)
    }


def _run(m: Machine, losses: Value, inputs: Value | None, retains: bool, at: Located) -> Backward:
    tensors = [(guard, data) for guard, data in read_all(m, [losses], at) if data.level]
    reached = m.tape.reach(tensors)
    m.tape.sinks += tensors
    if inputs is not None and inputs is not NONE:
        wanted = {node for _, data in tensors_inside(m, [inputs]) for node in data.nodes}
        reached = _leading_to(reached, wanted)
    loops = [(loop, loop.iteration_start) for loop in m.stack.loops]
    starts = [node for _, data in tensors for node in data.nodes]
    record = Backward(m.spot(at), m.tape.tick(), retains, reached, loops, starts, m.path)
    if m.mode.tolerates_writes:
        for clash in _clashes(m, starts, reached, record):
            clash.write.deliberate = True
    elif not m.mode.guessing:
        clashes = _clashes(m, starts, reached, record)
        updates = [clash for clash in clashes if steps.is_weight_update(clash)]
        for clash in clashes:
            if clash not in updates and clash.is_as_set:
                m.events.on_clash(clash)
        for stale in staleness.find(m, record, updates):
            m.events.on_stale_graph(stale)
        m.events.on_backward(record)
    record.may_be_stale = any(
        m.paths.assumed(m.guards.jointly(guard, when))
        for node, guard in reached.items()
        for when in (node.freed, *(clash for save in node.saves for clash, _ in save.overwritten))
        if when
    )
    surely = m.tape.surely_reached(starts, reached)
    for node, guard in reached.items():
        node.last_backward = record
        node.may_be_kept = node not in surely
        if not retains and (node.saves or node.model or node.deferred):
            node.freed = m.guards.at_most(node.freed, guard)
    m.tape.backwards.append(record)
    return record


def forget_saves(m: Machine, results: Tensors, since: int) -> None:
    """What these were computed with since then is not read back, or not at the time that we took it to be."""
    for node in m.tape.ancestors(results):
        for save in node.saves if node.time > since else ():
            save.intact = NEVER


def escape_to_backward(m: Machine, escaping: Tensors, is_only_kept: bool = False) -> None:
    """What a root hands out will meet a backward, unless it has already."""
    m.tape.sinks += escaping
    if m.tape.overwritten:
        tensors = [(guard, data) for guard, data in escaping if data.level]
        reached = m.tape.reach(tensors, m.tape.leading_to_overwritten(tensors))
        reached = {node: guard for node, guard in reached.items() if node.last_backward is None}
        for clash in _clashes(m, [node for _, data in tensors for node in data.nodes], reached, None):
            clash.is_only_kept = is_only_kept
            if not steps.is_weight_update(clash):
                m.events.on_clash(clash)


def _clashes(
    m: Machine, starts: list[Node], reached: dict[Node, Guard], record: Backward | None
) -> list[Clash]:
    found: dict[tuple[object, bool], Clash] = {}
    m.budget.spend(limits.VISIT_WORK * len(m.tape.overwritten))
    saves = [save for save in m.tape.overwritten if save.node in reached]
    for save in sorted(saves, key=lambda save: -save.node.time) if record else saves:
        for write, is_as_set in _spoilers(m, save, reached[save.node]):
            if save.is_deferred:
                is_asked = write.site.how is not How.STEP and m.plan.is_studied(
                    write.site.module, write.site.node
                )
                m.tape.wanted.update(save.node.deferred if is_asked else ())
                continue
            if write.site.how is not How.STEP:
                m.tape.wanted.update(save.unfollowed)
            # Each tensor that a write may reach has its own kind, but a step is one update.
            key = write.spot.node if write.target.base.leaf else write
            clash = found.setdefault((key, is_as_set), Clash(write, [], record, is_as_set))
            clash.saves += [] if save in clash.saves else [save]
    surely = m.tape.surely_reached(starts, reached) if found else set()
    for clash in found.values():
        clash.may_be_cut = surely.isdisjoint(save.node for save in clash.saves)
        if clash.may_be_cut and not steps.is_weight_update(clash):
            m.tape.wanted.update(key for node in reached if node in surely for key in node.deferred)
    return [clash for (node, is_as_set), clash in found.items() if is_as_set or (node, True) not in found]


def _spoilers(m: Machine, save: Save, guard: Guard) -> Iterator[tuple[Write, bool]]:
    """The writes that spoil a save for a backward on these paths, and whether they do as the settings are.

    Where we had to guess which tensor is written, it must be a saved one whichever it is.
    """
    guard = m.guards.without(guard, save.node.freed)
    for clash, write in save.overwritten:
        meeting, spoiling = m.guards.jointly(clash, guard), m.tape.spoiling[write.spot.node]
        if m.paths.as_set(meeting) and m.paths.is_certain(spoiling):
            yield write, True
        elif m.paths.assumed(meeting) and m.paths.is_possible(spoiling):
            yield write, False
