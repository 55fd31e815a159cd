"""Builds what a torch op returns: its kind, dtype and layout, and what it shares with its operands."""

from __future__ import annotations

import ast
import re
from dataclasses import replace
from typing import TYPE_CHECKING

from autograd_fix.analysis import limits
from autograd_fix.analysis.autograd.op_binding import EXTRA, dtype_of, is_integral, named
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.state import graph, views
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.tape import Node
from autograd_fix.analysis.state.tensors import Data, Grad, Kind, Layout, Precision
from autograd_fix.analysis.state.values import Const, Items, Scalar, Value, constant
from autograd_fix.facts import WEIGHT, Form, Op

if TYPE_CHECKING:
    from autograd_fix.analysis.autograd.op_calls import Call

_CASTS = frozenset({"to", "type", "type_as", "float", "as_tensor", "asarray", "cpu"})
_RESHAPES = frozenset({"reshape", "reshape_as", "flatten", "Flatten", "contiguous", "ravel", "rearrange"})
_KEEP_CONTIGUOUS = _RESHAPES - {"rearrange"} | {"view", "view_as", "squeeze", "unsqueeze", "unflatten"}
_NEVER_0D = frozenset(
    {"arange", "randperm", "nonzero", "topk", "multinomial", "unique", "flatten", "unsqueeze", "cat", "stack"}
)
_ASSEMBLING = frozenset(
    {
        "clone",
        "pad",
        "cat",
        "concat",
        "concatenate",
        "stack",
        "hstack",
        "vstack",
        "repeat",
        "tile",
        "diag_embed",
        "diag",
        "block_diag",
        "roll",
        "flip",
    }
)
_KEEP_THE_DTYPE = frozenset({
    "add", "sub", "mul", "div", "truediv", "neg", "abs", "clone", "mean", "max", "min", "amax", "amin",
    "clamp", "sigmoid", "tanh", "relu", "ReLU", "Sigmoid", "Tanh", "flip", "roll",
    "getitem", "repeat", "gather",
})  # fmt: skip
"""Autocast leaves these alone, so operands of one dtype give that dtype."""
_CONTIGUOUS = frozenset({"matmul", "mm", "bmm", "baddbmm", "addmm", "linear", "Linear", "Embedding", "stack"})
"""These give a contiguous result whatever their operands are."""
_TAKE_THEIR_WEIGHTS_DTYPE = re.compile("Linear|Conv|Embedding|LSTM|GRU|RNN|Attention")
_KEEP_INTEGERS = frozenset({"add", "sub", "mul", "floordiv", "mod"})


def is_view(op: Op, form: Form) -> bool:
    return op.aliasing != "fresh" and not form.saves and len(form.flows) <= 1


def build(m: Machine, call: Call, node: Node | None) -> Value:
    op, form = call.op, call.form
    if form.returns == "number":
        return Scalar()
    aliased = [call.operands[p].value for p in op.aliased if p in call.operands] if op.aliased else None
    source = aliased[0] if aliased else None
    if source is not None and is_view(op, form):
        if isinstance(source, Items) and form.returns != "tensor":
            return _each_view(m, call, source)
        if m.tensors(source):
            return m.each(
                source, lambda data: _shared(m, call, data) if isinstance(data, Data) else _new(m, call, None)
            )
    if form.returns == "other":
        return m.fresh(Kind.CONTAINER, Grad.NO)
    if form.returns == "tensors":
        pieces = m.sequence([], "tuple")
        pieces.rest = (
            m.fresh(Kind.CONTAINER, Grad.NO) if node is None else graph.output(m, node, Kind.CONTAINER)
        )
        return pieces
    if form.returns == "tuple":
        return _several(m, call, node)
    if source is not None and op.aliasing != "fresh" and len(form.flows) <= 1 and not op.allocates:
        return maybe_same(m, source, node)
    return _new(m, call, node)


