"""Backward passes and optimizer steps, and the faults that show when a backward reads the tape."""

from __future__ import annotations

import ast
import re

from autograd_fix.analysis.autograd.writes import Effect, is_certain, overwrite, site_of
from autograd_fix.analysis.rules import carried
from autograd_fix.analysis.state import graph
from autograd_fix.analysis.state.frames import Located, Spot
from autograd_fix.analysis.state.guards import Guard
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.references import keep, read_all, tensors_inside
from autograd_fix.analysis.state.tape import Backward, Fault, How, Node, Save, Write, reach
from autograd_fix.analysis.state.tensors import Data, Grad, Kind
from autograd_fix.analysis.state.values import (
    NONE,
    Arguments,
    Const,
    Function,
    Instance,
    Items,
    Value,
    constant,
)
from autograd_fix.rules import Rule

_NOT_AN_OPTIMIZER = re.compile(r"sched|lr_|_lr|^lr|env|prof|warmup|ema|bar|timer", re.IGNORECASE)


def optimizer_method(m: Machine, optimizer: Instance, name: str, arguments: Arguments, at: Located) -> Value:
    if name == "add_param_group" and isinstance(optimizer.children, Items):
        optimizer.children.add(m.path, arguments.get(0, "param_group") or NONE)
        return NONE
    owned = [data for _, data in tensors_inside(m, [optimizer.children or NONE])]
    if name == "zero_grad":
        for data in owned:
            data.base.has_grad &= constant(arguments.get(0, "set_to_none")) is False
        return NONE
    closure = arguments.get(0, "closure")
    result = m.call(closure, Arguments(), at) if isinstance(closure, Function) else NONE
    update(m, [data for data in owned if data.base.has_grad], "step", at)
    if any(data.base.leaf is None and data.kind is not Kind.TENSOR and data.level for data in owned[:1]):
        m.blind_steps.append((m.tick(), m.spot(at)))
    return result


def update(m: Machine, weights: list[Data], op: str, at: Located) -> None:
    effect = Effect(site_of(m, at, How.STEP), at, op, under_no_grad=True)
    for data in weights:
        overwrite(m, data, effect)


def blind_step(m: Machine, receiver: Data, arguments: Arguments, at: Located) -> Value:
    """`.step()` on something out of sight. Names only ever hold a suspicion back."""
    spelt = ast.unparse(at.func) if isinstance(at, ast.Call) else ""
    if not _NOT_AN_OPTIMIZER.search(spelt):
        m.blind_steps.append((m.tick(), m.spot(at)))
    read_all(m, arguments.everything(), at)
    return NONE


def backward(m: Machine, losses: Value, arguments: Arguments, at: Located) -> Value:
    """`arguments` are those of `Tensor.backward`."""
    for _, data in m.tensors(losses):
        data.show(Kind.TENSOR)
    record = _run(m, losses, arguments.get(3, "inputs"), _retains(arguments, 1), at)
    for node in record.reached:
        if node.leaf is not None:
            node.leaf.has_grad = True
    return NONE


def grad(m: Machine, arguments: Arguments, at: Located) -> Value:
    outputs, inputs = arguments.get(0, "outputs") or NONE, arguments.get(1, "inputs") or NONE
    keep(m, [inputs], at)
    _run(m, outputs, inputs, _retains(arguments, 3), at)
    builds_graph = constant(arguments.get(4, "create_graph") or Const(False)) is not False
    node = graph.record(m, tensors_inside(m, [outputs]), at) if builds_graph else None
    gradients = m.sequence([], "tuple")
    for guard, _ in inputs.entries if isinstance(inputs, Items) else [(m.path, inputs)]:
        gradient = graph.output(m, node)
        gradient.from_grad = True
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


def _run(m: Machine, losses: Value, inputs: Value | None, retains: bool, at: Located) -> Backward:
    tensors = read_all(m, [losses], at)
    starts = [(guard, node) for guard, data in tensors if data.level for node in data.nodes]
    reached = reach(m.guards, starts)
    if inputs is not None and inputs is not NONE:
        reached = _leading_to(
            reached, {node for _, data in tensors_inside(m, [inputs]) for node in data.nodes}
        )
    record = Backward(m.spot(at), m.tick(), retains, reached, [], [node for _, node in starts])
    record.loops = [(loop, loop.turn_start) for loop in m.loops]
    is_freed = _report_freed(m, record)
    if not _report_overwritten(m, record) and not is_freed:
        _report_blind_step(m, record)
    _report_replicas(m, record)
    for node, guard in reached.items():
        node.last_backward = record
        if not retains:
            node.freed = m.guards.either(node.freed, guard)
    m.backwards.append(record)
    return record


def _leading_to(reached: dict[Node, Guard], wanted: set[Node]) -> dict[Node, Guard]:
    """Autograd runs only the nodes between the outputs and the inputs that were asked for."""
    leads = set(wanted)
    for node in reversed(reached):
        if any(parent in leads for _, parent in node.parents):
            leads.add(node)
    return {
        node: guard for node, guard in reached.items() if node in leads and (node not in wanted or node.leaf)
    }


