"""Runs a torch op from its facts: what it reads, saves, returns and writes."""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace
from functools import cache, partial

from autograd_fix import facts
from autograd_fix.analysis import limits
from autograd_fix.analysis.autograd import op_options, op_results
from autograd_fix.analysis.autograd.op_binding import (
    EXTRA,
    Operand,
    Operands,
    bind,
    choose_form,
    has_a_tensor,
    named,
    operand,
    show_tensors,
)
from autograd_fix.analysis.autograd.writes import overwrite, switch_by, write_at
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.state import graph
from autograd_fix.analysis.state.guards import Unknown
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.references import read
from autograd_fix.analysis.state.tape import How, Node, Tensors, Write
from autograd_fix.analysis.state.tensors import Data, Grad, Kind, Layout, Origin
from autograd_fix.analysis.state.values import NONE, Arguments, Choice, Const, Flag, Items, Value, options
from autograd_fix.facts import RESULT, WEIGHT, Form, Op

Saves = tuple[tuple[int, frozenset[int]], ...]
OTHER_PRECISION = "autocast would run the out-of-place op in half precision"
TURNS_SPARSE = "a sparse operand would make the result sparse"
_ONLY_SHAPE = frozenset({"size", "dim", "numel", "ndimension", "nelement", "element_size", "is_contiguous"})
_DIFFERENTIATE_THEIR_RESULT = ("elu", "selu", "celu")
"""In place, these take their gradient from the rounded result, which shows in half precision."""
_PARTIAL = ("index_", "scatter", "masked_", "put_", "fill_", "copy_", "zero_")


@dataclass(slots=True)
class Call:
    """An op with its operands, as one call applies it."""

    name: str
    op: Op
    operands: Operands
    form: Form
    at: Located
    short_name: str


@cache
def _short_name(dotted: str) -> str:
    name = dotted.rpartition(".")[2]
    return name.strip("_") if "__" in name else name


def prepare(
    m: Machine, name: str, op: Op, arguments: Arguments, at: Located, weights: Data | None = None
) -> Call:
    m.budget.spend(limits.CALL_WORK)
    operands = bind(m, op, arguments)
    if weights is not None:
        operands[WEIGHT] = operand(m, weights, None)
    if "__" not in name:
        show_tensors(m, op, operands)
    form = choose_form(op, operands)
    if op.variants and (variant := op_options.variant(op, partial(named, op, operands))):
        form = replace(form, saves=variant.saves, cuda_saves=())
    return Call(name, op, operands, form, at, _short_name(name))


def apply(m: Machine, name: str, op: Op, arguments: Arguments, at: Located) -> Value:
    call = prepare(m, name, op, arguments, at)
    if op.inplace_flag is not None and op.inplace_flag in call.operands:
        given = call.operands[op.inplace_flag]
        return with_flag(m, call, as_flag(m, given.value, given.expression, at))
    out = arguments.keywords.get("out")
    if out is not None and m.tensors(out):
        return _into(m, call, out, arguments.nodes.get("out"))
    if op.writes and op.writes[0] in call.operands:
        return in_place(m, call, write_of(m, call, How.METHOD if op.tracked else How.OTHER), call.form.saves)
    return compute(m, call)


def as_flag(m: Machine, value: Value, expression: ast.expr | None, at: Located) -> Value:
    """A positional `True` is a flag once it is seen to land on `inplace`, whatever the callee may be."""
    is_literal = isinstance(expression, ast.Constant) and expression.value is True and type(value) is Const
    if expression is None or not is_literal or not isinstance(at, ast.Call) or expression not in at.args:
        return value
    is_variable = isinstance(at.func, ast.Name) and m.frame.function and at.func.id in m.frame.variables
    return value if is_variable else m.flag(expression)


def with_flag(m: Machine, whole: Call, setting: Value) -> Value:
    def run(option: Value) -> Value:
        call = whole if option is setting else _on_these_paths(m, whole)
        if (isinstance(option, Const) and not option.value) or op_results.is_idle(call):
            return compute(m, call)
        if isinstance(option, Data) and option.is_item and option.kind is Kind.UNKNOWN and 0 in call.operands:
            is_on = m.paths.pick(option.base, 2, Unknown.SETTING)
            return m.each(Choice([(is_on[0], Const(True)), (is_on[1], Const(False))]), run)
        if not isinstance(option, Const) or 0 not in call.operands:
            return _maybe_in_place(m, call)
        write = write_of(m, call, How.OTHER)
        write.promoting, write.twin_is_cast = (), call.short_name.lower() in _DIFFERENTIATE_THEIR_RESULT
        if isinstance(option, Flag):
            switch_by(write, option)
        return in_place(m, call, write, call.op.inplace_saves)

    return m.each(setting, run)