def _several(m: Machine, call: Call, node: Node | None) -> Items:
    outputs: list[Value] = []
    for index in range(call.form.outputs):
        data = _new(m, call, node if index in call.form.differentiable_outputs else None)
        if index not in call.form.differentiable_outputs:
            data.dtype = None
        outputs.append(data)
    second = outputs[-1]
    if node is not None and call.form.differentiable_outputs == {0} and isinstance(second, Data):
        second.dtype, second.has_dimensions = "int64", call.short_name in ("topk", "sort")
        graph.save(node, m.path, second, call.short_name, node.level, None).is_own = True
    for _, kept in (pair for index in call.form.saved_outputs for pair in m.tensors(outputs[index])):
        if node is not None:
            graph.save(node, m.path, kept, call.short_name, node.level, None).is_own = True
    if call.short_name == "LSTM":
        outputs[1] = m.sequence([outputs[1], _new(m, call, node)], "tuple")
    result = m.sequence(outputs, "tuple")
    result.fields = call.form.fields
    return result


def _new(m: Machine, call: Call, node: Node | None) -> Data:
    op = call.op
    dtype = _dtype(call)
    is_constant = is_integral(op.dtype) or not call.form.differentiable_outputs
    data = graph.output(m, None if is_constant else node)
    data.dtype = dtype
    data.precision = _precision(call, dtype)
    data.is_sparse = "sparse" in call.short_name
    batched = {other.base.is_batched for given in call.operands.values() for _, other in given.tensors}
    is_known = None not in batched and "rand" not in call.short_name and (bool(batched) or op.allocates)
    data.base.is_batched = True if True in batched else False if is_known else None
    first = call.operands.get(0)
    is_listed = call.short_name == "tensor" and first is not None and isinstance(first.value, Items)
    data.has_dimensions = is_listed or call.short_name in _NEVER_0D
    data.base.fresh = op.allocates or call.short_name in _ASSEMBLING or (m.mode.recording and not data.grad)
    for position, given in call.operands.items():
        for _, other in given.tensors:
            if other.from_grad and position in call.form.flows:
                data.from_grad = True
            if other.has_dimensions and op.pointwise:
                data.has_dimensions = True
    for _, other in first.tensors if first else ():
        if op.layout == "keeps" and other.layout is not Layout.STRIDED:
            data.layout = other.layout
    follows = op.layout == "keeps" and op.pointwise and first is not None and bool(first.tensors)
    data.is_contiguous = call.short_name in _CONTIGUOUS or (op.allocates and "like" not in call.short_name)
    data.is_contiguous |= (
        follows and first is not None and all(each.is_contiguous for _, each in first.tensors)
    )
    wanted = named(op, call.operands, "requires_grad") if op.allocates else None
    if wanted is not None:
        graph.set_requires_grad(m, data, constant(wanted), call.at)
    return data


def _precision(call: Call, dtype: str | None) -> Precision:
    name = call.short_name
    if call.op.dtype or named(call.op, call.operands, "dtype") or 3 * EXTRA in call.operands:
        return Precision(is_single=dtype == "float32")
    positions = call.form.flows or call.form.tensors
    given = (data for each in positions if each in call.operands for _, data in call.operands[each].tensors)
    floats = (data for data in given if not (data.is_number_by_use or is_integral(data.dtype)))
    sources = tuple(dict.fromkeys(data.precision for data in floats))
    if WEIGHT in call.operands and _TAKE_THEIR_WEIGHTS_DTYPE.search(name):
        for source in sources if "Embedding" not in name else ():
            source.is_single = True  # or the layer would have refused it
        return Precision(is_single=True)
    is_kept = (
        name in _KEEP_THE_DTYPE or name[1:] in _KEEP_THE_DTYPE or name.startswith("new_") or "_like" in name
    )
    if is_kept and len(sources) == 1:
        return sources[0]
    takes_data = name in ("tensor", "as_tensor") and any(each.tensors for each in call.operands.values())
    return Precision(sources, is_single=not sources and not takes_data)