def is_shown(save: Save) -> bool:
    """Whether the code shows that the op needs gradient, and that what it saved is a tensor."""
    return save.level >= Grad.LIKELY or save.is_own


def clashes(m: Machine, save: Save, guard: Guard) -> list[Write]:
    """The writes that spoil a save for a backward that arrives on these paths.

    Where we had to guess which tensor is written, it must be a saved one whichever it is.
    """
    guard = m.guards.both(m.guards.without(guard, save.node.freed), m.assumed)
    found = {
        write.spot.node: write for clash, write in reversed(save.overwritten) if m.guards.both(clash, guard)
    }
    return [write for node, write in found.items() if is_certain(m, m.spoiling[node])]


def _report_freed(m: Machine, record: Backward) -> bool:
    freed = [
        node
        for node, guard in record.reached.items()
        if node.freed and any(save.level is Grad.YES or save.presumed for save in node.saves)
        and is_certain(m, m.guards.both(guard, node.freed))
    ]  # fmt: skip
    first = freed[0].last_backward if freed else None
    if first is None:
        return False
    fault = Fault(Rule.FREED_GRAPH, record.spot, backward=record)
    fault.suspect = all(save.presumed for node in freed for save in node.saves)
    fault.evidence = [(freed[0].spot, "this part of the graph is reached twice")]
    fault.evidence.append((first.spot, "this backward freed it"))
    stepped = [save for node in freed for save in node.saves if save.overwritten]
    carried.diagnose(m, fault, set(freed), first.time, None if stepped else first)
    m.faults.append(fault)
    return True


def _report_overwritten(m: Machine, record: Backward) -> bool:
    by_write: dict[ast.AST, Fault] = {}
    for node, guard in record.reached.items():
        for save in node.saves:
            for write in clashes(m, save, guard) if save.overwritten and is_shown(save) else ():
                if write.spot.node not in by_write:
                    by_write[write.spot.node] = Fault(
                        Rule.SAVED_TENSOR_OVERWRITTEN, write.spot, write, backward=record
                    )
                by_write[write.spot.node].saves.append(save)
    for fault in by_write.values():
        assert fault.write is not None
        fault.provisional = all(save.level < Grad.YES for save in fault.saves)
        if is_weight_update(fault.write, fault.saves):
            fault.rule, fault.suspect = Rule.STALE_STEP, all(save.presumed for save in fault.saves)
            stale = {save.node for other in by_write.values() for save in other.saves}
            carried.diagnose(m, fault, stale, fault.write.time, None)
        m.faults.append(fault)
    return bool(by_write)


def is_weight_update(write: Write, saves: list[Save]) -> bool:
    """A change of the weights themselves, which no clone can cure without changing what is learnt."""
    if write.site.how is How.STEP:
        return True
    if write.target.base.leaf is None or write.recording:
        return False
    return write.is_update or write.spot.frame is not saves[0].node.spot.frame or saves[0].expression is None


def _report_blind_step(m: Machine, record: Backward) -> None:
    """A retained graph is sent backward again after a step whose parameters are out of sight."""
    for time, spot in m.blind_steps:
        shared = {
            node
            for node in record.reached
            if node.time < time and (first := node.last_backward) and first.retains and first.time < time
            and (node.model is not None or any(save.data.base.is_parameter for save in node.saves))
        }  # fmt: skip
        if shared and not _only_feeds_a_fresh_model(m, shared, record, time):
            newest = max(shared, key=lambda node: node.time)
            fault = Fault(Rule.STALE_STEP, spot, backward=record, suspect=True, provisional=True)
            fault.evidence = [(newest.spot, "this forward ran before the step")]
            carried.diagnose(m, fault, shared, time, None)
            m.faults.append(fault)
            return


def _only_feeds_a_fresh_model(m: Machine, shared: set[Node], record: Backward, time: int) -> bool:
    """As in a sound GAN: the step was presumably for the model that has since been run again."""
    first = next(iter(shared)).last_backward
    before = {_identity(node) for node in (first.reached if first else ())} - {None}
    again = {_identity(node) for node in record.reached if node.time > time}
    return bool((before & again) - {_identity(node) for node in shared})


def _identity(node: Node) -> object:
    weights = next((save.data.base for save in node.saves if save.data.base.is_parameter), None)
    return weights if node.model is None else node.model.base


def _report_replicas(m: Machine, record: Backward) -> None:
    from autograd_fix.analysis.libraries.torch_module import has_buffers

    calls, m.replica_calls = m.replica_calls, []
    first_calls: dict[Instance, Spot] = {}
    for replica, spot, result in calls:
        settings = (replica.attributes.get(name) for name in ("broadcast_buffers", "forward_sync_buffers"))
        if any(constant(setting) is not True for setting in settings) or not has_buffers(m, replica):
            continue
        if replica in first_calls:
            evidence = [(first_calls[replica], "this earlier forward saved the buffers")]
            m.faults.append(
                Fault(Rule.DDP_DOUBLE_FORWARD, spot, backward=record, suspect=True, evidence=evidence)
            )
        elif any(node in record.reached for _, data in tensors_inside(m, [result]) for node in data.nodes):
            first_calls[replica] = spot