def _on_these_paths(m: Machine, call: Call) -> Call:
    return replace(
        call, operands={p: operand(m, each.value, each.expression) for p, each in call.operands.items()}
    )


def _maybe_in_place(m: Machine, call: Call) -> Value:
    read_operands(m, call)
    node = graph.record(m, _inputs(call), call.at)
    result = op_results.maybe_same(m, call.operands[0].value if 0 in call.operands else NONE, node)
    _save(m, call, node, tuple(set(call.form.saves) & set(call.op.inplace_saves)), result)
    return result


def read_operands(m: Machine, call: Call) -> None:
    only_shape = call.op.allocates and "tensor" not in call.name.rpartition(".")[2]
    only_shape = only_shape or call.short_name in _ONLY_SHAPE
    viewed = () if call.op.aliasing in ("fresh", "self", "maybe") else call.op.aliased
    for position, given in call.operands.items():
        for guard, data in given.tensors:
            read(m, guard, data, call.at, only_shape or position in viewed)
            if data.restriction is not None and not only_shape:
                m.events.on_view_use(guard, data)


def _inputs(call: Call) -> Tensors:
    found: Tensors = []
    for position in call.form.flows:
        if position in call.operands:
            found += call.operands[position].tensors
    if len(found) > 1 and has_a_tensor(found):
        return [(guard, data) for guard, data in found if not data.is_setting]
    return found


def compute(m: Machine, call: Call) -> Value:
    read_operands(m, call)
    is_view = op_results.is_view(call.op, call.form)
    node = None if is_view else graph.record(m, _inputs(call), call.at)
    result = op_results.build(m, call, node)
    if node is not None:
        _save(m, call, node, call.form.saves, result)
        if call.form.cuda_saves and any(spot.module.uses_cuda for spot in node.spot.chain()):
            before = len(node.saves)
            _save(m, call, node, call.form.cuda_saves, result)
            for save in node.saves[before:]:
                save.on_gpu = True
    return result


def _save(m: Machine, call: Call, node: Node | None, saves: Saves, result: Value | None) -> None:
    if node is None:
        return
    for kept, needing in saves:
        needers: Tensors = []
        for position in needing:
            needers += call.operands[position].tensors if position in call.operands else ()
        level = graph.level_of([pair for pair in needers if not pair[1].is_plain_number])
        if not level:
            continue
        if kept == RESULT:
            first = result.entries[0][1] if isinstance(result, Items) and result.entries else result
            for guard, data in m.tensors(first) if first is not None else ():
                expression = call.at if isinstance(call.at, ast.expr) and first is result else None
                save = graph.save(node, guard, data, call.short_name, level, expression)
                save.is_result = save.is_own = True
        elif kept in call.operands:
            given = call.operands[kept]
            for guard, data in given.tensors:
                if kept in call.form.copied_if_strided and data.layout is Layout.PERMUTED:
                    continue
                if m.mode.surely_autocast and _is_cast_first(call, data):
                    continue
                if set(needing) == {kept} and not data.level and data in options(given.value):
                    continue  # the gradient is that of another alternative
                save = graph.save(node, guard, data, call.short_name, level, expression_for(given, data))
                save.is_own = kept in needing and data.level > Grad.NO
                # Autocast saves a copy of what is not in half precision yet, as a deferred call may show.
                if m.mode.surely_autocast and data.storage.returned_by:
                    save.unfollowed = data.storage.returned_by
                elif not save.is_own and level < Grad.YES:
                    save.unfollowed = tuple(key for _, each in needers for key in each.storage.returned_by)


def _is_cast_first(call: Call, data: Data) -> bool:
    """An op that autocast lowers saves a half-precision copy of what was computed outside autocast."""
    name = call.short_name.lower()
    is_lowered = name == "linear" or bool((op := facts.op(f"torch.{name}")) and op.is_lowered)
    is_made_here = data.storage.origin is Origin.LOCAL and not data.storage.returned_by
    return is_lowered and is_made_here and data.dtype in (None, "float32")


