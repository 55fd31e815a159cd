"""Runs one write: the faults that it causes, and what stands in the way of rewriting it."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from autograd_fix import facts
from autograd_fix.analysis import limits
from autograd_fix.analysis.autograd.op_binding import is_integral
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.state import graph
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.references import MAY_BE_ITS_INPUT, NOT_FOLLOWED
from autograd_fix.analysis.state.tape import How, Site, Write
from autograd_fix.analysis.state.tensors import Data, Grad, Kind, Layout, Origin, Storage
from autograd_fix.analysis.state.values import Flag, Value

ESCAPED = "something else keeps a reference to the tensor"
CALLERS_ITEM = "the tensor belongs to a container or object that someone else holds"
EXPANDED = "the tensor is expanded, so one write reaches many elements"
UNRESOLVED = "it comes from a method of the project that could not be identified"
MAY_FAIL = "a handler may expect the write to fail"
NO_NAME = "the target cannot be assigned to here"
SHOWN_BY_CALLERS = (UNRESOLVED, MAY_BE_ITS_INPUT)
"""These obstacles are gone where every caller shows what the code out of sight is."""


def write_at(m: Machine, node: Located, how: How, op: str, expression: ast.expr | None = None) -> Write:
    """A write that the code at `node` makes, to be described further and passed to `overwrite`."""
    return Write(Site(m.frame.module, node, how), m.spot(node), op, expression)


def switch_by(write: Write, flag: Flag) -> Write:
    """The write happens because this flag is on, so the flag is what a rewrite would change."""
    write.site, write.flag = Site(flag.module, flag.node, How.FLAG), flag
    return write


def overwrite(m: Machine, target: Value, write: Write) -> Value:
    """Returns the new reference that a rewrite would leave in the target's place."""
    if m.frame.switch is not None and write.flag is None and write.site.how is not How.STEP:
        write = switch_by(write.copy(), m.frame.switch)
        write.obstacle = None
    return m.each(target, lambda data: _overwrite(m, data, write) if isinstance(data, Data) else data)


def note_possible(m: Machine, data: Data, write: Write) -> None:
    """It may be a write, or a store into a container. It is only counted."""
    m.tape.writes.append(_applied(m, data, write))


def _overwrite(m: Machine, data: Data, described: Write) -> Value:
    if data.kind is Kind.NUMBER:
        return data
    write = _applied(m, data, described)
    m.tape.writes.append(write)
    if not (write.uncertain or write.deliberate):
        m.tape.spoil_saves(write)
        m.events.on_write(write)
    _await_readers(m, write)

    base = data.base
    base.last_write = write
    if write.recording and write.target.restriction is None and not (write.deliberate or write.uncertain):
        base.last_recorded_write = write
    if not write.partial and write.level:
        base.fresh = False
    if base.leaf is not None and not write.recording:
        write.observer = write.spot
        return data
    after = data.twin()
    after.born, after.produced_by, after.attributes = write.time, write, None
    after.from_grad |= write.is_update
    if write.reshapes and (op := facts.op(f"Tensor.{write.op}")) and op.layout == "permutes":
        after.layout, after.is_contiguous = Layout.PERMUTED, False
    if write.node is not None:
        after.node, after.grad = write.node, max(write.node.level, data.level)
        if not data.detached:
            earlier = tuple(n for n in base.history if not m.guards.implies(n.guard, write.guard))
            base.history = (*earlier[-limits.WRITE_HISTORY :], write.node)
            base.grad = max(base.grad, write.node.level)
    return after


