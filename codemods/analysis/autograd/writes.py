"""Runs one write: the faults that it causes, and what stands in the way of rewriting it."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field, replace

from autograd_fix.analysis.state import graph
from autograd_fix.analysis.state.frames import Located
from autograd_fix.analysis.state.guards import NEVER, Guard
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.references import NOT_FOLLOWED
from autograd_fix.analysis.state.tape import Fault, How, Node, Site, Write
from autograd_fix.analysis.state.tensors import MIXED, Data, Grad, Kind, Layout, Origin, Storage
from autograd_fix.analysis.state.values import Flag, Value
from autograd_fix.rules import Rule

KEPT = "something else keeps a reference to the tensor"
CALLERS_ITEM = "the tensor belongs to a container or object that someone else holds"
NO_NAME = "the target cannot be assigned to here"
_MAX_HISTORY = 6
_MAX_CHAIN = 6
_WIDE = ("float32", "float64")


@dataclass
class Effect:
    """What a writing op does, whatever its target turns out to be."""

    site: Site
    at: Located
    op: str
    expression: ast.expr | None = None
    operands: graph.Tensors = field(default_factory=list)
    """The other tensors whose values go into the result."""
    node: Node | None = None
    flag: Flag | None = None
    twin: str | None = None
    partial: bool = False
    reshapes: bool = False
    untracked: bool = False
    uncertain: bool = False
    under_no_grad: bool = False
    promotes: bool = False
    """Whether the out-of-place form takes its dtype from all operands."""
    makes_contiguous: bool = False
    is_arithmetic: bool = False
    obstacle: str | None = None


def site_of(m: Machine, node: Located, how: How) -> Site:
    return Site(m.frame.module, node, how)


def flag_site(flag: Flag) -> Site:
    return Site(flag.module, flag.node, How.FLAG)


def overwrite(m: Machine, target: Value, effect: Effect) -> Value:
    """Returns the new reference that a rewrite would leave in the target's place."""
    if m.frame.switch is not None and effect.flag is None and effect.site.how is not How.STEP:
        effect = replace(effect, site=flag_site(m.frame.switch), flag=m.frame.switch, obstacle=None)
    return m.each(target, lambda data: _overwrite(m, data, effect) if isinstance(data, Data) else data)


def note_possible(m: Machine, data: Data, effect: Effect) -> None:
    """It may be a write, or a store into a container. It is only counted."""
    write = _describe(m, data, effect)
    _find_obstacle(m, write, effect)
    m.writes.append(write)


def _overwrite(m: Machine, data: Data, effect: Effect) -> Value:
    if data.kind is Kind.NUMBER:
        return data
    write = _describe(m, data, effect)
    _find_obstacle(m, write, effect)
    m.writes.append(write)
    if not (write.uncertain or write.excused):
        _spoil_saves(m, write)
        _check_target(m, write)
    _watch(write, data.storage)

    base = data.base
    base.last_write = write
    if write.recording and write.target.restriction is None and not (write.excused or write.uncertain):
        base.last_recorded_write = write
    if not write.partial and write.level:
        base.fresh = False
    if base.leaf is not None and not write.recording:
        write.observer = write.spot
        return data
    after = data.twin()
    after.born, after.produced_by, after.attributes = write.time, write, None
    after.from_grad |= write.is_update
    if effect.node is not None:
        after.node, after.grad = effect.node, max(effect.node.level, data.level)
        if not data.detached:
            earlier = tuple(n for n in base.history if not m.guards.implies(n.guard, write.guard))
            base.history = (*earlier[-_MAX_HISTORY:], effect.node)
            base.grad = max(base.grad, effect.node.level)
    return after


def _describe(m: Machine, data: Data, effect: Effect) -> Write:
    operand_level = graph.level_of(effect.operands)
    level = max(data.level, operand_level)
    write = Write(effect.site, m.spot(effect.at), data, m.path, m.tick(), effect.op, level)
    write.expression, write.operand_level, write.has_operands = (
        effect.expression,
        operand_level,
        bool(effect.operands),
    )
    write.node, write.flag, write.uncertain = effect.node, effect.flag, effect.uncertain or m.guessing > 0
    write.partial, write.reshapes, write.twin = effect.partial, effect.reshapes, effect.twin
    write.untracked = effect.untracked or data.untracked
    write.recording = m.recording and not effect.under_no_grad and not write.untracked
    write.is_update = effect.site.how is How.STEP or any(other.from_grad for _, other in effect.operands)
    write.on_state = data.storage.origin is Origin.STATE and not _reshapes_a_local_view(m, write)
    write.arithmetic = effect.is_arithmetic or any(
        other.kind is Kind.TENSOR or other.base.arithmetic for _, other in effect.operands
    )
    if effect.site.how is not How.FLAG or effect.flag is not m.frame.switch:
        write.excused = any(m.guards.implies(m.path, guard) for guard in m.excused)
    if effect.site.how is How.FLAG:
        write.intended = not write.recording
    else:
        fills_buffer = effect.partial and data.base.fresh
        write.intended = not write.recording or fills_buffer or m.constructing > 0
    write.changes_dtype = effect.promotes and _may_promote(m, data, effect.operands)
    write.loses_layout = effect.makes_contiguous and (
        data.may_be_permuted or data.layout in (Layout.SWAPPED, Layout.PERMUTED)
    )
    outlived = (loop for loop in m.loops if loop.spot.frame is m.frame and data.base.born < loop.start)
    write.outlived_loop = next(outlived, None)
    before = data.base.last_write
    if before is not None and before.spot.frame is m.frame and m.guards.implies(m.path, before.guard):
        write.follows = before
    return write