def _dtype(call: Call) -> str | None:
    given = named(call.op, call.operands, "dtype")
    if given is not None or call.op.dtype:
        return call.op.dtype or dtype_of(given)
    positions = sorted(call.form.flows) or [0]
    dtypes = [data.dtype for p in positions if p in call.operands for _, data in call.operands[p].tensors]
    if not any(dtypes):
        return None
    floats = [dtype for dtype in dtypes if not is_integral(dtype)]
    if not floats:
        is_logical = call.short_name in ("and", "or", "xor", "invert", "clone") or call.short_name.endswith(
            "_like"
        )
        is_whole = call.short_name.removeprefix("r") in _KEEP_INTEGERS and all(
            given.tensors or type(constant(given.value)) is int for given in call.operands.values()
        )
        return dtypes[0] if dtypes and (is_logical or is_whole) and len(set(dtypes)) == 1 else None
    # The widest need not win: an operand with no dimensions does not widen the others.
    return floats[0] if len(set(floats)) == 1 else None


def maybe_same(m: Machine, source: Value, node: Node | None) -> Value:
    """The result of an op that may have worked in place."""

    def result(data: Value) -> Value:
        if not isinstance(data, Data):
            return graph.output(m, node)
        other = views.loose(m, data)
        other.base.fresh, other.base.history = False, ()
        other.node, other.grad = node, Grad.NO if node is None else node.level
        return other

    return m.each(source, result)


def _each_view(m: Machine, call: Call, source: Items) -> Items:
    """`meshgrid` and `broadcast_tensors`: one view for each operand."""
    result = m.sequence([], "tuple")
    result.exact = source.exact
    for guard, item in source.entries:
        result.add(guard, m.each(item, lambda data: views.loose(m, data) if isinstance(data, Data) else data))
    if source.rest is not None:
        result.rest = m.each(
            source.rest, lambda data: views.loose(m, data) if isinstance(data, Data) else data
        )
    return result


def _shared(m: Machine, call: Call, data: Data) -> Value:
    op, name = call.op, call.short_name
    if op.aliasing == "self":
        return data
    if call.form.returns in ("tensors", "tuple"):
        piece = views.restricted(m, data, name, call.at) if op.aliasing == "multi" else views.view(data)
        piece.layout = Layout.STRIDED if piece.layout is Layout.DENSE else piece.layout
        piece.is_pieces, piece.is_contiguous = True, False
        count = constant(named(op, call.operands, "chunks"))
        if isinstance(count, int) and 1 < count <= limits.UNROLLED_RANGE:
            return m.sequence(
                (views.iterated(m, piece, piece.base, i, call.at) for i in range(count)), "tuple"
            )
        pieces = m.sequence([], "tuple")
        pieces.rest = piece
        return pieces
    if op.aliasing == "detach":
        kind = {"numpy": Kind.ARRAY, "from_numpy": Kind.TENSOR}.get(name)
        if name == "from_numpy":
            data.show(Kind.ARRAY)
        return views.detached(data if kind is None else views.loose(m, data, kind))
    if op.aliasing == "expand":
        other = views.restricted(m, data, "expand", call.at) if _surely_expands(call) else views.view(data)
        other.layout, other.is_contiguous = Layout.STRIDED, False
        return other
    if op.aliasing == "view":
        other = views.view(data)
        other.own_object = [m.frame]
        if other.restriction is not None and other.restriction.op == "expand" and op.layout != "permutes":
            other.restriction = None
    else:
        other = _cast_or_copy(m, call, data)
    other.has_dimensions = name in _NEVER_0D or (data.has_dimensions and op.pointwise)
    other.is_contiguous &= op.pointwise or name in _KEEP_CONTIGUOUS
    if op.layout == "permutes":
        other.layout = _permuted(call, data)
    elif name == "contiguous":
        other.layout = Layout.DENSE if named(op, call.operands, "memory_format") is None else Layout.PERMUTED
    if name == "contiguous" or named(op, call.operands, "memory_format"):
        other.is_contiguous = named(op, call.operands, "memory_format") is None
    return other