def _applied(m: Machine, data: Data, described: Write) -> Write:
    """The write as it meets one tensor."""
    m.budget.spend(limits.CALL_WORK)
    write, operands = described.copy(), [other for _, other in described.operands]
    write.target, write.guard, write.time = data, m.path, m.tape.tick()
    write.operand_level = graph.level_of(write.operands)
    write.level = max(data.level, write.operand_level)
    if is_integral(data.dtype) and data.kind is Kind.TENSOR and write.operand_level < Grad.LIKELY:
        write.level, write.node = Grad.NO, None
    write.uncertain |= m.mode.guessing
    write.untracked |= data.untracked
    write.recording &= m.mode.recording and not write.untracked
    write.is_update = write.site.how is How.STEP or any(other.from_grad for other in operands)
    write.on_state = data.storage.origin is Origin.STATE and not _reshapes_a_local_view(m, write)
    write.arithmetic |= any(other.kind is Kind.TENSOR or other.base.arithmetic for other in operands)
    if write.site.how is not How.FLAG or write.flag is not m.frame.switch:
        write.deliberate = m.paths.is_deliberate or m.mode.tolerates_writes
    write.intended, write.in_constructor = not write.recording, m.mode.constructing
    if write.site.how is not How.FLAG:
        write.intended |= (write.partial and data.base.fresh) or m.mode.constructing
    storage = data.storage
    write.met_unseen_code = storage.may_be_saved or storage.origin is Origin.LOST
    write.may_alias_a_save = not storage.saved_as <= {data.base}
    write.loses_layout &= not data.is_contiguous
    write.passed_through, write.met_a_layer = data.storage.passed_through, data.storage.met_a_layer
    outlived = (loop for loop in m.stack.loops if loop.spot.frame is m.frame and data.base.born < loop.start)
    write.outlived_loop = next(outlived, None)
    before = write.previous = data.base.last_write
    for _ in range(limits.WRITE_HISTORY):
        if before is None or m.guards.implies(write.guard, before.guard):
            break
        before = before.previous
    if before is not None and before.spot.frame is m.frame and m.guards.implies(m.path, before.guard):
        write.follows = before
    write.is_after_out = write.site.how is How.OUT or (before is not None and before.is_after_out)
    if write.is_after_out and write.site.how not in (How.OUT, How.FLAG):
        write.intended |= write.level < Grad.LIKELY
    if not _reshapes_a_local_view(m, write):
        _find_obstacle(m, write)
    return write


def _reshapes_a_local_view(m: Machine, write: Write) -> bool:
    """`unsqueeze_` changes one Python object and no memory, so who holds the base does not matter."""
    data = write.target
    is_local = data.own_object is not None and data.own_object[0] is m.frame
    return write.reshapes and is_local and not data.storage.escaped and not data.storage.passed_to


def _find_obstacle(m: Machine, write: Write) -> None:
    data, storage = write.target, write.target.storage
    if m.plan.is_studied(write.site.module, write.site.node) or m.plan.is_studied(
        m.frame.module, write.spot.node
    ):
        write.unfollowed = tuple(key for each in may_be(storage) for key in each.returned_by + each.passed_to)
    if storage.origin is Origin.LOST:
        write.obstacle = NOT_FOLLOWED
    elif m.guards.meet(storage.escaped, write.guard):
        write.obstacle, write.observer = ESCAPED, storage.escaped_at
    elif storage.project_method is not None:
        write.obstacle = UNRESOLVED
    elif m.frame.guarded is not None and m.frame.guarded is m.frame.statement:
        write.obstacle = MAY_FAIL
    elif data.is_item:
        write.obstacle = CALLERS_ITEM
    elif data.restriction is not None and data.restriction.op == "expand" and not overlaps_itself(write):
        write.obstacle = write.obstacle or (None if write.reshapes else EXPANDED)
    write.reaches_caller = storage.origin is Origin.ARGUMENT


def overlaps_itself(write: Write) -> bool:
    """Whether torch refuses it on an expanded tensor, as it would reach one element several times."""
    is_whole = write.site.how is How.AUGMENTED or (write.site.how is How.METHOD and not write.partial)
    return is_whole and not write.reshapes


def may_be(storage: Storage) -> Iterator[Storage]:
    """Itself, and each input that code out of sight may have handed back as it."""
    found, seen = [storage], {storage}
    for each in found:
        yield each
        found += [other for other in each.maybe_inputs if other not in seen]
        seen.update(each.maybe_inputs)


def _await_readers(m: Machine, write: Write) -> None:
    """Look out for reads through older references, here and in each input that it may be."""
    own = write.target.storage
    for storage in may_be(own):
        if storage.unobserved is None:
            storage.unobserved = []
        if storage is own:
            storage.unobserved.append(write)
            continue
        if m.frame.module.is_excerpt and m.frame.function is None and storage.origin is not Origin.LOCAL:
            continue  # a name that the excerpt does not define
        m.budget.spend(limits.VISIT_WORK)
        storage.unobserved.append(shadow := write.copy())
        shadow.shadow_of = write
        if storage.origin is Origin.ARGUMENT and own.is_from_a_layer:
            write.depends_on_caller = True
        elif storage.origin is not Origin.LOCAL or storage.escaped:
            write.obstacle = write.obstacle or MAY_BE_ITS_INPUT