def _reshapes_a_local_view(m: Machine, write: Write) -> bool:
    """`unsqueeze_` changes one Python object and no memory, so who holds the base does not matter."""
    data = write.target
    is_local = data.own_object is not None and data.own_object[0] is m.frame
    return write.reshapes and is_local and not data.storage.kept and not data.storage.lent


def _may_promote(m: Machine, target: Data, operands: graph.Tensors) -> bool:
    """Whether the code shows that the out-of-place result may have another dtype than the target."""
    others = [other for _, other in operands if other.kind is not Kind.NUMBER]
    if not others:
        return False
    if m.autocast or target.dtype in ("float16", "bfloat16", MIXED):
        return any(other.dtype != target.dtype or other.dtype in (None, MIXED) for other in others)
    for other in others:
        if other.dtype in (target.dtype, None, "bool") or (target.dtype, other.dtype) == _WIDE[::-1]:
            continue
        if other.dtype.startswith(("int", "uint")) and not (target.dtype or "").startswith(("int", "uint")):
            continue
        if not (target.dtype in _WIDE and other.dtype in ("float16", "bfloat16", MIXED)):
            return True
    return False


def _find_obstacle(m: Machine, write: Write, effect: Effect) -> None:
    data, storage = write.target, write.target.storage
    if _reshapes_a_local_view(m, write):
        write.obstacle = effect.obstacle
        return
    if m.plan.is_studied(write.site.module, write.site.node) or m.plan.is_studied(m.frame.module, effect.at):
        write.unfollowed = storage.sources + storage.lent
    if storage.origin is Origin.LOST:
        write.obstacle = NOT_FOLLOWED
    elif m.guards.both(storage.kept, write.guard):
        write.obstacle, write.observer = KEPT, storage.kept_at
    elif data.is_item:
        write.obstacle = CALLERS_ITEM
    else:
        write.obstacle = effect.obstacle
    write.reaches_caller = storage.origin is Origin.ARGUMENT


def _watch(write: Write, storage: Storage) -> None:
    """Look out for reads through older references, here and in what may turn out to be the same."""
    watched: Storage | None = storage
    for _ in range(_MAX_CHAIN):
        if watched is None:
            return
        if watched.unobserved is None:
            watched.unobserved = []
        if watched is storage:
            watched.unobserved.append(write)
        else:
            watched.unobserved.append(replace(write, shadow_of=write))
            write.depends_on_caller |= watched.origin is not Origin.LOCAL or bool(watched.kept)
        watched = watched.maybe_input


def _spoil_saves(m: Machine, write: Write) -> None:
    base = write.target.base
    if not base.saves:
        return
    for save in base.saves:
        if clash := m.guards.both(save.intact, write.guard):
            if not save.overwritten:
                m.overwritten.append(save)
            save.overwritten.append((clash, write))
            before = m.spoiling.get(write.spot.node, NEVER)
            if not m.guards.is_intricate(before):
                m.spoiling[write.spot.node] = m.guards.either(before, clash)
            save.intact = m.guards.without(save.intact, write.guard)
    base.saves = [save for save in base.saves if save.intact]


def _check_target(m: Machine, write: Write) -> None:
    """The writes that torch refuses on the spot."""
    data = write.target
    if not is_certain(m, write.guard):
        return
    if m.in_function_backward and data.base.from_function:
        m.faults.append(Fault(Rule.FUNCTION_SAVED_TENSOR, write.spot, write))
    restriction = data.restriction
    if restriction is not None and restriction.op == "expand":
        if write.site.how is How.AUGMENTED or (write.site.how is How.METHOD and not write.partial):
            evidence = [(restriction.spot, "`expand` made its elements share memory")]
            if not write.reshapes:
                m.faults.append(Fault(Rule.SHARED_VIEW_WRITTEN, write.spot, write, evidence=evidence))
        elif write.obstacle is None:
            write.obstacle = "the tensor is expanded, so one write reaches many elements"
    elif not write.recording:
        return
    elif data.base.leaf is not None and not data.detached and data.grad:
        if data.grad is Grad.YES or write.is_update:
            evidence = [(data.base.leaf.spot, "it became a leaf that requires grad here")]
            m.faults.append(Fault(Rule.LEAF_WRITTEN, write.spot, write, provisional=True, evidence=evidence))
    elif restriction is not None and write.level >= Grad.LIKELY:
        evidence = [(restriction.spot, f"it is one of the views made here by {describe(restriction.op)}")]
        fault = Fault(Rule.SHARED_VIEW_WRITTEN, write.spot, write, provisional=True, evidence=evidence)
        m.faults.append(fault)


def check_piece(m: Machine, guard: Guard, data: Data) -> None:
    """An output of `chunk` can no longer be used once its base has been written."""
    restriction, write = data.restriction, data.base.last_recorded_write
    if restriction is None or write is None or restriction.op == "expand" or write.time < restriction.time:
        return
    if (
        data.born < write.time
        and m.recording
        and data.level >= Grad.LIKELY
        and is_certain(m, m.guards.both(guard, write.guard))
    ):
        evidence = [(restriction.spot, f"{describe(restriction.op)} made views of it that are used later")]
        fault = Fault(Rule.SHARED_VIEW_WRITTEN, write.spot, write, provisional=True, evidence=evidence)
        m.faults.append(fault)


def describe(op: str) -> str:
    return "iterating over a tensor" if op == "iteration" else f"`{op}`"


def is_certain(m: Machine, guard: Guard) -> bool:
    return m.guards.is_certain(m.guards.both(guard, m.assumed))