def _cast_or_copy(m: Machine, call: Call, data: Data) -> Data:
    name = call.short_name
    dtype = call.op.dtype or next(
        filter(None, (dtype_of(each.value) for each in call.operands.values())), None
    )
    if name in _CASTS:
        # `mask.float()` copies. What carries gradient is a float already, and by default this one.
        is_default = data.dtype is None and dtype == "float32" and data.level >= Grad.LIKELY
        is_default = is_default and not m.frame.module.uses("autocast")
        is_same = is_default or (
            dtype == data.dtype if dtype else data.level >= Grad.LIKELY or data.node is not None
        )
        is_same = is_same and data.kind is Kind.TENSOR and not named(call.op, call.operands, "copy")
    elif name == "einsum" or is_idle(call):
        is_same = name != "einsum" or _only_permutes(constant(call.operands[0].value))
    else:
        is_same = (
            name in _RESHAPES and data.layout is Layout.DENSE and not (name == "rearrange" and data.is_view)
        )
    kind = Kind.TENSOR if name in ("as_tensor", "asarray") and call.name.startswith("torch") else None
    other = views.view(data) if is_same else views.loose(m, data, kind)
    if (
        not is_same
        and name in _RESHAPES
        and name != "contiguous"
        and data.restriction
        and data.restriction.op != "expand"
    ):
        other.restriction = replace(data.restriction, is_certain=False)
    other.is_sparse |= "sparse" in name
    other.base.fresh |= call.op.allocates or constant(named(call.op, call.operands, "copy")) is True
    if name in ("to", "type", "type_as") and dtype is None:
        like = call.operands.get(1)
        if not _only_moves(call):
            model = like.tensors[0][1] if like and len(like.tensors) == 1 else None
            other.dtype, other.precision = (model.dtype, model.precision) if model else (None, None)
    elif dtype is not None:
        other.dtype, other.precision = dtype, Precision(is_single=dtype == "float32")
        if is_integral(dtype):
            other.grad, other.node, other.detached = Grad.NO, None, True
    return other


def is_idle(call: Call) -> bool:
    """A dropout that is switched off returns its input."""
    rate, training = (constant(named(call.op, call.operands, name)) for name in ("p", "training"))
    return "dropout" in call.short_name and (rate == 0 or training is False)


def _only_permutes(equation: object) -> bool:
    before, _, after = str(equation).replace(" ", "").partition("->")
    return sorted(before) == sorted(after)


def _surely_expands(call: Call) -> bool:
    if call.short_name != "expand":
        return False
    sizes = call.operands.get(1)
    if sizes is None:
        return False
    parts = [part for _, part in sizes.value.entries] if isinstance(sizes.value, Items) else [sizes.value]
    is_widened = isinstance(call.at, ast.Call) and any(
        word in ast.unparse(call.at.func) for word in ("unsqueeze", "None", "(1,")
    )
    stretched = [part for part in parts if constant(part) not in (-1, 1)]
    return bool(stretched) and (
        is_widened or len(stretched) < len(parts) or all(isinstance(p, Const) for p in parts)
    )


def _permuted(call: Call, data: Data) -> Layout:
    dims = {constant(given.value) for position, given in call.operands.items() if position}
    swaps_last = call.short_name in ("t", "T", "mT") or (call.short_name == "transpose" and dims == {-1, -2})
    return Layout.SWAPPED if swaps_last and data.layout is Layout.DENSE else Layout.PERMUTED


def _only_moves(call: Call) -> bool:
    """`to(device)`, as against `to(other)`."""
    like = call.operands.get(1)
    if like is None:
        return named(call.op, call.operands, "device") is not None
    return isinstance(like.value, Const) or (
        like.expression is not None and syntax.mentions(like.expression, "device")
    )