def expression_for(given: Operand, data: Data) -> ast.expr | None:
    """The expression whose value is this very tensor, also inside a list or tuple that is spelt out."""
    value, expression = given.value, given.expression
    if type(value) is Data:
        return expression
    if isinstance(value, Items) and isinstance(expression, (ast.List, ast.Tuple)):
        pairs = zip(value.entries, expression.elts, strict=False)
        found = (
            node for (_, item), node in pairs if data in options(item) and not isinstance(node, ast.Starred)
        )
        return next(found, None)
    return expression if all(isinstance(option, Data) for option in options(value)) else None


def write_of(m: Machine, call: Call, how: How) -> Write:
    op = call.op
    position = op.writes[0] if op.writes else 0
    others = [
        pair
        for p in call.form.flows
        if p != position and p in call.operands
        for pair in call.operands[p].tensors
    ]
    write = write_at(m, call.at, how, call.short_name, call.operands[position].expression)
    write.operands = [(guard, data) for guard, data in others if not data.is_setting]
    write.partial = call.short_name.startswith(_PARTIAL)
    write.reshapes, write.untracked, write.recording = op.reshapes, not op.tracked, not op.under_no_grad
    if not write.partial:
        write.promoting = tuple(data for _, data in others)
    twin = facts.op(f"{call.name.rpartition('.')[0]}.{op.twin}") if op.twin else None
    if twin is not None and _binds_alike(op, twin, call.operands):
        write.twin = op.twin
        write.twin_is_cast = op.twin_under_autocast == "casts"
        if op.twin_under_autocast == "lowers":
            write.twin, write.needs_its_op = None, True
        if op.twin_turns_sparse and any(data.is_sparse for _, data in others):
            write.obstacle = TURNS_SPARSE
        write.loses_layout = twin.layout == "contiguous" and not op.reshapes
    return write


def _binds_alike(op: Op, twin: Op, operands: Operands) -> bool:
    """Whether the twin takes the same arguments for the same things. `elu`'s third is not `elu_`'s."""
    return all(
        position < len(op.params) and twin.position(op.params[position]) is not None
        and (position >= len(op.params) - op.keyword_only or twin.position(op.params[position]) == position)
        for position in operands
        if 0 < position < 3 * EXTRA and not op.variadic
    )  # fmt: skip


def record_in_place(m: Machine, call: Call, saves: Saves) -> Node | None:
    """Operands are saved before the write, so an op can spoil its own: `x *= x`."""
    read_operands(m, call)
    node = graph.record(m, _inputs(call), call.at)
    _save(m, call, node, tuple(pair for pair in saves if pair[0] != RESULT), None)
    return node


def in_place(m: Machine, call: Call, write: Write, saves: Saves) -> Value:
    target = call.operands[call.op.writes[0] if call.op.writes else 0]
    if not write.recording or write.untracked or any(data.untracked for _, data in target.tensors):
        read_operands(m, call)
    else:
        write.node = record_in_place(m, call, saves)
    if isinstance(target.value, Items):
        write.site, write.expression = replace(write.site, how=How.OTHER), None
        for _, item in target.value.entries:
            overwrite(m, item, write)
        return NONE
    result = overwrite(m, target.value, write)
    _save(m, call, write.node, tuple(pair for pair in saves if pair[0] == RESULT), result)
    return result


def _into(m: Machine, call: Call, out: Value, expression: ast.expr | None) -> Value:
    """`out=`, which torch accepts only where no operand needs gradient."""
    call.operands = {p: given for p, given in call.operands.items() if given.expression is not expression}
    read_operands(m, call)
    write = write_at(m, call.at, How.OUT, call.short_name, expression)
    write.operands = _inputs(call)
    write.node = graph.record(m, write.operands, call.at)
    write.promoting = tuple(data for _, data in write.operands)
    write.loses_layout = any(data.layout is not Layout.DENSE for _, data in m.tensors(out))
    for _, data in m.tensors(out):
        data.show(Kind.TENSOR)
        if call.op.dtype not in (None, data.dtype) or named(call.op, call.operands, "dtype"):
            write.obstacle = "without `out=` the result would have another dtype"
    operands = [data for _, data in write.operands]
    if len(m.tensors(out)) < len(m.alternatives(out)) or not all(
        data.base.fresh or data.nodes or data in operands for _, data in m.tensors(out)
    ):
        write.obstacle = write.obstacle or "`out=` may be a particular piece of memory, or None"
    if call.op.is_lowered:
        write.obstacle = write.obstacle or OTHER_PRECISION
    if call.op.allocates or not write.operands:
        write.obstacle = write.obstacle or "`out=` gives the result its dtype and device"
    elif not any(data in operands for _, data in m.tensors(out)):
        write.partial = True
    return overwrite(m, out, write)
