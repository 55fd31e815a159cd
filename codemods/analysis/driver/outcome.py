"""What is decided when a root returns: who can still read, and which spoilt saves can reach a backward."""

from __future__ import annotations

import ast

from autograd_fix.analysis import limits
from autograd_fix.analysis.autograd import backward
from autograd_fix.analysis.index import hints, syntax
from autograd_fix.analysis.state.faults import Fault
from autograd_fix.analysis.state.guards import ALWAYS
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.references import NOT_FOLLOWED, make_state, read_all, tensors_inside
from autograd_fix.analysis.state.tape import How, Node, Write
from autograd_fix.analysis.state.tensors import Base, Grad, Kind
from autograd_fix.analysis.state.values import Function, Value
from autograd_fix.findings import Doubt

PROMISED = "the function's name or parameters promise to overwrite its argument"
NOT_RETURNED = "the function does not return the result, so its caller may rely on the write"
LOOKS_LIKE_STATE = "the argument looks like a cache or a buffer of the caller's"
OTHER_CELL = "another top-level name holds the tensor, and cells may be run again"


def finish_call(m: Machine, function: Function | None, result: Value, held: list[Value], start: int) -> None:
    m.paths.rejoin(ALWAYS)
    frames = m.stack.module_frames.values()
    global_values = [value for frame in frames for value in frame.variables.values() if value.holds_data]
    held = [value for value in held if value.holds_data]
    if m.tape.writes:
        returned = read_all(m, [result], None)
        m.tape.sinks += [
            (write.guard, write.target) for write in m.tape.writes[start:] if write.reaches_caller
        ]
        backward.escape_to_backward(m, [*returned, *read_all(m, held, None)])
        backward.escape_to_backward(m, read_all(m, global_values, None), is_only_kept=True)
        open_writes = [
            write for write in m.tape.writes[start:] if write.reaches_caller and write.obstacle is None
        ]
        if open_writes:
            computed = m.tape.ancestors(returned)
            for write in open_writes:
                write.obstacle = _callers_claim(function, write, computed)
    make_state(m, [*held, *global_values])


def _callers_claim(function: Function | None, write: Write, computed: set[Node]) -> str | None:
    """Why a caller out of sight may rely on its argument being overwritten, though it is returned."""
    if function is not None:
        name = getattr(function.node, "name", "")
        parameters = {parameter.arg for parameter, _ in syntax.parameters(function.node.args)}
        if isinstance(function.node, ast.Lambda) and write.site.how is not How.FLAG:
            return NOT_RETURNED  # it returns its one expression whether or not the caller wants it
        if (name.endswith("_") and not name.endswith("__")) or parameters & {"inplace", "in_place", "out"}:
            return PROMISED
    if hints.holds_state(write.target.storage.name) and write.partial:
        return LOOKS_LIKE_STATE
    if write.node not in computed and (write.node is not None or write.site.how is not How.FLAG):
        return NOT_RETURNED
    return None


def finish_module(m: Machine) -> None:
    m.paths.rejoin(ALWAYS)
    module, variables = m.frame.module, m.frame.variables
    escaping = read_all(m, [*variables.values(), *(value for _, value in m.frame.returns)], None)
    m.tape.sinks += escaping
    if module.is_excerpt:
        backward.escape_to_backward(m, escaping)
    if module.document.kind == "notebook":
        holders = {
            name: {data.storage for _, data in tensors_inside(m, [v])} for name, v in variables.items()
        }
        for write in m.tape.writes:
            own = None if write.expression is None else syntax.root_name(write.expression)
            is_shared = any(name != own and write.target.storage in held for name, held in holders.items())
            if is_shared and write.spot.frame is m.frame and write.site.how is not How.FLAG:
                write.obstacle = write.obstacle or OTHER_CELL


def settled_kind(base: Base) -> Kind:
    """What was computed from a tensor is one, even if that operand was only shown to be one later."""
    pending, seen, kinds = [base], {base}, set()
    while pending and len(seen) < limits.KIND_ANCESTORS:
        each = pending.pop()
        if each.kind is Kind.UNKNOWN:
            pending += [operand for operand in each.operands if operand not in seen]
            seen.update(each.operands)
        elif each is base or each.kind is Kind.TENSOR:
            return each.kind
        kinds.add(each.kind)
    if Kind.ARRAY in kinds:
        return Kind.ARRAY
    return Kind.NUMBER if base.used_as_number and not base.indexed_as_tensor else Kind.UNKNOWN


def may_be_tensor(write: Write) -> bool:
    """Whether something suggests so, and makes it worth following the calls that the target came through."""
    kind, base = settled_kind(write.target.base), write.target.base
    if kind is not Kind.UNKNOWN:
        return kind is Kind.TENSOR
    if write.on_state:
        return True
    if write.uncertain and write.site.how is How.ITEM:
        return bool(write.target.storage.returned_by) and (
            base.is_from_tensors or write.operand_level >= Grad.LIKELY
        )
    is_computed = base.is_from_tensors or base.indexed_as_tensor or write.arithmetic
    return is_computed or write.level >= Grad.LIKELY or write.reaches_caller or write.site.how is How.FLAG


def settle(m: Machine, is_finished: bool) -> None:
    """Fix each write's kind now that all uses have been seen, and keep the faults that are about tensors."""
    is_live = any(write.node and not write.intended for write in m.tape.writes)
    reached = m.tape.ancestors(m.tape.sinks) if is_live and is_finished else None
    for write in m.tape.writes:
        base = write.target.base
        write.is_dead_end = (
            reached is not None and write.node is not None and write.node not in reached and not write.flag
        )
        write.kind = settled_kind(base)
        write.looks_like_tensor = base.indexed_as_tensor
        write.arithmetic |= base.arithmetic
        if write.kind is Kind.TENSOR and not m.guards.implies(write.guard, base.tensor_when):
            write.kind, write.looks_like_tensor = Kind.UNKNOWN, False
        if write.unfollowed:
            write.obstacle = write.obstacle or NOT_FOLLOWED
        if not write.recording and write.target.level >= Grad.LIKELY and write.target.node is not None:
            write.obstacle = write.obstacle or "without gradient recording, a new tensor would lose its graph"
    m.events.faults[:] = [fault for fault in m.events.faults if _is_about_a_tensor(fault)]
    for fault in m.events.faults:
        if fault.doubt is None and fault.stale is None and (calls := _deferred_sources(fault)):
            m.tape.wanted.update(calls)
            fault.doubt = Doubt.UNFINISHED


def _deferred_sources(fault: Fault) -> set[int]:
    """The deferred calls that are presumed to give gradient, if the fault has no other source of it."""
    written = fault.write.node if fault.write else None
    pending = [save.node for save in fault.saves] or ([written] if written else [])
    seen, calls = set(pending), set[int]()
    for node in pending:
        parents = {parent for _, parent in node.parents}
        if node.deferred:
            calls.update(node.deferred)
        elif node.level >= Grad.LAYER and all(parent.level < node.level for parent in parents):
            return set()
        else:
            pending += parents - seen
            seen |= parents
    return calls


def _is_about_a_tensor(fault: Fault) -> bool:
    write = fault.write
    if write is None or write.site.how is How.STEP:
        return True
    return writes_a_tensor(write)


def writes_a_tensor(write: Write) -> bool:
    is_from_a_layer = write.target.level >= Grad.LIKELY and not write.target.is_item
    return write.kind is Kind.TENSOR or (
        write.kind is Kind.UNKNOWN and (write.looks_like_tensor or is_from_a_layer)
    )
